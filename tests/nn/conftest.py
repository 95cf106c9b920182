import numpy as np
import pytest
import torch

from sklearn_evitram.nn import build_autoencoder, train_autoencoder


@pytest.fixture(params=["cpu", "cuda", "mps"])
def device(request):
    if not torch.get_device_module(request.param).is_available():
        pytest.skip(f"needs a {request.param} device")
    return request.param


@pytest.fixture
def inputs():
    """300 rows of 16 features around three centers, in the order 0, 1, 2, 0, ..."""
    rng = np.random.default_rng(0)
    centers = rng.normal(size=(3, 16))[np.arange(300) % 3]
    return rng.normal(centers, 0.2).astype(np.float32)


@pytest.fixture
def target():
    """The one-hot center of each row of `inputs`, unknown in the first 30 rows."""
    return np.eye(3, dtype=np.float32)[np.arange(300) % 3] * (np.c_[:300] >= 30)


@pytest.fixture
def train(inputs, target):
    """Build and train a small autoencoder; return its weights and history."""

    def train(module=None, inputs=inputs, targets=(target,), seed=0, **options):
        defaults = {
            "prepare": np.asarray,
            "evidence_weight": 1.0,
            "encode_evidence": False,
            "corruption": "gaussian",
            "uses_global_generator": module is not None,
            "n_steps": 10,
            "device": "cpu",
            "net_params": {"batch_size": 32},
        }
        autoencoder = build_autoencoder(module, inputs.shape[1], 3, 16, seed=seed)
        options = {**defaults, **options}
        return train_autoencoder(autoencoder, inputs, targets, seed=seed, **options)

    return train
