"""The trade-off between relevance and reconstruction error."""

from typing import Any, Self

import numpy as np

from ..relevance import (
    DEFAULT_EVIDENCE_WEIGHTS,
    RelevanceScorer,
    get_score_unit,
    tradeoff_curve,
)
from ._axes import get_axes, import_pyplot


class TradeoffDisplay:
    """Relevance and reconstruction error, along training and across weights [1]_.

    Make one with :meth:`from_estimator`.

    Parameters
    ----------
    curve : Bunch
        What :func:`~sklearn_evitram.relevance.tradeoff_curve` returns.
    unit : str, default="nats"
        What relevance is measured in.

    Attributes
    ----------
    line_ : matplotlib Line2D
        The curve of relevance against error.
    axes_ : ndarray of matplotlib Axes
        Relevance by step, error by step, and relevance against error.
    figure_ : matplotlib Figure
        The figure.

    References
    ----------
    .. [1] A. Davvetas, I. Klampanos, S. Skiadopoulos and V. Karkaletsis, "The Effect
       of Evidence Transfer on Latent Feature Relevance for Clustering", Informatics,
       2019, section 2.3.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_evitram import EvidenceTransferClusterer
    >>> from sklearn_evitram.plotting import TradeoffDisplay
    >>> X, y = load_iris(return_X_y=True)
    >>> model = EvidenceTransferClusterer(3, random_state=0)
    >>> display = TradeoffDisplay.from_estimator(
    ...     model, X, evidence=y == 2, evidence_weights=[0, 1], random_state=0
    ... )
    >>> display.curve.relevance.shape
    (2,)
    """

    def __init__(self, curve: Any, *, unit: str = "nats") -> None:
        self.curve = curve
        self.unit = unit

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any = None,
        *,
        evidence: Any,
        evidence_weights: Any = DEFAULT_EVIDENCE_WEIGHTS,
        scorer: RelevanceScorer | None = None,
        random_state: Any = None,
        ax: Any = None,
    ) -> Self:
        """Run :func:`~sklearn_evitram.relevance.tradeoff_curve` and plot the result.

        Parameters
        ----------
        estimator : EvidenceTransferClusterer, or a Pipeline that holds one
            The model, of which a clone is trained.
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,), default=None
            Labels to measure relevance against, in place of the evidence.
        evidence : array-like of shape (n_samples,) or (n_samples, n_sources)
            The side labels to transfer.
        evidence_weights : array-like of shape (n_weights,), \
default=(0, 0.1, 0.3, 1, 3, 10)
            The values of `evidence_weight`.
        scorer : RelevanceScorer, default=None
            How relevance is measured. None is mutual information.
        random_state : int, RandomState instance or None, default=None
            Seeds the choice of held-out rows, and the default scorer.
        ax : list of three matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        TradeoffDisplay
            The display.
        """
        import_pyplot()
        curve = tradeoff_curve(
            estimator,
            X,
            y,
            evidence=evidence,
            evidence_weights=evidence_weights,
            scorer=scorer,
            random_state=random_state,
        )
        return cls(curve, unit=get_score_unit(scorer)).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the three panels.

        Parameters
        ----------
        ax : list of three matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        TradeoffDisplay
            The display.
        """
        self.axes_ = get_axes(ax, 3, (12, 3.8))
        relevance_ax, error_ax, tradeoff_ax = self.axes_
        curve, order = self.curve, np.argsort(self.curve.evidence_weights)
        errors, relevances = curve.reconstruction_error, curve.relevance
        (self.line_,) = tradeoff_ax.plot(errors[order], relevances[order], color="0.7")
        colors = import_pyplot().colormaps["viridis"](np.linspace(0.85, 0, len(order)))
        for i, weight_color in zip(order, colors, strict=True):
            weight, history = curve.evidence_weights[i], curve.histories[i]
            color = weight_color if weight else "0.5"
            tradeoff_ax.plot(
                errors[i], relevances[i], "o", c=color, label=f"{weight:g}"
            )
            n_pretraining = np.count_nonzero(history["phase"] == "pretraining")
            for axes, name in [
                (relevance_ax, "relevance"),
                (error_ax, "reconstruction_error"),
            ]:
                step, value = history["step"], history[name]
                if i == order[0]:
                    axes.plot(
                        step[:n_pretraining], value[:n_pretraining], ".-", color="0.5"
                    )
                    axes.axvline(step[n_pretraining - 1], color="0.8", linestyle=":")
                axes.plot(
                    step[n_pretraining - 1 :],
                    value[n_pretraining - 1 :],
                    ".-",
                    color=color,
                )

        error_name = "Reconstruction error (share of variance)"
        for axes in (relevance_ax, tradeoff_ax):
            axes.set_ylabel(f"Relevance ({self.unit})", parse_math=False)
        relevance_ax.set(xlabel="Step", title="Relevance along training")
        error_ax.set(xlabel="Step", ylabel=error_name, title="Error along training")
        tradeoff_ax.set(xlabel=error_name, title="After training")
        tradeoff_ax.locator_params(axis="x", nbins=5)
        tradeoff_ax.legend(
            title="Evidence\nweight",
            loc="center left",
            bbox_to_anchor=(1, 0.5),
            frameon=False,
        )
        self.figure_ = tradeoff_ax.figure
        return self
