"""Reproduce Table 1, on MNIST, of Davvetas et al. (2019); needs a GPU.

A. Davvetas, I. A. Klampanos, S. Skiadopoulos and V. Karkaletsis, "The Effect of
Evidence Transfer on Latent Feature Relevance for Clustering", Informatics 6(2), 2019.
"""

from copy import deepcopy

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.metrics import normalized_mutual_info_score

from sklearn_evitram import EvidenceTransferClusterer, RelevanceScorer, datasets
from sklearn_evitram.metrics import clustering_accuracy, rank_variation
from sklearn_evitram.nn import MNISTAutoencoder

from .. import suite
from ..common import Results, format_mean_std, make_parser

BASELINE = "none"
# A source is its kind and its width; "index" is a real source with shuffled rows.
REPORTED = pd.DataFrame.from_dict(
    {
        BASELINE: (0.820, 0.763, 0.473, 0.247, 0.0),
        "real 3": (0.956, 0.896, 0.582, 0.356, 0.4),
        "real 10": (0.967, 0.918, 0.618, 0.405, 0.4),
        "noise 3": (0.823, 0.764, 0.476, 0.249, 0.0),
        "noise 10": (0.824, 0.765, 0.476, 0.247, 0.0),
        "index 3": (0.822, 0.763, 0.476, 0.248, 0.0),
        "index 10": (0.823, 0.764, 0.476, 0.250, 0.0),
        "real 3 + real 4": (0.977, 0.939, 0.662, 0.463, 0.6),
        "noise 3 + noise 10": (0.822, 0.764, 0.477, 0.248, 0.0),
        "real 3 + noise 3": (0.955, 0.895, 0.580, 0.354, 0.4),
    },
    orient="index",
    columns=["ACC", "NMI", "MI", "F-test", "rank variation"],
)
# The authors weight the cross-entropy by 0.25 against the error of pixels in [0, 1],
# whose variance is 0.067. The clusterer's inputs have unit variance.
EVIDENCE_WEIGHT = 3.7


def make_evidence(y, sources, seed):
    """Return the evidence that `sources` describes, and its `soft_evidence`."""
    rng = np.random.RandomState(seed)
    columns, soft_evidence = [], {}
    for source in sources.split(" + "):
        kind, width = source.split()[0], int(source.split()[1])
        if kind == "noise":
            soft_evidence[source] = list(range(len(columns), len(columns) + width))
            noise = datasets.make_white_noise_evidence(len(y), width, random_state=rng)
            columns.extend(noise.T)
        elif kind == "index":
            shuffled = datasets.make_random_index_evidence(y % width, random_state=rng)
            columns.append(shuffled)
        else:
            columns.append(y % width)
    return np.column_stack(columns), soft_evidence or None


def pretrain(X, seed, device):
    return EvidenceTransferClusterer(
        n_clusters=10,
        latent_dim=10,
        module=MNISTAutoencoder,
        corruption="dropout",
        screen_evidence=False,
        encode_evidence=True,
        evidence_weight=EVIDENCE_WEIGHT,
        assign_labels="kmeans",
        max_steps=6000,
        net_params={"lr": 1e-3},
        warm_start=True,
        device=device,
        random_state=seed,
    ).fit(X)


def transfer_and_score(pretrained, X, y, sources):
    """Return the metrics of one row of the table; its labels come from X alone."""
    model, seed = deepcopy(pretrained), pretrained.random_state
    if sources != BASELINE:
        evidence, soft_evidence = make_evidence(y, sources, seed)
        model.set_params(soft_evidence=soft_evidence)
        model.fit(X, evidence=evidence)
    latent, labels = model.transform(X), model.predict(X)
    scorer = RelevanceScorer(random_state=seed).fit(latent, y)
    return {
        "seed": seed,
        "sources": sources,
        "ACC": clustering_accuracy(y, labels),
        "NMI": normalized_mutual_info_score(y, labels),
        "MI": scorer.relevance_,
        "F-test": RelevanceScorer("f_test").fit(latent, y).relevance_,
        "feature_scores": scorer.scores_.tolist(),
    }


def format_table(frame):
    """Return the mean and deviation over seeds of each metric, beside the paper's."""
    baselines = frame[frame.sources == BASELINE].set_index("seed").feature_scores
    frame["rank variation"] = [
        rank_variation(baselines[row.seed], row.feature_scores)
        for row in frame.itertuples()
    ]
    # The paper divides this column by its Euclidean norm.
    frame["F-test"] /= frame.groupby("seed")["F-test"].transform(np.linalg.norm)
    measured = frame.groupby("sources")[list(REPORTED)].agg(format_mean_std)
    table = pd.concat({"paper": REPORTED, "here": measured}, axis=1)
    return table.swaplevel(axis=1)[list(REPORTED)].to_string()


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--device", default="auto", help="where to train")
    parser.add_argument("--jobs", type=int, default=1, help="number of processes")
    args = parser.parse_args()
    results = Results("mnist_table", fresh=args.fresh)
    problem = suite.load("mnist", args.data_dir)
    pending = [
        (seed, sources)
        for sources in REPORTED.index
        for seed in range(args.seeds)
        if not results.has(seed=seed, sources=sources)
    ]
    seeds = sorted({seed for seed, _ in pending})
    models = Parallel(min(args.jobs, args.seeds))(
        delayed(pretrain)(problem.X, seed, args.device) for seed in seeds
    )
    for row in Parallel(args.jobs, return_as="generator_unordered")(
        delayed(transfer_and_score)(
            models[seeds.index(seed)], problem.X, problem.y, sources
        )
        for seed, sources in pending
    ):
        results.add(**row)
    print(format_table(results.to_frame().query("seed < @args.seeds")))
