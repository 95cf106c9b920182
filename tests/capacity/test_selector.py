"""The selector behaves as a scikit-learn meta-estimator should."""

import subprocess
import sys
import tracemalloc
import warnings

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, ClusterMixin, clone
from sklearn.callback import FitCallback
from sklearn.cluster import DBSCAN, KMeans
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_info, threadpool_limits

from sklearn_evitram import EvidenceTransferClusterer, NormalizedCut
from sklearn_evitram.capacity import Agreement

KS = {"n_clusters": range(1, 6)}


class EvidenceCheckingKMeans(KMeans):
    """Checks that its evidence, the first feature, was sliced with the rows."""

    def fit(self, X, y=None, evidence=None):
        assert y is None
        assert np.corrcoef(np.asarray(evidence).ravel(), X[:, 0])[0, 1] > 0.9999
        return super().fit(X)


def test_cv_results_columns(make_selector, blobs):
    search = make_selector(n_splits=7).fit(blobs[0])
    table = pd.DataFrame(search.cv_results_)
    splits = table.filter(regex="^split")
    assert splits.shape == (5, 7)
    assert_allclose(table["mean_capacity"], splits.mean(axis=1))
    assert_allclose(table["std_capacity"], splits.std(axis=1, ddof=0), atol=1e-12)
    assert table["std_capacity"].iloc[-1] > 0
    assert table.loc[0, ["mean_capacity", "beta"]].tolist() == [0, 0]
    assert table.loc[search.best_index_, "params"] == search.best_params_
    # The curves show the first split's information, before the penalty.
    single = make_selector(n_splits=1).fit(blobs[0])
    unpenalized = (
        single.cv_results_["mean_capacity"] + single.cv_results_["mean_penalty"]
    )
    assert_allclose(single.curves_[:, 1].max(axis=1), unpenalized, atol=1e-9)


def test_random_state_seeds_only_unseeded_steps(make_selector, blobs):
    model = make_pipeline(PCA(random_state=7), KMeans(init="random", n_init=3))
    grid = {"kmeans__n_clusters": range(1, 7)}
    first, second, other = (
        make_selector(model, grid, random_state=seed).fit(blobs[0])
        for seed in (0, 0, 1)
    )
    bits = [each.cv_results_["mean_capacity"] for each in (first, second, other)]
    assert_array_equal(bits[0], bits[1])
    assert_array_equal(first.labels_, second.labels_)
    assert not np.array_equal(bits[0], bits[2])
    assert first.best_estimator_[0].random_state == 7
    assert model[-1].random_state is None


def test_methods_delegate_to_best_estimator(make_selector, blobs):
    X, _ = blobs
    search = make_selector().fit(X)
    assert_array_equal(search.predict(X), search.labels_)
    assert_array_equal(search.transform(X), search.best_estimator_.transform(X))
    assert not hasattr(search, "predict_proba")
    assert not hasattr(make_selector(DBSCAN()), "predict")
    search.set_params(refit=False).fit(X)
    assert not any(
        hasattr(search, a) for a in ("labels_", "best_estimator_", "predict")
    )


@pytest.mark.parametrize("library", [pd, pl])
def test_dataframe_input_and_output(make_selector, blobs, library):
    X = library.DataFrame({"a": blobs[0][:, 0], "b": blobs[0][:, 1]})
    search = make_selector().set_output(transform=library.__name__)
    out = clone(search).fit_transform(X)
    assert isinstance(out, library.DataFrame)
    assert list(out.columns) == search.fit(X).get_feature_names_out().tolist()
    # scikit-learn 1.6 cannot read the column names of polars 2.
    if library.__name__ == "pandas" or hasattr(KMeans().fit(X), "feature_names_in_"):
        assert search.feature_names_in_.tolist() == ["a", "b"]


