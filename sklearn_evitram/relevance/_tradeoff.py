"""The information-bottleneck view: relevance against reconstruction error."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import train_test_split
from sklearn.utils import (
    Bunch,
    _safe_indexing,
    check_random_state,
    column_or_1d,
)

from ..tables import fit_input, to_host
from ._encoders import split_at_clusterer
from ._measure import Measure
from ._scorer import RelevanceScorer
from ._targets import check_targets, encode_targets

# The baseline, and two decades around the clusterer's default.
DEFAULT_EVIDENCE_WEIGHTS = (0, 0.1, 0.3, 1, 3, 10)
# The default of train_test_split.
TEST_FRACTION = 0.25
# The test rows are scored after every epoch; more would dominate the training time.
MAX_TEST_SIZE = 5000


def tradeoff_curve(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    evidence: Any,
    evidence_weights: Any = DEFAULT_EVIDENCE_WEIGHTS,
    scorer: RelevanceScorer | None = None,
    random_state: Any = None,
) -> Bunch:
    """Trace relevance and reconstruction error along training, for several weights.

    Evidence transfer is an information bottleneck [1]_: a higher `evidence_weight`
    raises relevance and reconstruction error. A clone of the clusterer pretrains once,
    and both are measured on a held-out quarter of the rows, 5,000 at most.

    Parameters
    ----------
    estimator : EvidenceTransferClusterer, or a Pipeline that holds one
        The model to train. It is not changed.
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The rows, or whatever the Pipeline takes.
    y : array-like of shape (n_samples,), default=None
        Labels to measure relevance against, in place of the evidence. They are never
        trained on.
    evidence : array-like of shape (n_samples,) or (n_samples, n_sources)
        The side labels to transfer.
    evidence_weights : array-like of shape (n_weights,), default=(0, 0.1, 0.3, 1, 3, 10)
        The values of `evidence_weight`; 0 is the baseline.
    scorer : RelevanceScorer, default=None
        How relevance is measured, as in ``scoring=``. None is mutual information.
    random_state : int, RandomState instance or None, default=None
        Seeds the choice of held-out rows, and the default scorer.

    Returns
    -------
    Bunch
        evidence_weights : ndarray of shape (n_weights,)
            The weights.
        relevance : ndarray of shape (n_weights,)
            The relevance after training.
        reconstruction_error : ndarray of shape (n_weights,)
            The share of its input's variance that the autoencoder then loses.
        histories : list of dict of ndarray
            For each weight, the "phase", "step", "relevance" and
            "reconstruction_error" at the end of each epoch.

    References
    ----------
    .. [1] A. Davvetas, I. Klampanos, S. Skiadopoulos and V. Karkaletsis, "The Effect
       of Evidence Transfer on Latent Feature Relevance for Clustering", Informatics,
       2019, section 2.3.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn_evitram import EvidenceTransferClusterer
    >>> from sklearn_evitram.relevance import tradeoff_curve
    >>> X, y = load_digits(return_X_y=True)
    >>> model = EvidenceTransferClusterer(latent_dim=4, max_steps=150, random_state=0)
    >>> curve = tradeoff_curve(
    ...     model, X, evidence=y % 3, evidence_weights=[0, 10], random_state=0
    ... )
    >>> print(curve.relevance[1] > curve.relevance[0])
    True
    """
    from ..nn import BottleneckMonitor

    weights = column_or_1d(evidence_weights, dtype=float)
    if not (len(weights) and np.isfinite(weights).all() and weights.min() >= 0):
        raise ValueError(
            f"evidence_weights must be non-negative numbers; got {evidence_weights!r}."
        )
    if evidence is None:
        raise ValueError("tradeoff_curve needs evidence to transfer; got None.")
    rng = check_random_state(random_state)
    measure = Measure.from_scorer(scorer or RelevanceScorer(random_state=rng))
    preprocessing, clusterer = clone(split_at_clusterer(estimator))

    n_samples = X.shape[0] if hasattr(X, "shape") else len(X)
    # Validated even if y is given: slicing would hide a wrong length or index.
    targets = encode_targets(X, None, evidence, n_samples, clusterer)
    targets = targets if y is None else encode_targets(X, y, None, n_samples)
    test_size = min(int(np.ceil(TEST_FRACTION * n_samples)), MAX_TEST_SIZE)
    train, test = train_test_split(
        np.arange(n_samples), test_size=test_size, random_state=rng
    )
    targets = [codes[test] for codes in targets]
    check_targets(targets, "the held-out rows")
    X = X.tocsr() if hasattr(X, "tocsr") else X
    for step in preprocessing:
        X = step.fit(_safe_indexing(X, train)).transform(X)
        X = X.tocsr() if hasattr(X, "tocsr") else X
    # The monitor reads the numeric matrix, so a table is encoded before the split.
    _, matrix = fit_input(clusterer, to_host(X), measure.seed)
    monitor = BottleneckMonitor(
        matrix[test], partial(measure.score_overall, targets=targets)
    )
    net_params = dict(clusterer.net_params or {})
    net_params["callbacks"] = [*(net_params.get("callbacks") or []), monitor]
    # The cluster labels are unused, and k-means is the cheapest assignment.
    clusterer.set_params(net_params=net_params, warm_start=True, assign_labels="kmeans")
    histories = []
    for weight in weights:
        clusterer.set_params(evidence_weight=weight)
        clusterer.fit(matrix[train], evidence=_safe_indexing(evidence, train))
        histories.append(_convert_history(clusterer.history_))
    return Bunch(
        evidence_weights=weights,
        relevance=np.array([h["relevance"][-1] for h in histories]),
        reconstruction_error=np.array(
            [h["reconstruction_error"][-1] for h in histories]
        ),
        histories=histories,
    )


def _convert_history(history: list[dict[str, Any]]) -> dict[str, np.ndarray]:
    names = ("phase", "relevance", "reconstruction_error")
    steps = np.cumsum([epoch["train_batch_count"] for epoch in history])
    return {"step": steps} | {n: np.array([e[n] for e in history]) for n in names}
