"""Batch removal with the role "nuisance", beside Harmony with its best clusterer."""

import numpy as np

from sklearn_evitram import EvidenceTransferClusterer
from sklearn_evitram.metrics import clustering_accuracy

from .. import suite
from ..common import Results, format_seed_table, make_parser
from .baselines import correct_with_harmony, score_clusterers


def select_unequal_rows(y, batch):
    """Remove the 1st and 4th largest classes from half of the batches, the 2nd and 3rd
    from the other half."""
    ranks = np.argsort(np.argsort(-np.bincount(y), kind="stable"))[y]
    return ~np.where(batch % 2, np.isin(ranks, [1, 2]), np.isin(ranks, [0, 3]))


def measure(X, y, batch, seed):
    roles = {0: "nuisance"}
    model = EvidenceTransferClusterer(
        len(set(y)), evidence_roles=roles, random_state=seed
    )
    model.fit(X, evidence=batch)
    return {
        "nuisance": clustering_accuracy(y, model.labels_),
        "from X alone": clustering_accuracy(y, model.predict(X)),
        "no evidence": clustering_accuracy(y, model.baseline_labels_),
        "Harmony": max(
            score_clusterers(correct_with_harmony(X, batch, seed), y, seed).values()
        ),
    }


def main():
    args = make_parser(__doc__).parse_args()
    for case in ("as_published", "unequal_classes", "unequal_classes_swapped"):
        results = Results(f"nuisance_{case}", fresh=args.fresh)
        for name in suite.list_natural_sets(args.data_dir):
            kinds = list(suite.NATURAL_SETS[name].values())
            if "batch" not in kinds:
                continue
            problem = suite.load(name, args.data_dir)
            X, y, batch = problem.X, problem.y, problem.sources[:, kinds.index("batch")]
            rows = slice(None)
            if case != "as_published":
                rows = select_unequal_rows(y, batch + case.endswith("swapped"))
            for seed in range(args.seeds):
                if not results.has(set=name, seed=seed):
                    row = measure(X[rows], y[rows], batch[rows], seed)
                    results.add(set=name, seed=seed, **row)
        print(case, format_seed_table(results.to_frame()), sep="\n")
