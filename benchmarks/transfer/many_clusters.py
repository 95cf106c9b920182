"""Wall-clock seconds and peak memory for k clusters of ten rows, in a new process."""

import time

from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from sklearn_evitram import EvidenceTransferClusterer

from ..common import get_peak_megabytes, make_parser, run_in_subprocess


def measure(n_clusters):
    for count in (20, n_clusters):  # The first fit loads the compiled code.
        X, y = make_blobs(10 * count, 32, centers=count, random_state=0)
        start = time.perf_counter()
        labels = EvidenceTransferClusterer(count, random_state=0).fit_predict(X)
    seconds = time.perf_counter() - start
    return seconds, get_peak_megabytes(), adjusted_rand_score(y, labels)


def main():
    make_parser(__doc__).parse_args()
    for n_clusters in (100, 1000):
        seconds, megabytes, ari = run_in_subprocess(measure, n_clusters)
        print(f"k={n_clusters}: {seconds:.2f} s, {megabytes:.0f} MB, ARI {ari:.3f}")
