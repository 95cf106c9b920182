"""Fit and label a Dask array that is larger than the memory of its two workers."""

import time
from importlib import import_module

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import pairwise_distances_argmin

from sklearn_evitram import EvidenceTransferClusterer

from ..common import Results, get_peak_megabytes, make_parser, run_in_subprocess

CLASS_COUNT, FEATURE_COUNT, PARTITION_ROW_COUNT = 10, 64, 100_000
# The classes overlap: the nearest true center is wrong on a few percent of the rows.
CENTERS = 0.45 * np.random.default_rng(0).normal(size=(CLASS_COUNT, FEATURE_COUNT))


def make_classes(block_id=None):
    rng = np.random.default_rng([1, block_id[0]])
    return rng.integers(CLASS_COUNT, size=PARTITION_ROW_COUNT)


def make_rows(y, block_id=None):
    rng = np.random.default_rng([2, block_id[0]])
    X = rng.standard_normal((len(y), FEATURE_COUNT), dtype=np.float32)
    return np.add(X, CENTERS.astype(np.float32)[y], out=X)


def make_data(row_count):
    """Return X and y; each pass over X generates its partitions again."""
    chunks = (PARTITION_ROW_COUNT,) * (row_count // PARTITION_ROW_COUNT)
    y = da.map_blocks(make_classes, chunks=(chunks,), meta=np.empty(0, int))
    meta = np.empty((0, 0), np.float32)
    return y.map_blocks(
        make_rows, chunks=(chunks, FEATURE_COUNT), new_axis=1, meta=meta
    ), y


def compute_accuracy(y, labels):
    counts = da.bincount(CLASS_COUNT * y + labels, minlength=CLASS_COUNT**2).compute()
    counts = counts.reshape(CLASS_COUNT, CLASS_COUNT)
    return counts[linear_sum_assignment(counts, maximize=True)].sum() / counts.sum()


def read_clocks(client):
    """Return the wall time, and the CPU time of the client and the workers."""
    worker_seconds = sum(client.run(lambda: time.process_time()).values())
    return np.array([time.perf_counter(), time.process_time() + worker_seconds])


def measure_fit(row_count):
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        memory_limit="2GB",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
    )
    with cluster, Client(cluster) as client:
        model = EvidenceTransferClusterer(CLASS_COUNT, random_state=0)
        X, y = make_data(2 * PARTITION_ROW_COUNT)
        # Imports and compilation are not timed.
        client.run(import_module, "sklearn_evitram.transfer.dask._fit")
        model.fit_predict(X[::200], evidence=y[::200] % 3).compute()
        workers = set(client.nthreads())
        X, y = make_data(row_count)
        start = read_clocks(client)
        model.fit(X, evidence=y % 3)
        fitted = read_clocks(client)
        accuracy = compute_accuracy(y, model.labels_)
        end = read_clocks(client)
        assert set(client.nthreads()) == workers, "A worker was restarted."
        result = {
            "fit seconds": (fitted - start)[0],
            "label seconds": (end - fitted)[0],
            "us per row": 1e6 * (end - start)[0] / row_count,
            "fit CPU seconds": (fitted - start)[1],
            "label CPU seconds": (end - fitted)[1],
            "CPU us per row": 1e6 * (end - start)[1] / row_count,
            "accuracy": accuracy,
            "peak worker MB": max(client.run(get_peak_megabytes).values()),
            "peak client MB": get_peak_megabytes(),
        }
        X, y = dask.compute(*make_data(2 * PARTITION_ROW_COUNT))
    return result | {"Bayes accuracy": compute_bayes_accuracy(X, y)}


def compute_bayes_accuracy(X, y):
    """Return the accuracy of the nearest true center that agrees with `y % 3`."""
    correct_count = 0
    for value in range(3):
        classes, rows = np.arange(value, CLASS_COUNT, 3), y % 3 == value
        nearest = classes[pairwise_distances_argmin(X[rows], CENTERS[classes])]
        correct_count += (nearest == y[rows]).sum()
    return correct_count / len(y)


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=[2_000_000, 20_000_000])
    args = parser.parse_args()
    results = Results("dask_scale", fresh=args.fresh)
    for row_count in args.rows:
        if not results.has(rows=row_count):
            results.add(rows=row_count, **run_in_subprocess(measure_fit, row_count))
    print(results.to_frame().set_index("rows").T.round(4).to_string())
