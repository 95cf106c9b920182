"""`merge_clusters` and `split_cluster`."""

import pickle
from copy import deepcopy
from itertools import pairwise

import dask.array as da
import numpy as np
import pytest
import skops.io
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import DBSCAN
from sklearn.datasets import load_digits, make_blobs
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.cluster import contingency_matrix

from sklearn_evitram import EvidenceTransferClusterer

X, y = make_blobs(480, 5, centers=8, cluster_std=0.7, random_state=1)
NEW_ROWS = X + np.random.default_rng(0).normal(0, 2, X.shape)


def make_model(n_clusters=6, **params):
    return EvidenceTransferClusterer(n_clusters, max_steps=30, random_state=0, **params)


def find_mixed_cluster(model):
    """Return the cluster that holds the most blobs."""
    return (contingency_matrix(y, model.labels_) > 30).sum(axis=0).argmax()


@pytest.fixture(scope="module")
def fitted():
    return make_model().fit(X, evidence=y // 4)


@pytest.fixture
def model(fitted):
    return deepcopy(fitted)


def assert_consistent(model, evidence=None):
    labels, n_clusters = model.labels_, model.n_clusters_
    assert_array_equal(np.unique(labels), np.arange(n_clusters))
    assert_array_equal(model.predict(X, evidence=evidence), labels)
    probabilities = model.predict_proba(X, evidence=evidence)
    assert probabilities.shape == (len(X), n_clusters)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_array_equal(probabilities.argmax(axis=1), labels)
    assert model.describe_clusters(X)["size"] == np.bincount(labels).tolist()
    levels = model.hierarchy_labels_.T
    assert (levels == labels).all(axis=1).sum() == 1
    for coarse, fine in pairwise(levels):
        assert ((contingency_matrix(coarse, fine) > 0).sum(axis=0) == 1).all()


@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(st.data())
def test_edits_move_no_other_row(fitted, data):
    model = deepcopy(fitted)
    for _ in range(3):
        before = np.r_[model.labels_, model.predict(NEW_ROWS)]
        count = model.n_clusters_
        ids = data.draw(st.sets(st.integers(0, count - 1), min_size=1, max_size=3))
        if len(ids) == 1:
            model.split_cluster(X, *ids, data.draw(st.integers(2, 3)))
            expected_ids = {*ids, *range(count, model.n_clusters_)}
        else:
            model.merge_clusters(ids)
            expected_ids = {min(ids)}
        after = np.r_[model.labels_, model.predict(NEW_ROWS)]
        is_edited = np.isin(before, list(ids))
        assert set(after[is_edited]) == expected_ids
        assert not set(after[~is_edited]) & expected_ids
        assert adjusted_rand_score(before[~is_edited], after[~is_edited]) == 1
        keeps_number = ~is_edited & (before < model.n_clusters_)
        assert_array_equal(after[keeps_number], before[keeps_number])
    assert_consistent(model, y // 4)


def test_merge_numbering_and_probabilities(model):
    labels, probabilities = model.labels_, model.predict_proba(X)
    assert model.merge_clusters([3, 1, 2]) is model
    assert_array_equal(model.labels_, np.array([0, 1, 1, 1, 2, 3])[labels])
    assert_allclose(model.predict_proba(X)[:, 1], probabilities[:, 1:4].sum(axis=1))


def test_split_recovers_merged_digits():
    images, digits = load_digits(return_X_y=True)
    model = EvidenceTransferClusterer(10, random_state=0).fit(images)
    ids = [np.bincount(model.labels_[digits == digit]).argmax() for digit in (3, 5)]
    model.merge_clusters(ids)
    rows = (model.labels_ == min(ids)) & np.isin(digits, (3, 5))
    model.split_cluster(images, min(ids))
    assert adjusted_rand_score(digits[rows], model.labels_[rows]) > 0.8


def test_score_and_evidence_follow_edits():
    model = make_model(evidence_weight=0).fit(X, evidence=y)
    model.split_cluster(X, find_mixed_cluster(model)).merge_clusters([0, 6])
    model.split_cluster(X, find_mixed_cluster(model))
    labels = model.labels_
    components = model._make_predictor(X).compute_components()
    centers = [components[labels == label].mean(axis=0) for label in range(7)]
    assert_allclose(model._profiles["centers"], centers, atol=1e-5)
    counts = contingency_matrix(labels, y)
    shares = (counts + 1 / 8) / (counts.sum(axis=1, keepdims=True) + 1)
    agreement = (shares[labels, y].mean() - 1 / 8) / (1 - 1 / 8)
    assert model.score(X, evidence=y) - model.score(X) == pytest.approx(agreement)
    expected = model.describe_clusters(X, evidence=y)["evidence"]
    assert model.describe_clusters(X)["evidence"] == expected


def test_stability_follows_edits(model):
    model.cluster_stability_ = stability = np.linspace(0.4, 0.9, 6)
    mean = np.average(stability[:2], weights=np.bincount(model.labels_)[:2])
    expected = [mean, stability[5], *stability[2:5]]
    assert_allclose(model.merge_clusters([0, 1]).cluster_stability_, expected)
    actual = model.split_cluster(X, 0).cluster_stability_
    assert_allclose(actual[1:5], expected[1:])
    assert ((actual[[0, 5]] > 0) & (actual[[0, 5]] <= mean + 1e-9)).all()


def test_labels_follow_edits():
    names = np.array(["a", "b", *[None] * 6])[y]
    model = make_model(8, evidence_roles={0: "label"}).fit(X, evidence=names)
    clusters = [model.labels_[y == blob][0] for blob in (1, 2)]
    model.merge_clusters(clusters).split_cluster(X, model.labels_[y == 0][0])
    labels = np.array(model.describe_clusters(X)["label"])[model.labels_]
    assert_array_equal(labels, np.array(["a", "b", "b", *[None] * 5])[y])
    assert np.mean(model.predict_label(X) == labels) > 0.95


def test_edits_survive_saving(model):
    model.merge_clusters([0, 1]).split_cluster(X, 0, 3)
    saved = skops.io.dumps(model)
    types = skops.io.get_untrusted_types(data=saved)
    assert not [name for name in types if "._" in name]
    for loaded in (
        skops.io.loads(saved, trusted=types),
        pickle.loads(pickle.dumps(model)),
    ):
        assert_allclose(loaded.predict_proba(NEW_ROWS), model.predict_proba(NEW_ROWS))


@pytest.mark.parametrize("row_count", [480, 400])
def test_edits_survive_warm_starts_only(row_count):
    model = make_model(warm_start=True).fit(X[:row_count])
    mixed = np.bincount(model.labels_).argmax()
    model.split_cluster(X[:row_count], mixed)
    model.merge_clusters(np.setdiff1d(range(6), mixed)[:2])
    expected = model.predict(X)
    for _ in range(2):
        assert_array_equal(model.fit_predict(X), expected)
    assert_consistent(model)
    cold_labels = model.set_params(warm_start=False).fit_predict(X)
    assert_array_equal(cold_labels, make_model().fit_predict(X))


def test_warm_start_omits_split_that_fit_finds():
    model = make_model(7, warm_start=True).fit(X)
    expected = model.split_cluster(X, find_mixed_cluster(model)).labels_
    assert_array_equal(model.set_params(n_clusters=8).fit_predict(X), expected)


@pytest.mark.parametrize(
    ("params", "evidence"),
    [
        ({"n_clusters": "auto"}, None),
        ({"assign_labels": "kmeans"}, None),
        ({"evidence_roles": {0: "nuisance"}}, np.arange(480) % 2),
        ({"evidence_roles": {0: "label"}}, np.where(y < 3, y, -1)),
    ],
)
def test_edits_with_other_parameters(params, evidence):
    model = make_model(**params).fit(X, evidence=evidence)
    assert_consistent(model.merge_clusters([0, 2]).split_cluster(X, 1), evidence)


def test_noise_label_is_preserved():
    model = make_model("auto", assign_labels=DBSCAN(0.3)).fit(np.r_[X, NEW_ROWS[:20]])
    is_noise = model.labels_ == -1
    assert is_noise.any()
    model.merge_clusters([0, 1]).split_cluster(np.r_[X, NEW_ROWS[:20]], 0)
    assert_array_equal(model.labels_ == -1, is_noise)


def test_edits_after_dask_fit():
    lazy = da.from_array(X, chunks=(160, 5))
    model = make_model().fit(lazy).merge_clusters([0, 1])
    assert_array_equal(model.labels_.compute(), model.predict(X))
    model.split_cluster(X[::2], 0)
    assert not hasattr(model, "labels_")
    assert_allclose(model.predict_proba(lazy).compute(), model.predict_proba(X))
    assert model.predict_proba(lazy).shape[1] == model.n_clusters_ == 6


@pytest.mark.parametrize(
    ("method", "arguments", "error", "message"),
    [
        ("merge_clusters", ([0, 6],), ValueError, "no cluster 6.*0 to 5"),
        ("merge_clusters", ([-1, 2],), ValueError, "no cluster -1"),
        ("merge_clusters", ([2, 2],), ValueError, "at least 2 different"),
        ("merge_clusters", (2,), ValueError, "at least 2 different"),
        ("merge_clusters", ([0, 1.5],), TypeError, "integer; got 1.5"),
        ("merge_clusters", ([True, False],), TypeError, "integer; got True"),
        ("split_cluster", (X, 6), ValueError, "no cluster 6"),
        ("split_cluster", (X, "0"), TypeError, "integer; got '0'"),
        ("split_cluster", (X, 0, 1), ValueError, "n_clusters == 1"),
        ("split_cluster", (X, 0, 400), ValueError, "fewer than n_clusters=400"),
        ("split_cluster", (X[::-1], 0), ValueError, "480 training rows"),
        ("split_cluster", (X[:99], 0), ValueError, "480 training rows"),
    ],
)
def test_invalid_edit_preserves_model(model, method, arguments, error, message):
    expected = pickle.dumps(model)
    with pytest.raises(error, match=message):
        getattr(model, method)(*arguments)
    assert pickle.dumps(model) == expected


def test_edit_requires_fit():
    with pytest.raises(NotFittedError):
        make_model().merge_clusters([0, 1])
