"""Rank items from noisy comparisons, no more sharply than the data supports."""

import warnings
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from ..._persistence import VersionedEstimator
from ..._utils.validation import atomic_fit, check_option
from ...capacity import Agreement
from ._comparisons import (
    Comparisons,
    check_connected,
    read_comparisons,
    read_pairs,
    read_results,
)
from ._orders import compute_order_agreement, sample_orders
from ._strengths import (
    compute_prior_precision,
    compute_strength_agreement,
    compute_win_probabilities,
    fit_strengths,
    sample_positions,
)

# The first of two costs with equal capacity is chosen.
_COSTS = ("strengths", "disagreements")
# Splits times items, and the most splits: the capacity then varies by about 0.02 bit.
_TOTAL_SPLIT_ITEMS, _MAX_SPLIT_COUNT = 1_500, 128
# Distinguishes a probability from 0, 0.5 and 1 in float32.
_PROBA_MARGIN = 1e-6


class ApproximateRanker(VersionedEstimator):
    """Turn pairwise comparisons into a ranking and position probabilities.

    A solution of cost ``R`` has weight ``exp(-beta * R)``. Beta is the value at which
    two random halves of the comparisons share the most information, so that noisy or
    scarce data gives wide distributions. Comparisons may repeat, conflict or be
    missing, among at most 5,000 items. Read more in :ref:`ranking`.

    Parameters
    ----------
    cost : {"auto", "disagreements", "strengths"}, default="auto"
        ``"disagreements"`` counts the comparisons that an order contradicts, and
        suits errors that affect all pairs equally. ``"strengths"`` is the negative
        log likelihood of the Bradley-Terry model, and suits contests, where close
        pairs have more upsets. ``"auto"`` takes the one of higher capacity.
    layout : {"auto", "table", "matrix"}, default="auto"
        How to read X. ``"auto"`` takes a square array of numbers for a matrix.
    random_state : int, RandomState instance or None, default=None
        Seeds the halves and the sampling of orders.

    Attributes
    ----------
    items_ : ndarray of shape (n_items,)
        The items: a table's names, sorted, or a matrix's labels or positions.
    order_ : ndarray of shape (n_items,)
        The items from best to worst: by strength or, under ``"disagreements"``, by
        expected position if that contradicts fewer comparisons.
    ranking_ : ndarray of shape (n_items,)
        The rank of each of ``items_``; 1 is best.
    position_proba_ : ndarray of shape (n_items, n_items)
        The probability that ``items_[i]`` has rank ``k + 1``.
    capacity_ : float
        The bits per item that half of the comparisons share with the other half:
        0 for noise, and at most ``log2(n_items!) / n_items``.
    beta_ : float
        The inverse temperature that attains the capacity.
    cost_ : str
        The cost used.

    References
    ----------
    J. M. Buhmann, "Context sensitive information: Model validation by information
    theory", lecture slides, ETH Zurich; the part with L. M. Busse and M. H.
    Chehreghani.

    Examples
    --------
    >>> from sklearn_evitram import ApproximateRanker
    >>> games = 6 * [("Ada", "Bo"), ("Ada", "Cy"), ("Bo", "Cy")] + 6 * [("Cy", "Bo")]
    >>> ranker = ApproximateRanker(random_state=0).fit(games)
    >>> ranker.order_[0]
    'Ada'
    >>> ranker.position_proba_.round(1)
    array([[1. , 0. , 0. ],
           [0. , 0.5, 0.5],
           [0. , 0.5, 0.5]])
    """

    def __init__(
        self,
        *,
        cost: str = "auto",
        layout: str = "auto",
        random_state: Any = None,
    ) -> None:
        self.cost = cost
        self.layout = layout
        self.random_state = random_state

    @atomic_fit
    def fit(self, X: Any, y: ArrayLike | None = None) -> Self:
        """Measure the capacity, and estimate positions at its temperature.

        Parameters
        ----------
        X : array-like of shape (n_comparisons, 2) or (n_items, n_items)
            A table of winners and losers; columns with those names are found in
            any position. Or a matrix, dense or sparse, that counts the wins of each
            row over each column.
        y : array-like of shape (n_comparisons,), default=None
            For a table, the first item's result: 1 for a win, 0.5 for a draw and 0
            for a loss. By default the first item won.

        Returns
        -------
        self : ApproximateRanker
            The fitted ranker.
        """
        comparisons = self._read_comparisons(X, y)
        rng = check_random_state(self.random_state)
        self.items_, wins, _ = comparisons
        points, n_items = comparisons.points, len(self.items_)
        precision = compute_prior_precision(points)
        strengths = fit_strengths(points, precision)
        halves = _split_comparisons(comparisons, rng)
        self.cost_, agreement = self._select_cost(halves, strengths, precision, rng)
        self.capacity_, self.beta_ = agreement.maximize()

        order = np.argsort(-strengths, kind="stable")
        if self.cost_ == "disagreements" and self.capacity_ > 0:
            # From a random start, single moves are slow to order a chain of items.
            margins = (wins - wins.T).toarray()
            positions, precedence = sample_orders(margins, self.beta_, order, rng)
            # Entropy interleaves the segments of a chain, which the strengths do not.
            mean_order = np.argsort(positions @ np.arange(n_items), kind="stable")
            order = min(order, mean_order, key=partial(_count_disagreements, wins))
            upset_rate = float(((wins.T * precedence).sum() + 0.5) / (wins.sum() + 1))
            win_proba = upset_rate + (1 - 2 * upset_rate) * precedence
        else:
            win_proba = compute_win_probabilities(points, wins, strengths, precision)
            # The cost is a log likelihood, so a beta above 1 would be overconfident.
            positions = sample_positions(
                points, strengths, precision, min(self.beta_, 1), rng
            )
        if self.capacity_ == 0:
            positions.fill(1 / n_items)
            warnings.warn(
                "Halves of the comparisons share no information: they are too few or "
                "too noisy. position_proba_ is uniform, and order_ is only the "
                "Bradley-Terry point estimate.",
                stacklevel=3,
            )
        self.order_, self.ranking_ = self.items_[order], np.argsort(order) + 1
        self.position_proba_ = positions
        # Ties and sampling error must not contradict the order.
        win_proba = win_proba.clip(0.5 + _PROBA_MARGIN, 1 - _PROBA_MARGIN)
        is_ahead = self.ranking_[:, None] < self.ranking_
        self._win_proba = np.where(is_ahead, win_proba, 1 - win_proba.T)
        return self

    def agreement(
        self, X: Any, replicate: Any = None, *, random_state: Any = None
    ) -> Agreement:
        """Measure the information that two sets of comparisons share under `cost`.

        :meth:`fit` and the selector both choose the cost by its maximum.

        Parameters
        ----------
        X : array-like of shape (n_comparisons, 2) or (n_items, n_items)
            A table of winners and losers, or a matrix of wins.
        replicate : array-like, default=None
            Other comparisons of the same items. Without it, X is split into halves.
        random_state : int, RandomState instance or None, default=None
            Seeds the halves and the sampling of orders.

        Returns
        -------
        agreement : Agreement
            Bits per item, at any beta.
        """
        comparisons, rng = self._read_comparisons(X), check_random_state(random_state)
        points = comparisons.points
        if replicate is None:
            halves = _split_comparisons(comparisons, rng)
        else:
            other = read_comparisons(replicate, None, self.layout)
            index_of = {item: index for index, item in enumerate(other.items.tolist())}
            if different := index_of.keys() ^ comparisons.items.tolist():
                raise ValueError(
                    "replicate must compare the same items as X; only one of them "
                    f"has {sorted(different, key=str)[:5]}."
                )
            indices = [index_of[item] for item in comparisons.items.tolist()]
            halves = points, other.points[indices][:, indices]
            points = halves[0] + halves[1]
        precision = compute_prior_precision(points)
        return self._select_cost(
            halves, fit_strengths(points, precision), precision, rng
        )[1]

    def _read_comparisons(self, X: Any, y: Any = None) -> Comparisons:
        check_option(self.layout, "layout", ("auto", "table", "matrix"))
        check_option(self.cost, "cost", ("auto", *_COSTS))
        comparisons = read_comparisons(X, y, self.layout)
        check_connected(comparisons)
        return comparisons

    def _select_cost(
        self,
        halves: tuple[Any, Any],
        strengths: NDArray,
        precision: float,
        rng: np.random.RandomState,
    ) -> tuple[str, Agreement]:
        """Return the allowed cost of highest capacity, and its agreement."""
        agreements = {}
        if self.cost != "disagreements":
            agreements["strengths"] = compute_strength_agreement(
                *halves, strengths, precision
            )
        if self.cost != "strengths":
            first, second = (_to_margins(points, len(strengths)) for points in halves)
            agreements["disagreements"] = compute_order_agreement(first, second, rng)
        # Rounding makes two costs at the maximum capacity tie.
        return max(
            agreements.items(), key=lambda item: round(item[1].maximize().capacity, 6)
        )

    def predict(self, X: Any) -> NDArray:
        """Predict each comparison by the ranking.

        Parameters
        ----------
        X : array-like of shape (n_comparisons, 2)
            Pairs of items seen in fit.

        Returns
        -------
        results : ndarray of shape (n_comparisons,)
            1 where the first item ranks higher, else 0.
        """
        check_is_fitted(self)
        first, second = self.ranking_[read_pairs(X, self.items_)[0].T]
        return (first < second).astype(int)

    def predict_proba(self, X: Any) -> NDArray:
        """Estimate who wins each comparison, if it is not drawn.

        The item that ranks higher always has the higher probability.

        Parameters
        ----------
        X : array-like of shape (n_comparisons, 2)
            Pairs of items seen in fit.

        Returns
        -------
        probabilities : ndarray of shape (n_comparisons, 2)
            The probability that the first item loses, and that it wins.
        """
        check_is_fitted(self)
        first, second = read_pairs(X, self.items_)[0].T
        wins = self._win_proba[first, second].astype(np.float64)
        return np.column_stack([1 - wins, wins])

    def score(
        self, X: Any, y: ArrayLike | None = None, sample_weight: Any = None
    ) -> float:
        """Return the share of decided comparisons that the ranking gets right.

        Parameters
        ----------
        X : array-like of shape (n_comparisons, 2)
            Pairs of items seen in fit.
        y : array-like of shape (n_comparisons,), default=None
            The first item's result, as in `fit`. Draws are left out.
        sample_weight : array-like of shape (n_comparisons,), default=None
            The weight of each comparison.

        Returns
        -------
        accuracy : float
            From 0 to 1; guessing gives 0.5.
        """
        predicted = self.predict(X)
        results = read_results(y, predicted)
        weights = (results != 0.5) * np.asarray(
            1 if sample_weight is None else sample_weight
        )
        if not weights.any():
            raise ValueError("There is no decided comparison to score.")
        return float(np.average(predicted == results, weights=weights))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # X names items or counts wins; it is never a table of features.
        tags.input_tags.two_d_array = False
        tags.input_tags.string = True
        return tags


