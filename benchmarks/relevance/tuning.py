"""Accuracy of the candidate that each scorer selects, without true labels.

Each candidate is fitted and scored on the same rows. The gap is the ACC of the best
candidate minus that of the default, and a search recovers a fraction of it.
"""

from tempfile import TemporaryDirectory

import pandas as pd
from sklearn.model_selection import ParameterGrid

from sklearn_evitram import EvidenceTransferClusterer, RelevanceScorer
from sklearn_evitram._utils.arrays import sample_rows
from sklearn_evitram.metrics import clustering_accuracy
from sklearn_evitram.relevance import CoherenceScorer

from .. import suite
from ..common import Results, format_mean_std, make_parser

SETS = [*suite.SUITE, "pbmc_chemistry", "anuran", "hwu64"]
# The terms of CoherenceScorer were chosen on the same sets, with the seeds below this.
FIRST_SEED = 10
MAX_ROW_COUNT = 2000
GRID = {"latent_dim": [4, 12, 32], "evidence_weight": [0.1, 1, 5]}
SCORERS = ["CoherenceScorer", "score", "RelevanceScorer"]
# With a smaller gap, the default counts as the best setting.
MIN_GAP = 0.01


def evaluate_grid(name, data_dir, seed):
    problem = suite.load(name, data_dir)
    rows = sample_rows(len(problem.y), MAX_ROW_COUNT, seed)
    X, y, evidence = problem.X[rows], problem.y[rows], problem.coarse[rows]
    if kinds := suite.NATURAL_SETS.get(name):
        evidence = problem.sources[rows][:, [k == "coarse" for k in kinds.values()]]
    with TemporaryDirectory() as cache_directory:
        model = EvidenceTransferClusterer(
            problem.n_classes, memory=cache_directory, random_state=seed
        )
        defaults = {key: getattr(model, key) for key in GRID}
        for params in ParameterGrid(GRID):
            model.set_params(**params).fit(X, evidence=evidence)
            yield params | {
                "is_default": params == defaults,
                "accuracy": clustering_accuracy(y, model.labels_),
                "CoherenceScorer": CoherenceScorer()(model, X, evidence=evidence),
                "score": model.score(X, evidence=evidence),
                "RelevanceScorer": RelevanceScorer(random_state=seed)(
                    model, X, evidence=evidence
                ),
            }


def summarize_grid(candidates):
    """Return the default's ACC, and each selection's gain over it."""
    grid = pd.DataFrame(candidates)
    default = grid.accuracy[grid.is_default].item()
    gains = grid.accuracy - default
    selected = {scorer: gains[grid[scorer].idxmax()] for scorer in SCORERS}
    return {"default": default, "gap": gains.max(), **selected, "random": gains.mean()}


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--sets", nargs="+", default=SETS)
    args = parser.parse_args()
    results = Results("relevance_tuning", fresh=args.fresh)
    seeds = range(FIRST_SEED, FIRST_SEED + args.seeds)
    for seed in seeds:
        for name in args.sets:
            if not results.has(set=name, seed=seed):
                candidates = list(evaluate_grid(name, args.data_dir, seed))
                results.add(set=name, seed=seed, candidates=candidates)
    table = pd.DataFrame(
        {"set": row["set"], **summarize_grid(row["candidates"])}
        for row in results.rows
        if row["set"] in args.sets and row["seed"] in seeds
    ).set_index("set")
    print(table.groupby("set", sort=False).agg(format_mean_std).to_string())
    for title, mask in {
        "All grids": table.gap >= 0,
        "With a gap": table.gap >= MIN_GAP,
    }.items():
        means = table[mask].mean()
        recovered = (means[[*SCORERS, "random"]] / means.gap).round(2).to_dict()
        print(f"{title}: {mask.sum()}, mean gap {means.gap:.3f}, recovered {recovered}")
