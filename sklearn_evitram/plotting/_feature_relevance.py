"""Bars of each latent feature's relevance, before and after the evidence."""

from typing import Any, Self

import numpy as np

from ..metrics import rank_variation
from ..relevance import RelevanceScorer, get_score_unit, score_before_and_after
from ._axes import get_axes, import_pyplot

# More tick labels overlap at the default figure width.
MAX_TICK_COUNT = 32


class FeatureRelevanceDisplay:
    """Each latent feature's relevance, before and after evidence transfer [1]_.

    Make one with :meth:`from_estimator`. Dashed lines mark the overall relevance.

    Parameters
    ----------
    scores_before : ndarray of shape (latent_dim,)
        The scores without evidence.
    scores_after : ndarray of shape (latent_dim,)
        The scores with it.
    unit : str, default="nats"
        What the scores are measured in.

    Attributes
    ----------
    bars_ : list of matplotlib BarContainer
        The bars before, and the bars after.
    ax_ : matplotlib Axes
        The axes.
    figure_ : matplotlib Figure
        The figure.

    References
    ----------
    .. [1] A. Davvetas, I. Klampanos, S. Skiadopoulos and V. Karkaletsis, "The Effect
       of Evidence Transfer on Latent Feature Relevance for Clustering", Informatics,
       2019, section 3.3.

    Examples
    --------
    >>> from sklearn_evitram.plotting import FeatureRelevanceDisplay
    >>> display = FeatureRelevanceDisplay([0.5, 0.2, 0.1], [0.6, 0.3, 0.4]).plot()
    >>> display.ax_.get_title()
    'Rank variation 0.67'
    """

    def __init__(
        self, scores_before: Any, scores_after: Any, *, unit: str = "nats"
    ) -> None:
        self.scores_before = scores_before
        self.scores_after = scores_after
        self.unit = unit

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any = None,
        *,
        evidence: Any = None,
        scorer: RelevanceScorer | None = None,
        ax: Any = None,
    ) -> Self:
        """Score a fitted clusterer's latent features, and plot the scores.

        Parameters
        ----------
        estimator : EvidenceTransferClusterer, or a Pipeline that holds one
            The fitted model.
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows to encode, best held out.
        y : array-like of shape (n_samples,), default=None
            Labels to score against.
        evidence : array-like of shape (n_samples,) or (n_samples, n_sources), \
default=None
            Side labels to score against when there is no `y`.
        scorer : RelevanceScorer, default=None
            How to score. None is mutual information, with a fixed seed.
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        FeatureRelevanceDisplay
            The display.
        """
        import_pyplot()
        scorer = scorer or RelevanceScorer(random_state=0)
        before, after = score_before_and_after(estimator, X, y, evidence, scorer)
        return cls(before, after, unit=get_score_unit(scorer)).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the bars, with the features in their order of relevance before.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        FeatureRelevanceDisplay
            The display.
        """
        variation = rank_variation(self.scores_before, self.scores_after)
        (ax,) = get_axes(ax, 1, (8, 4))
        before, after = np.asarray(self.scores_before), np.asarray(self.scores_after)
        order = np.argsort(-before, kind="stable")
        positions = np.arange(len(order))
        self.bars_ = []
        for name, scores, shift, color in [
            ("Before", before, -0.2, "0.6"),
            ("After", after, 0.2, "C0"),
        ]:
            label = f"{name} evidence: mean {scores.mean():.3g}"
            self.bars_.append(
                ax.bar(positions + shift, scores[order], 0.4, color=color, label=label)
            )
            ax.axhline(scores.mean(), color=color, linestyle="--", linewidth=1)
        tick_step = 1 + (len(order) - 1) // MAX_TICK_COUNT
        ax.set_xticks(positions[::tick_step], order[::tick_step], fontsize="small")
        ax.set(xlabel="Latent feature", title=f"Rank variation {variation:.2f}")
        ax.set_ylabel(f"Relevance ({self.unit})", parse_math=False)
        ax.margins(x=0.01, y=0.2)
        ax.legend(loc="upper right", ncols=2, frameon=False)
        self.ax_, self.figure_ = ax, ax.figure
        return self
