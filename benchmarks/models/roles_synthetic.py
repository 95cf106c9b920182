"""Recover planted roles under noise, with several roles a user and with one."""

import warnings

import numpy as np
from scipy.optimize import linear_sum_assignment

from sklearn_evitram import ApproximationCapacitySelector, MultiAssignmentClustering

from ..common import Results, format_mean_std, make_parser

N_ROLES, N_SETS = 5, 15


def make_access(n_users, n_permissions, n_roles, rng, density=0.25):
    """Return a clean matrix, in which users hold one role or two, and the roles."""
    roles = rng.random((n_roles, n_permissions)) < density
    return roles[rng.integers(n_roles, size=(n_users, 2))].any(axis=1), roles


def add_noise(X, share, rng):
    """Replace a share of the entries by coin flips."""
    return np.where(rng.random(X.shape) < share, rng.random(X.shape) < 0.5, X)


def run_trial(noise, seed):
    rng = np.random.default_rng(seed)
    clean, roles = make_access(400, 80, N_ROLES, rng)
    X, replicate = (add_noise(clean, noise, rng) for _ in range(2))
    centroids = np.unique(clean, axis=0)
    row = {}
    for name, size, limit in [("multi", N_ROLES, None), ("single", N_SETS, 1)]:
        model = MultiAssignmentClustering(
            size, max_roles_per_user=limit, random_state=seed
        ).fit(X)
        rebuilt = model.inverse_transform(model.transform(centroids))
        row[f"{name}_centroid_error"] = np.mean(rebuilt != centroids)
        agreement = model.agreement(X, replicate, random_state=seed)
        row[f"{name}_bits"] = agreement.maximize().capacity
        if limit is None:
            errors = (model.components_[:, None] != roles).mean(axis=2)
            row["role_error"] = errors[linear_sum_assignment(errors)].mean()
    selector = ApproximationCapacitySelector(
        MultiAssignmentClustering(),
        {"n_roles": range(2, 9)},
        n_splits=3,
        refit=False,
        random_state=seed,
    )
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return row | selector.fit(X).best_params_


def main():
    args = make_parser(__doc__).parse_args()
    results = Results("roles_synthetic", fresh=args.fresh)
    for seed in range(args.seeds):
        for noise in (0.0, 0.2, 0.4, 0.6, 0.7):
            if not results.has(noise=noise, seed=seed):
                results.add(noise=noise, seed=seed, **run_trial(noise, seed))
    table = results.to_frame().drop(columns="seed").groupby("noise")
    print(table.agg(format_mean_std).to_string(), table.n_roles.agg(list), sep="\n")
