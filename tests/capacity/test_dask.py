import joblib
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import make_blobs

distributed = pytest.importorskip("distributed")


def test_dask_backend_matches_serial_search(make_selector, monkeypatch):
    X, _ = make_blobs(3000, n_features=10, centers=3, random_state=0)
    serial = make_selector(n_splits=6).fit(X)
    sent = []
    scatter = distributed.Client.scatter

    def counting(client, data, *args, **kwargs):
        sent.append(data is X)
        return scatter(client, data, *args, **kwargs)

    monkeypatch.setattr(distributed.Client, "scatter", counting)
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )
    with cluster, distributed.Client(cluster) as client:
        with joblib.parallel_config(backend="dask"):
            remote = make_selector(n_splits=6, n_jobs=-1).fit(X)
        n_tasks = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert len(n_tasks) == 2
    assert sum(n_tasks.values()) > 0
    assert sum(sent) == 1
    assert remote.best_params_ == serial.best_params_
    for split in range(6):
        name = f"split{split}_capacity"
        assert_allclose(remote.cv_results_[name], serial.cv_results_[name])
