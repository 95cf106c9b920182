"""Compare the cross-entropy with the relevance objective that the paper proposes.

The paper's conclusion suggests maximizing the relevance of the latent features to the
evidence: the mean over features of their mutual information with it. Two
differentiable estimates of it replace the heads' cross-entropy here.
"""

from functools import partial
from unittest.mock import patch

import torch
from sklearn.cluster import KMeans

from sklearn_evitram import EvidenceTransferClusterer
from sklearn_evitram.metrics import clustering_accuracy
from sklearn_evitram.nn import _network
from sklearn_evitram.nn._objectives import TransferObjective

from .. import suite

SETS = ["digits", "mice_protein", "usps"]
# The scale of a relevance is not that of a cross-entropy, so several weights are tried.
WEIGHTS = (0.01, 0.1, 1)
KERNEL_BANDWIDTH = 0.35  # Silverman's rule for a batch of 256, in standard deviations
EPSILON = 1e-6


def estimate_gaussian_information(latent, target):
    """Return -log(1 - eta^2) / 2 per feature, as if each category were Gaussian."""
    sizes = target.sum(0).clamp(min=EPSILON)[:, None]
    explained = ((target.T @ latent).square() / sizes).sum(0) / len(latent)
    return -0.5 * torch.log1p(EPSILON - explained)


def estimate_kernel_information(latent, target):
    """Return each feature's leave-one-out gain in log-likelihood over the prior."""
    scaled = latent.T / KERNEL_BANDWIDTH
    distances = (scaled[:, :, None] - scaled[:, None]).square()
    kernel = distances.clamp(max=40).mul(-0.5).exp()  # Denormal values would be slow.
    prior = target.mean(0).clamp(min=EPSILON)
    counts = (kernel @ target - target).clamp(min=0) + prior
    posterior = counts / counts.sum(2, keepdim=True)
    return (target * (posterior / prior).log()).sum(2).mean(1)


class RelevanceObjective(TransferObjective):
    """Reconstruction minus the mean relevance of the latent features to each source."""

    def __init__(self, *args, estimate_information, weight, **kwargs):
        super().__init__(*args, **kwargs)
        self.estimate_information = estimate_information
        self.evidence_weight *= weight
        self.is_capturable = False

    def forward(self, batch, criterion):
        inputs, *targets = batch
        latent = self.autoencoder.encoder(self.corrupt(inputs))
        losses = [criterion(self.autoencoder.decoder(latent), inputs)]
        for target in targets:
            is_known = target.any(1)
            known = latent[is_known]
            known = (known - known.mean(0)) / (known.std(0) + EPSILON)
            losses.append(-self.estimate_information(known, target[is_known]).mean())
        return self.combine_losses(*losses)


OBJECTIVES = {"cross-entropy": _network.DenseTransferObjective} | {
    f"{name} x{weight}": partial(
        RelevanceObjective, estimate_information=estimate, weight=weight
    )
    for name, estimate in [
        ("gaussian", estimate_gaussian_information),
        ("kernel", estimate_kernel_information),
    ]
    for weight in WEIGHTS
}


def measure_accuracies(problem, seed):
    """Return the ACC of `predict` on X alone, and of k-means on the latent space."""
    X, accuracies = problem.X, {}
    kmeans = KMeans(problem.n_classes, n_init=10, random_state=seed)
    model = EvidenceTransferClusterer(
        problem.n_classes, screen_evidence=False, warm_start=True, random_state=seed
    ).fit(X)
    for name, objective in OBJECTIVES.items():
        with patch.object(_network, "DenseTransferObjective", objective):
            model.fit(X, evidence=problem.coarse)
        for method, labels in [
            ("predict", model.predict(X)),
            ("k-means", kmeans.fit_predict(model.transform(X))),
        ]:
            accuracies[f"{name}, {method}"] = clustering_accuracy(problem.y, labels)
    return accuracies


def main():
    suite.run("relevance_objective", __doc__, measure_accuracies, SETS)
