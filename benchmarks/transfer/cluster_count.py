"""ARI with `n_clusters="auto"`, beside the true k and methods that need no k."""

from sklearn.cluster import HDBSCAN
from sklearn.metrics import adjusted_rand_score

from sklearn_evitram import EvidenceTransferClusterer

from .. import suite
from ..common import time_call
from .baselines import cluster_evoc, cluster_hnsw_leiden, project

# HDBSCAN takes quadratic time, so it clusters and is scored on this many rows at most.
MAX_HDBSCAN_ROW_COUNT = 5000


def measure(problem, seed):
    X, y = problem.X, problem.y
    model = EvidenceTransferClusterer(random_state=seed)
    model.fit(X[:200])  # Excludes the loading of compiled code from the times.
    automatic, seconds = time_call(model.fit_predict, X)
    row = {"true k": problem.n_classes, "k": model.n_clusters_}
    model.set_params(n_clusters=problem.n_classes)
    given, given_seconds = time_call(model.fit_predict, X)
    rows = slice(None, None, -(-len(X) // MAX_HDBSCAN_ROW_COUNT))
    hdbscan = HDBSCAN(copy=True).fit_predict(project(X[rows], seed))
    return row | {
        "auto": adjusted_rand_score(y, automatic),
        "k given": adjusted_rand_score(y, given),
        "EVoC": adjusted_rand_score(y, cluster_evoc(X, seed)),
        "Leiden": adjusted_rand_score(y, cluster_hnsw_leiden(X, seed)),
        "HDBSCAN": adjusted_rand_score(y[rows], hdbscan),
        "time ratio": seconds / given_seconds,
    }


def main():
    suite.run("cluster_count", __doc__, measure, [*suite.SUITE, *suite.NATURAL_SETS])
