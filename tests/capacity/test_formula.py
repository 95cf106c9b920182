import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.stats import entropy, norm
from sklearn.metrics import rand_score

from sklearn_evitram.capacity import (
    approximation_capacity,
    pairwise_consistency,
    potential_agreement,
)
from sklearn_evitram.capacity._rank import compute_gaussian_agreement

seeds = st.integers(0, 1000)


def make_channel(k, error):
    """Every pair of sent and received labels, weighted by its probability."""
    sent, received = np.divmod(np.arange(k * k), k)
    weights = np.where(sent == received, 1 - error, error / (k - 1))
    hamming = 1 - np.eye(k)
    return hamming[sent], hamming[received], weights


def make_noisy_potentials(seed):
    rng = np.random.default_rng(seed)
    shared = rng.normal(size=(60, 4)) * 2
    return shared + rng.normal(size=(2, 60, 4)), rng


@pytest.mark.parametrize("k", [2, 3, 4, 10])
@pytest.mark.parametrize("error", [0.01, 0.1, 0.2, 0.4])
def test_symmetric_channel_capacity(k, error):
    first, second, weights = make_channel(k, error)
    shannon = np.log2(k) - entropy([error, 1 - error], base=2) - error * np.log2(k - 1)
    actual = approximation_capacity(first, second, sample_weight=weights)
    assert actual.capacity == pytest.approx(shannon, abs=1e-8)


def test_binary_channel_information_matches_closed_form():
    first, second, weights = make_channel(2, 0.1)
    agreement = potential_agreement(first, second, sample_weight=weights)
    for beta in [0.1, 1, 3, 20]:
        nats = np.log(2) + 0.9 * np.log(np.cosh(beta)) - np.log(np.cosh(beta) + 1)
        assert agreement.information(beta) == pytest.approx(nats / np.log(2))
    assert np.cosh(agreement.maximize().beta) == pytest.approx(9, rel=1e-3)


@given(st.lists(st.integers(0, 5), min_size=2, max_size=40))
def test_identical_labels_have_entropy_as_capacity(labels):
    costs = (1 - np.eye(6))[labels]
    expected = entropy(np.bincount(labels), base=2)
    assert approximation_capacity(costs, costs).capacity == pytest.approx(expected)


@given(seeds, st.sampled_from([1e-20, 0.3, 7, 1e20]))
def test_shift_scale_and_permutation_invariance(seed, scale):
    (first, second), rng = make_noisy_potentials(seed)
    expected = approximation_capacity(first, second)
    rows, labels = rng.permutation(60), rng.permutation(4)
    moved = [scale * (h + rng.normal(size=(60, 1)))[rows] for h in (first, second)]
    actual = approximation_capacity(moved[1][:, labels], moved[0])
    assert actual.capacity == pytest.approx(expected.capacity, abs=1e-7)
    assert actual.beta * scale == pytest.approx(expected.beta, rel=1e-2)


def test_independent_instances_have_no_capacity():
    first, second = np.random.default_rng(0).normal(size=(2, 5000, 4))
    assert approximation_capacity(first, second).capacity < 0.005


@pytest.mark.parametrize(
    ("second", "options", "message"),
    [
        (np.ones((3, 3)), {}, "same objects and labels"),
        (np.full((3, 2), np.nan), {}, "potentials2 contains NaN"),
        (np.ones((3, 2)), {"prior": [1, -1]}, "prior must hold 2"),
        (np.ones((3, 2)), {"sample_weight": [1]}, "sample_weight must hold 3"),
    ],
)
def test_invalid_potentials_raise(second, options, message):
    with pytest.raises(ValueError, match=message):
        approximation_capacity(np.ones((3, 2)), second, **options)


def test_gaussian_integral_equals_quadrature():
    first, second, beta = 1.3, 0.7, 2.0
    variance = (first**2 + second**2) / 2
    measure = norm(scale=np.sqrt(variance - 1 / (2 * beta)))

    def z(*scores):
        def weight(u):
            return measure.pdf(u) * np.exp(-beta * sum((u - s) ** 2 for s in scores))

        return quad(weight, -10, 10)[0]

    expected = np.log2(z(first, second) / (z(first) * z(second)))
    agreement = compute_gaussian_agreement(
        np.array([variance]), np.array([first * second / variance])
    )
    assert agreement.information(beta) == pytest.approx(expected)


@given(seeds)
def test_pairwise_consistency_counts_pairs(seed):
    first, second = np.random.default_rng(seed).integers(3, size=(2, 15))
    i, j = np.triu_indices(15, 1)
    actual = pairwise_consistency(first, second.astype(str))
    only_first = (first[i] == first[j]) & (second[i] != second[j])
    assert actual.together_in_first == pytest.approx(only_first.mean())
    assert sum(actual[:2]) == pytest.approx(rand_score(first, second))
    assert sum(actual) == pytest.approx(1)
