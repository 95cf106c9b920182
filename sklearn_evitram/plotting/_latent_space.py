"""Scatter plots of the latent space, before and after the evidence."""

from typing import Any, Self

import numpy as np
from scipy.linalg import orthogonal_procrustes
from sklearn.base import clone
from sklearn.utils import check_consistent_length

from .._utils.arrays import sample_rows
from .._utils.categories import UNKNOWN, encode_categories
from .._utils.cluster_map import (
    MAX_POINT_COUNT,
    NO_LABEL_COLOR,
    PALETTE,
    assign_colors,
    compute_map,
    find_anchors,
)
from .._utils.evidence import split_columns
from .._utils.formatting import wrap_label
from ..relevance import encode_before_and_after, transform_to_clusterer
from ._axes import get_axes, import_pyplot

# More names would cover the map.
MAX_LABEL_COUNT = 200
# A longer line of the legend would take the width of a panel.
LINE_LENGTH = 30


class LatentSpaceDisplay:
    """The latent space in two dimensions, before and after evidence transfer [1]_.

    Make one with :meth:`from_estimator`. Up to 18 labels have a legend. With more, the
    200 most frequent are written on the map. Other and unknown labels are grey.

    Parameters
    ----------
    points_before : ndarray of shape (n_points, 2)
        The rows without evidence.
    points_after : ndarray of shape (n_points, 2)
        The same rows with it.
    labels : array-like of shape (n_points,)
        What to color them by.

    Attributes
    ----------
    scatters_ : list of matplotlib PathCollection
        The points before, and the points after.
    axes_ : ndarray of matplotlib Axes
        The two axes.
    figure_ : matplotlib Figure
        The figure.

    References
    ----------
    .. [1] A. Davvetas, I. Klampanos, S. Skiadopoulos and V. Karkaletsis, "The Effect
       of Evidence Transfer on Latent Feature Relevance for Clustering", Informatics,
       2019.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_evitram import EvidenceTransferClusterer
    >>> from sklearn_evitram.plotting import LatentSpaceDisplay
    >>> X, y = load_iris(return_X_y=True)
    >>> model = EvidenceTransferClusterer(3, random_state=0).fit(X, evidence=y == 2)
    >>> LatentSpaceDisplay.from_estimator(model, X, y).points_after.shape
    (150, 2)
    """

    def __init__(self, points_before: Any, points_after: Any, labels: Any) -> None:
        self.points_before = points_before
        self.points_after = points_after
        self.labels = labels

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any = None,
        *,
        reducer: Any = None,
        ax: Any = None,
    ) -> Self:
        """Encode the rows, and plot up to 5,000 of them.

        Parameters
        ----------
        estimator : EvidenceTransferClusterer, or a Pipeline that holds one
            The fitted model.
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows to encode.
        y : array-like of shape (n_samples,), default=None
            Labels to color by, such as a source of evidence. None colors by the
            cluster that X alone predicts.
        reducer : transformer, default=None
            Maps each space to two dimensions, as ``TSNE()`` does. It is cloned and
            never sees `y`. None gives the map of
            :class:`~sklearn_evitram.ClusterReport`, from the rows' neighbors alone.
        ax : list of two matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        LatentSpaceDisplay
            The display.
        """
        import_pyplot()
        clusterer, inputs = transform_to_clusterer(estimator, X)
        spaces = encode_before_and_after(clusterer, inputs)
        n_samples = len(spaces[0])
        y = clusterer.predict(inputs) if y is None else y
        column, *others = split_columns(y, X, n_samples, "y").values()
        if others:
            raise ValueError(f"y must be one column; got {len(others) + 1}.")
        codes, categories = encode_categories(column, name="y")
        rows = sample_rows(n_samples, MAX_POINT_COUNT, seed=0)
        before, after = (_project_to_plane(latent[rows], reducer) for latent in spaces)
        # The orientation of each projection is arbitrary, so they are aligned.
        after = after @ orthogonal_procrustes(after, before)[0]
        labels = np.array([*categories, None], dtype=object)[codes[rows]]
        return cls(before, after, labels).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the two spaces side by side.

        Parameters
        ----------
        ax : list of two matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        LatentSpaceDisplay
            The display.
        """
        check_consistent_length(self.points_before, self.points_after, self.labels)
        codes, names = _encode_labels(self.labels)
        self.axes_ = get_axes(
            ax, 2, (9, 4.2) if len(names) <= len(PALETTE) else (14, 7)
        )
        spaces = [np.asarray(self.points_before), np.asarray(self.points_after)]
        anchors = [find_anchors(points, codes, len(names)) for points in spaces]
        palette = np.array([*assign_colors(anchors[1]), NO_LABEL_COLOR])
        size = np.clip(20_000 / len(codes), 3, 20)
        self.scatters_ = []
        for axes, points, positions, title in zip(
            self.axes_,
            spaces,
            anchors,
            ["Before evidence", "After evidence"],
            strict=True,
        ):
            self.scatters_.append(
                axes.scatter(*points.T, s=size, c=palette[codes], linewidths=0)
            )
            axes.set(title=title, xticks=[], yticks=[])
            if len(names) > len(PALETTE):
                for name, position in zip(names, positions, strict=True):
                    text = axes.text(*position, name, parse_math=False, fontsize=6)
                    text.set(ha="center", va="center")
        if len(names) <= len(PALETTE):
            _add_legend(axes, names + ["(unknown)"] * int(UNKNOWN in codes), palette)
        self.figure_ = axes.figure
        return self


def _project_to_plane(latent: np.ndarray, reducer: Any) -> np.ndarray:
    if reducer is None:
        return compute_map(latent)
    points = np.asarray(clone(reducer).fit_transform(latent))
    if points.shape[1] != 2:
        raise ValueError(f"reducer must give 2 features; got {points.shape[1]}.")
    return points


def _encode_labels(labels: Any) -> tuple[np.ndarray, list[str]]:
    """Return the sorted names of the most frequent labels, and each row's index."""
    codes, categories = encode_categories(labels, name="labels")
    counts = np.bincount(codes[codes != UNKNOWN], minlength=len(categories))
    shown = sorted(
        np.argsort(-counts, kind="stable")[:MAX_LABEL_COUNT],
        key=lambda code: (isinstance(categories[code], str), categories[code]),
    )
    indices = np.full(len(categories) + 1, UNKNOWN)
    indices[shown] = np.arange(len(shown))
    return indices[codes], [wrap_label(categories[c], LINE_LENGTH) for c in shown]


def _add_legend(axes: Any, names: list[str], colors: np.ndarray) -> None:
    handles = [
        import_pyplot().Line2D([], [], marker="o", linestyle="", color=color)
        for color in colors[: len(names)]
    ]
    legend = axes.legend(
        handles,
        [""] * len(names),
        loc="center left",
        bbox_to_anchor=(1, 0.5),
        frameon=False,
        fontsize="small",
    )
    # Set afterwards, or matplotlib reads "$" as maths and hides a leading "_".
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, parse_math=False)
