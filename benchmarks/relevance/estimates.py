"""Speed of mutual information, oversampled noise, and error of the neural bound."""

from itertools import product

import numpy as np
from sklearn.feature_selection import f_classif, mutual_info_classif

from sklearn_evitram import RelevanceScorer

from ..common import Results, format_mean_std, make_parser, time_call
from .problems import make_gaussian_mixture, make_noise, make_xor

PROBLEMS = {
    "2 classes, 2,000 x 1": lambda seed: make_gaussian_mixture(2000, 2, 1, 2, seed),
    "3 classes, 2,000 x 3": lambda seed: make_gaussian_mixture(2000, 3, 3, 1.5, seed),
    "10 classes, 5,000 x 10": lambda seed: make_gaussian_mixture(5000, 10, 10, 1, seed),
    "10 distant classes, 5,000 x 2": lambda s: make_gaussian_mixture(
        5000, 10, 2, 20, s
    ),
    "8 unequal classes, 10,000 x 4": lambda seed: make_gaussian_mixture(
        10_000, 8, 4, 4, seed, skew=0.6
    ),
    "3 classes, 500 x 10": lambda seed: make_gaussian_mixture(500, 3, 10, 0.7, seed),
    "XOR, 5,000 x 2": lambda seed: make_xor(5000, 2, seed),
    "XOR among noise, 2,000 x 10": lambda seed: make_xor(2000, 10, seed),
    "noise, 200 x 10": lambda seed: make_noise(200, 3, 10, seed),
    "noise, 5,000 x 10": lambda seed: make_noise(5000, 10, 10, seed),
}


# Rows, decimals and repeats. Repeats differ only if values tie, so they are compared
# on rounded values only, and scikit-learn's estimate is run as many times.
SPEED_CASES = [
    (200, None, 1),
    (7000, None, 1),
    (70_000, None, 1),
    (7000, 2, 1),
    (70_000, 3, 1),
    (7000, 2, 50),
]


def average_scikit_learn(X, y, n_repeats, seed):
    rng = np.random.RandomState(seed)
    runs = [mutual_info_classif(X, y, random_state=rng) for _ in range(n_repeats)]
    return np.mean(runs, axis=0)


def measure_speed(results, n_seeds):
    X, y, _, _ = make_noise(200, 3, 2, 0)
    RelevanceScorer().fit(X, y), mutual_info_classif(X, y)  # Warm-up.
    for (n_samples, decimals, n_repeats), seed in product(SPEED_CASES, range(n_seeds)):
        key = {"rows": n_samples, "decimals": decimals or "all", "repeats": n_repeats}
        if results.has(**key, seed=seed):
            continue
        X, y, _, _ = make_gaussian_mixture(n_samples, 10, 10, 1, seed)
        X = X.round(decimals) if decimals else X
        expected, peer_seconds = time_call(average_scikit_learn, X, y, n_repeats, seed)
        scorer = RelevanceScorer(n_repeats=n_repeats, random_state=seed)
        _, seconds = time_call(scorer.fit, X, y)
        results.add(
            **key,
            seed=seed,
            peer_seconds=peer_seconds,
            seconds=seconds,
            ratio=peer_seconds / seconds,
            difference=np.abs(scorer.scores_ - expected).max(),
        )
    table = results.to_frame().drop(columns="seed").groupby(list(key), sort=False)
    print(table.agg(["mean", "std"]).to_string(float_format="{:.2g}".format))


def measure_oversampling(results, n_seeds):
    """Score Gaussian noise after oversampling 100 of 1,000 rows to balance classes."""
    y = np.repeat([0, 1], [900, 100])
    for seed in range(n_seeds):
        if results.has(seed=seed):
            continue
        rng = np.random.default_rng(seed)
        rows = np.r_[np.arange(900), rng.integers(900, 1000, 900)]
        data = rng.normal(size=(1000, 5))[rows], y[rows]
        scores = {
            method: RelevanceScorer(method, random_state=seed).fit(*data).relevance_
            for method in ("mutual_info", "f_test", "neural")
        }
        scores["mutual_info_classif"] = average_scikit_learn(*data, 1, seed).mean()
        results.add(seed=seed, **scores, f_classif=f_classif(*data)[0].mean())
    print(results.to_frame().drop(columns="seed").agg(format_mean_std).to_string())


def measure_neural_error(results, n_seeds):
    for name, make in PROBLEMS.items():
        # No setting was chosen on these seeds.
        for seed in range(200, 200 + n_seeds):
            if results.has(problem=name, seed=seed):
                continue
            X, y, per_feature, joint = make(seed)
            scorer = RelevanceScorer("neural", random_state=seed).fit(X, y)
            results.add(
                problem=name,
                seed=seed,
                truth=joint,
                joint_error=abs(scorer.joint_relevance_ - joint),
                feature_error=np.abs(scorer.scores_ - per_feature).max(),
            )
    table = results.to_frame().drop(columns="seed").groupby("problem", sort=False)
    print(table.agg(["mean", "max"]).round(3).to_string())


def main():
    args = make_parser(__doc__).parse_args()
    measure_speed(Results("relevance_speed", fresh=args.fresh), args.seeds)
    measure_oversampling(Results("relevance_copies", fresh=args.fresh), args.seeds)
    measure_neural_error(Results("relevance_neural", fresh=args.fresh), args.seeds)