def _split_comparisons(
    comparisons: Comparisons, rng: np.random.RandomState
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Return the points of both halves, with one diagonal block per random split."""
    n_items = len(comparisons.items)
    n_splits = int(np.clip(_TOTAL_SPLIT_ITEMS // n_items, 1, _MAX_SPLIT_COUNT))
    identity = sparse.eye_array(n_splits, dtype=np.int64)
    total = [
        sparse.csr_array(sparse.kron(identity, counts, "csr"), dtype=np.int64)
        for counts in comparisons[1:]
    ]
    half = [counts.copy() for counts in total]
    for counts in half:
        counts.data = rng.binomial(counts.data, 0.5)
    first = Comparisons(comparisons.items, *half).points
    return first, Comparisons(comparisons.items, *total).points - first


def _count_disagreements(wins: sparse.csr_array, order: NDArray) -> int:
    return sparse.tril(wins[order][:, order]).sum()


def _to_margins(points: sparse.csr_array, n_items: int) -> NDArray:
    """Return wins minus losses as a dense (n_splits, n_items, n_items) array."""
    entries = (points - points.T).tocoo()
    margins = np.zeros((points.shape[0], n_items), np.int32)
    margins[entries.row, entries.col % n_items] = entries.data
    return margins.reshape(-1, n_items, n_items)
