"""What `encoder=` accepts, and when it is fitted."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.cluster import AgglomerativeClustering
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler
from sklearn.utils import estimator_checks
from skorch import NeuralNetClassifier, NeuralNetRegressor
from torch import nn

from sklearn_evitram import EvidenceTransferClusterer, RelevanceScorer
from sklearn_evitram.relevance._encoders import find_clusterer

X, Y = load_iris(return_X_y=True)
X.flags.writeable = False


class Autoencoder(nn.Module):
    def __init__(self, n_outputs=4):
        super().__init__()
        self.encoder = nn.Sequential(nn.Dropout(), nn.Linear(4, 2))
        self.decoder = nn.Linear(2, n_outputs)

    def forward(self, X):
        return self.decoder(self.encoder(X))


def apply_linear(layer):
    return X @ layer.weight.detach().numpy().T + layer.bias.detach().numpy()


def make_scorer(encoder):
    return RelevanceScorer("f_test", encoder=encoder, n_features_to_select=1.0)


def test_fitted_encoder_is_preserved_by_clone():
    encoder = make_pipeline(StandardScaler(), PCA(2), Normalizer()).fit(X[:60])
    expected = encoder.transform(X)
    scorer = clone(make_pipeline(make_scorer(encoder)))[0]
    scorer.set_params(**scorer.get_params())
    assert_array_equal(scorer.fit_transform(X, Y), expected)
    assert_array_equal(scorer.scores_, make_scorer(None).fit(expected, Y).scores_)
    assert_array_equal(pickle.loads(pickle.dumps(scorer)).transform(X), expected)
    assert not hasattr(clone(scorer), "scores_")
    with pytest.raises(ValueError, match="no effect"):
        scorer.set_params(encoder__pca__n_components=1)


@pytest.mark.parametrize("routing", [False, True])
def test_unfitted_encoder_receives_evidence(routing):
    clusterer = EvidenceTransferClusterer(3, max_steps=10, random_state=0)
    encoder = make_pipeline(StandardScaler(), "passthrough", make_pipeline(clusterer))
    with config_context(enable_metadata_routing=routing):
        scorer = make_scorer(encoder).fit(X, Y, evidence=Y == 0)
        make_scorer(PCA()).fit(X, evidence=Y)
    assert not hasattr(clusterer, "labels_")
    scaled = StandardScaler().fit_transform(X)
    assert_allclose(
        scorer.transform(X), clusterer.fit_transform(scaled, evidence=Y == 0)
    )


def make_search(estimator):
    return GridSearchCV(estimator, {}, cv=2, scoring=lambda *args, **kwargs: 0)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize(
    "wrap",
    [
        make_search,
        lambda model: make_search(make_pipeline(Normalizer(), model)),
        lambda model: make_pipeline(Normalizer(), make_search(make_search(model))),
    ],
)
def test_search_encoder_receives_evidence(wrap, routing):
    clusterer = EvidenceTransferClusterer(3, latent_dim=2, max_steps=2, random_state=0)
    with config_context(enable_metadata_routing=routing):
        scorer = make_scorer(wrap(clusterer)).fit(X, evidence=Y)
    assert len(find_clusterer(scorer.encoder_).evidence_weights_) == 1
    assert scorer.transform(X).shape == (len(X), 2)


@pytest.mark.parametrize(
    "encoder", [nn.Linear(4, 2), NeuralNetRegressor(Autoencoder, verbose=0)]
)
def test_module_encoder_checks_feature_names(encoder):
    table = pd.DataFrame(X, columns=list("abcd"))
    scorer = make_scorer(encoder).fit(table, Y)
    assert scorer.transform(table).shape == (len(X), 2)
    with pytest.raises(ValueError, match="same order"):
        scorer.transform(table[list("dcba")])


def test_encoder_that_selects_by_name_accepts_reordered_columns():
    table = pd.DataFrame(X, columns=list("abcd"))
    scorer = make_scorer(make_column_transformer(("passthrough", ["a"]))).fit(table, Y)
    assert_array_equal(scorer.transform(table[list("dcba")]), X[:, :1])


def test_encoder_accepts_text():
    texts = ["red apple", "green apple", "red car", "green car"] * 5
    scorer = RelevanceScorer(encoder=TfidfVectorizer()).fit(texts, [0, 0, 1, 1] * 5)
    assert list(scorer.get_feature_names_out()) == ["latent0", "latent1"]
    assert_array_equal(scorer.transform(["car"]).toarray(), [[0, 1]])


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_module_encoder_uses_eval_mode(container):
    module = Autoencoder()
    latent = clone(make_scorer(module)).fit_transform(container(X), Y)
    assert_allclose(latent, apply_linear(module.encoder[1]), atol=1e-5)
    assert module.training


def test_module_without_encoder_attribute():
    layer = nn.Linear(4, 3).double()
    assert_allclose(make_scorer(layer).fit_transform(X, Y), apply_linear(layer))


@pytest.mark.parametrize(
    "net",
    [
        NeuralNetRegressor(Autoencoder),
        NeuralNetClassifier(
            Autoencoder, module__n_outputs=3, criterion=nn.CrossEntropyLoss
        ),
    ],
)
def test_skorch_encoder_is_fitted_once(net):
    net.set_params(max_epochs=1, verbose=0)
    fitted = make_scorer(net).fit(X, Y).encoder_
    expected = apply_linear(fitted.module_.encoder[1])
    assert_allclose(clone(make_scorer(fitted)).fit_transform(X, Y), expected, atol=1e-5)
    assert not net.initialized_


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        (AgglomerativeClustering(), "no transform"),
        (nn.Linear(5, 2), r"shape \(150, 4\)"),
        (nn.GRU(4, 2), "returns a tuple"),
        (nn.Threshold(5, torch.nan), "latent features contains NaN"),
    ],
)
def test_invalid_encoder_raises(encoder, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make_scorer(encoder).fit(X, Y)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
    ],
)
def test_encoder_feature_names(check):
    check("RelevanceScorer", RelevanceScorer(encoder=PCA()))
