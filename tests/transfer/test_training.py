"""Modules, skorch options, failures and reproducibility."""

import pickle
import random
from functools import partial

import numpy as np
import pytest
import torch
from joblib import Parallel, delayed
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import DBSCAN, AgglomerativeClustering, KMeans
from sklearn.datasets import load_digits, make_blobs
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score, r2_score
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from skorch.callbacks import Callback, EarlyStopping
from torch import nn

from sklearn_evitram.nn import ConvAutoencoder, DenseAutoencoder


class BatchNormAutoencoder(nn.Module):
    def __init__(self, n_features=4, latent_dim=3):
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Linear(n_features, 16),
            nn.BatchNorm1d(16),
            nn.Dropout(0.1),
            nn.Linear(16, latent_dim),
        )
        self.decoder = nn.Linear(latent_dim, n_features)


class Interrupt(Callback):
    def on_epoch_end(self, net, **kwargs):
        raise KeyboardInterrupt


def test_published_configuration(make_forced_model, grid):
    model = make_forced_model(
        module=partial(DenseAutoencoder, hidden=(32, 32)),
        latent_dim=10,
        corruption="dropout",
        screen_evidence=False,
        encode_evidence=True,
        assign_labels="kmeans",
        max_steps=300,
    ).fit(grid.X, evidence=np.c_[grid.both, np.arange(320) % 2])
    assert_array_equal(model.evidence_weights_, [1, 1, 1])
    losses = [e["evidence_loss"] for e in model.history_ if e["phase"] == "transfer"]
    assert losses[-1] < losses[0]
    latent = model.transform(grid.X)
    centers = np.array([latent[model.labels_ == c].mean(axis=0) for c in range(4)])
    nearest = np.linalg.norm(latent[:, None] - centers, axis=2).argmin(axis=1)
    assert_array_equal(model.labels_, nearest)


def test_convolutional_module_learns_images(make_forced_model):
    X, y = load_digits(n_class=4, return_X_y=True)
    model = make_forced_model(
        module=ConvAutoencoder, max_steps=100, net_params={"batch_size": 64}
    )
    model.fit(X, evidence=y % 2)
    assert adjusted_rand_score(y, model.labels_) > 0.9
    restored = model.inverse_transform(model.transform(X))
    assert r2_score(X, restored, multioutput="variance_weighted") > 0.5


def test_inverse_transform_restores_units(make_forced_model, grid):
    X = 1000 * grid.X + 5e4
    model = make_forced_model(max_steps=100).fit(X)
    restored = model.inverse_transform(model.transform(X))
    assert r2_score(X, restored, multioutput="variance_weighted") > 0.85


