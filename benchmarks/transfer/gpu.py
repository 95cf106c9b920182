"""Wall-clock seconds of fits with evidence on a GPU, after one warm-up fit."""

import time

import numpy as np
import torch

from sklearn_evitram import EvidenceTransferClusterer
from sklearn_evitram.metrics import clustering_accuracy

from .. import suite
from ..common import Results, format_seed_table, make_parser


def make_large_problem(n_rows=1_000_000, n_features=128):
    rng = np.random.default_rng(0)
    y, X = (
        rng.integers(10, size=n_rows),
        rng.standard_normal((n_rows, n_features), "f4"),
    )
    return suite.make_modulo_problem(
        X + 0.4 * rng.standard_normal((10, n_features), "f4")[y], y
    )


def measure(problem, X, seed):
    model = EvidenceTransferClusterer(10, device="cuda", random_state=seed)
    start = time.perf_counter()
    model.fit(X, evidence=problem.coarse)
    fit_end = time.perf_counter()
    model.predict(X)
    return {
        "fit": fit_end - start,
        "predict": time.perf_counter() - fit_end,
        "accuracy": clustering_accuracy(problem.y, model.labels_),
    }


def main():
    args = make_parser(__doc__).parse_args()
    results = Results("gpu", fresh=args.fresh)
    print(torch.cuda.get_device_name(), torch.get_num_threads(), "threads")
    problems = {
        "mnist": suite.load("mnist", args.data_dir),
        "1,000,000 x 128": make_large_problem(),
    }
    for name, problem in problems.items():
        measure(problem, problem.X, 0)
        inputs = {"array": problem.X, "tensor": torch.from_numpy(problem.X).cuda()}
        for case, X in inputs.items():
            for seed in range(args.seeds):
                if not results.has(set=f"{name}, {case}", seed=seed):
                    row = measure(problem, X, seed)
                    results.add(set=f"{name}, {case}", seed=seed, **row)
    print(format_seed_table(results.to_frame()))
