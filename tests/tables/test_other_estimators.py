"""The selector and the relevance scorer read the same tables as the clusterer."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.metrics import adjusted_rand_score, mutual_info_score
from sklearn.pipeline import make_pipeline

from sklearn_evitram import ApproximationCapacitySelector, RelevanceScorer

Y = np.arange(300) % 3
CONTAINERS = [pd.DataFrame, lambda table: pl.DataFrame(table.to_dict("list"))]


def make_table():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "email": [f"user{row}@example.com" for row in range(300)],
            "income": np.where(
                rng.random(300) < 0.05, np.nan, rng.normal(2e4 * Y, 2e3)
            ),
            "rate": rng.normal(0.02 * Y, 0.002),
            "plan": np.array(["a", "b", "b"])[Y],
            "region": rng.choice(list("NESW"), 300),
        }
    )


def make_selector(estimator, name):
    return ApproximationCapacitySelector(
        estimator, {name: range(1, 6)}, n_splits=2, random_state=0
    )


@pytest.mark.parametrize("convert", CONTAINERS)
def test_selector_reads_mixed_table(convert):
    table = convert(make_table())
    selector = make_selector(KMeans(), "n_clusters").fit(table)
    assert adjusted_rand_score(Y, selector.labels_) == 1
    assert_array_equal(selector.predict(table[:20]), selector.labels_[:20])
    assert len(selector.get_feature_names_out(list(table.columns))) == 3


def test_selector_passes_table_to_pipeline_unchanged():
    columns = make_column_transformer(("passthrough", ["rate"]))
    selector = make_selector(make_pipeline(columns, KMeans()), "kmeans__n_clusters")
    centers = selector.fit(make_table()).best_estimator_[-1].cluster_centers_
    assert_allclose(np.sort(centers[:, 0]), [0, 0.02, 0.04], atol=1e-3)


@pytest.mark.parametrize("convert", CONTAINERS)
@pytest.mark.parametrize("method", ["mutual_info", "f_test"])
def test_scorer_selects_columns_of_mixed_table(convert, method):
    table = convert(make_table())
    scorer = RelevanceScorer(method, n_features_to_select=3, random_state=0).fit(
        table, Y
    )
    assert scorer.scores_[0] == 0
    assert list(scorer.transform(table).columns) == ["income", "rate", "plan"]


def test_score_of_category_is_its_mutual_information():
    table = make_table()
    scores = RelevanceScorer(random_state=0).fit(table, Y).scores_
    expected = [mutual_info_score(Y, table[name]) for name in ("plan", "region")]
    assert_allclose(scores[3:], expected, atol=0.03)


def test_reading_a_table_does_not_import_torch():
    script = """
import sys, pandas, sklearn.cluster, sklearn_evitram as evitram
sizes = [row % 2 * 9 + row / 50 for row in range(40)]
X = pandas.DataFrame({"size": sizes, "kind": ["a", "b"] * 20})
evitram.RelevanceScorer().fit(X, X["kind"])
evitram.ApproximationCapacitySelector(sklearn.cluster.KMeans(2), n_splits=2).fit(X)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
