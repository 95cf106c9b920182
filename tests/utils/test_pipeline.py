import numpy as np
import pytest
from sklearn import config_context
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline

from sklearn_evitram._utils.pipeline import (
    clone_with_defaults,
    get_final_step,
    iter_fitted_steps,
    iter_pipeline_steps,
    split_fit_params,
)


@pytest.fixture
def pipeline():
    inner = Pipeline([("skip", "passthrough"), ("kmeans", KMeans(2))])
    return Pipeline([("pca", PCA(random_state=5)), ("none", None), ("inner", inner)])


def test_iter_pipeline_steps(pipeline):
    assert list(iter_pipeline_steps(pipeline)) == [
        ("pca__", pipeline[0]),
        ("inner__kmeans__", get_final_step(pipeline)),
    ]


def test_iter_fitted_steps_unwraps_nested_searches(pipeline):
    search = GridSearchCV(pipeline, {"pca__n_components": [1]}, cv=2)
    outer = Pipeline([("search", search)]).fit(np.random.default_rng(0).random((8, 2)))
    pca, kmeans = iter_fitted_steps(outer)
    assert (pca.n_components_, kmeans.n_features_in_) == (1, 1)


def test_clone_with_defaults_preserves_set_values(pipeline):
    seeded = clone_with_defaults(pipeline, random_state=7)
    assert (seeded[0].random_state, get_final_step(seeded).random_state) == (5, 7)
    assert get_final_step(pipeline).random_state is None


def test_split_fit_params(pipeline):
    kmeans = get_final_step(pipeline)
    expected = [(pipeline[0], {}), (kmeans, {"sample_weight": 1})]
    assert split_fit_params(pipeline, {"inner__kmeans__sample_weight": 1}) == expected
    with pytest.raises(ValueError, match="STEP__sample_weight"):
        split_fit_params(pipeline, {"sample_weight": 1})
    with config_context(enable_metadata_routing=True):
        kmeans.set_fit_request(sample_weight=True)
        assert split_fit_params(pipeline, {"sample_weight": 1}) == expected