def test_text_pipeline(make_selector):
    rng = np.random.default_rng(0)
    texts = [
        " ".join(f"w{10 * (i % 3) + w}" for w in rng.integers(12, size=25))
        for i in range(240)
    ]
    model = make_pipeline(TfidfVectorizer(), KMeans(n_init=3))
    grid = {"tfidfvectorizer__binary": [True, False], "kmeans__n_clusters": range(1, 6)}
    assert make_selector(model, grid).fit(texts).best_params_["kmeans__n_clusters"] == 3


def test_encoder_is_fitted_on_rare_category(make_selector, blobs):
    X = pd.DataFrame(blobs[0], columns=["a", "b"]).assign(
        kind=["rare"] + ["usual"] * 179
    )
    columns = make_column_transformer(
        (OneHotEncoder(), ["kind"]), ("passthrough", ["a", "b"])
    )
    model = make_pipeline(columns, KMeans())
    search = make_selector(model, {"kmeans__n_clusters": [2, 3, 4]}, n_splits=5).fit(X)
    assert search.best_params_ == {"kmeans__n_clusters": 3}


def test_grid_over_preprocessing(make_selector, blobs):
    noise = np.random.default_rng(0).normal(size=(180, 1))
    X = np.hstack([blobs[0], 1000 * noise])
    model = Pipeline([("scale", None), ("cluster", KMeans())])
    grid = {
        "scale": ["passthrough", StandardScaler()],
        "cluster": [KMeans(3, n_init=3), GaussianMixture(2)],
    }
    search = make_selector(model, grid).fit(X)
    assert isinstance(search.best_params_["scale"], StandardScaler)
    assert isinstance(search.best_params_["cluster"], KMeans)
    assert not hasattr(grid["cluster"][0], "labels_")


def test_replicate_uses_preprocessing_fitted_on_x(make_selector, blobs):
    X, _ = blobs
    inputs = []

    class RecordingKMeans(KMeans):
        def fit(self, X, y=None):
            inputs.append(X)
            return super().fit(X)

    pipeline = make_pipeline(StandardScaler(), RecordingKMeans(3))
    search = make_selector(pipeline, n_splits=1, refit=False).fit(X, replicate=X + 100)
    first, second = inputs
    assert_allclose(second - first, np.tile(100 / X.std(axis=0), (len(first), 1)))
    assert search.n_basins_ is None


@pytest.mark.parametrize(
    "container", [np.array, list, pd.Series, pd.DataFrame, pl.Series]
)
@pytest.mark.parametrize("in_pipeline", [False, True])
@pytest.mark.parametrize("routing", [False, True])
def test_fit_params_are_sliced_by_row(
    make_selector, blobs, container, in_pipeline, routing
):
    X, y = blobs
    with sklearn.config_context(enable_metadata_routing=routing):
        model = (
            EvidenceCheckingKMeans(3).set_fit_request(evidence=True)
            if routing
            else EvidenceCheckingKMeans(3)
        )
        model = make_pipeline(StandardScaler(), model) if in_pipeline else model
        name = (
            "evidencecheckingkmeans__evidence"
            if in_pipeline and not routing
            else "evidence"
        )
        search = make_selector(model, n_splits=1).fit(
            X, y, **{name: container(X[:, 0])}
        )
    assert search.best_capacity_ > 1.5


def test_pipeline_routes_replicate(make_selector, blobs):
    X, _ = blobs
    with sklearn.config_context(enable_metadata_routing=True):
        model = make_pipeline(
            StandardScaler(), make_selector(KMeans(3)), transform_input=["replicate"]
        )
        model.fit(X, replicate=X[:, ::-1])
    assert model[-1].n_basins_ is None
    assert model[-1].best_capacity_ > 1.5


