import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import config_context
from sklearn.datasets import make_blobs
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_evitram import EvidenceTransferClusterer
from sklearn_evitram.relevance import CoherenceScorer
from sklearn_evitram.transfer.partition._mixture import GaussianModel

X, Y = make_blobs(120, 70, centers=3, random_state=0)


def make_model(n_clusters=3):
    return EvidenceTransferClusterer(n_clusters, max_steps=20, random_state=0)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_coherence_scorer_separated_clusters(container):
    model = make_model().fit(container(X))
    gaussians = GaussianModel(PCA().fit_transform(X), is_tied=False)
    gain = gaussians.compute_log_likelihood(Y)
    gain -= gaussians.compute_log_likelihood(0 * Y)
    # No edge leaves a cluster, so both of its rates are at their minimum.
    expected = gain - 1.2 * np.log(0.003)
    assert CoherenceScorer()(model, container(X)) == pytest.approx(expected, abs=0.1)
    assert CoherenceScorer()(model, X[:1]) == 0


@pytest.mark.parametrize("n_features", [2, 30])
@pytest.mark.parametrize("sizes", [[60, 60, 60, 60], [150, 60, 25, 25]])
def test_coherence_prefers_true_partition(n_features, sizes):
    data, y = make_blobs(sizes, n_features, cluster_std=0.5, random_state=1)
    predictor = make_model(4).fit(data)._make_predictor(data)
    is_moved = (y == 0) & (data[:, 0] > np.median(data[y == 0, 0]))
    merged_and_split = np.where(is_moved, 3, np.minimum(y, 2))
    scores = [predictor.score_labels(labels) for labels in (y, merged_and_split)]
    assert scores[0] > scores[1]


def test_coherence_scorer_evidence_term():
    """A source that the clusters determine adds 12, and a rejected one nothing."""
    noise = np.random.default_rng(0).integers(20, size=len(Y))
    evidence = pd.DataFrame({"noise": noise, "group": Y == 0})
    expected = CoherenceScorer()(make_model().fit(X), X) + 12 / 2
    model = make_model().fit(X, evidence=evidence)
    for table in (evidence, evidence[["group", "noise"]]):
        assert CoherenceScorer()(model, X, evidence=table) == pytest.approx(expected)


def test_coherence_scorer_mixed_table():
    table = pd.DataFrame({"a": X[:, 0], "b": np.array(list("xyz"))[Y]})
    table.loc[0, "a"] = np.nan
    scores = [
        CoherenceScorer()(make_model(k).fit(table, evidence=Y), table, evidence=Y)
        for k in (2, 3, 6)
    ]
    assert np.argmax(scores) == 1


def test_coherence_scorer_metadata_routing():
    search = GridSearchCV(
        Pipeline([("scale", StandardScaler()), ("cluster", make_model())]),
        {"cluster__n_clusters": [1, 3, 6]},
        scoring=CoherenceScorer(),
        cv=[(slice(None), slice(None))],
        error_score="raise",
    )
    with config_context(enable_metadata_routing=True):
        assert search.fit(X, evidence=Y == 0).best_params_ == {"cluster__n_clusters": 3}
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        search.fit(X, cluster__evidence=Y == 0)
