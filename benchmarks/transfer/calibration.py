"""Expected calibration error of `predict_proba` on a held-out fifth of the rows.

A held-out row's label is reproduced if a fit on all rows, with the same seed, puts it
in the matching cluster. `cluster_stability_` is compared with a fit with another seed.
"""

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.base import clone
from sklearn.metrics import confusion_matrix
from sklearn.model_selection import train_test_split

from sklearn_evitram import EvidenceTransferClusterer
from sklearn_evitram.transfer.partition import compute_stability

from .. import suite

N_BINS = 10


def compute_calibration_error(confidence, is_correct):
    bins = np.minimum((confidence * N_BINS).astype(int), N_BINS - 1)
    return np.abs(np.bincount(bins, confidence - is_correct)).sum() / len(bins)


def measure(problem, seed):
    X = problem.X
    train, test = train_test_split(np.arange(len(X)), test_size=0.2, random_state=seed)
    model = EvidenceTransferClusterer(problem.n_classes, random_state=seed)
    reference = model.fit_predict(X)
    stability = model.cluster_stability_
    other = clone(model).set_params(random_state=seed + 100).fit_predict(X)
    overlaps = compute_stability(reference, other[None], len(stability))
    probabilities = model.fit(X[train]).predict_proba(X[test])
    matches = linear_sum_assignment(-confusion_matrix(model.labels_, reference[train]))[
        1
    ]
    is_correct = matches[probabilities.argmax(axis=1)] == reference[test]
    confidence = probabilities.max(axis=1)
    return {
        "calibration error": compute_calibration_error(confidence, is_correct),
        "mean confidence": confidence.mean(),
        "reproduced": is_correct.mean(),
        "stability": stability.mean(),
        "overlap of two seeds": overlaps.mean(),
    }


def main():
    suite.run("calibration", __doc__, measure, list(suite.NATURAL_SETS))
