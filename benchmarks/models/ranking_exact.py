"""Compare the ranker's sampled capacity and positions with exact sums over orders."""

from functools import cache
from math import lgamma

import numpy as np
import pandas as pd

from sklearn_evitram import ApproximateRanker
from sklearn_evitram.capacity import Agreement

from ..common import make_parser


@cache
def list_subsets(n_items):
    """Return each subset's members, and the subsets of each size."""
    members = (np.arange(2**n_items)[:, None] >> np.arange(n_items) & 1).astype(bool)
    sizes = members.sum(axis=1)
    return members, [np.flatnonzero(sizes == size) for size in range(n_items + 1)]


def compute_prefix_sums(wins, beta):
    """Sum the weights of all ways to start an order with each subset of items."""
    members, layers = list_subsets(len(wins))
    # Placing an item contradicts its losses to all that are placed later.
    steps = np.exp(-beta * (~members @ wins.astype(float))) * members
    sums = np.ones(len(members))
    for layer in layers[1:]:
        before = layer[:, None] ^ (1 << np.arange(len(wins)))
        sums[layer] = (sums[before] * steps[layer]).sum(axis=1)
    return sums


def compute_exact_positions(wins, beta):
    members, layers = list_subsets(len(wins))
    # The items that follow a prefix are a prefix of the reversed problem.
    crossing = ((~members @ wins.astype(float)) * members).sum(axis=1)
    heads, tails = (
        compute_prefix_sums(wins, beta),
        compute_prefix_sums(wins.T, beta)[::-1],
    )
    is_prefix = heads * tails * np.exp(beta * crossing) / heads[-1]
    return np.diff([is_prefix[layer] @ members[layer] for layer in layers], axis=0).T


def compute_exact_capacity(wins, rng, n_splits=200):
    halves = [rng.binomial(wins, 0.5) for _ in range(n_splits)]

    def information(beta):
        def log_sum(wins):
            return np.log(compute_prefix_sums(wins, min(beta, 8))[-1])

        apart = np.mean([log_sum(half) + log_sum(wins - half) for half in halves])
        nats = lgamma(len(wins) + 1) + log_sum(wins) - apart
        return nats / np.log(2) / len(wins)

    return Agreement(information, scale=1000).maximize().capacity


def main():
    args = make_parser(__doc__).parse_args()
    rows = []
    for n_items in (6, 12):
        for noise in (0.1, 0.3):
            for seed in range(args.seeds):
                rng = np.random.default_rng(seed)
                pairs = np.triu(np.full((n_items, n_items), 4), 1)
                upsets = rng.binomial(pairs, noise)
                wins = pairs - upsets + upsets.T
                ranker = ApproximateRanker(cost="disagreements", random_state=seed)
                ranker.fit(wins)
                exact = compute_exact_capacity(wins, rng)
                gaps = ranker.position_proba_ - compute_exact_positions(
                    wins, ranker.beta_
                )
                bits = abs(ranker.capacity_ - exact)
                rows.append((n_items, noise, exact, bits, np.abs(gaps).max()))
    columns = ["items", "noise", "exact capacity", "capacity gap", "position gap"]
    table = pd.DataFrame(rows, columns=columns).groupby(["items", "noise"])
    print(table.agg(["mean", "max"]).round(3).to_string())
