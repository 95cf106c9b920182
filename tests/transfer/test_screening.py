"""The decision on a source, its bits, and the report."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import entr, expit
from sklearn.datasets import load_breast_cancer, load_iris, load_wine
from sklearn.preprocessing import scale

from sklearn_evitram._utils.arrays import make_indicator_matrix
from sklearn_evitram.transfer.evidence import assess_source
from sklearn_evitram.transfer.evidence._assessment import (
    BATCH,
    CROSSED,
    SUPPORTED,
    TOO_FINE,
    UNCERTAIN,
    UNPREDICTABLE,
    classify_source,
)


def assess_codes(X, codes, n_clusters, is_count_given=True):
    points = X / np.sqrt(X.var(axis=0).sum())
    table = make_indicator_matrix(codes, dtype=np.float32)
    return assess_source(points, table, n_clusters, is_count_given, 0)


@pytest.mark.parametrize(("row_count", "width"), [(30, 2), (100, 2), (100, 60)])
def test_independent_sources_fail_the_test(row_count, width):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, width))
    for level_count in np.tile([2, 3, 5, 20], 20):
        shares = rng.dirichlet(np.ones(level_count))
        assessment = assess_codes(X, rng.choice(level_count, row_count, p=shares), 3)
        assert not assessment.is_used
        assert assessment.reason in (UNPREDICTABLE, "the same on every row")


def test_bits_approach_capacity_of_noisy_channel():
    rng, side = np.random.default_rng(0), np.arange(2000) % 2
    X = rng.normal(20 * side[:, None], size=(2000, 2))
    flipped = side ^ (rng.random(2000) < 0.11)
    assert assess_codes(X, flipped, 2).bits == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("width", [1, 10, 40])
def test_bits_approach_mutual_information_of_shifted_gaussians(width):
    y, X = np.arange(2000) % 2, np.random.default_rng(0).normal(size=(2000, width))
    X[:, 0] += 1.5 * (y - 0.5)
    posterior = expit(1.5 * X[:, 0])
    expected = 1 - np.mean(entr(posterior) + entr(1 - posterior)) / np.log(2)
    assert assess_codes(X, y, 2).bits == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("is_count_given", [True, False])
@pytest.mark.parametrize("load_data", [load_breast_cancer, load_iris, load_wine])
def test_classes_are_used(load_data, is_count_given):
    X, y = load_data(return_X_y=True)
    assert assess_codes(scale(X), y, y.max() + 1, is_count_given).is_used


@pytest.mark.parametrize("distance", [2, 4, 8, 30])
@pytest.mark.parametrize("class_count", [2, 3, 6])
def test_gaussian_classes_are_not_a_batch(make_clusters, class_count, distance):
    X, y = make_clusters([150] * class_count, distance=distance)
    rng = np.random.default_rng(0)
    noisy = np.where(rng.random(len(y)) < 0.2, rng.permutation(y), y)
    assert assess_codes(X, y, class_count).is_used
    assert assess_codes(X, noisy, class_count).reason != BATCH


@pytest.mark.parametrize("is_count_given", [True, False])
@pytest.mark.parametrize("shift", [4, 10, 40])
@pytest.mark.parametrize("batch_count", [2, 3])
def test_shifted_copies_are_a_batch(make_clusters, batch_count, shift, is_count_given):
    X, _ = make_clusters([120] * 4, distance=10)
    batch = np.arange(len(X)) % batch_count
    X[:, -batch_count:] += shift * np.eye(batch_count)[batch] / 2**0.5
    assert assess_codes(X, batch, 4, is_count_given).reason == BATCH


def test_degenerate_geometry_gives_finite_confidence():
    """The residuals are constant, or take two values."""
    codes = np.arange(80) % 2
    for X in (
        np.column_stack([codes, np.arange(80) * 3e-4]),
        np.column_stack([codes, np.arange(80) // 2]),
        np.arange(80.0)[:, None] + 100 * codes[:, None],
    ):
        assert 0.5 <= assess_codes(X, codes, 1).confidence <= 1


@pytest.mark.parametrize(
    ("probabilities", "coarseness", "reason", "is_used"),
    [
        ([0.9, 0.05, 0.05], 0, SUPPORTED, True),
        ([0.76, 0.2, 0.04], 0, SUPPORTED, True),
        ([0.74, 0.2, 0.06], 0, UNCERTAIN, False),
        ([0.4, 0.5, 0.1], 0, UNCERTAIN, False),
        ([0.1, 0.89, 0.01], 0, UNCERTAIN, False),
        ([0.01, 0.9, 0.09], 0, BATCH, False),
        ([0.01, 0.09, 0.9], 0, CROSSED, False),
        ([0.01, 0.09, 0.9], -1, TOO_FINE, False),
    ],
)
def test_reason_follows_probabilities(probabilities, coarseness, reason, is_used):
    model = {
        "input": {"coarseness": [0]},
        "hidden_bias": [0],
        "output": np.zeros((1, 3)),
        "output_bias": np.log(probabilities),
    }
    confidence = probabilities[0] if is_used else 1 - probabilities[0]
    result = classify_source({"coarseness": coarseness, "equal_counts": 0}, model)
    assert result == (reason, is_used, pytest.approx(confidence))


def test_possible_classes_are_never_called_a_batch():
    """Four people under four lights: either factor can be the four classes."""
    person, light = np.divmod(np.arange(480) % 16, 4)
    centers = np.hstack([5 * np.eye(4)[person], 12 * np.eye(4)[light]])
    X = np.random.default_rng(0).normal(centers)
    assert assess_codes(X, person, 4).reason == UNCERTAIN


def test_report_gives_kind_and_confidence(make_model, make_clusters):
    X, y = make_clusters([80] * 4, distance=12)
    batch, rng = np.arange(len(y)) % 2, np.random.default_rng(0)
    X[:, -1] += 5 * batch
    evidence = pd.DataFrame(
        {
            "group": y // 2,
            "batch": batch,
            "declared": y % 2,
            "price": rng.random(len(y)),
            "tags": [["a", "b"][:count] for count in rng.integers(1, 3, len(y))],
        }
    )
    model = make_model(evidence_roles={"declared": "group"}).fit(X, evidence=evidence)
    report = model.evidence_report_
    assert report["kind"] == [*["categorical"] * 3, "continuous", "multilabel"]
    assert report["kept"] == [True, False, True, False, False]
    assert min(report["confidence"][:2]) > 0.8
    assert np.isnan(report["confidence"][2:]).all()


def test_grouping_is_used_with_automatic_count(make_model, digits):
    model = make_model(n_clusters="auto").fit(
        digits.X[:600], evidence=digits.y[:600] % 3
    )
    assert model.evidence_report_["kept"] == [True]
