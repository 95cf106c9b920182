"""Pipelines, searches, caches, data frames and large inputs."""

import tracemalloc
from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_evitram.nn import DenseAutoencoder, train_autoencoder
from sklearn_evitram.transfer.encoding import _encoder


@pytest.mark.parametrize("routing", [False, True])
def test_search_over_pipeline_slices_evidence(make_forced_model, grid, routing):
    pipeline = Pipeline([("scale", StandardScaler()), ("cluster", make_forced_model())])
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
    if routing:
        assert search.best_params_ == {"cluster__evidence_weight": 1}


@pytest.fixture
def training_calls(monkeypatch):
    calls = []

    def record(*args, **kwargs):
        calls.append(kwargs["n_steps"])
        return train_autoencoder(*args, **kwargs)

    monkeypatch.setattr(_encoder, "train_autoencoder", record)
    return calls


@pytest.mark.parametrize("module", [None, DenseAutoencoder(2, 2)])
def test_search_with_memory_trains_once_per_fold(
    make_forced_model, tmp_path, training_calls, module
):
    X, y = make_blobs(180, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    model = make_forced_model(memory=str(tmp_path), module=module)
    search = GridSearchCV(model, {"n_clusters": [1, 2, 3, 7]}, cv=3, refit=False)
    assert search.fit(X, evidence=y == 0).best_params_ == {"n_clusters": 3}
    assert training_calls == [30, 10] * 3


def test_unseeded_fits_with_memory_are_independent(make_forced_model, grid, tmp_path):
    model = make_forced_model(memory=tmp_path, random_state=None)
    assert not np.allclose(model.fit_transform(grid.X), model.fit_transform(grid.X))


def test_kmeans_probabilities_with_polars_output(make_forced_model, grid):
    model = make_forced_model(assign_labels="kmeans")
    expected = model.fit(grid.X).predict_proba(grid.X)
    with config_context(transform_output="polars"):
        assert_array_equal(model.fit(grid.X).predict_proba(grid.X), expected)


def test_routed_score_uses_sample_weight(make_forced_model, grid):
    weights = np.arange(320) % 3
    with config_context(enable_metadata_routing=True):
        pipeline = Pipeline([("cluster", make_forced_model())]).fit(grid.X)
        actual = pipeline.score(grid.X, sample_weight=weights)
    assert (
        actual
        == pipeline[-1].score(grid.X, sample_weight=weights)
        != pipeline.score(grid.X)
    )


def test_verbose_reports_phases(make_forced_model, grid, capsys):
    make_forced_model(verbose=True).fit(grid.X, evidence=grid.first)
    output = "".join(capsys.readouterr())
    assert "pretraining" in output
    assert "transfer" in output


def test_memory_changes_no_result(make_forced_model, grid, tmp_path):
    for weight, rows in [(1, 320), (2, 320), (1, 320), (1, 300)]:
        cached, plain = (
            make_forced_model(evidence_weight=weight, memory=memory)
            .fit(grid.X[:rows], evidence=grid.first[:rows])
            .predict_proba(grid.X)
            for memory in (tmp_path, None)
        )
        assert_array_equal(cached, plain)


def test_score_weights_rows_like_repeating_them(make_forced_model, grid):
    model = make_forced_model().fit(grid.X, evidence=grid.first)
    counts = np.arange(320) % 3
    rows = np.repeat(np.arange(320), counts)
    weighted = model.score(grid.X, sample_weight=counts, evidence=grid.first)
    assert weighted == pytest.approx(
        model.score(grid.X[rows], evidence=grid.first[rows])
    )


def test_y_is_never_trained_on(make_forced_model, grid):
    assert_array_equal(
        make_forced_model().fit_transform(grid.X, grid.y, evidence=grid.first),
        make_forced_model().fit(grid.X, evidence=grid.first).transform(grid.X),
    )


@pytest.mark.parametrize(
    ("fitted", "given"), list(product([np.float32, np.float64], repeat=2))
)
def test_fit_and_predict_dtypes(make_forced_model, grid, fitted, given):
    model = make_forced_model().fit(grid.X.astype(fitted))
    assert_array_equal(model.predict(grid.X.astype(given)), model.labels_)
    assert model.transform(grid.X.astype(given)).dtype == given


@pytest.mark.parametrize("module", [None, DenseAutoencoder])
def test_sparse_and_dense_rows_predict_alike(
    make_forced_model, grid, module, monkeypatch
):
    monkeypatch.setattr(_encoder, "MAX_DENSE_VALUES", 2000)  # Makes batches lazy.
    X = sparse.hstack([grid.X, sparse.random(320, 80, random_state=0)], format="csr")
    model = make_forced_model(module=module).fit(X, evidence=grid.both)
    assert adjusted_rand_score(grid.y, model.labels_) > 0.98
    assert_allclose(model.predict_proba(X), model.predict_proba(X.toarray()), atol=1e-4)


def measure_peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_sparse_input_is_not_densified(make_forced_model):
    X = sparse.random(
        1500, 20_000, density=5e-4, format="csr", random_state=np.random.default_rng(0)
    )
    assert (
        measure_peak_bytes(lambda: make_forced_model(max_steps=2).fit(X))
        < 1500 * 20_000 * 4
    )


def test_memory_map_is_predicted_in_chunks(make_forced_model, tmp_path):
    np.save(
        tmp_path / "X.npy", np.random.default_rng(0).random((40_000, 200), np.float32)
    )
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    model = make_forced_model(max_steps=2).fit(X[:100])
    assert measure_peak_bytes(lambda: model.predict(X)) < X.nbytes / 2
