"""The capacity of a sorting algorithm under noisy comparisons."""

from collections.abc import Callable, Iterable, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state, check_scalar

from ._orders import compute_order_agreement

# Time and memory grow with n_repeats * n_items ** 2; this product takes about 500 MB.
MAX_ITEMS, _MAX_MARGIN_COUNT = 1_000, 30_000_000
# Far more comparisons than a quadratic sort makes, per pair and in total.
_MAX_COMPARISONS_PER_PAIR, _MIN_COMPARISON_LIMIT = 100, 100_000
# Drawing errors one at a time would dominate the run time.
_DRAW_BATCH_SIZE = 256


class SortingCapacity(NamedTuple):
    """The result of :func:`sorting_capacity`, which documents the fields.

    Examples
    --------
    >>> from sklearn_evitram.models import sorting_capacity
    >>> sorting_capacity(sorted, n_items=2, noise=0, random_state=0).n_comparisons
    1.0
    """

    capacity: float
    bits_per_comparison: float
    n_comparisons: float
    error: float


def sorting_capacity(
    sort: Callable[[list[Any]], Any],
    *,
    n_items: int = 16,
    noise: float = 0.1,
    n_repeats: int = 30,
    random_state: Any = None,
) -> SortingCapacity:
    """Measure the bits of order that a sort extracts from noisy comparisons.

    The algorithm sorts the same items twice, from different shuffles and with fresh
    noise in every comparison. The capacity is that of the two outputs, when an order
    costs the number of pairs in which it differs from an output.

    Parameters
    ----------
    sort : callable
        Takes a list, and returns it sorted or sorts it in place: ``sorted`` and
        ``list.sort`` both work. The items support only ``<``, ``>``, ``<=``, ``>=``.
    n_items : int, default=16
        The length of the list, from 2 to 1,000.
    noise : float, default=0.1
        The probability that a comparison gives the wrong answer, up to 0.5.
    n_repeats : int, default=30
        How many pairs of runs to average over; ``n_repeats * n_items ** 2`` may be
        at most 30 million.
    random_state : int, RandomState instance or None, default=None
        Seeds the shuffles, the noise and the estimate.

    Returns
    -------
    capacity : float
        Bits per item, from 0 to ``log2(n_items!) / n_items``.
    bits_per_comparison : float
        ``capacity * n_items / n_comparisons``.
    n_comparisons : float
        The mean number of comparisons in one run.
    error : float
        The mean share of pairs in the wrong order. Capacity only measures how well
        an output repeats: a flawless descending sort has full capacity and error 1.

    References
    ----------
    J. M. Buhmann, "Context sensitive information: Model validation by information
    theory", lecture slides, ETH Zurich.

    Examples
    --------
    >>> from sklearn_evitram.models import sorting_capacity
    >>> round(sorting_capacity(sorted, noise=0.0, random_state=0).capacity, 1)
    2.8
    >>> sorting_capacity(sorted, noise=0.1, random_state=0).capacity < 1
    True
    """
    check_scalar(n_items, "n_items", Integral, min_val=2, max_val=MAX_ITEMS)
    check_scalar(noise, "noise", Real, min_val=0, max_val=0.5)
    if np.isnan(noise):
        raise ValueError("noise must be a probability; got NaN.")
    max_repeats = _MAX_MARGIN_COUNT // n_items**2
    check_scalar(n_repeats, "n_repeats", Integral, min_val=1, max_val=max_repeats)
    rng = check_random_state(random_state)
    runs = [_run_noisy_sort(sort, n_items, noise, rng) for _ in range(2 * n_repeats)]
    positions = np.argsort([order for order, _ in runs]).astype(np.int16)
    margins = np.sign(positions[:, None, :] - positions[:, :, None])
    agreement = compute_order_agreement(margins[:n_repeats], margins[n_repeats:], rng)
    capacity = agreement.maximize().capacity
    n_comparisons = float(np.mean([count for _, count in runs]))
    return SortingCapacity(
        capacity=capacity,
        bits_per_comparison=capacity * n_items / n_comparisons
        if n_comparisons
        else 0.0,
        n_comparisons=n_comparisons,
        error=float(np.mean(margins[:, *np.triu_indices(n_items, 1)] < 0)),
    )


