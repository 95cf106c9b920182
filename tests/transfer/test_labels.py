"""A fit with the role "label": accuracy, discovery, predict_label and suggest_rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
import skops.io
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score, silhouette_score

from sklearn_evitram import EvidenceTransferClusterer
from sklearn_evitram.transfer.fit import _labels

NAMES = np.array(["ash", "beech", "cedar", "elm"], dtype=object)


def make_model(n_clusters="auto", **params):
    params = {"evidence_roles": {0: "label"}, "random_state": 0} | params
    return EvidenceTransferClusterer(n_clusters, **params)


def hide_labels(y, share, seed=0):
    return np.where(np.random.default_rng(seed).random(len(y)) < share, y, -1)


@pytest.fixture(scope="module")
def trees(make_clusters):
    """Four clusters, of which the first three have some labels."""
    X, y = make_clusters([80] * 4)
    evidence = np.where((y < 3) & (np.arange(len(y)) % 4 == 0), NAMES[y], None)
    return X, y, evidence, make_model().fit(X, evidence=evidence)


@pytest.mark.parametrize("error_share", [0, 0.1])
def test_accuracy_exceeds_logistic_regression(digits, error_share):
    X, y = digits.X[:900], digits.y[:900]
    is_wrong = np.random.default_rng(1).random(len(y)) < error_share
    labels = hide_labels(np.where(is_wrong, (y + 1) % 10, y), 0.15)
    model, is_labeled = make_model(10).fit(X, evidence=labels), labels >= 0
    logistic = LogisticRegression(max_iter=500).fit(
        X[is_labeled] / 4, labels[is_labeled]
    )
    predicted = model.predict_label(X, evidence=labels, abstain=False)
    assert_array_equal(predicted[is_labeled], labels[is_labeled])
    assert_array_equal(model.predict(X, evidence=labels), model.labels_)
    expected = logistic.score(X[~is_labeled] / 4, y[~is_labeled])
    assert np.mean((predicted == y)[~is_labeled]) > expected + 0.03
    transforms = model.baseline_transform, model.transform
    before, after = (silhouette_score(transform(X), y) for transform in transforms)
    assert after > before + 0.1


def test_one_label_per_class_names_clusters(digits):
    X, y = digits.X[:900], digits.y[:900]
    labels = np.where(np.arange(len(y)) < 10, y, -1)
    model = make_model(10).fit(X, evidence=labels)
    before = adjusted_rand_score(y, model.baseline_labels_)
    assert adjusted_rand_score(y, model.labels_) > before - 0.02


@pytest.mark.parametrize("n_clusters", [2, "auto"])
def test_label_covers_separate_regions(make_clusters, n_clusters):
    X, y = make_clusters([60] * 6)
    model = make_model(n_clusters).fit(X, evidence=hide_labels(y % 2, 0.15))
    assert adjusted_rand_score(y % 2, model.labels_) == 1


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, torch.tensor])
def test_labels_reach_columns_outside_principal_components(convert):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(600, 100)), rng.integers(2, size=600)
    X[:, 80:] = 0.3 * (y[:, None] + X[:, 80:] / 2)
    model = make_model(2).fit(convert(X[:500]), evidence=hide_labels(y[:500], 0.8))
    assert (
        np.mean(model.predict_label(convert(X[500:]), abstain=False) == y[500:]) > 0.9
    )


def test_wide_sparse_rows_are_classified():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=300)
    X = sparse.csr_array(
        rng.random((300, 1200)) < 0.01 + 0.04 * (np.arange(1200) % 3 == y[:, None]),
        dtype=float,
    )
    model = make_model(3).fit(X, evidence=hide_labels(y, 0.2))
    assert adjusted_rand_score(y, model.predict(X)) > 0.95


def test_trees_learn_threshold_among_irrelevant_columns():
    X = np.random.default_rng(0).uniform(-1, 1, size=(800, 12))
    y = (np.abs(X[:, 0]) < 0.5).astype(int)
    model = make_model(2).fit(X, evidence=hide_labels(y, 0.4))
    assert np.mean(model.predict_label(X, abstain=False) == y) > 0.95


def test_rare_class_survives_sampling(make_clusters, monkeypatch):
    monkeypatch.setattr(_labels, "MAX_ROW_COUNT", 50)
    X, y = make_clusters([300, 300, 4])
    labels = np.where(np.arange(len(y)) % 2, y, -1)
    assert adjusted_rand_score(y, make_model(3).fit_predict(X, evidence=labels)) == 1


def test_unequal_label_rates_add_no_cluster(make_clusters):
    X, y = make_clusters([600, 40, 40])
    labels = np.where((y > 0) | (np.arange(len(y)) < 20), y, -1)
    assert adjusted_rand_score(y, make_model().fit_predict(X, evidence=labels)) == 1


@pytest.mark.parametrize("n_clusters", [4, "auto", range(2, 7)])
def test_labels_teach_metric_of_unlabeled_classes(n_clusters):
    """A large shared variation hides four classes, of which two are labeled."""
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=600)
    X = np.column_stack([2 * np.eye(4)[y], np.zeros((600, 2))])
    X += rng.normal(size=X.shape) * [0.2, 0.2, 0.2, 0.2, 2, 2]
    model = make_model(n_clusters).fit(
        X, evidence=np.where(y < 2, hide_labels(y, 0.3), -1)
    )
    assert np.mean(np.equal(model.predict_label(X), None)[y >= 2]) > 0.95
    assert adjusted_rand_score(y, model.labels_) > 0.9


@pytest.mark.parametrize("counts", [[2, 3], [6, 7]])
def test_cluster_count_is_among_given_counts(trees, counts):
    X, _, evidence, _ = trees
    assert make_model(counts).fit(X, evidence=evidence).n_clusters_ in counts


def test_must_links_teach_metric():
    rng = np.random.default_rng(0)
    y = np.arange(400) // 2 % 2
    X = (
        rng.normal(size=(400, 6)) * [0.25, 3, 3, 3, 3, 3]
        + np.eye(6)[0] * 3 * y[:, None]
    )
    pairs = np.where(np.arange(400) < 120, np.arange(400) // 2, -1)
    model = make_model(2, evidence_roles={0: "must_link"}).fit(X, evidence=pairs)
    assert adjusted_rand_score(y[120:], model.predict(X[120:])) > 0.95
    assert silhouette_score(model.transform(X), y) > 0.1 + silhouette_score(X, y)


def test_labels_of_one_batch_reach_another(make_clusters):
    X, y = make_clusters([100] * 3, distance=10)
    batch = np.arange(len(y)) % 2
    X[:, -1] += 8 * batch
    evidence = np.column_stack([batch, np.where(batch, -1, y)])
    model = make_model(evidence_roles={0: "nuisance", 1: "label"})
    model.fit(X, evidence=evidence)
    assert model.n_clusters_ == 3
    assert_array_equal(model.predict_label(X, evidence=evidence, abstain=False), y)


@pytest.mark.parametrize(
    "labels",
    [[0] * 6, [0, 1, 2, 3, 4, 5], [0, -1, -1, -1, -1, -1], [0, 0, 2, -1, 2, 2]],
)
@pytest.mark.parametrize("X", [np.eye(6), np.ones((6, 2)), np.arange(6.0)[:, None]])
def test_degenerate_input_keeps_labels(X, labels):
    model, is_labeled = make_model().fit(X, evidence=labels), np.array(labels) >= 0
    predicted = model.predict_label(X, evidence=labels)
    assert_array_equal(predicted[is_labeled], np.array(labels)[is_labeled])
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)


def test_minus_one_is_unlabeled_beside_label_one(trees):
    X, y, _, _ = trees
    labels = np.where(y == 1, hide_labels(y, 0.2), -1)
    predicted = make_model().fit(X, evidence=labels).predict_label(X)
    assert set(predicted) == {1, None}


# predict_label


def test_predict_label_abstains_on_discovered_cluster(trees):
    X, y, _, model = trees
    predicted = model.predict_label(X)
    is_none = np.equal(predicted, None)
    assert is_none[y == 3].all()
    assert is_none[y < 3].mean() < 0.05
    assert_array_equal(predicted[~is_none], NAMES[y][~is_none])
    assert set(model.predict_label(X, abstain=False)) <= set(NAMES[:3])
    assert set(model.describe_clusters(X)["label"]) == {*NAMES[:3], None}


def test_predict_label_abstains_on_atypical_row_without_label(trees):
    X, _, _, model = trees
    distant = 3 * X[[0, 100]]
    assert model.predict_label(distant).tolist() == [None, None]
    assert model.predict_label(distant, abstain=False).tolist() == ["ash", "beech"]
    predicted = model.predict_label(distant, evidence=["cedar", None])
    assert predicted.tolist() == ["cedar", None]


def test_predict_label_rejects_classes_absent_from_fit(digits):
    is_known, is_test = digits.y < 8, np.arange(len(digits.y)) % 3 == 0
    rows = is_known & ~is_test
    model = make_model(8).fit(digits.X[rows], evidence=hide_labels(digits.y[rows], 0.2))
    is_none = np.equal(model.predict_label(digits.X), None)
    assert is_none[~is_known].mean() > 0.6
    assert is_none[is_known & is_test].mean() < 0.06


def test_predict_label_follows_merge_and_warm_start(trees):
    X, y, evidence, model = pickle.loads(pickle.dumps(trees))
    model.set_params(warm_start=True).fit(X[::-1], evidence=evidence[::-1])
    assert_array_equal(model.predict_label(X, abstain=False)[y < 3], NAMES[y[y < 3]])
    model.merge_clusters(model.predict(X[[100, 300]]))
    assert set(model.predict_label(X[y == 3])) == {"beech"}


def test_predict_label_survives_saving(trees):
    X, _, _, model = trees
    data = skops.io.dumps(model)
    assert len(skops.io.get_untrusted_types(data=data)) == 1
    loaded = skops.io.loads(data, trusted=skops.io.get_untrusted_types(data=data))
    assert_array_equal(loaded.predict_label(X), model.predict_label(X))


@pytest.mark.parametrize("assign_labels", ["graph", "kmeans"])
def test_predict_label_reads_first_of_several_sources(trees, assign_labels):
    X, y, names, _ = trees
    evidence = pd.DataFrame({"name": names, "code": np.where(y == 3, 7, -1)})
    roles = dict.fromkeys(evidence, "label")
    model = make_model(4, evidence_roles=roles, assign_labels=assign_labels)
    predicted = model.fit(X, evidence=evidence).predict_label(X, abstain=False)
    assert_array_equal(predicted[y < 3], NAMES[y[y < 3]])


def test_predict_label_without_labels(trees):
    X = trees[0]
    with pytest.raises(NotFittedError):
        make_model().predict_label(X)
    with pytest.raises(ValueError, match='role "label"'):
        make_model(4).fit(X).predict_label(X)
    model = make_model(4).fit(X, evidence=[None] * len(X))
    assert set(model.predict_label(X, abstain=False)) == {None}


# suggest_rows


@pytest.mark.parametrize("has_source", [False, True])
def test_first_suggestions_cover_clusters(trees, has_source):
    X, y, _, _ = trees
    evidence = np.full(len(y), -1) if has_source else None
    rows = make_model().fit(X, evidence=evidence).suggest_rows(X, 4, evidence=evidence)
    assert sorted(y[rows]) == [0, 1, 2, 3]


def test_suggestions_prefer_unlabeled_class(trees):
    X, y, evidence, model = trees
    rows = model.suggest_rows(X, 3, evidence=evidence)
    assert_array_equal(y[rows], 3)
    assert_array_equal(model.suggest_rows(X, 3), rows)


@pytest.mark.parametrize("n_rows", [1, 200, 2000])
def test_suggestions_are_distinct_and_unlabeled(trees, n_rows):
    X, _, evidence, model = trees
    rows = model.suggest_rows(X[np.arange(len(X)) // 20], n_rows, evidence=evidence)
    assert len(set(rows)) == min(n_rows, np.equal(evidence, None).sum()) == len(rows)
    assert set(evidence[rows]) == {None}


@pytest.mark.parametrize(
    ("n_rows", "error"), [(0, ValueError), (2001, ValueError), (1.5, TypeError)]
)
def test_invalid_row_count_raises(trees, n_rows, error):
    with pytest.raises(error, match="n_rows"):
        trees[3].suggest_rows(trees[0], n_rows)
