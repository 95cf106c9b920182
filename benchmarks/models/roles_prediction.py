"""Predict 80% of new users' permissions from the other 20%, on the HP matrices."""

import warnings

import numpy as np
import pandas as pd
from scipy.optimize import nnls
from sklearn.decomposition import NMF
from sklearn.exceptions import ConvergenceWarning

from sklearn_evitram import ApproximationCapacitySelector, MultiAssignmentClustering

from ..common import Results, format_mean_std, make_parser, time_call

SIZES = (2, 5, 10, 20, 40, 80, 160, 320)
MAX_TEST_USERS = 400
# From this size, two splits in place of the default five hold out enough users.
LARGE_USER_COUNT = 1_000


def split_users(X, seed):
    """Hold out a fifth of the users, and reveal a fifth of each one's entries."""
    rng = np.random.default_rng(seed)
    X = rng.permutation(X)
    train, test = X[len(X) // 5 :], X[: min(len(X) // 5, MAX_TEST_USERS)]
    # Small matrices get several masks a user, which steadies the error.
    test = np.tile(test, (MAX_TEST_USERS // len(test), 1))
    known = rng.permuted(np.indices(test.shape)[1] % 5 == 0, axis=1)
    return train, test, known


class Baselines:
    """Rounded NMF and SVD, fitted on distinct rows and columns with their weights."""

    def __init__(self, train, test, known):
        rows, self.repeats = np.unique(train, axis=0, return_counts=True)
        self.block, groups, sizes = np.unique(
            rows.astype(float), axis=1, return_inverse=True, return_counts=True
        )
        members = (groups.ravel()[:, None] == np.arange(len(sizes))).astype("f")
        self.held, self.lacked, self.hidden_held, self.hidden_lacked = (
            ((mask & (test == value)) @ members).astype(float)
            for mask in (known, ~known)
            for value in (1, 0)
        )
        self.row_scale = np.sqrt(self.repeats / self.repeats.sum())[:, None]
        self.column_scale = np.sqrt(sizes)
        self.weighted = self.block * self.row_scale * self.column_scale
        self.svd = np.linalg.svd(self.weighted, full_matrices=False)

    def compute_errors(self, predicted):
        """Return the error without and with our rule for identical columns."""
        prior_weights = np.where(self.block.any(axis=0), 0.3, 4.0)
        votes = self.held - self.lacked + prior_weights * (2 * predicted.clip(0, 1) - 1)
        predictions = np.stack([predicted > 0.5, votes > 0])
        wrong = np.where(predictions, self.hidden_lacked, self.hidden_held)
        return wrong.sum(axis=(1, 2)) / (self.hidden_held + self.hidden_lacked).sum()

    def compute_nearest_user_errors(self, rows):
        """Copy the row that best fits the known entries; ties go to the commonest."""
        matches = (self.held - self.lacked) @ (rows > 0.5).T
        return self.compute_errors(
            rows[(matches + self.row_scale.T / 2).argmax(axis=1)]
        )

    def compute_errors_by_encoding(self, method, size, seed):
        """Return `compute_errors` for each of four ways of encoding a new user."""
        size = min(size, *self.block.shape)
        if method == "SVD":
            left, values, right = self.svd
            codes, components = left[:, :size], values[:size, None] * right[:size]
        else:
            nmf = NMF(size, init="nndsvda", max_iter=100, random_state=seed)
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                codes = nmf.fit_transform(self.weighted)
            spread = np.linalg.norm(codes, axis=0) + 1e-12
            codes, components = codes / spread, nmf.components_ * spread[:, None]
        components = components / self.column_scale
        ridges = (0.003, 0.1, 3)
        user_codes = np.empty((len(ridges), len(self.held), size))
        for user, (held, lacked) in enumerate(zip(self.held, self.lacked, strict=True)):
            seen = np.flatnonzero(held + lacked)
            gram = (components[:, seen] * (held + lacked)[seen]) @ components[:, seen].T
            for i, ridge in enumerate(ridges):
                user_codes[i, user] = solve_codes(
                    gram + ridge * np.eye(size), components @ held, method
                )
        copied = self.compute_nearest_user_errors(codes / self.row_scale @ components)
        return np.array(
            [copied, *(self.compute_errors(user @ components) for user in user_codes)]
        )


def solve_codes(gram, target, method):
    if method == "SVD":
        return np.linalg.solve(gram, target)
    lower = np.linalg.cholesky(gram)
    return nnls(lower.T, np.linalg.solve(lower, target), maxiter=10_000)[0]


def measure_roles(results, key, train, test, known, sizes):
    partial = np.where(known, test, np.nan)
    for size in sizes:
        if not results.has(**key, method="roles", size=size):
            model = MultiAssignmentClustering(size, random_state=key["seed"])
            _, seconds = time_call(model.fit, train)
            error = (model.predict_permissions(partial) != test)[~known].mean()
            results.add(**key, method="roles", size=size, error=error, seconds=seconds)
    if not results.has(**key, method="selector"):
        selector = ApproximationCapacitySelector(
            MultiAssignmentClustering(),
            {"n_roles": sizes},
            n_splits=5 if len(train) < LARGE_USER_COUNT else 2,
            refit=False,
            random_state=key["seed"],
        )
        with warnings.catch_warnings(action="ignore"):
            selector.fit(train)
        results.add(
            **key,
            method="selector",
            size=selector.best_params_["n_roles"],
            bits=selector.cv_results_["mean_capacity"].round(3).tolist(),
        )


def measure_baselines(results, key, train, test, known, sizes):
    if results.has(**key, method="nearest user"):
        return
    baselines = Baselines(train, test, known)
    for method in ("SVD", "NMF"):
        for size in sizes:
            if not results.has(**key, method=method, size=size):
                errors, with_groups = baselines.compute_errors_by_encoding(
                    method, size, key["seed"]
                ).T
                row = key | {"size": size}
                results.add(**row, method=f"{method}+groups", error=with_groups.min())
                results.add(
                    **row, method=method, error=errors.min(), errors=errors.tolist()
                )
    results.add(**key, method="no permissions", size=0, error=test[~known].mean())
    results.add(
        **key,
        method="nearest user",
        size=0,
        error=baselines.compute_nearest_user_errors(baselines.block)[0],
    )


def print_report(frame):
    chosen = frame[frame.method == "selector"][["matrix", "seed", "size"]]
    at_chosen = frame[frame.method == "roles"].merge(chosen)
    table = frame.groupby(["matrix", "seed", "method"]).error.min().unstack()
    table["selector"] = at_chosen.set_index(["matrix", "seed"]).error
    by_matrix = (100 * table).groupby("matrix")
    print("Error in percent; all but the selector at the best size in hindsight")
    print(by_matrix.agg(format_mean_std).to_string())
    for baseline in ("NMF", "SVD"):
        leads = 100 * (table[baseline] - table["selector"])
        print(
            f"Lead over {baseline}",
            leads.groupby("matrix").agg(["mean", "sem"]).round(4),
            sep="\n",
        )
    baselines = frame.dropna(subset="errors")
    errors = pd.DataFrame(baselines.errors.tolist(), index=baselines.index)
    means = errors.groupby(
        [baselines.matrix, baselines.method, baselines["size"]]
    ).mean()
    print("Error in percent with the best single size and encoding for all splits")
    print(100 * means.min(axis=1).groupby(["matrix", "method"]).min().unstack())
    print(chosen.groupby("matrix")["size"].agg(list).to_string())


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--matrices", nargs="+", help="names; by default all nine")
    args = parser.parse_args()
    results = Results("roles_prediction", fresh=args.fresh)
    matrices = np.load(args.data_dir / "role_mining.npz")
    for seed in range(args.seeds):
        for name in args.matrices or matrices:
            train, test, known = split_users(matrices[name], seed)
            max_size = min(2 * len(train), train.shape[1])
            sizes = [size for size in SIZES if size <= max_size]
            key = {"matrix": name, "seed": seed}
            measure_baselines(results, key, train, test, known, sizes)
            measure_roles(results, key, train, test, known, sizes)
    print_report(results.to_frame())
