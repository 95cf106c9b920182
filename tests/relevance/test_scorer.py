"""The scorer as an estimator, as a selector and as `scoring=`."""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_evitram import EvidenceTransferClusterer, RelevanceScorer

X, Y = load_iris(return_X_y=True)
X = X + np.random.default_rng(0).normal(0, 0.01, X.shape)
NAMES = np.array(["setosa", "versicolor", "virginica"], dtype=object)
CV = KFold(2, shuffle=True, random_state=0)


def compute_scores(X, y=None, **metadata):
    return RelevanceScorer(random_state=0).fit(X, y, **metadata).scores_


def test_ranking_and_relevance_attributes():
    scorer = RelevanceScorer("f_test").fit(X, Y)
    assert_array_equal(scorer.ranking_, [3, 4, 1, 2])
    assert scorer.relevance_ == scorer.scores_.mean()
    assert scorer.joint_relevance_ is None


@pytest.mark.parametrize(
    "convert",
    [
        lambda y: np.ma.masked_less(y, 0),
        lambda y: np.ma.masked_less(y, 0)[:, None],
        lambda y: [None if code < 0 else code + 2**60 for code in y.tolist()],
        lambda y: np.where(y < 0, np.nan, y),
        lambda y: np.where(y < 0, "", NAMES[y]).astype(str),
        lambda y: pd.Series(y, dtype="Int64").mask(y < 0),
        lambda y: pd.Categorical.from_codes(y, NAMES),
        lambda y: pl.Series(np.where(y < 0, None, NAMES[y]).tolist()),
    ],
)
def test_unknown_and_singleton_labels_are_excluded(convert):
    y = Y.copy()
    y[::7] = -1
    y[101:] = -1
    usable = (y == 0) | (y == 1)
    assert_allclose(compute_scores(X, convert(y)), compute_scores(X[usable], y[usable]))


@pytest.mark.parametrize(
    "convert", [np.asarray, list, lambda y: y.astype(float), lambda y: y.astype(str)]
)
def test_minus_one_is_a_class_in_y(convert):
    assert_allclose(compute_scores(X, convert(Y - 1)), compute_scores(X, Y))


def test_minus_one_is_unknown_in_evidence():
    expected = compute_scores(X[50:], Y[50:])
    assert_allclose(compute_scores(X, evidence=Y - 1), expected)


def test_continuous_and_multilabel_evidence():
    assert compute_scores(X[:, :2], evidence=X[:, 1]).argmax() == 1
    tags = pd.Series([[name] for name in NAMES[Y]])
    assert_allclose(compute_scores(X, evidence=tags), compute_scores(X, Y))


def test_labels_from_csv():
    def read_labels(labels):
        text = "\ufeffid;kind\r\n" + "".join(f"1;{label}\r\n" for label in labels)
        return pd.read_csv(io.BytesIO(text.encode()), sep=";")["kind"]

    labels = NAMES[Y]
    labels[:3] = "", "N/A", " "
    assert_allclose(
        compute_scores(X, read_labels(labels)), compute_scores(X[3:], Y[3:])
    )
    labels[3] = "Setosa "
    with pytest.raises(ValueError, match="Setosa "):
        compute_scores(X, read_labels(labels))


def test_multiple_targets_are_averaged():
    table = pd.DataFrame({"a": Y == 0, "b": Y == 2, "empty": None})
    expected = (compute_scores(X, table["a"]) + compute_scores(X, table["b"])) / 2
    assert_allclose(compute_scores(X, evidence=table), expected)
    assert_allclose(compute_scores(X, table), expected)
    assert_allclose(compute_scores(X, Y, evidence=table), compute_scores(X, Y))


@pytest.mark.parametrize(
    ("data", "y", "message"),
    [
        (X, None, "evidence="),
        (X, Y[1:], "y has 149 rows"),
        (X, X[:, 0], "fractional"),
        (X, [None] * 150, "all unknown"),
        (np.ones((100_000, 1)), np.arange(100_000), "all different"),
        (X * np.nan, Y, "NaN"),
        (X * np.inf, Y, "infinity"),
        (pd.DataFrame(X), pd.Series(Y)[::-1], r"y.loc\[X.index\]"),
    ],
)
def test_failed_fit_preserves_fitted_state(data, y, message):
    scorer = RelevanceScorer().fit(X[:, :2], Y)
    with pytest.raises(ValueError, match=message):
        scorer.fit(data, y)
    assert scorer.transform(X[:, :2]).shape == (150, 1)


@pytest.mark.parametrize(
    "params",
    [
        {"method": "chi2"},
        {"n_neighbors": 0},
        {"n_repeats": 1.5},
        {"n_features_to_select": 0},
        {"n_features_to_select": 2.5},
        {"penalize_redundancy": "yes"},
        {"encoder": "pca"},
    ],
)
def test_invalid_parameters_raise(params):
    with pytest.raises((TypeError, ValueError), match=next(iter(params))):
        RelevanceScorer(**params).fit(X, Y)


@pytest.mark.parametrize(
    ("requested", "expected"), [(1, 1), (0.75, 3), (0.01, 1), (9, 4)]
)
def test_n_features_to_select(requested, expected):
    assert (
        RelevanceScorer(n_features_to_select=requested).fit(X, Y).support_.sum()
        == expected
    )


