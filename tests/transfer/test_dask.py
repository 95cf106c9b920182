"""The clusterer on Dask collections; the oracle is its in-memory result."""

import os
import pickle
import subprocess
import sys
from functools import partial

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import psutil
import pytest
import skops.io
import torch
from dask.callbacks import Callback
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import make_blobs
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score
from threadpoolctl import threadpool_limits

from sklearn_evitram import ClusterReport, EvidenceTransferClusterer
from sklearn_evitram.transfer.dask import _fit as _dask_fit
from sklearn_evitram.transfer.dask import _prediction as _dask_prediction

ROW_COUNT, SAMPLE_SIZE = 6000, 400
make_model = partial(
    EvidenceTransferClusterer, n_clusters=4, max_steps=10, random_state=0
)
X, y = make_blobs(ROW_COUNT, centers=12 * np.eye(4, 6), random_state=0)
X_frame = pd.DataFrame(X, columns=list("abcdef"))
# Chunks of unequal length, of which one is empty.
X_lazy = da.from_array(X, ((1000, 0, 2999, 1, 2000), (6,)))


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    monkeypatch.setattr(_dask_fit, "MAX_TRAINING_ROW_COUNT", SAMPLE_SIZE)


@pytest.fixture(scope="module")
def fitted():
    return make_model().fit(X[:300], evidence=y[:300] % 2)


def forbid_computation():
    def fail(graph):
        raise AssertionError("A Dask graph was computed.")

    return Callback(start=fail)


def hide_chunk_sizes(array):
    return array[da.ones(len(array), dtype=bool, chunks=array.chunks[:1])]


@pytest.mark.parametrize(("scale", "is_screened"), [(0.5, True), (0.1, False)])
def test_fit_matches_memory_if_sample_holds_all_rows(scale, is_screened):
    rows = X[:SAMPLE_SIZE] * [1, scale, scale, 1, 1, 1]
    evidence = y[:SAMPLE_SIZE] % 2
    expected, model = (
        make_model(screen_evidence=is_screened).fit(data, evidence=evidence)
        for data in (rows, da.from_array(rows, (150, 4)))
    )
    assert expected.evidence_weights_ == [1]
    assert model.evidence_report_ == expected.evidence_report_
    for name in ("labels_", "baseline_labels_", "hierarchy_labels_"):
        assert_array_equal(getattr(model, name).compute(), getattr(expected, name))
    assert_array_equal(model.transform(rows), expected.transform(rows))


@pytest.mark.parametrize(
    "method",
    ["predict", "predict_proba", "transform", "baseline_transform", "score_samples"],
)
@pytest.mark.parametrize(
    "data",
    [X_lazy, hide_chunk_sizes(X_lazy), X_lazy.rechunk((2500, 4)).astype("f4")],
    ids=["known_chunks", "unknown_chunks", "float32_column_blocks"],
)
def test_outputs_are_lazy_and_match_memory(fitted, method, data):
    with forbid_computation():
        result = getattr(fitted, method)(data)
    expected = getattr(fitted, method)(X.astype(data.dtype))
    assert (result.dtype, result.shape[1:]) == (expected.dtype, expected.shape[1:])
    assert_allclose(result.compute(), expected, atol=1e-4)


@pytest.mark.parametrize(
    "convert",
    [
        np.asarray,
        list,
        pl.Series,
        torch.tensor,
        partial(da.from_array, chunks=700),
        lambda values: hide_chunk_sizes(da.from_array(values, 700)),
        lambda values: dd.from_pandas(pd.Series(values), 7),
    ],
)
def test_predict_proba_aligns_evidence(fitted, convert):
    evidence = np.random.default_rng(0).integers(-1, 2, ROW_COUNT)
    expected = fitted.predict_proba(X, evidence=evidence)
    assert np.abs(expected - fitted.predict_proba(X)).max() > 0.1
    result = fitted.predict_proba(X_lazy, evidence=convert(evidence))
    assert_allclose(result.compute(), expected, atol=1e-9)


def test_predict_accepts_dask_evidence_with_in_memory_rows(fitted):
    result = fitted.predict(X, evidence=da.from_array(y % 2, 700))
    assert_array_equal(result, fitted.predict(X, evidence=y % 2))


