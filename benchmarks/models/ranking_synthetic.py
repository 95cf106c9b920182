"""Recover a planted order from random pairs, under two kinds of noise."""

import numpy as np
from scipy.special import expit
from scipy.stats import kendalltau

from sklearn_evitram import ApproximateRanker

from ..common import Results, format_mean_std, make_parser, time_call
from .ranking_football import fit_bradley_terry

SIZES = [(50, 500), (200, 10_000), (1_000, 30_000)]


def make_comparisons(n_items, n_comparisons, noise, seed):
    """Return pairs and results; item 0 is the strongest."""
    rng = np.random.default_rng(seed)
    strengths = -np.sort(rng.normal(size=n_items))
    first = rng.integers(n_items, size=n_comparisons)
    second = (first + rng.integers(1, n_items, size=n_comparisons)) % n_items
    gaps = strengths[first] - strengths[second]
    proba = expit(gaps) if noise == "logistic" else np.where(gaps > 0, 0.9, 0.1)
    return np.column_stack([first, second]), 1.0 * (rng.random(len(gaps)) < proba)


def run_trial(n_items, n_comparisons, noise, seed):
    pairs, results = make_comparisons(n_items, n_comparisons, noise, seed)
    ranker, seconds = time_call(
        ApproximateRanker(random_state=seed).fit, pairs, results
    )
    truth = np.arange(n_items)
    # The true position's quantile, with its own probability spread evenly.
    own = ranker.position_proba_.diagonal()
    below = np.tril(ranker.position_proba_, -1).sum(axis=1)
    quantile = below + own * np.random.default_rng(seed).random(n_items)
    return {
        "tau": kendalltau(ranker.ranking_, truth)[0],
        "tau_bradley_terry": kendalltau(
            -fit_bradley_terry(pairs, results, n_items), truth
        )[0],
        "coverage": np.mean(np.abs(quantile - 0.5) < 0.45),
        "bits": ranker.capacity_,
        "chose_strengths": float(ranker.cost_ == "strengths"),
        "seconds": seconds,
    }


def main():
    args = make_parser(__doc__).parse_args()
    results = Results("ranking_synthetic", fresh=args.fresh)
    for n_items, n_comparisons in SIZES:
        for noise in ("flips", "logistic"):
            for seed in range(args.seeds):
                key = {"noise": noise, "n_items": n_items, "seed": seed}
                if not results.has(**key):
                    results.add(**key, **run_trial(n_items, n_comparisons, noise, seed))
    table = results.to_frame().drop(columns="seed").groupby(["noise", "n_items"])
    print(table.agg(format_mean_std).to_string())
