"""The choice of cost, structureless data, real data and the slides' experiments."""

import warnings

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.cluster import AgglomerativeClustering, KMeans, SpectralClustering
from sklearn.metrics import adjusted_rand_score, silhouette_score
from sklearn.mixture import GaussianMixture

import sklearn_evitram as evitram
from sklearn_evitram import EvidenceTransferClusterer
from sklearn_evitram.capacity._basins import fit_noise_model
from sklearn_evitram.tables import fit_input

from .. import suite
from ..common import Results, format_seed_table, make_parser
from ..corpus.sets import iter_development_sets
from . import problems
from .baselines import fit_kmeans, fit_selector

CENTERS = np.array([[0, 0], [4, 4], [4, -4], [-4, 4], [-4, -4]])


def run_mixture(results, args):
    """Five Gaussians, 10,000 rows, from one matrix and from two."""
    for seed in range(args.seeds):
        if results.has(seed=seed):
            continue
        rng = np.random.default_rng(seed)
        X, replicate = rng.choice(CENTERS, 10_000) + rng.normal(size=(2, 10_000, 2))
        selector = fit_selector(X, range(1, 11), seed, refit=False)
        row = {"one matrix": selector.best_params_["n_clusters"]}
        row["replicate"] = selector.fit(X, replicate=replicate).best_params_[
            "n_clusters"
        ]
        annealed = evitram.DeterministicAnnealing(10, random_state=seed).fit(X)
        peak = annealed.information_path(X, replicate).argmax()
        results.add(seed=seed, **row, annealing=annealed.n_clusters_path_[peak])
    return results.to_frame()


def run_structureless(results, args):
    """Twelve samples of each kind, and larger ones with 5,000 rows."""
    kinds = problems.STRUCTURELESS_KINDS
    samples = [
        (
            kind,
            index,
            problems.make_structureless(
                kind, np.random.default_rng([1, 5, kinds.index(kind), index])
            )[0],
        )
        for kind in kinds
        for index in range(12)
    ]
    for method in ["standard_normal", "random", "standard_exponential"]:
        draw = getattr(np.random.default_rng([1, 6]), method)
        samples += [(f"large {method}", d, draw((5000, d))) for d in (2, 4, 8, 32)]
    for kind, index, X in samples:
        if not results.has(kind=kind, index=index):
            selector = fit_selector(X, range(1, 9), refit=False)
            k = selector.best_params_["n_clusters"]
            auto = EvidenceTransferClusterer(random_state=0).fit(X).n_clusters_
            results.add(kind=kind, index=index, selector=k, auto=auto)
    frame = results.to_frame().set_index("kind")[["selector", "auto"]] == 1
    return frame.assign(total=1).groupby("kind").sum()


def run_costs(results, args):
    """Four costs with k from 1 to 6 in one search, beside the best at the true k."""
    ks = range(1, 7)
    estimators = [
        KMeans(),
        GaussianMixture(),
        SpectralClustering(affinity="nearest_neighbors"),
        AgglomerativeClustering(),
    ]
    names = ["n_clusters", "n_components", "n_clusters", "n_clusters"]
    for seed in range(args.seeds):
        for index, geometry in enumerate(problems.GEOMETRIES):
            if results.has(set=geometry, seed=seed):
                continue
            rng = np.random.default_rng([1, 3, index, seed])
            X, y = problems.make_geometry(geometry, rng)
            selector = evitram.ApproximationCapacitySelector(
                estimators, [{name: ks} for name in names], random_state=seed
            ).fit(X)
            candidates = [
                clone(estimator).set_params(**{name: problems.count_classes(y)})
                for estimator, name in zip(estimators, names, strict=True)
            ]
            searches = [
                evitram.ApproximationCapacitySelector(
                    each, n_splits=1, random_state=seed
                )
                for each in candidates
            ]
            basins = fit_noise_model(X, max(ks), [], seed).basins.argmax(axis=1)
            results.add(
                set=geometry,
                seed=seed,
                selector=adjusted_rand_score(y, selector.labels_),
                noise_model=adjusted_rand_score(y, basins),
                best_at_true_k=max(
                    adjusted_rand_score(y, s.fit(X).labels_) for s in searches
                ),
                has_rank_1=selector.cv_results_["mean_capacity"].argmax()
                == selector.best_index_,
            )
    return format_seed_table(results.to_frame())