def test_pipeline_preserves_feature_names():
    frame, y = load_iris(return_X_y=True, as_frame=True)
    pipeline = make_pipeline(RelevanceScorer(random_state=0), LogisticRegression())
    pipeline.set_output(transform="pandas").fit(frame, y)
    assert pipeline[0].transform(frame).equals(frame.iloc[:, 2:])


@pytest.mark.parametrize(
    ("method", "container"),
    [
        ("mutual_info", np.array),
        ("mutual_info", sparse.csr_array),
        ("f_test", np.array),
        ("f_test", sparse.csr_array),
        ("neural", np.array),
    ],
)
def test_penalize_redundancy_skips_correlated_feature(method, container):
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=600)
    strong, weak, noise = rng.normal([4 * (y // 2), 2 * (y % 2), 0 * y])
    data = container(
        np.column_stack([0 * y, noise, weak, strong, 2 * strong + noise / 9])
    )
    scorer = RelevanceScorer(method, n_features_to_select=2, random_state=0)
    assert_array_equal(scorer.fit(data, y).get_support(indices=True), [3, 4])
    scorer.set_params(penalize_redundancy=True).fit(data, y)
    assert scorer.ranking_[2] == 2
    assert sorted(scorer.ranking_) == [1, 2, 3, 4, 5]


def test_penalize_redundancy_pair_limit():
    with pytest.raises(ValueError, match="pairs"):
        RelevanceScorer(penalize_redundancy=True).fit(sparse.csr_array((150, 9000)), Y)


def test_fit_receives_routed_evidence():
    pipeline = make_pipeline(RelevanceScorer(), KMeans(3))
    with config_context(enable_metadata_routing=True):
        pipeline.fit(X, evidence=Y)
    assert_allclose(pipeline[0].scores_, compute_scores(X, Y))


@pytest.mark.parametrize("routing", [False, True])
def test_scoring_uses_held_out_y(routing):
    pipeline = make_pipeline(StandardScaler(), PCA(2), LogisticRegression())
    with config_context(enable_metadata_routing=routing):
        result = cross_validate(
            pipeline, X, Y, cv=CV, scoring=RelevanceScorer(), return_estimator=True
        )
    for model, score, (_, test) in zip(
        result["estimator"], result["test_score"], CV.split(X), strict=True
    ):
        assert score == compute_scores(model[:-1].transform(X[test]), Y[test]).mean()


@pytest.mark.parametrize("method", ["mutual_info", "f_test"])
def test_scoring_uses_held_out_evidence(method):
    evidence = pd.DataFrame({"kind": NAMES[Y]})
    clusterer = EvidenceTransferClusterer(3, latent_dim=2, max_steps=20, random_state=0)
    pipeline = make_pipeline(StandardScaler(), clusterer)
    search = GridSearchCV(
        pipeline,
        {"evidencetransferclusterer__evidence_weight": [0, 1]},
        scoring={"relevance": RelevanceScorer(method)},
        refit=False,
        cv=CV,
        error_score="raise",
    )
    train, test = next(CV.split(X))
    with config_context(enable_metadata_routing=True):
        search.fit(X, evidence=evidence)
        latent = pipeline.fit(X[train], evidence=evidence.iloc[train]).transform(
            X[test]
        )
    expected = RelevanceScorer(method).fit(latent, Y[test]).relevance_
    assert search.cv_results_["split0_test_relevance"][1] == pytest.approx(expected)


def test_scoring_uses_candidate_soft_evidence():
    soft = np.eye(3)[Y] * 0.7 + 0.1
    model = EvidenceTransferClusterer(3, soft_evidence=[0, 1, 2], max_steps=5)
    model.fit(X, evidence=soft)
    soft[:10] = np.nan
    scorer = RelevanceScorer()
    assert scorer(model, X, evidence=soft) == pytest.approx(
        scorer(model, X[10:], Y[10:])
    )


def test_neural_scoring_returns_joint_bound():
    data = np.random.default_rng(0).normal(size=(400, 2))
    scaler = StandardScaler().fit(data)
    assert RelevanceScorer("neural")(scaler, data, data.prod(axis=1) > 0) > 0.5


def test_scoring_without_known_labels_returns_zero():
    assert RelevanceScorer()(PCA().fit(X), X, evidence=[None] * len(X)) == 0


def test_scoring_without_routing_raises():
    with pytest.raises(ValueError, match="enable_metadata_routing=True"):
        cross_validate(PCA(), X, scoring=RelevanceScorer(), error_score="raise")


def test_scoring_with_encoder_raises():
    with pytest.raises(ValueError, match="encoder=None"):
        RelevanceScorer(encoder=PCA())(PCA().fit(X), X, Y)


def test_mutual_info_does_not_import_torch():
    code = (
        "import sys, sklearn_evitram.plotting as plotting;"
        "from sklearn.decomposition import PCA;"
        "from sklearn_evitram import RelevanceScorer;"
        "RelevanceScorer(encoder=PCA()).fit([[0], [1], [2], [3]], [0, 0, 1, 1]);"
        "assert not {'torch', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
