"""Pipelines, searches, caches, data frames and large inputs."""

import tracemalloc
from itertools import product

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from packaging.version import Version
from scipy import sparse
from sklearn import config_context
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_evitram.nn import DenseAutoencoder
from sklearn_evitram.transfer import _rows


@pytest.mark.parametrize("routing", [False, True])
def test_a_search_over_a_pipeline_slices_the_evidence(make_model, grid, routing):
    pipeline = Pipeline([("scale", StandardScaler()), ("cluster", make_model())])
    weights = {"cluster__evidence_weight": [0, 1]}
    params = {"evidence" if routing else "cluster__evidence": pd.DataFrame(grid.both)}
    with config_context(enable_metadata_routing=routing):
        search = GridSearchCV(pipeline, weights, cv=2, error_score="raise")
        scores = search.fit(grid.X, **params).cv_results_["mean_test_score"]
        labels = pipeline.fit_predict(grid.X, **params)
        assert_array_equal(pipeline.predict(grid.X, evidence=grid.both), labels)
    assert adjusted_rand_score(grid.y, labels) > 0.98
    assert np.isfinite(scores).all()
    assert scores[0] != scores[1]
    # Earlier searches pass no metadata to a Pipeline's own score.
    if routing and Version(sklearn.__version__) >= Version("1.8"):
        assert search.best_params_ == {"cluster__evidence_weight": 1}


@pytest.mark.parametrize("is_sorted", [False, True])
def test_score_finds_three_blobs_and_the_network_trains_once_a_fold(
    make_model, tmp_path, capsys, is_sorted
):
    X, y = make_blobs(180, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    rows = np.argsort(y) if is_sorted else np.arange(180)
    model = make_model(memory=str(tmp_path), random_state=None, verbose=True)
    search = GridSearchCV(model, {"n_clusters": [1, 2, 3, 7]}, cv=5, refit=False)
    search.fit(X[rows], evidence=y[rows] == 0)
    assert search.best_params_ == {"n_clusters": 3}
    progress = capsys.readouterr().err
    assert progress.count("Pretraining:   0%") == progress.count("Transfer:   0%") == 5


def test_a_cache_changes_no_result(make_model, grid, tmp_path):
    for weight, rows in [(1, 320), (2, 320), (1, 320), (1, 300)]:
        cached, plain = (
            make_model(evidence_weight=weight, memory=memory)
            .fit(grid.X[:rows], evidence=grid.first[:rows])
            .predict_proba(grid.X)
            for memory in (tmp_path, None)
        )
        assert_array_equal(cached, plain)


def test_score_weights_rows_like_repeating_them(make_model, grid):
    model = make_model().fit(grid.X, evidence=grid.first)
    counts = np.arange(320) % 3
    rows = np.repeat(np.arange(320), counts)
    weighted = model.score(grid.X, sample_weight=counts, evidence=grid.first)
    assert weighted == pytest.approx(
        model.score(grid.X[rows], evidence=grid.first[rows])
    )


def test_y_is_never_trained_on(make_model, grid):
    assert_array_equal(
        make_model().fit_transform(grid.X, grid.y, evidence=grid.first),
        make_model().fit(grid.X, evidence=grid.first).transform(grid.X),
    )


@pytest.mark.parametrize(
    ("fitted", "given"), list(product([np.float32, np.float64], repeat=2))
)
def test_any_pairing_of_precisions(make_model, grid, fitted, given):
    model = make_model().fit(grid.X.astype(fitted))
    assert_array_equal(model.predict(grid.X.astype(given)), model.labels_)
    assert model.transform(grid.X.astype(given)).dtype == given


@pytest.mark.parametrize("module", [None, DenseAutoencoder])
def test_sparse_and_dense_rows_predict_alike(make_model, grid, module, monkeypatch):
    monkeypatch.setattr(_rows, "MAX_VALUES", 2000)  # So that batches are made lazily.
    X = sparse.hstack([grid.X, sparse.random(320, 80, random_state=0)], format="csr")
    model = make_model(module=module).fit(X, evidence=grid.both)
    assert adjusted_rand_score(grid.y, model.labels_) > 0.98
    assert_allclose(model.predict_proba(X), model.predict_proba(X.toarray()), atol=1e-4)


def peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_sparse_matrix_is_never_made_dense(make_model):
    X = sparse.random(
        1500, 20_000, density=5e-4, format="csr", random_state=np.random.default_rng(0)
    )
    assert peak_bytes(lambda: make_model(max_steps=2).fit(X)) < 1500 * 20_000 * 4


def test_a_memory_map_is_predicted_in_chunks(make_model, tmp_path):
    np.save(
        tmp_path / "X.npy", np.random.default_rng(0).random((40_000, 200), np.float32)
    )
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    model = make_model(max_steps=2).fit(X[:100])
    assert peak_bytes(lambda: model.predict(X)) < X.nbytes / 2
