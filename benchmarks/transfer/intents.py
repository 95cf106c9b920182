"""CLINC150: fit on the training split, and predict the test split without evidence.

The utterances are embedded by a frozen encoder, which needs `sentence-transformers`.
"""

import numpy as np
import pandas as pd

from sklearn_evitram import EvidenceTransferClusterer
from sklearn_evitram.metrics import clustering_accuracy

from ..common import RESULTS, Results, format_seed_table, make_parser
from ..suite import get_data_path
from .baselines import cluster_kmeans

ENCODER = "sentence-transformers/all-mpnet-base-v2"
N_INTENTS = 150


def embed_texts(texts):
    path = RESULTS / "clinc150_mpnet.npy"
    if not path.exists():
        from sentence_transformers import SentenceTransformer

        np.save(path, SentenceTransformer(ENCODER).encode(list(texts), batch_size=128))
    return np.load(path)


def measure(X, table, seed):
    rng, is_train = np.random.default_rng(seed), (table.split == "train").to_numpy()
    train, y_test = table[is_train], table.y[~is_train]
    known = rng.permutation(train.y.unique())[: round(0.75 * N_INTENTS)]
    labeled = (
        train[train.y.isin(known)].groupby("y").sample(frac=0.1, random_state=seed)
    )
    model = EvidenceTransferClusterer(N_INTENTS, warm_start=True, random_state=seed)
    row = {}
    for name, evidence, roles in [
        ("no evidence", None, None),
        ("domain", train.domain, None),
        ("few labels", labeled.y.reindex(train.index), {0: "label"}),
    ]:
        model.set_params(evidence_roles=roles).fit(X[is_train], evidence=evidence)
        row[name] = clustering_accuracy(y_test, model.predict(X[~is_train]))
    labels = cluster_kmeans(X, N_INTENTS, seed)
    return row | {"k-means": clustering_accuracy(y_test, labels[~is_train])}


def main():
    args = make_parser(__doc__).parse_args()
    results = Results("intents", fresh=args.fresh)
    table = pd.read_csv(
        get_data_path(args.data_dir, "clinc150.csv.xz"), na_filter=False
    )
    table = table[table.split.isin(["train", "test"])]
    X = embed_texts(table.text)
    for seed in range(args.seeds):
        if not results.has(seed=seed):
            results.add(set="clinc150", seed=seed, **measure(X, table, seed))
    print(format_seed_table(results.to_frame()))
