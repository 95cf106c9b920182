import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from sklearn_evitram import EvidenceTransferClusterer

X, Y = make_blobs(150, centers=12 * np.eye(3), random_state=0)


@pytest.mark.parametrize(
    "rows",
    [
        (X * 1e-20).astype(np.float32),
        (X * 1e20).astype(np.float32),
        X * 1e200,
        X + 1e12,
        X @ [[0], [1], [2]] / 2 + 20 * Y[:, None],
        np.c_[X, np.full(150, 1e15)],
        np.repeat(X, 30, axis=1),
        sparse.csr_array(np.repeat(X, 30, axis=1) * 1e20),
        sparse.csr_array(np.repeat(X, 30, axis=1) + 1e12),
        np.round(X).astype(np.int8),
        X > 6,
    ],
)
def test_scale_and_dtype_invariance(make_model, rows):
    model = make_model(n_clusters=3).fit(rows, evidence=Y == 0)
    assert adjusted_rand_score(Y, model.labels_) == 1


@pytest.mark.parametrize("size", [1e4, 1e30])
def test_extreme_outliers_take_no_cluster(make_model, size):
    outliers = size * np.array([[1, 0, 0], [-1, 2, 0], [0, 0, -3]])
    model = make_model(n_clusters=3).fit(np.r_[X, outliers])
    assert adjusted_rand_score(Y, model.labels_[:150]) == 1
    assert np.isfinite(model.predict_proba(1e6 * outliers)).all()


@pytest.mark.parametrize("n_distinct", [1, 2])
@pytest.mark.parametrize("n_rows", [10, 700])
def test_fewer_distinct_rows_than_clusters(make_model, n_distinct, n_rows):
    indices = np.arange(n_rows) % n_distinct
    with pytest.warns(ConvergenceWarning, match=f"only {n_distinct} distinct"):
        model = make_model().fit(X[indices], evidence=indices)
    assert adjusted_rand_score(indices, model.labels_) == 1


@pytest.mark.parametrize("value", [0, 7])
def test_constant_sparse_rows_are_one_cluster(make_model, value):
    with pytest.warns(ConvergenceWarning, match="only 1 distinct"):
        labels = make_model().fit_predict(sparse.csr_matrix(np.full((20, 99), value)))
    assert_array_equal(labels, 0)


def test_duplicate_rows_fill_every_cluster(make_model):
    indices = np.r_[np.zeros(300, int), np.arange(40) % 4]
    assert adjusted_rand_score(indices, make_model().fit_predict(X[indices])) == 1


@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (np.inf, "infinity")])
def test_invalid_input_preserves_fitted_state(make_model, value, message):
    model = make_model().fit(X)
    with pytest.raises(ValueError, match=message):
        model.fit(np.full((9, 2), value))
    with pytest.raises(ValueError, match="rows but X has"):
        model.fit(X[:, :2], evidence=X[1:, 0])
    assert_array_equal(model.predict(X), model.labels_)


values = st.sampled_from([0.0, 1.0, -1.0, 1e-20, 1e20]) | st.floats(-9, 9, width=32)


@settings(max_examples=80)
@given(
    arrays(float, array_shapes(min_dims=2, max_dims=2, max_side=25), elements=values),
    st.sampled_from([1, 2, 3, 4, "auto"]),
    st.booleans(),
    st.data(),
)
def test_small_input_gives_finite_consistent_output(rows, n_clusters, screen, data):
    labels = st.sampled_from([None, "a", "b", "c"])
    evidence = data.draw(st.lists(labels, min_size=len(rows), max_size=len(rows)))
    model = EvidenceTransferClusterer(
        n_clusters if n_clusters == "auto" else min(n_clusters, len(rows)),
        evidence_roles={
            0: data.draw(st.sampled_from(["auto", "nuisance", "must_link"]))
        },
        screen_evidence=screen,
        max_steps=3,
        net_params={"batch_size": 1},
        random_state=0,
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(rows, evidence=evidence)
    proba = model.predict_proba(rows, evidence=evidence)
    assert_allclose(proba.sum(axis=1), 1)
    assert_array_equal(model.predict(rows, evidence=evidence), model.labels_)
    assert set(model.labels_) == set(range(proba.shape[1]))
    assert np.isfinite(model.inverse_transform(model.transform(rows))).all()
    assert np.isfinite(model.score(rows, evidence=evidence))
