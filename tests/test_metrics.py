from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.metrics import make_scorer
from sklearn.model_selection import GridSearchCV

from sklearn_evitram.metrics import clustering_accuracy, rank_variation


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 4)), min_size=1))
def test_clustering_accuracy_matches_brute_force(pairs):
    truth, clusters = np.array(pairs).T
    best = max(np.mean(np.take(m, clusters) == truth) for m in permutations(range(5)))
    assert clustering_accuracy(truth, clusters) == pytest.approx(best)
    assert clustering_accuracy(clusters, truth) == pytest.approx(best)


@pytest.mark.parametrize(
    "convert",
    [
        lambda y: y - 1,
        lambda y: y.astype(np.uint8),
        lambda y: y + 2**60,
        lambda y: y.astype(float),
        lambda y: y[:, None],
        lambda y: pd.Series(y.astype(str)),
        lambda y: pd.Series(y.astype(str), dtype="category"),
    ],
)
def test_clustering_accuracy_label_encoding_invariance(convert):
    truth, clusters = np.array([0, 0, 1, 1, 2]), np.array([2, 2, 0, 1, 1])
    assert clustering_accuracy(convert(truth), convert(clusters)) == 0.8


def test_clustering_accuracy_many_labels():
    labels = np.arange(30_000)
    assert clustering_accuracy(labels, labels[::-1] // 2) == 0.5


@pytest.mark.parametrize(
    ("truth", "message"),
    [
        ([0, np.nan], "NaN"),
        (["a", np.nan], "NaN"),
        (["a", None], "none missing"),
        (pd.Series(["a", pd.NA], dtype="string"), "missing|NaN"),
        (np.ma.masked_equal([0, 1], 1), "masked"),
        ([0, 1, 2], "inconsistent"),
        ([], "0 sample"),
    ],
)
def test_clustering_accuracy_invalid_input(truth, message):
    with pytest.raises(ValueError, match=message):
        clustering_accuracy(truth, [0, 1])


def test_clustering_accuracy_as_scorer():
    X, y = make_blobs(90, cluster_std=0.3, random_state=0)
    search = GridSearchCV(
        KMeans(random_state=0),
        {"n_clusters": [1, 3, 5]},
        scoring=make_scorer(clustering_accuracy),
        cv=2,
    )
    assert search.fit(X, y).best_params_ == {"n_clusters": 3}


def test_rank_variation_values():
    scores = np.arange(10.0)
    assert rank_variation(scores, np.exp(scores)) == 0
    assert rank_variation(scores, scores[[1, 0, *range(2, 10)]]) == 0.2
    assert rank_variation(scores, np.roll(scores, 1)) == 1
    assert rank_variation([np.inf, 0, 0], [5, 0, 0]) == 0


@pytest.mark.parametrize(("after", "message"), [([1], "same"), ([1, np.nan], "NaN")])
def test_rank_variation_invalid_input(after, message):
    with pytest.raises(ValueError, match=message):
        rank_variation([1, 2], after)