class _NoisyItem:
    """A value whose comparisons are inverted whenever `draw_error` returns True."""

    __slots__ = ("_draw_error", "_value")

    def __init__(self, value: int, draw_error: Callable[[], bool]) -> None:
        self._value, self._draw_error = value, draw_error

    def __lt__(self, other: "_NoisyItem") -> bool:
        return (self._value < other._value) != self._draw_error()

    def __le__(self, other: "_NoisyItem") -> bool:
        return (self._value <= other._value) != self._draw_error()


def _run_noisy_sort(
    sort: Callable, n_items: int, noise: float, rng: np.random.RandomState
) -> tuple[list[int], int]:
    """Sort one shuffle; return the order and the number of comparisons."""
    limit = _MAX_COMPARISONS_PER_PAIR * n_items**2 + _MIN_COMPARISON_LIMIT
    pending: list[bool] = []
    n_drawn = 0

    def draw_error() -> bool:
        nonlocal n_drawn
        if not pending:
            if n_drawn > limit:
                raise RuntimeError(
                    f"sort made over {limit:,} comparisons of {n_items} items. Under "
                    "noise a list may never test as sorted: give it a fixed budget."
                )
            pending.extend((rng.random_sample(_DRAW_BATCH_SIZE) < noise).tolist())
            n_drawn += len(pending)
        return pending.pop()

    items = [
        _NoisyItem(value, draw_error) for value in rng.permutation(n_items).tolist()
    ]
    output = sort(items)
    output = items if output is None else output
    output = output if isinstance(output, Iterable) else ()
    order = [item._value if isinstance(item, _NoisyItem) else -1 for item in output]
    if sorted(order) != list(range(n_items)):
        raise ValueError(
            f"sort must return each of the {n_items} items once, or sort them in "
            f"place; it gave {len(order)}, with {len(set(order) - {-1})} of them. "
            "Under noise, comparing a pair twice can give two answers."
        )
    return order, n_drawn - len(pending)


def bubble_sort(items: Sequence[Any], *, n_passes: int | None = None) -> list[Any]:
    """Sort by a fixed number of passes that swap neighbors.

    Parameters
    ----------
    items : sequence
        The values to sort.
    n_passes : int, default=None
        The budget, in passes over the whole list. By default, the number of items.

    Returns
    -------
    ordered : list
        Ascending, if the passes were enough.

    Examples
    --------
    >>> from sklearn_evitram.models import bubble_sort
    >>> bubble_sort([3, 2, 1], n_passes=1), bubble_sort([3, 2, 1])
    ([2, 1, 3], [1, 2, 3])
    """
    ordered = list(items)
    n_passes = len(ordered) if n_passes is None else n_passes
    for _ in range(check_scalar(n_passes, "n_passes", Integral, min_val=0)):
        for i in range(len(ordered) - 1):
            if ordered[i + 1] < ordered[i]:
                ordered[i], ordered[i + 1] = ordered[i + 1], ordered[i]
    return ordered


def merge_sort(items: Sequence[Any], *, n_votes: int = 1) -> list[Any]:
    """Sort by merging, with each decision put to a majority vote.

    Parameters
    ----------
    items : sequence
        The values to sort.
    n_votes : int, default=1
        How often each comparison is made; an odd number.

    Returns
    -------
    ordered : list
        The values in ascending order.

    Examples
    --------
    >>> from sklearn_evitram.models import merge_sort
    >>> merge_sort([3, 1, 2], n_votes=3)
    [1, 2, 3]
    """
    if check_scalar(n_votes, "n_votes", Integral, min_val=1) % 2 == 0:
        raise ValueError(f"n_votes must be odd; got {n_votes}.")

    def sort_values(values: list[Any]) -> list[Any]:
        if len(values) < 2:
            return values
        middle = len(values) // 2
        left, right, merged = (
            sort_values(values[:middle]),
            sort_values(values[middle:]),
            [],
        )
        while left and right:
            votes = sum(right[0] < left[0] for _ in range(n_votes))
            merged.append((right if 2 * votes > n_votes else left).pop(0))
        return merged + left + right

    return sort_values(list(items))