def test_network_is_trained_once_per_split(make_selector, blobs, monkeypatch):
    from skorch import NeuralNet

    runs = []
    fit_loop = NeuralNet.fit_loop
    monkeypatch.setattr(
        NeuralNet, "fit_loop", lambda *a, **k: runs.append(1) or fit_loop(*a, **k)
    )
    X, y = blobs
    model = EvidenceTransferClusterer(3, random_state=0)
    clone(model).fit(X, evidence=y % 2)
    per_fit = len(runs)
    search = make_selector(model, {"n_clusters": range(2, 6)}).fit(X, evidence=y % 2)
    assert 0 < len(runs) - per_fit <= per_fit * (search.n_splits + 1)
    assert search.best_params_ == {"n_clusters": 3}
    assert search.best_estimator_.memory is None


@pytest.mark.parametrize("with_replicate", [False, True])
def test_potentials_take_precedence_over_labels(make_selector, blobs, with_replicate):
    class InformativePotentials(BaseEstimator):
        """Its labels are constant; only its potentials separate the clusters."""

        def __init__(self, n_clusters=2):
            self.n_clusters = n_clusters

        def fit(self, X, y=None):
            self.centers_ = (
                KMeans(self.n_clusters, n_init=3, random_state=0)
                .fit(X)
                .cluster_centers_
            )
            self.labels_ = np.zeros(len(X), dtype=int)
            return self

        def predict(self, X):
            return np.zeros(len(X), dtype=int)

        def potentials(self, X):
            return np.abs(X[:, None] - self.centers_).sum(axis=2)

    X, y = blobs
    centers = np.array([[0, 0], [9, 0], [0, 9]])
    replicate = np.random.default_rng(1).normal(centers[y]) if with_replicate else None
    search = make_selector(InformativePotentials(), KS).fit(X, replicate=replicate)
    assert search.best_params_ == {"n_clusters": 3}
    assert search.best_capacity_ == pytest.approx(np.log2(3), abs=0.05)


def test_agreement_protocol(make_selector):
    seeds = []

    class Plateau(BaseEstimator):
        def __init__(self, size=1):
            self.size = size

        def agreement(self, X, replicate=None, *, random_state=None):
            seeds.append(random_state)
            bits = min(self.size, 3) + 0.01 * self.size
            return Agreement(lambda beta: bits - np.log(beta) ** 2, size=self.size)

    search = make_selector(Plateau(), {"size": range(1, 6)}, refit=False).fit(
        [["any"], ["thing"]]
    )
    assert search.best_params_ == {"size": 3}
    assert len(set(seeds[:5])) == 1
    assert len(set(seeds)) == 2


