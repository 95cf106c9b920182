import math
from functools import partial
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import entropy

from sklearn_evitram.models import bubble_sort, merge_sort, sorting_capacity

measure_capacity = partial(sorting_capacity, random_state=0)


@given(st.lists(st.integers(0, 9)))
def test_algorithms_match_sorted(values):
    assert bubble_sort(values) == merge_sort(values, n_votes=3) == sorted(values)


@pytest.mark.parametrize("sort", [sorted, list.sort, bubble_sort, merge_sort])
def test_noiseless_sort_has_maximum_capacity(sort):
    result = measure_capacity(sort, n_items=8, noise=0)
    assert result.capacity == pytest.approx(math.log2(math.factorial(8)) / 8, abs=0.03)
    assert result.error == 0
    assert result.bits_per_comparison <= 1


def test_two_items_match_binary_channel():
    result = measure_capacity(sorted, n_items=2, noise=0.1, n_repeats=3_000)
    differ = 2 * 0.1 * 0.9
    bits = 1 - entropy([differ, 1 - differ], base=2)
    assert result.bits_per_comparison == pytest.approx(bits, abs=0.04)
    assert result.error == pytest.approx(0.1, abs=0.015)


def test_random_or_absent_comparisons_have_zero_capacity():
    assert measure_capacity(merge_sort, noise=0.5).capacity < 0.02
    idle = measure_capacity(list)
    assert idle.capacity < 0.02
    assert idle.n_comparisons == idle.bits_per_comparison == 0


def test_comparison_count_and_majority_votes():
    assert measure_capacity(partial(bubble_sort, n_passes=3)).n_comparisons == 3 * 15
    bits = [
        measure_capacity(partial(merge_sort, n_votes=n)).capacity for n in (1, 3, 7)
    ]
    assert np.all(np.diff(bits) > 0.3)


def test_descending_sort_has_full_capacity_and_error():
    result = measure_capacity(partial(sorted, reverse=True), noise=0)
    assert result.capacity > 2.7
    assert result.error == 1


def test_unbounded_sort_raises():
    def sort_until_ordered(items):
        while any(b < a for a, b in pairwise(items)):
            items = bubble_sort(items, n_passes=1)
        return items

    with pytest.raises(RuntimeError, match="budget"):
        measure_capacity(sort_until_ordered, n_items=40, noise=0.4)


@pytest.mark.parametrize(
    "sort", [lambda items: items[1:], lambda items: 2 * items, len]
)
def test_invalid_sort_output_raises(sort):
    with pytest.raises(ValueError, match="each of the 16 items once"):
        measure_capacity(sort)


@pytest.mark.parametrize(
    "option",
    [{"noise": 0.6}, {"noise": np.nan}, {"n_items": 1_001}, {"n_repeats": 10**7}],
)
def test_out_of_range_parameter_raises(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        measure_capacity(sorted, **option)
