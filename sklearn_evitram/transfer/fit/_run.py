"""Run the stages of a fit: encode, partition, weigh the evidence, transfer."""

from typing import Any, NamedTuple

import joblib
import numpy as np

from ..._utils.arrays import match_clusters
from ..._utils.evidence import Source
from ..._utils.progress import Task
from ..._utils.threads import limit_numpy_threads
from ...nn import isolate_torch_state
from ..evidence import build_constraints
from ..numerics import to_numpy
from ..partition import compute_hierarchy
from ..prediction import Model, Predictor, Profiles
from ..reporting import build_evidence_report
from ._clustering import Clustering, fit_clustering
from ._context import FitContext
from ._labels import transfer_labels
from ._nuisance import fit_nuisance_models
from ._sample import Sample
from ._screening import weigh_evidence
from ._settings import Settings
from ._transfer import transfer_evidence

# Enough rows to tell X from other data of the same length.
HASHED_ROW_COUNT = 2000


class WarmStart(NamedTuple):
    """The models of the last fit."""

    baseline: Model
    final: Model
    # X as these models read it, if new categories have changed its encoding.
    X: Any = None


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
    previous: WarmStart | None,
    progress: Task,
) -> FitResult:
    """Fit all stages; `previous` holds the last fit's models, for a warm start.

    No stage before `transfer_evidence` depends on a source that is not used, so the
    result without one equals the baseline.
    """
    weight = settings.evidence_weight
    constraints = (
        build_constraints(sources, tables, settings.n_clusters) if weight else None
    )
    pretrained = None
    if previous and previous.X is None:
        pretrained = previous.baseline["encoder"] | {"needs_float64": False}
    fit = FitContext(X, sources, tables, settings, pretrained, progress)
    previous_data = previous.X if previous and not pretrained else fit.data

    encoder = pretrained or fit.pretrain_network()
    sample = fit.build_sample(encoder, [], fit.graph_rows)
    key = _hash_baseline_inputs(fit, sample)
    if previous and previous.baseline.get("key") == key:
        labels = Predictor(previous.baseline, fit.data, [], fit.device).predict()
        baseline = Clustering(previous.baseline, labels, sample)
    else:
        start = None
        if previous:
            labels = Predictor(previous.final, previous_data, [], fit.device).predict()
            start = np.maximum(labels[sample.rows], 0)
        baseline = fit_clustering(fit, encoder, [], sample, start=start)
        baseline.model["key"] = key

    result = baseline
    assessments, nuisance, models = fit_nuisance_models(fit, encoder)
    if nuisance:
        encoder = fit.train_network(encoder | {"nuisance_models": models}, nuisance, [])
        sample = fit.build_sample(encoder, nuisance, sample.rows)
        result = fit_clustering(fit, encoder, nuisance, sample)

    used = weigh_evidence(fit, result, assessments)
    if used and constraints:
        result = transfer_labels(fit, result, result.sample, used, constraints)
    elif used:
        result = transfer_evidence(fit, result, result.sample, used, None)

    if previous:
        predictor = Predictor(previous.final, previous_data, [], fit.device)
        # The rows of a new cluster must not claim the number of an old one.
        is_typical = -predictor.score_samples() < previous.final["typicality"]["limit"]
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
        result.sample,
        predictor,
        result.labels,
        fit.seed,
        is_split=settings.n_clusters is None,
    )
    return FitResult(
        baseline,
        result,
        report,
        fit.fit_profiles(result.model, result.labels),
        *hierarchy,
    )


def _hash_baseline_inputs(context: FitContext, sample: Sample) -> str:
    """Return a key that is equal if a warm start can reuse the last baseline."""
    settings, components = context.settings, to_numpy(sample.encoding.components)
    rows = context.n_samples, components[:: 1 + len(components) // HASHED_ROW_COUNT]
    return joblib.hash((rows, settings.cluster_counts, repr(settings.clusterer)))


def _preserve_ids(clustering: Clustering, earlier: np.ndarray) -> Clustering:
    """Renumber the clusters to agree best with the `earlier` labels."""
    n_clusters = len(clustering.model["cluster_ids"])
    ids = match_clusters(
        clustering.labels, np.where(earlier < n_clusters, earlier, -1), n_clusters
    )
    labels = np.append(ids, -1)[clustering.labels]
    model = clustering.model | {"cluster_ids": ids[clustering.model["cluster_ids"]]}
    return clustering._replace(model=model, labels=labels)
