"""Fit the coefficients that weight candidate partitions, for `benchmarks.constants`.

They maximize the expected ARI of a candidate that is drawn by its weight, with a ridge
penalty. The score is the ARI of the weighted medoid, without the final vote.
"""

import zlib
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.datasets import make_blobs, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score

from sklearn_evitram import EvidenceTransferClusterer
from sklearn_evitram._utils.arrays import sample_rows
from sklearn_evitram.metrics import clustering_accuracy
from sklearn_evitram.transfer.fit import _partitioning
from sklearn_evitram.transfer.partition._consensus import Candidates

from .suite import NATURAL_SETS, SUITE

RIDGE = 3e-4
# No fit partitions more rows.
MAX_ROW_COUNT = 25_000


def generate_problem(name, seed):
    """Return blobs or curved clusters whose number is not in doubt, one per set."""
    rng = np.random.default_rng([zlib.crc32(name.encode()), seed])
    n_samples, state = int(rng.choice([200, 500, 1500])), int(rng.integers(2**31))
    match rng.integers(6):
        case 0:
            noise = rng.uniform(0.03, 0.06)
            return make_circles(n_samples, noise=noise, factor=0.5, random_state=state)
        case 1:
            noise = rng.uniform(0.04, 0.1)
            return make_moons(n_samples, noise=noise, random_state=state)
    n_features = int(rng.choice([2, 2, 3, 8, 30]))
    n_clusters = int(rng.choice([2, 3, 4, 6, 10] + [25, 60] * (n_features > 3)))
    shares = rng.dirichlet(np.full(n_clusters, rng.choice([0.3, 1, 100])))
    centers = rng.normal(size=(n_clusters, n_features))
    distances = np.linalg.norm(centers[:, None] - centers, axis=2)
    centers *= rng.uniform(3, 8) / distances[distances > 0].min()
    sizes = 10 + (n_samples * shares).astype(int)
    if rng.random() < 0.2:  # A few rows far from the rest.
        sizes, centers = [n_samples, rng.integers(6, 20)], 3 * centers[:2]
    return make_blobs(sizes, centers=centers, random_state=state)


def record_candidates(X, y, seed, *, n_clusters, evidence=None):
    """Return a case for each search of a fit: the pilot's, then that of all rows.

    Of a search among several counts, the case is that of the choice of the count.
    """
    cases, solve = [], _partitioning._solve_directly
    # A fit leaves out the rows without any value.
    y = np.asarray(y)[~np.asarray(pd.isna(X)).all(axis=1)]

    def solve_and_record(problem, allowed):
        method = Candidates.compute_weights
        with patch.object(
            Candidates, method.__name__, autospec=True, side_effect=method
        ) as spy:
            solution = solve(problem, allowed)
        if spy.called and (evidence is None or problem.evidence is not None):
            candidates, truth = spy.call_args_list[0].args[0], y[problem.sample.rows]
            truth = truth[sample_rows(len(truth), candidates.labels.shape[1], 0)]
            cases.append(
                {
                    "statistics": {
                        k: v.tolist() for k, v in candidates.statistics.items()
                    },
                    "offsets": candidates.offsets.tolist(),
                    "agreements": candidates.agreements.round(3).tolist(),
                    "scores": [
                        adjusted_rand_score(truth, c) for c in candidates.labels
                    ],
                    "accuracies": [
                        clustering_accuracy(truth, c) for c in candidates.labels
                    ],
                }
            )
        return solution

    model = EvidenceTransferClusterer(
        n_clusters, screen_evidence=False, random_state=seed
    )
    # The weights must also count Gaussian clusters, as they do in many dimensions.
    with patch.multiple(
        _partitioning, _solve_directly=solve_and_record, MAX_MIXTURE_DIMENSION=0
    ):
        model.fit(X, evidence=evidence)
    return cases


def fit_constants(cases, accuracy_share=0):
    """Maximize a mix of the ARI and, by `accuracy_share`, the matched accuracy."""
    names = list(cases["statistics"].iloc[0])
    tables = [pd.DataFrame(each)[names].to_numpy() for each in cases["statistics"]]
    targets = [
        np.average(pair, 0, [1 - accuracy_share, accuracy_share])
        for pair in zip(cases["scores"], cases["accuracies"], strict=True)
    ]
    problems = [
        (table - table.mean(axis=0), np.array(offsets), scores)
        for table, offsets, scores in zip(
            tables, cases["offsets"], targets, strict=True
        )
    ]
    shares = cases["weight"] / cases["weight"].sum()

    def compute_loss(coefficients):
        loss, gradient = RIDGE * coefficients @ coefficients, 2 * RIDGE * coefficients
        for (table, offsets, scores), share in zip(problems, shares, strict=True):
            weights = softmax(table @ coefficients + offsets)
            expected = weights @ scores
            loss -= share * expected
            gradient -= share * (weights * (scores - expected)) @ table
        return loss, gradient

    result = minimize(compute_loss, np.zeros(len(names)), jac=True, method="L-BFGS-B")
    return {"coefficients": dict(zip(names, result.x, strict=True))}


def score_cases(constants, cases):
    def score_case(case):
        statistics = {k: np.array(v) for k, v in case["statistics"].items()}
        agreements, offsets = np.array(case["agreements"]), np.array(case["offsets"])
        candidates = Candidates(None, agreements, statistics, offsets)
        weights = candidates.compute_weights(constants["coefficients"])
        return {
            f"{case['source']}: ARI": case["scores"][candidates.find_medoid(weights)],
            f"{case['source']}: mean candidate": np.mean(case["scores"]),
        }

    return pd.DataFrame([score_case(case) for _, case in cases.iterrows()], cases.index)


def measure_cases(data_set, seed, *, is_count_known, weights):
    """Return the cases of a set, and of one generated problem.

    `weights` holds the weight of a case by its source, where that is not 1.
    """
    data_set = data_set.sample(MAX_ROW_COUNT)
    problems = {
        "natural"
        if data_set.name in NATURAL_SETS
        else "suite"
        if data_set.name in SUITE
        else "corpus": (data_set.X, data_set.y),
        "generated": generate_problem(data_set.name, seed),
    }
    return [
        case | {"source": source, "weight": weights.get(source, 1)}
        for source, (X, y) in problems.items()
        for n_clusters in [
            int(y.max()) + 1
            if is_count_known
            else range(2, _partitioning._get_max_count(len(y)) + 1)
        ]
        for case in record_candidates(X, y, seed, n_clusters=n_clusters)
    ]
