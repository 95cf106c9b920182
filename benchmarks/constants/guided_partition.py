"""The weights of the candidate partitions of a fit that uses evidence."""

import zlib
from functools import partial

import numpy as np
import pandas as pd

from .. import candidate_weights
from ..candidate_weights import generate_problem, record_candidates
from ..candidate_weights import score_cases as score_cases
from ..corpus.sets import draw_groups

# Coarse columns are few, and are the only evidence here that nobody drew at random.
WEIGHTS = {"coarse": 6, "groups": 1, "uneven groups": 1, "partial": 1, "generated": 1}
MAX_GROUPED_ROW_COUNT = 3000

# ARI alone is indifferent between partitions of very different accuracy.
fit_constants = partial(candidate_weights.fit_constants, accuracy_share=0.5)


def draw_uneven_groups(y, rng):
    """Give each class one of about sqrt(n_classes) groups, independently."""
    group_count = max(round(np.sqrt(y.max() + 1)), 2)
    groups = np.r_[
        :group_count, rng.integers(group_count, size=y.max() + 1 - group_count)
    ]
    return rng.permutation(groups)[y]


def generate_table(name, seed, rng):
    """Return generated clusters, half of the time with two categorical columns."""
    X, y = generate_problem(name, seed)
    if rng.random() < 0.5:
        return X, y
    related = np.where(rng.random(len(y)) < 0.7, y % 3, rng.integers(3, size=len(y)))
    categories = pd.DataFrame({"a": related, "b": rng.integers(3, size=len(y))})
    return pd.DataFrame(X).add_prefix("x").join(categories.astype("category")), y


def iter_problems(data_set, seed):
    """Yield the source, X, y and the evidence of each problem of a set."""
    rng = np.random.default_rng([zlib.crc32(data_set.name.encode()), seed])
    for name in [n for n, kind in data_set.relations.items() if kind == "coarse"][:1]:
        yield "coarse", data_set.X, data_set.y, data_set.evidence[name]
    sample = data_set.sample(MAX_GROUPED_ROW_COUNT)
    if sample.n_classes >= 4:
        # The benchmark scores the grouping of seed 0, so that one is not trained on.
        yield "groups", sample.X, sample.y, draw_groups(sample, seed + 1)
        yield "uneven groups", sample.X, sample.y, draw_uneven_groups(sample.y, rng)
        is_known = rng.random(len(sample.y)) < rng.uniform(0.1, 0.4)
        groups = np.where(is_known, draw_uneven_groups(sample.y, rng), -1)
        yield "partial", sample.X, sample.y, groups
    for offset in (0, 1000):
        X, y = generate_table(data_set.name, seed + offset, rng)
        if y.max() >= 2:
            yield "generated", X, y, draw_uneven_groups(y, rng)


def measure_cases(data_set, seed):
    return [
        case | {"source": source, "weight": WEIGHTS[source]}
        for source, X, y, evidence in iter_problems(data_set, seed)
        for case in record_candidates(
            X, y, seed, n_clusters=int(y.max()) + 1, evidence=evidence
        )
    ]
