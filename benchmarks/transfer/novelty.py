"""Flag two withheld classes with `score_samples` and with `predict_label`."""

import numpy as np
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score

from sklearn_evitram import EvidenceTransferClusterer

from .. import suite

LABELED_SHARE = 0.1


def measure(problem, seed):
    X, y, rng = problem.X, problem.y, np.random.default_rng(seed)
    is_known = ~np.isin(y, rng.permutation(np.unique(y))[:2])
    is_test = rng.random(len(y)) < 0.3
    models = {
        "ours": EvidenceTransferClusterer(problem.n_classes - 2, random_state=seed),
        "IsolationForest": IsolationForest(random_state=seed),
    }
    row = {
        name: roc_auc_score(
            is_known[is_test],
            model.fit(X[is_known & ~is_test]).score_samples(X[is_test]),
        )
        for name, model in models.items()
    }
    labels = np.where(is_known & (rng.random(len(y)) < LABELED_SHARE), y, -1)
    model = EvidenceTransferClusterer(evidence_roles={0: "label"}, random_state=seed)
    for name, rows in {"absent": is_known & ~is_test, "unlabeled": ~is_test}.items():
        model.fit(X[rows], evidence=labels[rows])
        is_none = np.equal(model.predict_label(X[is_test]), None)
        row[f"{name}: None, withheld"] = is_none[~is_known[is_test]].mean()
        row[f"{name}: None, others"] = is_none[is_known[is_test]].mean()
    return row


def main():
    suite.run("novelty", __doc__, measure, ["digits", "usps", "pendigits"])
