"""Score a clusterer's candidates in a search, without true labels."""

from typing import Any

import numpy as np
from sklearn.metrics import homogeneity_score
from sklearn.utils.metadata_routing import MetadataRequest

from .._utils.categories import UNKNOWN
from ..tables import to_host
from ..transfer import score_coherence
from ._encoders import transform_to_clusterer
from ._targets import ROUTING_ADVICE, encode_evidence_targets

# The candidate that ignores the evidence fits X best, so the evidence must outweigh
# that. Weights from 8 to 20 select about equally well on the development grids.
EVIDENCE_WEIGHT = 12


class CoherenceScorer:
    """A ``scoring=`` object for tuning the clusterer without true labels.

    It prefers the candidate whose clusters explain the largest fraction of the
    evidence's entropy [1]_ and, among similar ones, the clusters that fit X best: they
    are likely under one Gaussian each, and few edges of the neighbor graph leave them.
    The fit is measured on the principal components, so that no candidate is judged in
    its own latent space.

    Score the fitted rows, with ``cv=[(slice(None), slice(None))]`` and an integer
    ``random_state``, so that the refitted winner is the model that was scored.

    Read more in the :ref:`user guide <tuning_without_labels>`.

    References
    ----------
    .. [1] A. Davvetas, I. Klampanos, S. Skiadopoulos and V. Karkaletsis, "The Effect
       of Evidence Transfer on Latent Feature Relevance for Clustering", Informatics,
       2019, section 4.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_evitram import EvidenceTransferClusterer
    >>> from sklearn_evitram.relevance import CoherenceScorer
    >>> X, y = load_iris(return_X_y=True)
    >>> model = EvidenceTransferClusterer(3, random_state=0)
    >>> score = CoherenceScorer()(model.fit(X, evidence=y == 2), X, evidence=y == 2)
    >>> model.set_params(evidence_weight=0).fit(X, evidence=y == 2)
    EvidenceTransferClusterer(...)
    >>> score > CoherenceScorer()(model, X, evidence=y == 2)
    True
    """

    def __call__(
        self, estimator: Any, X: Any, y: Any = None, *, evidence: Any = None
    ) -> float:
        """Score the clusters that the candidate predicts.

        Parameters
        ----------
        estimator : EvidenceTransferClusterer, or a Pipeline that holds one
            The fitted candidate.
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows to score. The fit to X is measured on at most 5,000 of them.
        y : Ignored
            Not used.
        evidence : array-like of shape (n_samples,) or (n_samples, n_sources), \
default=None
            Their side labels. Required if the candidate was fitted with any. A source
            that it rejected scores 0.

        Returns
        -------
        float
            Higher is better. Compare scores on the same rows only.
        """
        clusterer, X = transform_to_clusterer(estimator, X)
        has_sources = len(clusterer.evidence_weights_) > 0
        if evidence is None and has_sources:
            raise ValueError(f"CoherenceScorer received no evidence. {ROUTING_ADVICE}")
        labels, fit = score_coherence(clusterer, X, evidence if has_sources else None)
        targets = encode_evidence_targets(X, to_host(evidence), len(labels), clusterer)
        explained = _score_evidence(clusterer, targets, labels)
        return fit + EVIDENCE_WEIGHT * explained

    def get_metadata_routing(self) -> MetadataRequest:
        """Request `evidence` for the scored rows.

        Returns
        -------
        MetadataRequest
            What scikit-learn should route to the scorer.
        """
        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="evidence", alias=True)
        return request

    def __repr__(self) -> str:
        return "CoherenceScorer()"


def _score_evidence(
    clusterer: Any, targets: dict[str, np.ndarray], labels: np.ndarray
) -> float:
    """Return the mean fraction of a source's entropy that `labels` explain."""
    weights = clusterer.evidence_weights_
    weight_of = dict(zip(clusterer.evidence_report_["source"], weights, strict=True))
    total = 0.0
    for name, codes in targets.items():
        is_known = codes != UNKNOWN
        if weight_of.get(name, weights.any()) and len(np.unique(codes[is_known])) > 1:
            total += homogeneity_score(codes[is_known], labels[is_known])
    return float(total / max(len(targets), 1))
