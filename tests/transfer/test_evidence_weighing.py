"""Sources with the role "auto": which are used, and what they change."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_mutual_info_score, adjusted_rand_score

from sklearn_evitram.datasets import make_partial_evidence, make_random_index_evidence
from sklearn_evitram.metrics import clustering_accuracy


@pytest.fixture
def make_digits_model(make_model):
    return lambda **params: make_model(n_clusters=10, max_steps="auto", **params)


def test_coarse_source_raises_accuracy(make_digits_model, digits):
    model = make_digits_model().fit(digits.X, evidence=digits.y % 3)
    assert clustering_accuracy(digits.y, model.baseline_labels_) > 0.88
    assert clustering_accuracy(digits.y, model.labels_) > 0.98
    assert clustering_accuracy(digits.y, model.predict(digits.X)) > 0.98
    changed = 1 - clustering_accuracy(model.baseline_labels_, model.labels_)
    assert model.evidence_report_["influence"] == [pytest.approx(changed)]


@pytest.mark.parametrize("kind", ["partial", "noisy", "soft"])
def test_imperfect_coarse_source_is_used(make_digits_model, digits, kind):
    coarse = digits.y % 3
    evidence = {
        "partial": make_partial_evidence(coarse, fraction=0.2, random_state=0),
        "noisy": make_random_index_evidence(coarse, fraction=0.3, random_state=0),
        "soft": 0.85 * np.eye(3)[coarse] + 0.05,
    }[kind]
    model = make_digits_model(soft_evidence=[0, 1, 2] if kind == "soft" else None)
    assert (
        clustering_accuracy(digits.y, model.fit_predict(digits.X, evidence=evidence))
        > 0.955
    )


@pytest.mark.parametrize("seed", range(3))
def test_scarce_source_does_not_lower_accuracy(make_digits_model, digits, seed):
    evidence = make_partial_evidence(digits.y % 3, fraction=0.1, random_state=seed)
    model = make_digits_model().fit(digits.X, evidence=evidence)
    assert model.evidence_report_["kept"] == [True]
    accuracy = clustering_accuracy(digits.y, model.labels_)
    assert accuracy >= clustering_accuracy(digits.y, model.baseline_labels_)


def test_unrelated_and_crossed_sources_leave_baseline(make_digits_model, digits):
    X, y, rng = digits.X, digits.y, np.random.default_rng(0)
    residuals = X - np.array([X[y == label].mean(axis=0) for label in range(10)])[y]
    evidence = pd.DataFrame(
        {
            "shuffled": rng.permutation(y),
            "constant": "a",
            "row_id": [f"row {index}" for index in range(len(y))],
            "empty": None,
            "symptom": rng.random(len(y)) < np.linspace(0.1, 0.9, 10)[y],
            "style": residuals[:, 20] + residuals[:, 28] > 0,
            "measurement": rng.normal(size=len(y)),
        }
    )
    model, baseline = (
        make_digits_model().fit(X, evidence=evidence),
        make_digits_model().fit(X),
    )
    assert_array_equal(model.labels_, baseline.labels_)
    assert_array_equal(model.transform(X), baseline.transform(X))
    assert_array_equal(model.predict(X, evidence=evidence), baseline.labels_)
    assert model.evidence_report_["influence"] == [0] * 7
    assert model.evidence_report_["reason"] == [
        "X predicts it no better than chance",
        "the same on every row",
        "different on every row",
        "never known",
        "cuts across the clusters of X",
        "cuts across the clusters of X",
        "X predicts it no better than chance",
    ]


def test_rejected_source_does_not_affect_used_one(make_model, digits):
    X, coarse = digits.X[:600], digits.y[:600] % 3
    noise = np.random.default_rng(0).integers(3, size=600)
    both = make_model(n_clusters=10).fit(X, evidence=np.column_stack([noise, coarse]))
    assert_array_equal(
        both.labels_, make_model(n_clusters=10).fit_predict(X, evidence=coarse)
    )
    assert_array_equal(both.evidence_weights_, [0, 1])


@pytest.mark.parametrize("shift", [4, 40])
def test_batch_is_reported_with_nuisance_role(make_model, make_clusters, shift):
    X, y = make_clusters([100] * 4, distance=10)
    batch = np.arange(len(y)) % 2
    X[:, -1] += shift * batch
    model = make_model().fit(X, evidence=batch)
    assert_array_equal(model.labels_, model.baseline_labels_)
    assert '"nuisance"' in model.evidence_report_["reason"][0]


@pytest.mark.parametrize(("n_repeats", "noise"), [(3, 0), (3, 0.3), (12, 0.3)])
def test_attribute_of_repeated_measurements_is_rejected(
    make_model, digits, n_repeats, noise
):
    rng = np.random.default_rng(0)
    subject = np.arange(1500 // n_repeats).repeat(n_repeats)
    X = rng.normal(digits.X[subject], noise)
    evidence = np.column_stack([subject, rng.integers(3, size=1500)[subject]])
    model = make_model(n_clusters=10).fit(X, evidence=evidence)
    assert model.evidence_report_["kept"] == [False, False]


def test_unlabeled_classes_keep_their_clusters(make_digits_model, digits):
    is_hidden = np.isin(digits.y, [2, 7])
    model = make_digits_model().fit(
        digits.X, evidence=np.where(is_hidden, -1, digits.y)
    )
    assert model.evidence_report_["kept"] == [True]
    assert clustering_accuracy(digits.y, model.labels_) > 0.98


@pytest.mark.parametrize("known_share", [1, 0.5, 0.2, 0])
def test_masking_rare_class_keeps_it(make_model, make_clusters, known_share):
    X, y = make_clusters([990, 990, 20], distance=10)
    is_masked = (y == 2) & (np.arange(len(y)) % 20 >= 20 * known_share)
    labels = make_model(n_clusters=3).fit_predict(
        X, evidence=np.where(is_masked, -1, y)
    )
    assert clustering_accuracy(y, labels) > 0.998


def test_forced_sources_override_x(make_forced_model):
    rng = np.random.default_rng(0)
    corners = rng.integers(2, size=(480, 4))
    X, y = rng.normal(corners * [5, 5, 9, 9]), corners[:, :2] @ [2, 1]
    none, one, two = (
        adjusted_mutual_info_score(
            y, make_forced_model().fit_predict(X, evidence=evidence)
        )
        for evidence in (None, corners[:, 0], corners[:, :2])
    )
    assert none < 0.1
    assert 0.4 < one < 0.6
    assert two > 0.95


def test_gain_applies_to_new_rows_without_evidence(make_forced_model, grid):
    model = make_forced_model().fit(grid.X[:240], evidence=grid.both[:240])
    assert clustering_accuracy(grid.y[240:], model.predict(grid.X[240:])) > 0.95


def test_zero_weight_gives_baseline(make_forced_model, grid):
    model = make_forced_model(evidence_weight=0, evidence_roles={0: "label"})
    assert_array_equal(
        model.fit_predict(grid.X, evidence=grid.both), model.baseline_labels_
    )
    assert_array_equal(model.evidence_weights_, [0, 0])


def test_baseline_equals_fit_without_evidence(make_forced_model, grid):
    model = make_forced_model().fit(grid.X, evidence=grid.both)
    baseline = make_forced_model().fit(grid.X)
    assert_array_equal(model.baseline_labels_, baseline.labels_)
    assert_array_equal(model.baseline_transform(grid.X), baseline.transform(grid.X))
    assert not np.allclose(model.transform(grid.X), baseline.transform(grid.X))


def test_source_finer_than_clusters_does_not_split_them(
    make_forced_model, make_clusters
):
    X, y = make_clusters([200] * 3, n_features=3, distance=10)
    sector = 20 * y + np.argsort(np.argsort(X[:, 0])) // 10 % 20
    labels = make_forced_model(n_clusters=3).fit_predict(X, evidence=sector)
    assert adjusted_rand_score(y, labels) > 0.98


def test_evidence_sharpens_probabilities(make_forced_model, grid):
    model = make_forced_model().fit(grid.X, evidence=grid.both)
    assert_array_equal(model.predict(grid.X, evidence=grid.both), model.labels_)
    between = np.array([[3.0, 0, 0, 0]] * 3)
    probabilities = model.predict_proba(
        between, evidence=[[0, 0], [1, 0], [None, "new"]]
    )
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_allclose(probabilities[2], model.predict_proba(between)[2])
    assert probabilities[0, model.labels_[grid.y == 0][0]] > 0.9
    assert probabilities[1, model.labels_[grid.y == 2][0]] > 0.9


def test_long_training_preserves_latent_variance(make_model, make_clusters):
    X, y = make_clusters([30, 30], n_features=5)
    model = make_model(n_clusters=2, max_steps=900).fit(X, evidence=y)
    assert model.evidence_report_["kept"] == [True]
    assert adjusted_rand_score(y, model.labels_) == 1
    variance = model.transform(X).var(axis=0).sum()
    assert variance > 0.2 * model.baseline_transform(X).var(axis=0).sum()


def test_rejected_source_on_empty_rows_leaves_baseline(make_model, grid):
    X = grid.X.copy()
    X[:3] = np.nan
    noise = np.random.default_rng(0).integers(3, size=len(X))
    assert_array_equal(
        make_model().fit_transform(X, evidence=noise), make_model().fit_transform(X)
    )
