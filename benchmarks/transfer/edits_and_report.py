"""Splits of merged digit clusters, and the cost of a report of 100,000 rows."""

from copy import deepcopy
from itertools import combinations

import numpy as np
from sklearn.datasets import load_digits, make_blobs
from sklearn.metrics import adjusted_rand_score

from sklearn_evitram import ClusterReport, EvidenceTransferClusterer

from ..common import make_parser, time_call
from .large_table import CLUSTER_COUNT, make_table

ROW_COUNT = 100_000


def measure_splits(seed):
    """Return the ARI on each pair of classes, after a merge and a split."""
    X, y = load_digits(return_X_y=True)
    fitted = EvidenceTransferClusterer(10, random_state=seed).fit(X)
    clusters = [np.bincount(fitted.labels_[y == digit]).argmax() for digit in range(10)]
    scores = {}
    for pair in combinations(range(10), 2):
        model, ids = deepcopy(fitted), {clusters[digit] for digit in pair}
        if len(ids) > 1:  # Otherwise the fit has merged them.
            model.merge_clusters(ids)
        rows = (model.labels_ == min(ids)) & np.isin(y, pair)
        labels = model.split_cluster(X, min(ids)).labels_
        scores[pair] = adjusted_rand_score(y[rows], labels[rows])
    return scores


def iter_report_cases(rng):
    """Yield the name, X, number of clusters and `by` of generated inputs."""
    yield "table", make_table(ROW_COUNT, rng)[0], CLUSTER_COUNT, None
    yield "10 columns", make_blobs(ROW_COUNT, 10, centers=5, random_state=0)[0], 5, None
    X, y = make_blobs(ROW_COUNT, 384, centers=150, cluster_std=15, random_state=0)
    words = np.c_[y, 150 + rng.zipf(1.3, (ROW_COUNT, 12)) % 20_000]
    texts = [" ".join(f"w{word}" for word in row) for row in words]
    yield "embeddings and texts", X.astype(np.float32), 150, texts


def main():
    args = make_parser(__doc__).parse_args()
    for seed in range(args.seeds):
        scores = measure_splits(seed)
        failures = {pair: round(ari, 2) for pair, ari in scores.items() if ari < 0.8}
        print(f"seed {seed}: mean ARI {np.mean([*scores.values()]):.3f}; {failures=}")
    for name, X, n_clusters, by in iter_report_cases(np.random.default_rng(0)):
        model = EvidenceTransferClusterer(n_clusters, random_state=0)
        _, fit_seconds = time_call(model.fit, X)
        report, seconds = time_call(ClusterReport, model, X, by=by)
        print(
            f"{name}: fit {fit_seconds:.1f} s, report {seconds:.1f} s, "
            f"{len(report.html()) / 1e6:.2f} MB"
        )