def run_suite(results, args):
    """The suite's sets, without evidence."""
    for name in suite.list_available(args.data_dir):
        data = suite.load(name, args.data_dir)
        for seed in range(args.seeds):
            if results.has(name=name, seed=seed):
                continue
            ks = range(1, max(20, data.n_classes + 5) + 1)
            k = fit_selector(data.X, ks, seed, refit=False).best_params_["n_clusters"]
            rows = np.random.default_rng(seed).permutation(len(data.X))[:10_000]
            ari, ari_true_k = (
                adjusted_rand_score(
                    data.y[rows], fit_kmeans(data.X[rows], size, 1, seed).labels_
                )
                for size in (k, data.n_classes)
            )
            row = {"classes": data.n_classes, "k": k, "ari": ari}
            results.add(name=name, seed=seed, **row, ari_true_k=ari_true_k)
    summary = {"k": list, "ari": "mean", "ari_true_k": "mean"}
    return results.to_frame().groupby(["name", "classes"]).agg(summary)


def run_corpus(results, args):
    """The corpus as it is read, with k up to 15, beside other rules for k-means."""
    for data in iter_development_sets(args.data_dir, ["corpus"]):
        for seed in range(args.seeds):
            if results.has(set=data.name, seed=seed):
                continue
            selector = fit_selector(data.X, range(1, 16), seed)
            _, X = fit_input(BaseEstimator(), data.X, seed)
            labels = {k: fit_kmeans(X, k, 1, seed).labels_ for k in range(2, 16)}
            by_silhouette = max(
                labels.values(),
                key=lambda each: silhouette_score(
                    X, each, sample_size=500, random_state=seed
                ),
            )
            results.add(
                set=data.name,
                seed=seed,
                selector=adjusted_rand_score(data.y, selector.labels_),
                silhouette=adjusted_rand_score(data.y, by_silhouette),
                true_k=adjusted_rand_score(data.y, labels[min(data.n_classes, 15)]),
                is_one_cluster=selector.best_params_["n_clusters"] == 1,
            )
    return (
        results.to_frame()
        .drop(columns="set")
        .groupby("seed")
        .mean()
        .round(3)
        .to_string()
    )


def run_yeast(results, args):
    """The three relational costs on Spellman's genes, with k from 1 to 12."""
    with np.load(args.data_dir / "yeast_spellman.npz") as file:
        courses = [file[name] for name in ["alpha", "cdc15", "cdc28", "elu"]]
    # The values are log ratios, so a missing one is taken as no change.
    X = np.nan_to_num(np.hstack(courses))
    instances = {
        "alternate times": (X[:, ::2], X[:, 1::2]),
        "random halves": (X, None),
        "alpha against cdc28": (np.nan_to_num(courses[0]), np.nan_to_num(courses[2])),
    }
    models = [
        evitram.PairwiseClustering(affinity="correlation"),
        evitram.NormalizedCut(affinity="correlation"),
        evitram.CorrelationClustering(affinity="correlation"),
    ]
    for name, (first, second) in instances.items():
        for model in models:
            key = {"instances": name, "cost": type(model).__name__}
            if results.has(**key):
                continue
            selector = evitram.ApproximationCapacitySelector(
                model, {"n_clusters": range(1, 13)}, refit=False, random_state=0
            ).fit(first, replicate=second)
            spread = selector.cv_results_["std_capacity"][selector.best_index_]
            results.add(
                **key, **selector.best_params_, bits=selector.best_capacity_, sd=spread
            )
    return results.to_frame()


CASES = {
    "costs": run_costs,
    "structureless": run_structureless,
    "corpus": run_corpus,
    "suite": run_suite,
    "mixture": run_mixture,
    "yeast": run_yeast,
}


def main():
    parser = make_parser(__doc__)
    parser.add_argument("cases", nargs="+", choices=CASES)
    args = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    for case in args.cases:
        table = CASES[case](Results(f"capacity_{case}", fresh=args.fresh), args)
        print(table if isinstance(table, str) else table.round(2).to_string())
