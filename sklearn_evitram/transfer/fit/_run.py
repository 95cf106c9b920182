"""Run the stages of a fit: encode, partition, weigh the evidence, transfer."""

from typing import Any, NamedTuple

import numpy as np

from ..._utils.arrays import match_clusters
from ..._utils.evidence import Source
from ..._utils.progress import Task
from ..._utils.threads import limit_numpy_threads
from ...nn import isolate_torch_state
from ..encoding import EncoderState
from ..evidence import build_constraints
from ..partition import Partition, compute_hierarchy
from ..prediction import Model, Predictor, Profiles
from ..reporting import build_evidence_report
from ._context import Clustering, FitContext
from ._labels import transfer_labels
from ._nuisance import fit_nuisance_models
from ._screening import weigh_evidence
from ._settings import Settings
from ._transfer import transfer_evidence


class FitResult(NamedTuple):
    """All that `fit` stores."""

    baseline: Clustering
    final: Clustering
    report: dict[str, list[Any]]
    profiles: Profiles
    hierarchy: np.ndarray
    capacity_curve: dict[str, np.ndarray]


@isolate_torch_state()
@limit_numpy_threads()
def fit_clusterer(
    X: Any,
    sources: list[Source],
    tables: list[Any],
    settings: Settings,
    previous: tuple[EncoderState, Model, int] | None,
    progress: Task,
) -> FitResult:
    """Fit all stages; `previous` is a warm start's encoder, model and row count.

    No stage before `transfer_evidence` depends on a source that is not used, so the
    result without one equals the baseline.
    """
    weight = settings.evidence_weight
    constraints = (
        build_constraints(sources, tables, settings.n_clusters) if weight else None
    )
    pretrained = previous[0] | {"needs_float64": False} if previous else None
    fit = FitContext(X, sources, tables, settings, pretrained, progress)

    encoder = pretrained or fit.pretrain_network()
    sample = fit.build_sample(encoder, [], fit.graph_rows)
    incumbent = None
    if previous and previous[2] != X.shape[0]:
        labels = Predictor(previous[1], fit.data, [], fit.device).predict()[sample.rows]
        incumbent = Partition(np.maximum(labels, 0), previous[1]["proposal"], labels)
    baseline = result = fit.fit_clustering(encoder, [], sample, incumbent=incumbent)

    assessments, nuisance, models = fit_nuisance_models(fit, encoder)
    if nuisance:
        encoder = fit.train_network(encoder | {"nuisance_models": models}, nuisance, [])
        sample = fit.build_sample(encoder, nuisance, sample.rows)
        result = fit.fit_clustering(encoder, nuisance, sample, incumbent=incumbent)

    used = weigh_evidence(fit, result, assessments)
    if used:
        transfer = transfer_labels if constraints else transfer_evidence
        result = transfer(fit, result, sample, used, constraints)

    if previous:
        predictor = Predictor(previous[1], fit.data, [], fit.device)
        # The rows of a new cluster must not claim the number of an old one.
        is_typical = -predictor.score_samples() < previous[1]["typicality"]["limit"]
        earlier = np.where(is_typical, predictor.predict(), -1)
        baseline, result = (_preserve_ids(each, earlier) for each in (baseline, result))
    report = build_evidence_report(
        sources,
        tables,
        [assessments[index] for index in range(len(sources))],
        sorted(nuisance + used),
        baseline.labels,
        result.labels,
    )
    predictor = Predictor(result.model, fit.data, tables, fit.device)
    hierarchy = compute_hierarchy(
        sample, predictor, result.labels, fit.seed, is_split=settings.n_clusters is None
    )
    return FitResult(baseline, result, report, fit.fit_profiles(result), *hierarchy)


def _preserve_ids(clustering: Clustering, earlier: np.ndarray) -> Clustering:
    """Renumber the clusters to agree best with the `earlier` labels."""
    n_clusters = len(clustering.model["cluster_ids"])
    ids = match_clusters(
        clustering.labels, np.where(earlier < n_clusters, earlier, -1), n_clusters
    )
    labels = np.append(ids, -1)[clustering.labels]
    return clustering._replace(
        model=clustering.model | {"cluster_ids": ids}, labels=labels
    )
