"""Accuracy on the suite at default parameters, beside k-means on concat."""

from sklearn_evitram import EvidenceTransferClusterer
from sklearn_evitram.metrics import clustering_accuracy

from .. import suite
from .baselines import score_best_concat


def measure(problem, seed):
    model = EvidenceTransferClusterer(problem.n_classes, random_state=seed)
    model.fit(problem.X, evidence=problem.coarse)
    return {
        "with evidence": clustering_accuracy(problem.y, model.labels_),
        "from X alone": clustering_accuracy(problem.y, model.predict(problem.X)),
        "no evidence": clustering_accuracy(problem.y, model.baseline_labels_),
        "concat": score_best_concat(problem, seed),
    }


def main():
    suite.run("accuracy", __doc__, measure)
