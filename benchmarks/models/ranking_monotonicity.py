"""Count how often additional wins lower the winner's rank on sparse schedules."""

import warnings

import numpy as np
import pandas as pd

from sklearn_evitram import ApproximateRanker

from ..common import make_parser
from .ranking_synthetic import make_comparisons

TRIALS_PER_SEED = 100


def main():
    args = make_parser(__doc__).parse_args()
    warnings.filterwarnings("ignore", "Halves of the comparisons")
    rows = []
    for trial in range(TRIALS_PER_SEED * args.seeds):
        rng = np.random.default_rng([trial, 1])
        n_items, noise = rng.integers(4, 21), ("flips", "logistic")[trial % 2]
        pairs, results = make_comparisons(
            n_items, n_items * rng.integers(3, 10), noise, trial
        )
        wins = np.eye(n_items, k=1)  # Connects the schedule.
        np.add.at(wins, tuple(np.where(results[:, None], pairs, pairs[:, ::-1]).T), 1)
        winner, loser = rng.choice(n_items, 2, replace=False)
        ranker = ApproximateRanker(random_state=trial).fit(wins)
        rank, cost = ranker.ranking_[winner], ranker.cost_
        wins[winner, loser] += rng.choice([1, 1, 5, 30])
        drop = max(ranker.fit(wins).ranking_[winner] - rank, 0)
        rows.append({"before": cost, "after": ranker.cost_, "drop": drop})
    groups = pd.DataFrame(rows).groupby(["before", "after"])["drop"]
    print(groups.agg(trials="size", lowered=np.count_nonzero, largest="max"))
