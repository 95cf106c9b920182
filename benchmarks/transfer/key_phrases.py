"""CLINC150: how often a cluster's key phrases hold a word of its intent's name.

The 4,500 test utterances are embedded by a frozen encoder, which needs
`sentence-transformers`. Words must match exactly. The baseline is the class-based
tf-idf of single words, on the same clusters.
"""

import re

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer

from sklearn_evitram import EvidenceTransferClusterer

from ..common import RESULTS, Results, format_seed_table, make_parser
from ..data.download import embed_texts
from ..suite import get_data_path


def rank_words(texts, labels):
    """Return each cluster's words by decreasing class-based tf-idf."""
    vectorizer = CountVectorizer(stop_words="english")
    counts = vectorizer.fit_transform(texts.groupby(labels).agg(" ".join))
    scores = TfidfTransformer().fit_transform(counts).toarray()
    return vectorizer.get_feature_names_out()[np.argsort(-scores, axis=1)]


def compute_match_rate(intents, phrases, count):
    return np.mean(
        [
            not set(intent.split("_")).isdisjoint(
                re.findall(r"\w+", " ".join(ranked[:count]))
            )
            for intent, ranked in zip(intents, phrases, strict=True)
        ]
    )


def measure(X, table, seed):
    model = EvidenceTransferClusterer(table.y.nunique(), random_state=seed).fit(X)
    intents = table.y.groupby(model.labels_).agg(lambda values: values.mode()[0])
    methods = {
        "phrases": model.describe_clusters(X, by=table.text)["features"],
        "tf-idf": rank_words(table.text, model.labels_),
    }
    return {
        f"{name}, top {count}": compute_match_rate(intents, phrases, count)
        for name, phrases in methods.items()
        for count in (1, 3, 5)
    }


def main():
    args = make_parser(__doc__).parse_args()
    results = Results("key_phrases", fresh=args.fresh)
    path = get_data_path(args.data_dir, "clinc150.csv.xz")
    table = pd.read_csv(path, na_filter=False).query("split == 'test'")
    if not (path := RESULTS / "clinc150_test_minilm.npy").exists():
        np.save(path, embed_texts(table.text))
    X = np.load(path).astype(np.float32)
    for seed in range(args.seeds):
        if not results.has(seed=seed):
            results.add(set="clinc150", seed=seed, **measure(X, table, seed))
    print(format_seed_table(results.to_frame()))
