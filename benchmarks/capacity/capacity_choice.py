"""How often each method finds the true number of clusters, and its labels' ARI."""

import warnings

from sklearn.metrics import adjusted_rand_score

from sklearn_evitram.capacity._basins import fit_noise_model

from ..common import Results, make_parser, time_call
from . import baselines
from .problems import PARTS, count_classes, get_size_grid, iter_problems


def run_kmeans_rule(select):
    def run(X, ks):
        k = select(X, ks)
        return k, baselines.fit_kmeans(X, k, 3).labels_

    return run


def run_clusterer(cluster):
    def run(X, ks):
        labels = cluster(X)
        return count_classes(labels), labels

    return run


def run_selector(X, ks):
    selector = baselines.fit_selector(X, ks)
    return selector.best_params_["n_clusters"], selector.labels_


def run_noise_model(X, ks):
    """The ablation: the basins themselves are the answer."""
    memberships = fit_noise_model(X, max(ks), [], 0).basins
    return memberships.shape[1], memberships.argmax(axis=1)


METHODS = {
    "selector": run_selector,
    "noise model": run_noise_model,
    "BIC": baselines.fit_mixture_by_bic,
    "gap": run_kmeans_rule(baselines.select_by_gap),
    "silhouette": run_kmeans_rule(baselines.select_by_silhouette),
    **{name: run_clusterer(each) for name, each in baselines.CLUSTERERS.items()},
}


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--part", choices=PARTS, default="test")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--battery", action="store_true", help="add Gagolewski's sets")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    results = Results(f"capacity_choice_{args.part}", fresh=args.fresh)
    for group, name, X, y in iter_problems(args.part, args.data_dir, args.battery):
        for method in args.methods:
            key = {"group": group, "name": name, "method": method}
            if not results.has(**key):
                (k, labels), seconds = time_call(METHODS[method], X, get_size_grid(y))
                ari = adjusted_rand_score(y[y >= 0], labels[y >= 0])
                results.add(
                    **key, truth=count_classes(y), k=k, ari=ari, seconds=seconds
                )
    frame = results.to_frame().eval("hit = k == truth")
    print(frame.groupby("group")["name"].nunique().to_string())
    for column, statistic in [("hit", "sum"), ("ari", "mean"), ("seconds", "mean")]:
        table = frame.pivot_table(column, "method", "group", statistic, margins=True)
        print(column, table.drop("All").round(2).to_string(), sep="\n")
