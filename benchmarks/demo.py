"""Cluster scikit-learn's digits, and MNIST if given, without and with evidence."""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

from sklearn_evitram import EvidenceTransferClusterer
from sklearn_evitram.metrics import clustering_accuracy


def cluster_digits(title, X, y):
    print(f"{title}: {X.shape[0]} rows, {X.shape[1]} columns, evidence y mod 3")
    model = EvidenceTransferClusterer(n_clusters=10, random_state=0)
    start = time.perf_counter()
    labels = model.fit_predict(X, evidence=y % 3)
    seconds = time.perf_counter() - start
    baseline_accuracy = clustering_accuracy(y, model.baseline_labels_)
    print(f"  Accuracy without evidence: {baseline_accuracy:.3f}")
    print(f"  Accuracy with evidence:    {clustering_accuracy(y, labels):.3f}")
    print(f"  Fit time: {seconds:.1f} s")


def main():
    parser = argparse.ArgumentParser(sys.argv[0], description=__doc__)
    parser.add_argument("--data-dir", type=Path, help="directory that holds mnist.npz")
    data_dir = parser.parse_args().data_dir
    if data_dir and not (data_dir / "mnist.npz").exists():
        parser.error(
            f"{data_dir} has no mnist.npz; after `make bench`, download it with "
            f"`python -m benchmarks prepare_data --data-dir {data_dir} --sets mnist`."
        )
    cluster_digits("digits", *load_digits(return_X_y=True))
    if data_dir:
        with np.load(data_dir / "mnist.npz") as file:
            cluster_digits("MNIST", file["X"].astype(np.float32), file["y"])
