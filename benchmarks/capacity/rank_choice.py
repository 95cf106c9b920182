"""Rank hits and denoising error, beside Minka's rule and Gavish and Donoho's."""

import warnings

import numpy as np
from sklearn.decomposition import PCA, TruncatedSVD

from sklearn_evitram import ApproximationCapacitySelector

from ..common import Results, make_parser

RANK = 5
SHAPE = (300, 100)


def make_boolean(share, rng):
    """A Boolean product, with a share of its entries replaced by coin flips."""
    clean = (rng.random((SHAPE[0], RANK)) < 0.3) @ (rng.random((RANK, SHAPE[1])) < 0.3)
    noisy = np.where(rng.random(SHAPE) < share, rng.random(SHAPE) < 0.5, clean)
    return noisy.astype(float), clean


def make_real(strengths, noise, rng):
    axes = np.linalg.qr(rng.normal(size=(SHAPE[1], RANK)))[0]
    clean = rng.normal(size=(SHAPE[0], RANK)) * strengths @ axes.T
    return clean + noise * rng.normal(size=SHAPE), clean


PROBLEMS = {
    "Boolean, 5% random": lambda rng: make_boolean(0.05, rng),
    "Boolean, 20% random": lambda rng: make_boolean(0.2, rng),
    "Boolean, 40% random": lambda rng: make_boolean(0.4, rng),
    "Boolean, 60% random": lambda rng: make_boolean(0.6, rng),
    "real, strong": lambda rng: make_real([30, 15, 8, 4, 2.5], 1, rng),
    "real, weak": lambda rng: make_real([3, 2.5, 2, 1.6, 1.3], 1, rng),
    "real, unequal noise": lambda rng: make_real(
        6, np.geomspace(0.5, 2, SHAPE[1]), rng
    ),
    "noise alone": lambda rng: make_boolean(1, rng),
}


def select_by_capacity(X, model):
    """The selector's rank, or 0 if it warns that there is no structure."""
    selector = ApproximationCapacitySelector(
        model, {"n_components": range(1, 16)}, refit=False, random_state=0
    )
    with warnings.catch_warnings(record=True, action="always") as caught:
        rank = selector.fit(X).best_params_["n_components"]
    return 0 if any("no structure" in str(each.message) for each in caught) else rank


def select_by_minka(X):
    return PCA("mle").fit(X).n_components_


def select_by_gavish_donoho(X):
    """Count the singular values above the optimal threshold for unknown noise."""
    values = np.linalg.svd(X - X.mean(axis=0), compute_uv=False)
    ratio = min(X.shape) / max(X.shape)
    threshold = np.polyval([0.56, -0.95, 1.82, 1.43], ratio) * np.median(values)
    return int((values > threshold).sum())


METHODS = {
    "capacity, PCA": lambda X: select_by_capacity(X, PCA()),
    "capacity, TruncatedSVD": lambda X: select_by_capacity(X, TruncatedSVD()),
    "Minka": select_by_minka,
    "Gavish-Donoho": select_by_gavish_donoho,
}


def compute_denoising_error(X, clean, rank):
    """Wrong entries after rounding, or for real matrices the root mean square."""
    pca = PCA(rank, svd_solver="full").fit(X)
    estimate = pca.mean_ + (X - pca.mean_) @ pca.components_.T @ pca.components_
    if clean.dtype == bool:
        return np.mean((estimate > 0.5) != clean)
    return np.sqrt(np.mean((estimate - clean) ** 2))


def main():
    parser = make_parser(__doc__)
    parser.set_defaults(seeds=20)
    args = parser.parse_args()
    results = Results("rank_choice", fresh=args.fresh)
    for problem, make in PROBLEMS.items():
        truth = 0 if problem == "noise alone" else RANK
        for seed in range(args.seeds):
            X, clean = make(np.random.default_rng([1, seed]))
            for method, choose in METHODS.items():
                key = {"problem": problem, "method": method, "seed": seed}
                if not results.has(**key):
                    rank = choose(X)
                    error = compute_denoising_error(X, clean, rank)
                    results.add(**key, rank=rank, hit=rank == truth, error=error)
    summary = {"hit": "sum", "rank": "median", "error": ["mean", "std"]}
    table = results.to_frame().groupby(["problem", "method"]).agg(summary)
    print(table.round(4).to_string())