def test_fit_keeps_rare_categories_and_counts_all_rows():
    evidence = pd.DataFrame({"label": -1, "group": y % 2, "id": np.arange(ROW_COUNT)})
    # One partition holds only -1 and 1, which on their own would be two categories.
    for label, start in enumerate([0, 2000, 4000]):
        evidence.loc[start + np.flatnonzero(y[start:] == label)[:2], "label"] = label
    evidence["id"] = evidence["id"].astype(str).add("x").where(y > 0)
    model = make_model(evidence_roles={"label": "label"})
    labels = model.fit_predict(
        da.from_array(X, 2000), evidence=dd.from_pandas(evidence, 3)
    )
    assert model.evidence_report_["rows_known"] == [6, ROW_COUNT, (y > 0).sum()]
    assert sorted(model._sources[0]["categories"]) == [0, 1, 2]
    assert labels.shape == (ROW_COUNT,)
    assert adjusted_rand_score(y, labels.compute()) == 1
    assert adjusted_rand_score(y, model.baseline_labels_.compute()) == 1


def test_rejected_evidence_gives_the_fit_without_evidence():
    noise = np.random.default_rng(0).integers(-1, 40, ROW_COUNT)
    model = make_model().fit(X_lazy, evidence=noise)
    assert model.evidence_report_["kept"] == [False]
    assert model.get_params() == make_model().get_params()
    assert_array_equal(model.transform(X), make_model().fit(X_lazy).transform(X))


def test_fit_finds_cluster_that_uniform_sample_misses():
    rows, expected = X.copy(), y.copy()
    rows[3000:3012, 5], expected[3000:3012] = 60, 4
    rows[3000:3012, :4] = X[:12, 4:].repeat(2, axis=1)
    labels = make_model(n_clusters=5).fit_predict(da.from_array(rows, 1000))
    assert adjusted_rand_score(expected, labels.compute()) == 1


def test_hierarchy_extends_finer_levels_to_all_rows():
    rng = np.random.default_rng(0)
    coarse, fine = rng.integers(3, size=(2, ROW_COUNT))
    rows = rng.normal(np.hstack([40 * np.eye(3)[coarse], 4 * np.eye(3)[fine]]))
    model = make_model(n_clusters="auto").fit(da.from_array(rows, 2500))
    levels, labels = dask.compute(model.hierarchy_labels_, model.labels_)
    assert (labels == levels.T).all(axis=1).any()
    assert len(np.unique(levels, axis=0)) == len(np.unique(levels[:, -1]))
    assert max(adjusted_rand_score(3 * coarse + fine, each) for each in levels.T) > 0.95


def test_mixed_frame_from_csv(tmp_path):
    frame = X_frame.assign(
        row=np.arange(ROW_COUNT), color=np.array(["r", "g", "b", None])[y], parity=y % 2
    )
    frame.loc[::7, "a"] = np.nan
    frame.to_csv(tmp_path / "rows.csv", index=False)
    lazy = dd.read_csv(tmp_path / "rows.csv", blocksize=200_000)
    features, frame = lazy.drop(columns="parity"), frame.drop(columns="parity")
    model = make_model().set_output(transform="pandas")
    latent = model.fit_transform(features, evidence=lazy["parity"])
    assert list(model.feature_names_in_) == list(frame)
    assert model.column_report_["kind"][-2:] == ["identifier", "categorical"]
    assert model.evidence_report_["source"] == ["parity"]
    expected = model.transform(frame).set_axis(lazy.index.compute())
    pd.testing.assert_frame_equal(latent.compute(), expected, atol=1e-4)
    with forbid_computation():
        labels = model.predict(features, evidence=lazy["parity"])
    assert adjusted_rand_score(y, lazy.assign(z=labels)["z"].compute()) > 0.99
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(features[list(frame)[::-1]])


@pytest.mark.parametrize("data", [X, X_frame], ids=["array", "frame"])
def test_transform_follows_set_output(data):
    model = make_model().fit(data[:300]).set_output(transform="pandas")
    lazy = X_lazy if data is X else dd.from_pandas(data, npartitions=3)
    pd.testing.assert_frame_equal(
        model.transform(lazy).compute(), model.transform(data)
    )
    with pytest.raises(ValueError, match="'polars', which Dask cannot hold"):
        model.set_output(transform="polars").transform(lazy)


def test_narrow_columns_of_parquet_keep_their_partitions(tmp_path):
    wide = pd.DataFrame(np.tile(X, 5)).add_prefix("x").assign(parity=y % 2)
    dd.from_pandas(wide, 8).to_parquet(tmp_path)
    lazy = dd.read_parquet(tmp_path)
    features = lazy[list(wide)[:6]]
    model = make_model().fit(features, evidence=lazy["parity"])
    with forbid_computation():
        labels = model.predict(features, evidence=lazy["parity"])
    assert adjusted_rand_score(y, lazy.assign(z=labels).compute()["z"]) == 1


def test_column_blocks_keep_row_partitions_unless_too_large(fitted):
    data = X_lazy.rechunk({1: 2})
    assert fitted.predict(data).chunks == X_lazy.chunks[:1]
    with dask.config.set({"array.chunk-size": 1000 * X[0].nbytes}):
        assert max(fitted.predict(data).chunks[0]) == 1000


