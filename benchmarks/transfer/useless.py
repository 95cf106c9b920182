"""How often sources that say nothing about X are kept, and what they change."""

import numpy as np

from sklearn_evitram import EvidenceTransferClusterer

from .. import suite

N_EACH = 25
NOISE_WIDTH = 3


def measure(problem, seed):
    rng, n_rows = np.random.default_rng(seed), len(problem.y)
    columns = [
        rng.random((n_rows, N_EACH * NOISE_WIDTH)),
        *(rng.permutation(problem.coarse[:, 0]) for _ in range(N_EACH)),
        *(rng.integers(width, size=n_rows) for width in range(2, 2 + N_EACH)),
        np.zeros(n_rows),
        np.arange(n_rows),
    ]
    groups = np.arange(N_EACH * NOISE_WIDTH).reshape(N_EACH, -1).tolist()
    model = EvidenceTransferClusterer(
        problem.n_classes, soft_evidence=dict(enumerate(groups)), random_state=seed
    ).fit(problem.X, evidence=np.column_stack(columns))
    return {
        "sources": len(model.evidence_weights_),
        "kept": np.count_nonzero(model.evidence_weights_),
        "labels changed": np.count_nonzero(model.labels_ != model.baseline_labels_),
    }


def main():
    suite.run("useless", __doc__, measure)
