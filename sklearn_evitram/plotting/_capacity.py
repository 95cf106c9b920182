"""Capacity against a parameter, and information against the inverse temperature."""

from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ._axes import get_axes

# Beyond this many clusters, a linear axis crowds the coarse levels together.
_MAX_LINEAR_SIZE = 50


class CapacityDisplay:
    """The capacity of each candidate in a search, or of a clusterer's levels.

    Make one with :meth:`from_estimator`.

    Parameters
    ----------
    cv_results : dict
        A fitted selector's ``cv_results_``.
    curves : ndarray of shape (n_candidates, 2, n_betas) or None
        Its ``curves_``. None omits the panel for beta.
    best_index : int or None
        Its ``best_index_``. None marks no candidate as chosen.
    is_level : ndarray of shape (n_candidates,), default=None
        Which candidates to mark as levels of a hierarchy.

    Attributes
    ----------
    lines_ : list of matplotlib Line2D
        Capacity against the parameter, one line per cost.
    fill_between_ : list of matplotlib PolyCollection
        A band of one standard deviation over the splits, around each line.
    beta_lines_ : list of matplotlib Line2D
        Information against beta, for each line's best candidate.
    level_markers_ : matplotlib Line2D or None
        One marker per level of a clusterer's hierarchy.
    axes_ : ndarray of matplotlib Axes
        Two panels for a selector, one for a clusterer.
    figure_ : matplotlib Figure
        The figure.

    References
    ----------
    J. M. Buhmann, "Context sensitive information: Model validation by information
    theory", lecture slides, ETH Zurich.

    Examples
    --------
    >>> from sklearn.cluster import KMeans
    >>> from sklearn.datasets import make_blobs
    >>> from sklearn_evitram import ApproximationCapacitySelector
    >>> from sklearn_evitram.plotting import CapacityDisplay
    >>> X, _ = make_blobs(200, n_features=5, centers=3, random_state=0)
    >>> grid = {"n_clusters": range(1, 6)}
    >>> selector = ApproximationCapacitySelector(KMeans(), grid, random_state=0).fit(X)
    >>> display = CapacityDisplay.from_estimator(selector)
    >>> display.lines_[0].get_label()
    'KMeans'
    """

    def __init__(
        self,
        cv_results: dict[str, Any],
        curves: Any,
        best_index: int | None,
        *,
        is_level: Any = None,
    ) -> None:
        self.cv_results = cv_results
        self.curves = curves
        self.best_index = best_index
        self.is_level = is_level

    @classmethod
    def from_estimator(
        cls, selector: Any, *, param_name: str | None = None, ax: Any = None
    ) -> Self:
        """Draw a finished search, or the levels of a fitted clusterer.

        Parameters
        ----------
        selector : ApproximationCapacitySelector or EvidenceTransferClusterer
            A fitted selector, or a fitted clusterer with ``capacity_curve_``.
        param_name : str, default=None
            The searched parameter for the horizontal axis, such as ``"eps"``. By
            default, the number of clusters or components.
        ax : matplotlib Axes or sequence of them, default=None
            Two for a selector and one for a clusterer; by default, a new figure.

        Returns
        -------
        display : CapacityDisplay
            The display, drawn.
        """
        check_is_fitted(selector)
        if hasattr(selector, "cv_results_"):
            display = cls(selector.cv_results_, selector.curves_, selector.best_index_)
        elif (curve := getattr(selector, "capacity_curve_", None)) is not None:
            sizes = np.asarray(curve["n_clusters"])
            table = {
                "estimator": [type(selector).__name__] * len(sizes),
                "params": [{"n_clusters": size} for size in sizes.tolist()],
                "size": sizes,
                "mean_capacity": np.asarray(curve["capacity"]),
                "std_capacity": np.zeros(len(sizes)),
            }
            index = next(
                iter(np.flatnonzero(sizes == selector.n_clusters_).tolist()), None
            )
            display = cls(table, None, index, is_level=curve["is_level"])
        else:
            raise TypeError(
                "selector must have cv_results_ or capacity_curve_; this "
                f"{type(selector).__name__} has neither."
            )
        return display.plot(param_name=param_name, ax=ax)

    def plot(self, *, param_name: str | None = None, ax: Any = None) -> Self:
        """Draw the panels.

        Where several candidates of a cost share a position, the best is drawn.

        Parameters
        ----------
        param_name : str, default=None
            The searched parameter for the horizontal axis; by default, the size.
        ax : matplotlib Axes or sequence of them, default=None
            Two for a selector and one for a clusterer; by default, a new figure.

        Returns
        -------
        display : CapacityDisplay
            This display.
        """
        positions = self._get_positions(param_name)
        n_panels = 1 if self.curves is None else 2
        self.axes_ = get_axes(ax, n_panels, figsize=(4.5 * n_panels, 3.6))
        left, right = self.axes_[[0, -1]]
        self.figure_ = left.figure
        bits, spread = self.cv_results["mean_capacity"], self.cv_results["std_capacity"]
        costs = np.array(self.cv_results["estimator"])
        # Best first, with the chosen one ahead of all: np.unique keeps first entries.
        order = np.lexsort([-bits, np.arange(len(bits)) != self.best_index])
        order = order[np.isfinite(bits + positions)[order]]
        self.lines_, self.fill_between_, self.beta_lines_ = [], [], []
        for cost in dict.fromkeys(self.cv_results["estimator"]):
            ranked = order[costs[order] == cost]
            if not len(ranked):
                continue
            x, first = np.unique(positions[ranked], return_index=True)
            mean, deviation = bits[ranked[first]], spread[ranked[first]]
            self.lines_ += left.plot(x, mean, ".-", label=cost)
            color = self.lines_[-1].get_color()
            band = mean - deviation, mean + deviation
            self.fill_between_.append(
                left.fill_between(x, *band, color=color, alpha=0.2, linewidth=0)
            )
            if self.curves is not None:
                label = f"{cost} at {positions[ranked[0]]:g}"
                curve = self.curves[ranked[0]]
                self.beta_lines_ += right.plot(*curve, c=color, label=label)
        self.level_markers_ = None
        if self.is_level is not None:
            levels = positions[self.is_level], bits[self.is_level]
            (self.level_markers_,) = left.plot(*levels, "kD", ms=5, label="levels")
        if self.best_index is not None:
            chosen = positions[self.best_index], bits[self.best_index]
            left.plot(*chosen, "ko", markersize=11, fillstyle="none", label="chosen")
        left.set_xlabel(param_name or "Clusters or components", parse_math=False)
        left.set_ylabel("Capacity (bits per object)")
        if self.is_level is not None and positions.max(initial=0) > _MAX_LINEAR_SIZE:
            left.set_xscale("log")
        elif param_name is None:
            left.locator_params(axis="x", integer=True)
        if self.curves is not None:
            right.set(xscale="log", xlabel=r"Inverse temperature $\beta$")
            right.set_ylabel("Information (bits per object)")
        # Past its peak, information falls without bound.
        height = np.nanmax(bits + spread, initial=0.1)
        for panel in self.axes_:
            panel.set_ylim(np.nanmin(bits, initial=0) - 0.05 * height, 1.1 * height)
            for text in panel.legend(fontsize="small").get_texts():
                text.set_parse_math(False)
        return self

    def _get_positions(self, param_name: str | None) -> np.ndarray:
        if param_name is None:
            return self.cv_results["size"]
        values = [params.get(param_name) for params in self.cv_results["params"]]
        positions = np.array([v if isinstance(v, Real) else np.nan for v in values])
        if np.isnan(positions).all():
            searched = {name for params in self.cv_results["params"] for name in params}
            raise ValueError(
                f"param_name must be a numeric parameter among {sorted(searched)}; "
                f"got {param_name!r}."
            )
        return positions
