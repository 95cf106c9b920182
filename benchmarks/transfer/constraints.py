"""The roles "label", "must_link" and "cannot_link", with constraints from the truth."""

import numpy as np
import pandas as pd

from sklearn_evitram import EvidenceTransferClusterer
from sklearn_evitram.metrics import clustering_accuracy

from .. import suite

SETS = ["digits", "mice_protein", "pbmc_kang", "anuran", "hwu64", "reuters21578"]
CONSTRAINED_SHARE = 0.2


def make_pairs(y, is_equal, rng):
    """Return a shared value for random pairs of rows of equal or different class."""
    values = np.full(len(y), -1)
    rows = rng.permutation(len(y))[: int(CONSTRAINED_SHARE * len(y)) // 2 * 2]
    pairs = (rows[np.argsort(y[rows], kind="stable")] if is_equal else rows).reshape(
        -1, 2
    )
    pairs = pairs[(y[pairs[:, 0]] == y[pairs[:, 1]]) == is_equal]
    values[pairs] = np.arange(len(pairs))[:, None]
    return values


def compute_satisfied_share(evidence, labels):
    """Return the lowest share of satisfied pairs among the three roles."""
    shares = []
    for role, column in evidence.items():
        values, clusters = column[column >= 0].to_numpy(), labels[column >= 0]
        first, second = np.triu_indices(len(values), 1)
        is_equal, is_together = (v[first] == v[second] for v in (values, clusters))
        if role == "label":
            shares.append(np.mean(is_equal == is_together))
        else:
            shares.append(np.mean(is_together[is_equal] == (role == "must_link")))
    return min(shares)


def measure(problem, seed):
    X, y, rng = problem.X, problem.y, np.random.default_rng(seed)
    is_hidden = np.isin(y, rng.permutation(np.unique(y))[: problem.n_classes // 4])
    evidence = pd.DataFrame(
        {
            "label": np.where(~is_hidden & (rng.random(len(y)) < 0.1), y, -1),
            "must_link": make_pairs(y, True, rng),
            "cannot_link": make_pairs(y, False, rng),
        }
    )
    model = EvidenceTransferClusterer(
        problem.n_classes, warm_start=True, random_state=seed
    )
    row = {"no evidence": clustering_accuracy(y, model.fit_predict(X))}
    row["hidden, no evidence"] = clustering_accuracy(
        y[is_hidden], model.labels_[is_hidden]
    )
    labels = model.fit_predict(X, evidence=np.where(is_hidden, -1, y))
    row["hidden, auto"] = clustering_accuracy(y[is_hidden], labels[is_hidden])
    for name, roles in {
        **{role: [role] for role in evidence},
        "all": [*evidence],
    }.items():
        model.set_params(evidence_roles={role: role for role in roles})
        labels = model.fit_predict(X, evidence=evidence[roles])
        row[name] = clustering_accuracy(y, labels)
        if name == "label":
            row["hidden, label"] = clustering_accuracy(y[is_hidden], labels[is_hidden])
    return row | {"satisfied": compute_satisfied_share(evidence, labels)}


def main():
    suite.run("constraints", __doc__, measure, SETS)
