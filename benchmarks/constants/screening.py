"""The network that tells a grouping from a batch and from a crossed attribute.

The cases are the columns that came with each set, and sources planted in subsets of it
and in Gaussian classes. A case weighs as much as using the source changes the ARI of
k-means on concat, which is quick and does not depend on the clusterer's search.
"""

import warnings
import zlib

import numpy as np
import pandas as pd
import torch
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler

from sklearn_evitram import EvidenceTransferClusterer
from sklearn_evitram._utils.evidence import fit_sources, get_known_mask
from sklearn_evitram.tables import fit_input
from sklearn_evitram.transfer.encoding._pca import Projector, fit_projection
from sklearn_evitram.transfer.evidence._assessment import (
    BATCH,
    MAX_ASSESSED_ROW_COUNT,
    UNCERTAIN,
    classify_source,
    measure_source,
)

from ..corpus.measures import compute_ari_gain
from ..corpus.sets import draw_groups
from ..data import planted

GROUPING, SHIFT, CROSSED = range(3)
TARGETS = dict.fromkeys([*planted.GROUPINGS, "coarse", "corpus groups"], GROUPING)
TARGETS |= {"shift": SHIFT, "batch": SHIFT}
NATURAL_KINDS = ["coarse", "batch", "crossed", "nested"]
GAUSSIAN_CASE_COUNT = 8
# A source that changes nothing must still be reported correctly.
MIN_WEIGHT = 0.15
# The cases hold more other sources than groupings, and few natural ones.
GROUPING_WEIGHT, NATURAL_WEIGHT = 1.5, 6
HIDDEN_WIDTH, L2_PENALTY = 24, 25


def compute_components(X, seed):
    _, matrix = fit_input(EvidenceTransferClusterer(), X, seed)
    device = torch.device("cpu")
    projector = Projector(fit_projection(matrix, seed, device), device, torch.float32)
    return projector.project_rows(matrix)[0].numpy()


def iter_cases(data_set, seed, rng):
    """Yield the kind, the points, the classes and the source of each case."""
    points, y = compute_components(data_set.X, seed), data_set.y
    for column, relation in data_set.relations.items():
        yield relation, points, y, data_set.evidence[column].to_numpy()
    if data_set.n_classes >= 4:
        yield "corpus groups", points, y, draw_groups(data_set, seed)
    kinds = [*planted.KINDS, *rng.choice(planted.KINDS, GAUSSIAN_CASE_COUNT)]
    for index, kind in enumerate(kinds):
        if index < len(planted.KINDS):
            problem = planted.draw_subset(points, y, rng)
        else:
            problem = planted.draw_gaussian_classes(rng)
        # With fewer than four classes, a symptom is a noisy grouping.
        if problem[1].max() >= (3 if kind == "symptom" else 1):
            yield kind, *planted.plant_source(kind, *problem, rng)


def measure_cases(data_set, seed):
    rng = np.random.default_rng([seed, zlib.crc32(data_set.name.encode())])
    sample, cases = data_set.sample(MAX_ASSESSED_ROW_COUNT, seed), []
    for kind, points, y, source in iter_cases(sample, seed, rng):
        points = np.float32(points / np.sqrt(points.var(axis=0).sum()))
        soft = range(source.shape[1]) if source.ndim == 2 else None
        (table,) = fit_sources(source, None, len(y), soft)[1]
        rows, k = get_known_mask(table), int(y.max()) + 1
        is_given = kind in [*NATURAL_KINDS, "corpus groups"] or rng.random() < 0.7
        # An automatic number of clusters is often wrong by a factor of two.
        count = k if is_given else max(round(k * rng.lognormal(-0.1, 0.7)), 1)
        _, statistics = measure_source(points[rows], table[rows], count, is_given, seed)
        kmeans = KMeans(k, n_init=1, max_iter=20, random_state=seed)
        before = kmeans.fit_predict(points)
        after = kmeans.fit_predict(np.hstack([points, table.toarray()]))
        cases.append(
            {
                "kind": kind,
                "gain": compute_ari_gain(y, before, after),
                "statistics": statistics if isinstance(statistics, dict) else None,
            }
        )
    return cases


def get_targets(cases):
    return cases["kind"].map(TARGETS).fillna(CROSSED).astype(int)


def fit_constants(cases):
    cases = cases.dropna(subset="statistics")
    inputs, targets = pd.DataFrame(list(cases["statistics"])), get_targets(cases)
    weights = (cases["gain"] * np.where(targets == GROUPING, 1, -1)).clip(
        0
    ) + MIN_WEIGHT
    weights *= np.where(targets == GROUPING, GROUPING_WEIGHT, 1)
    weights *= np.where(cases["kind"].isin(NATURAL_KINDS), NATURAL_WEIGHT, 1)
    network = MLPClassifier(
        HIDDEN_WIDTH, "tanh", solver="lbfgs", alpha=L2_PENALTY, random_state=0
    )
    scaler = StandardScaler().fit(inputs)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        network.fit(scaler.transform(inputs), targets, weights / weights.mean())
    rows = network.coefs_[0] / scaler.scale_[:, None]
    return {
        "input": dict(zip(inputs, rows, strict=True)),
        "hidden_bias": network.intercepts_[0] - scaler.mean_ @ rows,
        "output": network.coefs_[1],
        "output_bias": network.intercepts_[1],
    }


def score_cases(constants, cases):
    reasons, is_used, confidences = pd.DataFrame(
        [
            classify_source(statistics, constants)
            if statistics
            else ("", False, np.nan)
            for statistics in cases["statistics"]
        ],
        index=cases.index,
    ).T.to_numpy()
    kinds, targets = cases["kind"], get_targets(cases)
    is_used, is_grouping = pd.Series(is_used, cases.index, float), targets == GROUPING
    is_right = (is_used == is_grouping).astype(float)
    is_certain = (reasons != UNCERTAIN) & pd.notna(confidences)
    is_advised = pd.Series(reasons == BATCH, cases.index, float)
    gains = is_used * cases["gain"]
    scores = {f"used: {kind}": is_used.where(kinds == kind) for kind in kinds.unique()}
    return pd.DataFrame(
        dict(sorted(scores.items()))
        | {
            "gain missed: corpus groups": (cases["gain"] - gains)[
                kinds == "corpus groups"
            ],
            "gain: natural crossed, batch": gains[kinds.isin(["crossed", "batch"])],
            "right if certain": is_right[is_certain],
            "grouping if uncertain": is_grouping[reasons == UNCERTAIN].astype(float),
            "nuisance advised: shift": is_advised[kinds == "shift"],
            "nuisance advised: groupings": is_advised[is_grouping],
        },
        index=cases.index,
    )
