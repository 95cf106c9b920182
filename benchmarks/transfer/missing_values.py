"""Accuracy on the natural sets with 10% of the cells missing at random."""

import numpy as np

from sklearn_evitram import EvidenceTransferClusterer
from sklearn_evitram.metrics import clustering_accuracy

from .. import suite
from ..common import Results, format_seed_table, make_parser

MISSING_FRACTION = 0.1


def measure(problem, seed):
    X = problem.X
    is_missing = np.random.default_rng(seed).random(X.shape) < MISSING_FRACTION
    incomplete = np.where(is_missing, np.nan, X)
    mean_imputed = np.where(is_missing, np.nanmean(incomplete, axis=0), X)
    model = EvidenceTransferClusterer(problem.n_classes, random_state=seed)
    labels = {"complete": model.fit_predict(X)}
    labels["missing at predict"] = model.predict(incomplete)
    labels["missing at fit"] = model.fit_predict(incomplete)
    labels["column means"] = model.fit_predict(mean_imputed)
    return {key: clustering_accuracy(problem.y, each) for key, each in labels.items()}


def main():
    args = make_parser(__doc__).parse_args()
    results = Results("missing_values", fresh=args.fresh)
    for name in suite.list_natural_sets(args.data_dir) or ["digits"]:
        problem = suite.load(name, args.data_dir)
        for seed in range(args.seeds):
            if not results.has(set=name, seed=seed):
                results.add(set=name, seed=seed, **measure(problem, seed))
    print(format_seed_table(results.to_frame()))
