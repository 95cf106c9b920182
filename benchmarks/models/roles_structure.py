"""Recover planted roles that are nested or overlap heavily."""

import numpy as np
import pandas as pd

from sklearn_evitram import MultiAssignmentClustering

from ..common import format_mean_std, make_parser


def make_roles(rng):
    """Return a Boolean role-by-permission matrix for each kind of structure."""
    ancestors = np.eye(12, dtype=bool)
    for role in range(1, 12):
        ancestors[role] |= ancestors[rng.integers(role)]
    offsets = np.arange(55) // 5 - np.arange(8)[:, None]
    return {
        "chain": np.repeat(np.tri(12, dtype=bool), rng.integers(1, 6, 12), axis=1),
        "tree": np.repeat(ancestors, rng.integers(2, 7, 12), axis=1),
        "shared base": (rng.random((8, 80)) < 0.12) | (np.arange(80) < 30),
        "dense": rng.random((8, 60)) < 0.5,
        "sliding window": (offsets >= 0) & (offsets < 4),
    }


def main():
    args = make_parser(__doc__).parse_args()
    rows = []
    for seed in range(args.seeds):
        rng = np.random.default_rng([seed, 1])
        for name, roles in make_roles(rng).items():
            sets = rng.integers(len(roles), size=(400, 2))
            sets[:100] = sets[:100, :1]
            clean = roles[sets].any(axis=1)
            for noise in (0, 0.02, 0.1):
                model = MultiAssignmentClustering(len(roles), random_state=seed)
                model.fit(clean ^ (rng.random(clean.shape) < noise))
                error = np.mean(
                    model.inverse_transform(model.transform(clean)) != clean
                )
                rows.append({"roles": name, "noise": noise, "error": 100 * error})
    groups = pd.DataFrame(rows).groupby(["roles", "noise"], sort=False)
    print(groups.error.agg(format_mean_std).unstack().to_string())
