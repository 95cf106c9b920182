"""AUC of `score_samples` for two withheld classes, beside IsolationForest."""

import numpy as np
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score

from sklearn_evitram import EvidenceTransferClusterer

from .. import suite


def measure(problem, seed):
    rng = np.random.default_rng(seed)
    is_known = ~np.isin(problem.y, rng.permutation(np.unique(problem.y))[:2])
    is_test = rng.random(len(is_known)) < 0.3
    models = {
        "ours": EvidenceTransferClusterer(problem.n_classes - 2, random_state=seed),
        "IsolationForest": IsolationForest(random_state=seed),
    }
    return {
        name: roc_auc_score(
            is_known[is_test],
            model.fit(problem.X[is_known & ~is_test]).score_samples(problem.X[is_test]),
        )
        for name, model in models.items()
    }


def main():
    suite.run("novelty", __doc__, measure, ["digits", "usps", "pendigits"])
