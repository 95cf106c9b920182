"""Wall-clock seconds and accuracy beside EVoC and Leiden, in one warm process."""

import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_blobs

from sklearn_evitram import EvidenceTransferClusterer
from sklearn_evitram.metrics import clustering_accuracy

from .. import suite
from ..common import Results, make_parser
from .baselines import cluster_evoc, cluster_hnsw_leiden

SETS = ["digits", "usps", "newsgroups", "mnist"]


def make_method(use_evidence=False, **params):
    def cluster(problem, seed):
        model = EvidenceTransferClusterer(problem.n_classes, random_state=seed)
        evidence = problem.coarse if use_evidence else None
        return model.set_params(**params).fit_predict(problem.X, evidence=evidence)

    return cluster


METHODS = {
    "ours": make_method(),
    "ours, automatic k": make_method(n_clusters="auto"),
    "ours, with evidence": make_method(use_evidence=True),
    "EVoC": lambda problem, seed: cluster_evoc(problem.X, seed),
    "PCA, HNSW, Leiden": lambda problem, seed: cluster_hnsw_leiden(problem.X, seed),
}


def load_problem(name, data_dir):
    if not name.endswith(" blobs"):
        return suite.load(name, data_dir)
    blobs = make_blobs(10_000, 32, centers=int(name.split()[0]), random_state=0)
    return suite.make_modulo_problem(*blobs)


def plot_points(means, path):
    """Plot accuracy against seconds, with a point per method."""
    names = [name for name in SETS if name in means.index]
    figure, axes = plt.subplots(
        1, len(names), figsize=(10, 3), squeeze=False, layout="constrained"
    )
    for ax, name in zip(axes.flat, names, strict=True):
        for (method, row), marker in zip(
            means.loc[name].iterrows(), "oDPs^", strict=False
        ):
            ax.plot(row.seconds, row.accuracy, marker, label=method)
        ax.set(title=name, xlabel="Seconds", xlim=(0, None))
    axes[0, 0].set_ylabel("Accuracy")
    figure.legend(handles=ax.lines, loc="outside lower center", ncols=len(METHODS))
    figure.savefig(path)


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--sets", nargs="+", default=[*SETS, "10 blobs", "300 blobs"])
    parser.add_argument("--methods", nargs="+", default=list(METHODS), choices=METHODS)
    parser.add_argument("--plot", type=Path, help="image file for the plot")
    args = parser.parse_args()
    results = Results("speed", fresh=args.fresh)
    for method in args.methods:
        METHODS[method](suite.load("digits"), 0)
    for name in args.sets:
        problem = load_problem(name, args.data_dir)
        for seed in range(args.seeds):
            for method in args.methods if name in suite.SUITE else ["ours"]:
                if not results.has(set=name, method=method, seed=seed):
                    start = time.perf_counter()
                    labels = METHODS[method](problem, seed)
                    seconds = time.perf_counter() - start
                    accuracy = clustering_accuracy(problem.y, np.asarray(labels))
                    key = {"set": name, "method": method, "seed": seed}
                    results.add(**key, accuracy=accuracy, seconds=seconds)
    groups = results.to_frame().groupby(["set", "method"], sort=False)
    print(groups[["accuracy", "seconds"]].agg(["mean", "std"]).round(3).to_string())
    if args.plot:
        plot_points(groups[["accuracy", "seconds"]].mean(), args.plot)
