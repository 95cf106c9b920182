"""The clusterer on large inputs and in searches."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold

from sklearn_evitram import EvidenceTransferClusterer
from sklearn_evitram.metrics import clustering_accuracy

from .. import suite
from ..common import (
    Results,
    get_peak_megabytes,
    make_parser,
    run_in_subprocess,
    time_call,
)


def fit_and_report(X, y, file_megabytes=0):
    model = EvidenceTransferClusterer(10, random_state=0)
    _, seconds = time_call(model.fit, X, evidence=y % 3)
    return {
        "seconds": seconds,
        "peak MB": get_peak_megabytes() - file_megabytes,
        "accuracy": clustering_accuracy(y, model.labels_),
    }


def mnist(data_dir):
    problem = suite.load("mnist", data_dir)
    return fit_and_report(problem.X, problem.y)


def memory_map(data_dir, n_rows=1_000_000, width=128):
    rng = np.random.default_rng(0)
    centers, y = 0.4 * rng.normal(size=(10, width)), rng.integers(10, size=n_rows)
    with TemporaryDirectory() as directory:
        path = Path(directory) / "X"
        with path.open("wb") as file:
            for labels in np.array_split(y, 100):
                file.write(rng.normal(centers[labels]).astype(np.float32).tobytes())
        X = np.memmap(path, np.float32, "r", shape=(n_rows, width))
        return fit_and_report(X, y, X.nbytes / 1e6)


def sparse_text(data_dir, n_rows=200_000, width=50_000, per_row=40):
    """Each row draws half of its words from its topic's 500."""
    rng = np.random.default_rng(0)
    y = rng.integers(10, size=n_rows)
    columns = rng.integers(width, size=(n_rows, per_row), dtype=np.int32)
    columns[:, ::2] = columns[:, ::2] % 500 + 500 * y[:, None]
    values, starts = np.ones(columns.size, np.float32), np.arange(n_rows + 1) * per_row
    X = sparse.csr_array((values, columns.ravel(), starts), shape=(n_rows, width))
    X.sum_duplicates()
    return fit_and_report(X, y)


def search(data_dir):
    problem, weights = suite.load("usps", data_dir), [0.1, 0.3, 1, 2, 3, 10]
    X, evidence = problem.X, problem.coarse
    model = EvidenceTransferClusterer(10, random_state=0)
    clone(model).fit(X[:50])  # Imports are charged to neither side.
    separate = seconds = 0
    # Fold by fold, so that a drift in the machine's speed hits both sides alike.
    for train_rows, test_rows in KFold(3).split(X):
        for weight in weights:
            alone = clone(model).set_params(evidence_weight=weight)
            separate += time_call(
                alone.fit, X[train_rows], evidence=evidence[train_rows]
            )[1]
        with TemporaryDirectory() as cache:
            shared = GridSearchCV(
                clone(model).set_params(memory=cache),
                {"evidence_weight": weights},
                cv=[(train_rows, test_rows)],
                refit=False,
            )
            seconds += time_call(shared.fit, X, evidence=evidence)[1]
    return {"seconds": seconds, "baseline": separate, "ratio": separate / seconds}


CASES = {c.__name__: c for c in (mnist, memory_map, sparse_text, search)}


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--cases", nargs="+", default=CASES, choices=CASES)
    args = parser.parse_args()
    results = Results("scale", fresh=args.fresh)
    for name in args.cases:
        if not results.has(case=name):
            results.add(case=name, **run_in_subprocess(CASES[name], args.data_dir))
    print(results.to_frame().to_string(index=False, na_rep=""))
