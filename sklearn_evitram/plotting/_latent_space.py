"""Scatter plots of the latent space, before and after the evidence."""

from typing import Any, Self

import numpy as np
from scipy.linalg import orthogonal_procrustes
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.utils import check_consistent_length

from .._utils.arrays import sample_rows
from .._utils.categories import UNKNOWN, encode_categories
from .._utils.evidence import split_columns
from ..relevance import encode_before_and_after, transform_to_clusterer
from ._axes import get_axes, import_pyplot

# More points overlap without showing more structure.
MAX_POINT_COUNT = 5000
# The colors of matplotlib's "tab20" without its two grays.
MAX_COLOR_COUNT = 18
# A longer legend entry would take the width of a panel.
MAX_LABEL_LENGTH = 30


class LatentSpaceDisplay:
    """The latent space in two dimensions, before and after evidence transfer [1]_.

    Make one with :meth:`from_estimator`. The 18 most frequent labels get a color each,
    and other or unknown labels are grey.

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
            never sees `y`. None takes two principal components.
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
        colors, legend = _assign_colors(self.labels)
        self.axes_ = get_axes(ax, 2, (9, 4.2))
        size = np.clip(12_000 / len(colors), 3, 20)
        self.scatters_ = []
        for axes, points, title in [
            (self.axes_[0], self.points_before, "Before evidence"),
            (self.axes_[1], self.points_after, "After evidence"),
        ]:
            x, y = np.transpose(points)
            self.scatters_.append(axes.scatter(x, y, s=size, c=colors, linewidths=0))
            axes.set(title=title, xticks=[], yticks=[])
        handles = [
            import_pyplot().Line2D([], [], marker="o", linestyle="", color=color)
            for _, color in legend
        ]
        legend_artist = axes.legend(
            handles,
            [""] * len(legend),
            loc="center left",
            bbox_to_anchor=(1, 0.5),
            frameon=False,
            fontsize="small",
        )
        # Set afterwards, or matplotlib reads "$" as maths and hides a leading "_".
        for text, (name, _) in zip(legend_artist.get_texts(), legend, strict=True):
            text.set(text=name, parse_math=False)
        self.figure_ = axes.figure
        return self


def _project_to_plane(latent: np.ndarray, reducer: Any) -> np.ndarray:
    if reducer is not None:
        points = np.asarray(clone(reducer).fit_transform(latent))
        if points.shape[1] != 2:
            raise ValueError(f"reducer must give 2 features; got {points.shape[1]}.")
        return points
    if min(latent.shape) > 2 and np.ptp(latent, axis=0).any():
        return np.asarray(PCA(2, random_state=0).fit_transform(latent))
    return np.pad(latent, [(0, 0), (0, 1)])[:, :2]


def _assign_colors(labels: Any) -> tuple[np.ndarray, list[tuple[str, Any]]]:
    """Return each point's color, and the legend's names and colors."""
    codes, categories = encode_categories(labels, name="labels")
    counts = np.bincount(codes[codes != UNKNOWN], minlength=len(categories))
    shown = sorted(
        np.argsort(-counts, kind="stable")[:MAX_COLOR_COUNT],
        key=lambda code: (isinstance(categories[code], str), categories[code]),
    )
    pairs = np.reshape(import_pyplot().colormaps["tab20"].colors, (10, 2, 3))
    # Saturated colors first, without the grays at index 7.
    palette = np.delete(pairs, 7, axis=0).swapaxes(0, 1).reshape(-1, 3)
    table = np.full((len(categories) + 1, 3), 0.8)
    table[shown] = palette[: len(shown)]
    legend = [(_truncate_label(str(categories[code])), table[code]) for code in shown]
    if counts[shown].sum() < len(codes):
        name = "other" if len(categories) > len(shown) else "unknown"
        legend.append((f"({name})", table[UNKNOWN]))
    return table[codes], legend


def _truncate_label(name: str) -> str:
    is_short = len(name) <= MAX_LABEL_LENGTH
    return name if is_short else f"{name[: MAX_LABEL_LENGTH - 1]}…"
