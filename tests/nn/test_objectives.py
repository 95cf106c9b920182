"""The losses, explicit gradients, corruption and optimizer against oracles."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from sklearn.metrics import log_loss
from torch import nn
from torch.testing import assert_close

from sklearn_evitram.nn import _dense_objective, build_autoencoder, resolve_device
from sklearn_evitram.nn._dense_objective import DenseTransferObjective
from sklearn_evitram.nn._objectives import Corruption, TransferObjective
from sklearn_evitram.nn._optimizer import FusedAdamW


def make_objective(objective_class, head_widths, device="cpu"):
    return objective_class(
        build_autoencoder(None, 16, 3, 32),
        16,
        head_widths,
        evidence_weight=0.7,
        corruption="gaussian",
        prepare=None,
        seed=0,
        device=resolve_device(device),
    )


def test_transfer_loss_ignores_unknown_rows(inputs, target):
    objective = make_objective(TransferObjective, [3])
    objective.corrupt = torch.clone
    batch = [torch.tensor(inputs), torch.tensor(target)]
    with torch.no_grad():
        losses = objective(batch, nn.MSELoss())
        decoder = objective.autoencoder.decoder
        hidden = decoder[:-1](objective.autoencoder.encoder(batch[0]))
        error = np.mean((decoder[-1](hidden).numpy() - inputs) ** 2)
        probabilities = objective.heads[0](hidden).softmax(1).numpy()
    expected = error + 0.7 * log_loss(target[30:], probabilities[30:])
    assert losses["train_loss"].item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("source_count", [0, 1, 3])
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.05)]
)
def test_explicit_gradients_match_autograd(
    inputs, target, device, monkeypatch, source_count, dtype, tolerance
):
    monkeypatch.setattr(_dense_objective, "get_compute_dtype", lambda device: dtype)
    soft = np.random.default_rng(0).dirichlet(np.ones(5), size=300)
    tables = [inputs, target, soft, np.zeros((300, 2))][: 1 + source_count]
    batch = [
        torch.tensor(table, dtype=torch.float32, device=device) for table in tables
    ]
    widths = [table.shape[1] for table in tables[1:]]
    explicit = make_objective(DenseTransferObjective, widths, device)
    automatic = make_objective(TransferObjective, widths, device)
    assert_close(
        explicit.compute_gradients(batch, nn.MSELoss()),
        automatic.compute_gradients(batch, nn.MSELoss()),
        rtol=tolerance,
        atol=0,
    )
    for actual, expected in zip(
        explicit.parameters(), automatic.parameters(), strict=True
    ):
        assert (actual.grad - expected.grad).norm() <= tolerance * expected.grad.norm()


@pytest.mark.parametrize(("kind", "deviation"), [("gaussian", 0.6), ("dropout", 0.5)])
def test_corruption_is_unbiased_and_uncorrelated(kind, deviation):
    corrupt = Corruption(kind, 0.6, 8, torch.Generator().manual_seed(0))
    ones = torch.ones(4, 8)
    noise = torch.stack([corrupt(ones).flatten() - 1 for _ in range(2000)]).numpy()
    assert np.abs(noise.mean(axis=0)).max() < 0.05
    assert noise.std() == pytest.approx(deviation, rel=0.02)
    consecutive_steps = np.hstack([noise[1:], noise[:-1]])
    assert np.abs(np.corrcoef(consecutive_steps.T) - np.eye(64)).max() < 0.12


def test_fused_adamw_matches_torch(inputs, device):
    actual = build_autoencoder(None, 16, 3, 100).encoder.to(device)
    expected = deepcopy(actual)
    for module, optimizer_class in [
        (actual, FusedAdamW),
        (expected, torch.optim.AdamW),
    ]:
        optimizer = optimizer_class(module.parameters(), lr=0.01, betas=(0.8, 0.9))
        for batch in torch.tensor(inputs, device=device).split(60):
            optimizer.zero_grad()
            module(batch).square().mean().backward()
            optimizer.step()
    assert_close(actual.state_dict(), expected.state_dict(), atol=1e-4, rtol=0)
