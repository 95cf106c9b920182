"""CPU seconds to choose k from 1 to 12, with the same row limits for every method."""

import warnings

import numpy as np
from sklearn.datasets import make_blobs

from ..common import Results, make_parser, time_call
from . import baselines

KS = range(1, 13)
# The selector's own limits on the rows that are fitted and scored.
MAX_TRAINING_ROWS = 10_000
MAX_SCORED_ROWS = 5_000
BASELINES = {
    "BIC": lambda X: baselines.fit_mixture_by_bic(X, KS)[0],
    "gap": lambda X: baselines.select_by_gap(X, KS, n_init=1),
    "prediction strength": lambda X: baselines.select_by_prediction_strength(X, KS, 1),
    "silhouette": lambda X: baselines.select_by_silhouette(X, KS, 1, MAX_SCORED_ROWS),
}


def select_size(method, X):
    if method == "selector":
        return baselines.fit_selector(X, KS, refit=False).best_params_["n_clusters"]
    size = min(len(X), MAX_TRAINING_ROWS)
    return BASELINES[method](X[np.random.default_rng(0).choice(len(X), size, False)])


def main():
    args = make_parser(__doc__).parse_args()
    warnings.simplefilter("ignore")
    results = Results("capacity_speed", fresh=args.fresh)
    for method in ["selector", *BASELINES]:
        select_size(method, np.random.default_rng(0).random((100, 2)))  # Warm-up.
    for n_rows in [1000, 10_000, 1_000_000]:
        for seed in range(args.seeds):
            X, _ = make_blobs(n_rows, 10, centers=5, cluster_std=2, random_state=seed)
            for method in ["selector", *BASELINES]:
                key = {"rows": n_rows, "method": method, "seed": seed}
                if not results.has(**key):
                    k, seconds = time_call(select_size, method, X)
                    results.add(**key, seconds=seconds, hit=k == 5)
    groups = results.to_frame().groupby(["method", "rows"])
    print(groups.agg({"seconds": ["mean", "std"], "hit": "sum"}).round(2).to_string())