def test_label_methods_and_edits():
    labels = np.where((np.arange(ROW_COUNT) % 5 == 0) & (y < 3), y + 10, -1)
    model = make_model(evidence_roles={0: "label"}).fit(X_lazy, evidence=labels)
    for params in ({}, {"abstain": False}, {"evidence": labels}):
        with forbid_computation():
            result = model.predict_label(X_lazy, **params)
        assert_array_equal(result.compute(), model.predict_label(X, **params))
    for method, argument in (("suggest_rows", 5), ("split_cluster", 0)):
        with pytest.raises(TypeError, match="needs X in memory"), forbid_computation():
            getattr(model, method)(X_lazy, argument)
    model.merge_clusters([0, 1])
    assert_array_equal(model.labels_.compute(), model.predict(X, evidence=labels))
    assert model.labels_.max().compute() == 2
    model.split_cluster(X[::10], 0)
    assert adjusted_rand_score(y, model.predict(X_lazy).compute()) > 0.99
    assert model.predict_proba(X_lazy).compute().shape == (ROW_COUNT, 4)


def test_sparse_blocks():
    blocks = da.from_array(X, (2500, 6)).map_blocks(sparse.csr_array)
    assert adjusted_rand_score(y, make_model().fit_predict(blocks).compute()) == 1


def test_constraints_hold_across_partitions(monkeypatch):
    # Each group has a row in each half of X. Few of the groups are in the sample.
    groups = np.full((ROW_COUNT, 2), -1)
    groups[:300, 0] = groups[-300:, 0] = np.arange(300)
    groups[300:600, 1] = groups[-600:-300, 1] = np.arange(300)
    model = make_model(evidence_roles={0: "must_link", 1: "cannot_link"})
    labels = model.fit_predict(X_lazy, evidence=groups).compute()
    assert_array_equal(labels[:300], labels[-300:])
    assert (labels[300:600] != labels[-600:-300]).all()
    assert_array_equal(labels[600:-600], model.predict(X[600:-600]))
    probabilities = model.predict_proba(X_lazy, evidence=groups).compute()
    assert_array_equal(probabilities.argmax(axis=1), labels)
    monkeypatch.setattr(_dask_prediction, "get_row_limit", lambda n_features: 1000)
    with pytest.raises(ValueError, match=r"cover 1200 rows.*limit .* 1000 rows"):
        model.predict(X_lazy, evidence=groups)


def test_new_nuisance_level_is_estimated_from_all_partitions():
    levels = np.arange(ROW_COUNT) % 3
    rows = X + np.array([0, 4, -5])[levels, None] * [0, 0, 0, 0, 1, 1]
    train = np.flatnonzero(levels < 2)[:400]
    model = make_model(evidence_roles={0: "nuisance"})
    model.fit(rows[train], evidence=levels[train])
    assert model.evidence_report_["reason"] == ["removed"]
    levels[:3] = 3  # Too few rows for offsets of their own.
    # Sorted by class, no partition on its own gives the offset of the new level.
    rows, levels = rows[np.argsort(y)], levels[np.argsort(y)]
    expected = model.predict_proba(rows, evidence=levels)
    result = model.predict_proba(da.from_array(rows, 1500), evidence=levels)
    assert_allclose(result.compute(), expected, atol=1e-6)
    assert model._sources[0]["categories"] == [0, 1]


def test_saved_model_holds_no_graph_and_warm_starts():
    model = make_model(warm_start=True).fit(X_lazy[:3000], evidence=y[:3000] % 2)
    expected, earlier_labels = model.predict(X), model.labels_
    assert b"dask" not in pickle.dumps(model)
    saved = skops.io.dumps(model)
    untrusted = skops.io.get_untrusted_types(data=saved)
    assert untrusted == ["sklearn_evitram.EvidenceTransferClusterer"]
    restored = skops.io.loads(saved, trusted=untrusted)
    assert not hasattr(restored, "labels_")
    for each in (model, restored):
        each.set_params(random_state=1).fit(X_lazy)
        assert_array_equal(each.labels_.compute(), expected)
        assert each.history_ == model._baseline_model["encoder"]["history"]
    assert_array_equal(earlier_labels.compute(), expected[:3000])


def test_tasks_use_one_torch_thread(fitted, monkeypatch):
    def get_thread_counts(self, X):
        return np.full(len(X), torch.get_num_threads())

    lazy = fitted.predict(X_lazy)
    monkeypatch.setattr(EvidenceTransferClusterer, "predict", get_thread_counts)
    torch.get_num_threads()
    with threadpool_limits(2, user_api="openmp"):
        assert set(lazy.compute(scheduler="synchronous")) == {1}
        assert torch.get_num_threads() == 2


