"""CUDA graph replay against eager steps."""

from unittest.mock import patch

import pytest
import torch
from numpy.testing import assert_allclose, assert_equal
from skorch.callbacks import Callback
from torch import nn

from sklearn_evitram.nn import ConvAutoencoder, DenseAutoencoder, MNISTAutoencoder
from sklearn_evitram.nn._cuda_graph import has_static_layers

requires_cuda = pytest.mark.skipif(
    not torch.cuda.is_available(), reason="needs a cuda device"
)
FUSED_SGD = {
    "optimizer": torch.optim.SGD,
    "optimizer__fused": True,
    "optimizer__momentum": 0.9,
    "lr": 0.05,
}


class HostSynchronizingLayer(nn.Module):
    def forward(self, inputs):
        return inputs / inputs.abs().max().item()


def make_synchronizing_autoencoder(n_features, latent_dim):
    autoencoder = DenseAutoencoder(n_features, latent_dim, hidden=[8])
    autoencoder.encoder.append(HostSynchronizingLayer())
    return autoencoder


def count_replays(train, *args, **options):
    """Return the result of `train` on CUDA, and its number of graph replays."""
    graph = torch.cuda.CUDAGraph
    with patch.object(
        graph, "replay", autospec=True, side_effect=graph.replay
    ) as replay:
        return train(*args, device="cuda", **options), replay.call_count


def test_has_static_layers():
    assert has_static_layers(MNISTAutoencoder(784, 10).encoder)
    assert not has_static_layers(nn.Sequential(HostSynchronizingLayer()))
    assert not has_static_layers(nn.BatchNorm1d(2, momentum=None))
    hooked = nn.ReLU()
    hooked.register_forward_hook(print)
    assert not has_static_layers(hooked)


@requires_cuda
@pytest.mark.parametrize("module", [None, ConvAutoencoder])
@pytest.mark.parametrize("net_params", [{}, FUSED_SGD])
def test_replay_matches_eager_steps(train, module, net_params):
    (weights, history), replay_count = count_replays(
        train, module, net_params=net_params
    )
    assert replay_count == 9
    eager_params = {**net_params, "callbacks": [Callback()]}
    (expected, expected_history), replay_count = count_replays(
        train, module, net_params=eager_params
    )
    assert replay_count == 0
    for name in weights:
        assert_allclose(weights[name], expected[name], atol=1e-3)
    for name in ("train_loss", "reconstruction_loss", "evidence_loss"):
        assert history[0][name] == pytest.approx(expected_history[0][name], rel=1e-3)


@requires_cuda
@pytest.mark.parametrize(
    ("module", "net_params"),
    [
        (make_synchronizing_autoencoder, {}),
        (None, {"optimizer": torch.optim.Adagrad}),
        (None, {"optimizer__weight_decay": 0.0}),
    ],
)
def test_uncapturable_training_runs_eagerly(train, module, net_params):
    (_, history), replay_count = count_replays(
        train, module, n_steps=100, net_params=net_params
    )
    assert replay_count == 0
    assert history[1]["train_loss"] < history[0]["train_loss"]


@requires_cuda
def test_convolutional_training_repeats_under_autocast(train):
    images = torch.randn(300, 784, generator=torch.Generator().manual_seed(0))
    expected, _ = train(MNISTAutoencoder, images, device="cuda")
    with torch.autocast("cuda"), torch.device("cuda"):
        weights, _ = train(MNISTAutoencoder, images, device="cuda")
    assert_equal(weights, expected)
