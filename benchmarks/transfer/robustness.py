"""Accuracy on the suite when the evidence is scarce, noisy or incomplete."""

import numpy as np

from sklearn_evitram import EvidenceTransferClusterer
from sklearn_evitram.datasets import make_partial_evidence
from sklearn_evitram.metrics import clustering_accuracy

from .. import suite


def randomize_values(evidence, share, rng):
    """Give a share of the rows a category drawn uniformly at random."""
    draws = np.column_stack(
        [rng.choice(np.unique(source), len(source)) for source in evidence.T]
    )
    return np.where(rng.random(evidence.shape) < share, draws, evidence)


def withhold_categories(evidence, n_classes):
    """Leave the first categories of the first source unlabeled."""
    first, *others = evidence.T
    hidden = np.isin(first, np.unique(first)[:n_classes])
    return np.column_stack([np.where(hidden, -1, first), *others])


def make_conditions(problem, seed):
    rng, real = np.random.default_rng(seed), problem.coarse
    return {
        "10% known": make_partial_evidence(real, fraction=0.1, random_state=seed),
        "30% randomized": randomize_values(real, 0.3, rng),
        "one withheld": withhold_categories(real, 1),
        "all sources": problem.sources,
    }


def measure(problem, seed):
    model = EvidenceTransferClusterer(
        problem.n_classes, warm_start=True, random_state=seed
    )
    row = {"no evidence": clustering_accuracy(problem.y, model.fit_predict(problem.X))}
    for name, evidence in make_conditions(problem, seed).items():
        row[name] = clustering_accuracy(
            problem.y, model.fit_predict(problem.X, evidence=evidence)
        )
    return row


def main():
    suite.run("robustness", __doc__, measure)