def test_invalid_input(fitted):
    model, frame = make_model(), dd.from_pandas(X_frame, 3)
    with pytest.raises(NotFittedError):
        model.predict(X_lazy)
    with pytest.raises(ValueError, match="2-D Dask array"):
        model.fit(X_lazy[:, 0])
    with pytest.raises(ValueError, match="0 rows"):
        model.fit(X_lazy[:0])
    with pytest.raises(ValueError, match="5999 rows but X has 6000"):
        model.fit(X_lazy, evidence=da.from_array(y[1:], 700))
    with pytest.raises(ValueError, match="not a dict"):
        model.fit(X_lazy, evidence={"source": y})
    with pytest.raises(ValueError, match="another order"):
        model.fit(frame, evidence=pd.Series(y)[::-1])
    with pytest.raises(ValueError, match="5 features"):
        fitted.predict(X_lazy[:, :5])
    with pytest.raises(ValueError, match="Partition them alike"):
        fitted.predict(
            hide_chunk_sizes(da.from_array(X, 3000)),
            evidence=hide_chunk_sizes(da.from_array(y, 4000)),
        ).compute()
    with pytest.raises(TypeError, match="needs X in memory"), forbid_computation():
        ClusterReport(fitted, X_lazy)
    for method in ("score", "describe_clusters", "inverse_transform"):
        with pytest.raises(TypeError, match="needs X in memory"), forbid_computation():
            getattr(fitted, method)(X_lazy)


@pytest.mark.parametrize("method", ["disk", "tasks", "p2p"])
def test_shuffled_frame_is_rejected(method):
    frame = dd.from_pandas(X_frame, 3)
    with dask.config.set({"dataframe.shuffle.method": method}):
        merged = frame.merge(frame[["a"]].assign(key=1), on="a")
        for data in (merged, merged.to_dask_array(), frame.shuffle("a")):
            with pytest.raises(ValueError, match="result of a shuffle"):
                make_model().fit(data)


def test_frame_that_keeps_its_row_order_is_accepted(fitted):
    frame = dd.from_pandas(X_frame.assign(key=y), 3).repartition(npartitions=2)
    merged = frame.merge(pd.DataFrame({"key": range(4)}), how="left").drop(
        columns="key"
    )
    for data in (merged, merged - merged.mean(), merged.shuffle("a").persist()):
        assert len(fitted.predict(data.to_dask_array()).compute()) == ROW_COUNT


def test_in_memory_input_does_not_import_dask():
    code = """if True:
        import contextlib, sys, sklearn_evitram
        with contextlib.suppress(ValueError):
            sklearn_evitram.EvidenceTransferClusterer(0).fit([[1]], evidence=[1])
        assert "dask" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", code], check=True)


# A cluster of two worker processes


@pytest.fixture(scope="module")
def cluster_client():
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_cluster_matches_local_scheduler_without_gathering(cluster_client, monkeypatch):
    evidence, row_counts = da.from_array(y % 2, 700), []
    expected = make_model().fit(X_lazy, evidence=evidence)
    gather = cluster_client.gather

    def count_rows(value):
        if isinstance(value, list | tuple):
            return sum(map(count_rows, value))
        return len(value) if np.shape(value)[1:] == X.shape[1:] else 0

    def record_gather(*args, **kwargs):
        result = gather(*args, **kwargs)
        row_counts.append(count_rows(result))
        return result

    with cluster_client.as_current():
        with monkeypatch.context() as patch:
            patch.setattr(cluster_client, "gather", record_gather)
            model = make_model().fit(X_lazy, evidence=evidence)
        latent = model.transform(X_lazy).compute()
    assert SAMPLE_SIZE <= sum(row_counts) < 1.5 * SAMPLE_SIZE
    assert_allclose(latent, expected.transform(X), atol=1e-9)


def test_fit_survives_killed_worker(cluster_client, tmp_path):
    process_ids, marker = (
        set(cluster_client.run(os.getpid).values()),
        tmp_path / "killed",
    )

    def kill_worker_once(block, block_id=None):
        if block_id == (3, 0) and os.getpid() in process_ids and not marker.exists():
            marker.write_text(str(os.getpid()))
            psutil.Process().kill()
        return block

    data = da.from_array(X, (1000, 6)).map_blocks(kill_worker_once, meta=X[:0])
    with cluster_client.as_current():
        labels = make_model().fit_predict(data).compute()
    assert int(marker.read_text()) not in cluster_client.run(os.getpid).values()
    assert_array_equal(labels, make_model().fit_predict(X_lazy).compute())
