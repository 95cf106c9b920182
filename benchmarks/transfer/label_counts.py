"""Accuracy on unlabeled rows, from one label per class to nine rows in ten."""

import numpy as np
from sklearn.linear_model import LogisticRegression

from sklearn_evitram import EvidenceTransferClusterer
from sklearn_evitram.metrics import clustering_accuracy

from .. import suite

SETS = ["digits", "mice_protein", "pbmc_kang", "hwu64"]
# The labeled share of the rows, the share of wrong labels, and whether k is given.
CASES = {
    "one per class": (0.0, 0.0, True),
    "10%": (0.1, 0.0, True),
    "10%, auto": (0.1, 0.0, False),
    "10%, noisy": (0.1, 0.1, True),
    "90%": (0.9, 0.0, True),
}


def make_labels(y, share, error_share, rng):
    """Label a share of the rows, and at least one row of each class correctly."""
    shifts = rng.integers(1, y.max() + 1, len(y)) * (rng.random(len(y)) < error_share)
    labels = np.where(rng.random(len(y)) < share, (y + shifts) % (y.max() + 1), -1)
    order = rng.permutation(len(y))
    rows = order[np.unique(y[order], return_index=True)[1]]
    labels[rows] = y[rows]
    return labels


def predict_logistic(X, labels):
    """Fit the labeled rows, with X scaled to a mean variance of 1."""
    X, is_labeled = X / np.sqrt(X.var(axis=0).mean()), labels >= 0
    model = LogisticRegression(max_iter=300)
    return model.fit(X[is_labeled], labels[is_labeled]).predict(X)


def measure(problem, seed):
    X, y, row = problem.X, np.unique(problem.y, return_inverse=True)[1], {}
    for name, (share, error_share, is_given) in CASES.items():
        labels = make_labels(y, share, error_share, np.random.default_rng(seed))
        model = EvidenceTransferClusterer(
            problem.n_classes if is_given else "auto",
            evidence_roles={0: "label"},
            random_state=seed,
        ).fit(X, evidence=labels)
        results = {name: model.labels_}
        if not share:
            results = {"no labels": model.baseline_labels_} | results
        if is_given:
            results[f"{name}, logistic"] = predict_logistic(X, labels)
        for key, predicted in results.items():
            row[key] = clustering_accuracy(y[labels < 0], predicted[labels < 0])
    return row


def main():
    suite.run("label_counts", __doc__, measure, SETS)
