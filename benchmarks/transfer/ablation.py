"""What the network adds to a fit with a grouping, on held-out rows from X alone.

The sets are the suite and the matrices of the corpus. A fifth of the rows is held out.
"""

from contextlib import nullcontext
from copy import deepcopy
from functools import partial
from itertools import product
from unittest.mock import patch

import numpy as np

from sklearn_evitram import EvidenceTransferClusterer
from sklearn_evitram.metrics import clustering_accuracy
from sklearn_evitram.transfer.fit._clustering import MIN_LATENT_ROW_COUNT
from sklearn_evitram.transfer.fit._context import FitContext

from .. import common, suite
from ..corpus import sets


def measure(data_dir, name, seed):
    data_set = sets.load_set(name, data_dir)
    if data_set.kind != "matrix" or data_set.n_classes < 4:
        return []
    X, y, evidence = data_set.X, data_set.y, sets.draw_groups(data_set)
    if name in suite.SUITE:
        evidence = suite.load(name, data_dir).coarse
    is_train = np.random.default_rng(seed).random(len(y)) < 0.8
    baseline = EvidenceTransferClusterer(
        data_set.n_classes, screen_evidence=False, warm_start=True, random_state=seed
    ).fit(X[is_train])
    models = {"no evidence": baseline}
    untrained = patch.object(FitContext, "train_network", lambda _, state, *rest: state)
    for variant, context in {"no network": untrained, "default": nullcontext()}.items():
        with context:
            models[variant] = deepcopy(baseline).fit(
                X[is_train], evidence=evidence[is_train]
            )
    scores = {
        variant: clustering_accuracy(y[~is_train], model.predict(X[~is_train]))
        for variant, model in models.items()
    }
    return [scores | {"is large": bool(is_train.sum() >= MIN_LATENT_ROW_COUNT)}]


def main():
    parser = common.make_parser(__doc__)
    parser.add_argument("--jobs", type=int, default=1, help="number of processes")
    args = parser.parse_args()
    names = sets.list_sets(args.data_dir, ["corpus", "suite"])
    frame = common.compute_rows(
        common.Results("ablation", fresh=args.fresh),
        partial(measure, args.data_dir),
        [(name, seed) for seed, name in product(range(args.seeds), names)],
        args.jobs,
    )
    for is_large, rows in [*frame.groupby("is large"), ("any", frame)]:
        means = rows.drop(columns=["set", "is large"]).groupby("seed").mean()
        print(f"large: {is_large}; {rows['set'].nunique()} sets")
        print(means.agg(common.format_mean_std).to_string())
