"""Independence from torch's ambient state, and preservation of it."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_equal
from torch import nn

from sklearn_evitram.nn import (
    _probe,
    apply_module,
    build_autoencoder,
    compute_variational_bound,
    extract_module_features,
    isolate_torch_state,
)


class StochasticAutoencoder(nn.Module):
    def __init__(self, n_features, latent_dim):
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Linear(n_features, 16),
            nn.BatchNorm1d(16),
            nn.Dropout(0.1),
            nn.Linear(16, latent_dim),
        )
        self.decoder = nn.Linear(latent_dim, n_features)


@contextmanager
def set_default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


CONTEXTS = {
    "autocast": partial(torch.autocast, "cpu"),
    "inference_mode": torch.inference_mode,
    "no_grad": torch.no_grad,
    "float64": partial(set_default_dtype, torch.float64),
    "bfloat16": partial(set_default_dtype, torch.bfloat16),
    "default_device": partial(torch.device, "meta"),
}


@pytest.fixture(params=CONTEXTS)
def context(request):
    return CONTEXTS[request.param]()


def get_torch_state():
    return (
        torch.is_autocast_enabled("cpu"),
        torch.is_inference_mode_enabled(),
        torch.is_grad_enabled(),
        torch.get_default_dtype(),
        torch.get_default_device(),
        torch.backends.cudnn.deterministic,
        torch.get_rng_state().tolist(),
        torch.cuda.get_rng_state().tolist() if torch.cuda.is_available() else None,
    )


@pytest.mark.parametrize("module", [None, StochasticAutoencoder])
def test_training_is_independent_of_context(train, inputs, context, module):
    def compute_latent():
        weights, _ = train(module)
        return apply_module(
            build_autoencoder(module, 16, 3, 16, weights).encoder, inputs
        )

    expected = compute_latent()
    with context:
        state = get_torch_state()
        assert_equal(compute_latent(), expected)
        assert get_torch_state() == state


@pytest.mark.parametrize("shape", [(2, 1), (1, 2)])
def test_variational_bound_is_independent_of_context(
    inputs, context, shape, monkeypatch
):
    monkeypatch.setattr(_probe, "CHECKPOINT_STEPS", (4, 8))
    features = inputs[:, :2].reshape(300, *shape)
    compute = partial(
        compute_variational_bound, features, features, np.arange(300) % 3, 0
    )
    expected = compute()
    with context:
        assert_equal(compute(), expected)
    assert expected.max() > 0


def test_module_features_are_independent_of_context(inputs, context):
    module = build_autoencoder(None, 16, 3, 16)
    expected = module.encoder(torch.tensor(inputs)).detach().numpy()
    with context:
        assert_equal(extract_module_features(module, inputs), expected)


def test_isolation_does_not_affect_other_threads():
    with set_default_dtype(torch.float64), isolate_torch_state():
        assert torch.zeros(1).dtype == torch.float32
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(torch.zeros, 1).result().dtype == torch.float64


@pytest.mark.parametrize("module", [None, StochasticAutoencoder])
def test_seed_fixes_weights_in_threads(train, device, module):
    def compute_weights(seed):
        weights, _ = train(module, seed=seed, device=device)
        return np.concatenate([value.ravel() for value in weights.values()])

    state, expected = get_torch_state(), compute_weights(0)
    with ThreadPoolExecutor(3) as pool:
        first, other, second = pool.map(compute_weights, [0, 1, 0])
    assert_equal(first, expected)
    assert_equal(second, expected)
    assert not np.array_equal(other, expected)
    assert get_torch_state() == state
