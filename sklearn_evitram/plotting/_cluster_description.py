"""A grid of the features that distinguish each cluster."""

from typing import Any, Self

import numpy as np

from .._utils.formatting import format_value, wrap_label
from ..transfer import describe_clusters
from ._axes import get_axes, import_pyplot

# Colors saturate at this effect size, where a cluster barely overlaps the other rows.
MAX_COLOR_EFFECT_SIZE = 3
# In inches, and the characters of small text that fit in that width.
CELL_WIDTH, LINE_HEIGHT = 1.75, 0.17
LINE_LENGTH = 24


class ClusterDescriptionDisplay:
    """The features that distinguish each cluster, with one row per cluster.

    Make one with :meth:`from_estimator`. A cell gives a feature's mean in the cluster
    and in the other rows. Its color is the effect size.

    Parameters
    ----------
    description : dict of lists or DataFrame
        The result of :func:`~sklearn_evitram.describe_clusters`, or some of its rows.

    Attributes
    ----------
    im_ : matplotlib AxesImage
        The effect sizes.
    text_ : list of list of matplotlib Text
        The text of each cell, by cluster.
    ax_ : matplotlib Axes
        The axes.
    figure_ : matplotlib Figure
        The figure.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_evitram import EvidenceTransferClusterer
    >>> from sklearn_evitram.plotting import ClusterDescriptionDisplay
    >>> X = load_iris(as_frame=True).data
    >>> model = EvidenceTransferClusterer(n_clusters=3, random_state=0).fit(X)
    >>> ClusterDescriptionDisplay.from_estimator(model, X).im_.get_array().shape
    (3, 4)
    """

    def __init__(self, description: Any) -> None:
        self.description = description

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        *,
        by: Any = None,
        evidence: Any = None,
        feature_names: Any = None,
        max_features: int = 5,
        ax: Any = None,
    ) -> Self:
        """Describe the clusters of a fitted model, and plot the description.

        Parameters
        ----------
        estimator : EvidenceTransferClusterer, or a Pipeline or search that ends in one
            The fitted model.
        X : array-like, DataFrame or sparse matrix of length n_samples
            The rows to describe, as `estimator` takes them.
        by : table, or list or Series of str, default=None
            Other data on the same rows, in whose terms the clusters are described.
        evidence : array-like of shape (n_samples,) or (n_samples, n_sources), \
default=None
            The evidence of these rows, used to assign them.
        feature_names : sequence of str, default=None
            Names for the columns of an X that has none.
        max_features : int, default=5
            Number of features per cluster.
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        ClusterDescriptionDisplay
            The display.
        """
        import_pyplot()
        description = describe_clusters(
            estimator,
            X,
            by=by,
            evidence=evidence,
            feature_names=feature_names,
            max_features=max_features,
        )
        return cls(description).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the grid, with each cluster's largest effect on the left.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        ClusterDescriptionDisplay
            The display.
        """
        description = self.description
        row_count = len(description["cluster"])
        column_count = max(1, *map(len, description["features"]))
        keys = ("features", "categories", "means", "other_means")
        is_phrase = "examples" in description
        cells = [
            [_format_cell(*c, is_phrase=is_phrase) for c in zip(*lists, strict=True)]
            for lists in zip(*(description[key] for key in keys), strict=True)
        ]
        line_count = 2 + max((c.count("\n") for row in cells for c in row), default=1)
        height = 1.2 + LINE_HEIGHT * line_count * row_count
        (ax,) = get_axes(ax, 1, (2.2 + CELL_WIDTH * column_count, height))
        effect_sizes = np.full((row_count, column_count), np.nan)
        self.text_: list[list[Any]] = [[] for _ in range(row_count)]
        for row, values in enumerate(description["effect_sizes"]):
            for column, effect_size in enumerate(values):
                effect_sizes[row, column] = effect_size
                is_dark = abs(effect_size) > 0.6 * MAX_COLOR_EFFECT_SIZE
                text = ax.text(column, row, cells[row][column], parse_math=False)
                text.set(ha="center", va="center", fontsize="small", usetex=False)
                text.set_color("white" if is_dark else "black")
                self.text_[row].append(text)
        limit = MAX_COLOR_EFFECT_SIZE
        self.im_ = ax.imshow(
            effect_sizes, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto"
        )
        ax.figure.colorbar(
            self.im_, ax=ax, extend="both", pad=0.02, label="Effect size (Cohen's d)"
        )
        pairs = zip(description["cluster"], description["size"], strict=True)
        labels = [f"Cluster {cluster}\n{size:,} rows" for cluster, size in pairs]
        ax.set_yticks(range(row_count), labels)
        ax.set_xticks([])
        ax.set_title("Mean in the cluster vs. in the other rows")
        ax.hlines(np.arange(1, row_count) - 0.5, -0.5, column_count - 0.5, "w", lw=4)
        ax.vlines(np.arange(1, column_count) - 0.5, -0.5, row_count - 0.5, "w", lw=1)
        ax.tick_params(length=0)
        ax.spines[:].set_visible(False)
        self.ax_, self.figure_ = ax, ax.figure
        return self


def _format_cell(name: Any, category: Any, *means: Any, is_phrase: bool) -> str:
    title = wrap_label(name, LINE_LENGTH)
    if category is not None:
        suffix = wrap_label(f"= {category}", LINE_LENGTH)
        title += (" " if len(title + suffix) < LINE_LENGTH else "\n") + suffix
    is_fraction = is_phrase or category is not None
    values = (f"{mean:.0%}" if is_fraction else format_value(mean) for mean in means)
    return f"{title}\n{' vs. '.join(values)}"