def test_module_instance_is_copied(make_forced_model, grid):
    module = BatchNormAutoencoder()
    before = {name: value.clone() for name, value in module.state_dict().items()}
    model = make_forced_model(module=module).fit(
        grid.X[:257], evidence=grid.first[:257]
    )
    assert model.transform(grid.X[:1]).shape == (1, 3)
    assert len(model.get_feature_names_out()) == 3
    assert all(value.equal(before[name]) for name, value in module.state_dict().items())


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"module": nn.Linear}, "`encoder` and `decoder`"),
        ({"module": BatchNormAutoencoder(9)}, "cannot take rows of 4 features"),
        ({"module": partial(ConvAutoencoder, image_shape=(3, 3))}, "not images"),
        ({"module": "conv"}, "ConvAutoencoder"),
        ({"device": "cuda:99"}, "cannot be used here"),
        ({"assign_labels": "spectral"}, "assign_labels"),
        ({"assign_labels": KMeans(5)}, "in one place"),
        ({"assign_labels": KMeans(3), "n_clusters": 2}, "in one place"),
        ({"n_clusters": "many"}, "n_clusters"),
        ({"evidence_weight": np.nan}, "not finite"),
        ({"n_clusters": 321}, "n_samples=320"),
        ({"max_steps": 0}, "max_steps"),
    ],
)
def test_invalid_parameters_raise(make_forced_model, grid, params, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make_forced_model(**params).fit(grid.X)


@pytest.mark.parametrize(
    ("assign_labels", "n_clusters"),
    [
        ("kmeans", 3),
        (AgglomerativeClustering(), 3),
        (GaussianMixture(3), "auto"),
        ("kmeans", "auto"),
        (make_pipeline(StandardScaler(), KMeans()), 3),
        (DBSCAN(eps=1.5), 2),
    ],
)
def test_assign_labels_accepts_clusterers(make_forced_model, assign_labels, n_clusters):
    X, y = make_blobs(90, centers=[[0, 0], [30, 0], [0, 30]], random_state=0)
    model = make_forced_model(n_clusters=n_clusters, assign_labels=assign_labels).fit(X)
    assert adjusted_rand_score(y, model.labels_) == 1
    assert_array_equal(model.predict(X), model.labels_)
    assert_array_equal(model.predict_proba(X).argmax(axis=1), model.labels_)


def test_noise_labels_are_preserved(make_forced_model, grid):
    model = make_forced_model(assign_labels=DBSCAN(eps=1e-9)).fit(
        grid.X, evidence=grid.first
    )
    assert_array_equal(model.labels_, -1)
    assert_allclose(model.predict_proba(grid.X).sum(axis=1), 1)
    assert model.score(grid.X, evidence=grid.first) == pytest.approx(0)


def test_skorch_optimizers_and_callbacks(make_forced_model, grid):
    shapes = []

    class Watch(Callback):
        def on_epoch_end(self, net, **kwargs):
            shapes.append((type(net.optimizer_), net.encode(grid.X[:5]).shape))

    stop = EarlyStopping(monitor="train_loss", patience=1, threshold=0.99)
    net_params = {"optimizer": torch.optim.SGD, "callbacks": [Watch(), stop]}
    model = make_forced_model(max_steps=500, net_params=net_params).fit(grid.X)
    assert shapes == [(torch.optim.SGD, (5, 32))] * 2
    assert len(model.history_) == 2


@pytest.mark.parametrize(
    ("net_params", "error"),
    [
        ({"optimizer": torch.optim.SGD, "lr": 1e9}, FloatingPointError),
        ({"callbacks": [Interrupt()]}, KeyboardInterrupt),
    ],
)
def test_failed_fit_preserves_fitted_state(make_forced_model, grid, net_params, error):
    model = make_forced_model(net_params=net_params)
    with pytest.raises(error):
        model.fit(grid.X)
    with pytest.raises(NotFittedError):
        model.predict(grid.X)
    labels = model.set_params(net_params=None).fit_predict(grid.X)
    with pytest.raises(error):
        model.set_params(net_params=net_params).fit(grid.X[:, :2])
    assert_array_equal(model.predict(grid.X), labels)


@pytest.mark.parametrize("module", [None, BatchNormAutoencoder])
def test_seed_fixes_result_in_threads(make_forced_model, grid, module):
    def fit(seed):
        model = make_forced_model(module=module, random_state=seed)
        return model.fit(grid.X, evidence=grid.first).predict_proba(grid.X)

    def get_global_states():
        numpy_state = np.random.get_state()  # noqa: NPY002
        return pickle.dumps(
            (random.getstate(), numpy_state, torch.get_rng_state().tolist())
        )

    before, serial = get_global_states(), fit(0)
    threaded = Parallel(3, prefer="threads")(delayed(fit)(seed) for seed in (0, 1, 0))
    assert_array_equal(threaded[0], serial)
    assert_array_equal(threaded[2], serial)
    assert not np.array_equal(threaded[1], serial)
    assert get_global_states() == before


@pytest.mark.parametrize(
    "context",
    [
        partial(torch.autocast, "cpu"),
        torch.inference_mode,
        partial(torch.device, "meta"),
    ],
)
def test_results_ignore_torch_context(make_forced_model, grid, context):
    model = make_forced_model()
    expected = model.fit(grid.X, evidence=grid.both).predict_proba(grid.X)
    torch.set_default_dtype(torch.float64)
    try:
        with context():
            actual = model.fit(grid.X, evidence=grid.both).predict_proba(grid.X)
    finally:
        torch.set_default_dtype(torch.float32)
    assert_array_equal(actual, expected)
