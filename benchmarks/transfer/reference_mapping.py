"""Transfer the labels of one batch to the other batches, beside two classifiers."""

import numpy as np
from sklearn.neighbors import KNeighborsClassifier

from sklearn_evitram import EvidenceTransferClusterer

from .. import suite
from .label_counts import predict_logistic

# The sets whose first source is a batch.
SETS = ["pbmc_chemistry", "pbmc_kang", "cellbench", "rna_mixture"]


def measure(problem, seed):
    X, y, batch = problem.X, problem.y, problem.sources[:, 0]
    is_query = batch != batch.min()
    labels = np.where(is_query, -1, y)
    evidence = np.column_stack([batch, labels])
    model = EvidenceTransferClusterer(
        evidence_roles={0: "nuisance", 1: "label"}, random_state=seed
    )
    results = {}
    for name, rows in {"one fit": slice(None), "new batch": ~is_query}.items():
        model.fit(X[rows], evidence=evidence[rows])
        results[name] = model.predict_label(X, evidence=evidence, abstain=False)
        results[f"{name}, abstaining"] = model.predict_label(X, evidence=evidence)
    neighbors = KNeighborsClassifier(15).fit(X[~is_query], y[~is_query])
    results["15 neighbors"] = neighbors.predict(X)
    results["logistic"] = predict_logistic(X, labels)
    return {name: np.mean((each == y)[is_query]) for name, each in results.items()}


def main():
    suite.run("reference_mapping", __doc__, measure, SETS)