@pytest.mark.parametrize(
    ("options", "fit_options", "message"),
    [
        ({"n_splits": 0}, {}, "n_splits"),
        ({"grid": {"k": [1]}}, {}, "Invalid parameter 'k'"),
        ({"estimator": StandardScaler()}, {}, "Cannot score StandardScaler"),
        ({"estimator": [KMeans(), DBSCAN()], "grid": [KS]}, {}, "2 estimators and 1"),
        ({"estimator": [KMeans(), PCA()]}, {}, "not on the clusterers' scale"),
        ({}, {"replicate": np.ones((7, 2))}, "same 180 objects"),
        ({}, {"replicate": np.full((180, 2), np.nan)}, "contains NaN"),
        ({"estimator": PCA(1)}, {"replicate": np.ones((180, 3))}, "X's shape"),
        ({}, {"sample_weight": np.ones(144)}, "144 rows, but X has 180"),
        (
            {"estimator": make_pipeline(EvidenceCheckingKMeans())},
            {"evidence": 1},
            "STEP__evidence",
        ),
    ],
)
def test_invalid_input_raises(make_selector, blobs, options, fit_options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make_selector(**options).fit(blobs[0], **fit_options)


def test_reordered_replicate_raises(make_selector, blobs):
    X = pd.DataFrame(blobs[0])
    with pytest.raises(ValueError, match="another order"):
        make_selector().fit(X, replicate=X[::-1])


def test_failed_fit_preserves_fitted_state(make_selector, blobs):
    search = make_selector().fit(blobs[0])
    with pytest.raises(ValueError, match="infinity"):
        search.fit(np.full((30, 5), np.inf))
    assert search.n_features_in_ == 2
    assert_array_equal(search.predict(blobs[0]), search.labels_)


def test_verbose_shows_progress_bar(make_selector, blobs, capsys):
    make_selector().fit(blobs[0])
    assert not "".join(capsys.readouterr())
    make_selector(verbose=1).fit(blobs[0])
    assert "100%" in "".join(capsys.readouterr())


def test_callbacks_receive_every_step(make_selector, blobs):
    task_names = []

    class Recorder(FitCallback):
        def on_fit_task_end(self, estimator, context):
            task_names.append(context.task_name)

    make_selector().set_callbacks(Recorder()).fit(blobs[0])
    # Five candidates on two splits, and the refit.
    assert task_names == ["step"] * 11 + ["fit"]


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_unpicklable_steps(make_selector, blobs, n_jobs):
    X, _ = blobs
    pipeline = make_pipeline(FunctionTransformer(), KMeans())
    functions = [lambda X: X[:, :1], lambda X: 2 * X]
    grid = {"functiontransformer__func": functions, "kmeans__n_clusters": range(1, 6)}
    search = make_selector(pipeline, grid, n_jobs=n_jobs).fit(X)
    assert search.best_params_["functiontransformer__func"] is functions[1]
    assert search.best_params_["kmeans__n_clusters"] == 3


def test_search_as_candidate(make_selector, blobs):
    inner = GridSearchCV(GaussianMixture(), {"covariance_type": ["tied", "diag"]}, cv=2)
    search = make_selector(inner, {"estimator__n_components": range(1, 5)}).fit(
        blobs[0]
    )
    assert search.best_params_ == {"estimator__n_components": 3}
    assert search.cv_results_["size"].tolist() == [1, 2, 3, 4]


def test_selector_as_candidate(make_selector, blobs):
    X, y = blobs
    outer = GridSearchCV(
        make_selector(), {"n_splits": [2, 3]}, scoring="adjusted_rand_score", cv=2
    )
    assert outer.fit(X, y).best_score_ == 1
    assert make_selector(make_selector()).fit(X).labels_.max() == 2


def test_memory_is_subquadratic(make_selector):
    X = np.random.default_rng(0).normal(size=(12_000, 2))
    tracemalloc.start()
    make_selector([KMeans(), NormalizedCut()], {"n_clusters": [1, 2]}, n_splits=1).fit(
        X
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(X) ** 2 / 4


def test_fit_leaves_warning_filters_and_thread_limits_unchanged(make_selector, blobs):
    states = []

    def get_global_state():
        pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
        return list(warnings.filters), [pool["num_threads"] for pool in pools]

    class RecordingClusterer(ClusterMixin, BaseEstimator):
        def fit(self, X, y=None):
            states.append((id(warnings.filters), get_global_state()))
            self.labels_ = (X[:, 0] > 4.5).astype(int)
            return self

    # Another thread sees whatever is in effect during a candidate's fit.
    with threadpool_limits(2):
        expected = id(warnings.filters), get_global_state()
        make_selector(RecordingClusterer(), refit=False).fit(blobs[0])
        assert states == [expected] * 2
        with joblib.parallel_config(backend="threading"):
            make_selector(RecordingClusterer(), n_jobs=2, refit=False).fit(blobs[0])
        assert [state for _, state in states] == [expected[1]] * 4


def test_fit_imports_neither_torch_nor_numba():
    script = """
import sys
from sklearn.datasets import load_iris
from sklearn_evitram import ApproximationCapacitySelector, NormalizedCut
grid = {"n_clusters": [1, 2, 3, 4]}
ApproximationCapacitySelector(NormalizedCut(), grid, n_splits=1).fit(load_iris().data)
assert not {"torch", "numba"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
