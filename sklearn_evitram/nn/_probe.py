"""Bound mutual information from below with small held-out classifiers.

For any classifier q, I(Z; Y) >= E[log q(y | z) - log p(y)], the variational bound.
Many probes, one for each fold and group of features, train as one module.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from skorch.callbacks import Callback
from torch import nn

from ._batches import Batch
from ._objectives import Losses, Objective
from ._optimizer import FusedAdamW
from ._state import CPU, isolate_torch_state
from ._training import train_objective

N_FOLDS = 4
BATCH_SIZE = 64
# A probe is scored at each of these steps, with its logits scaled by each factor.
CHECKPOINT_STEPS = (8, 20, 50, 120, 300)
SHRINKAGE_FACTORS = (0.6, 0.8, 1.0)
# The weight of the group lasso that removes irrelevant inputs, times sqrt(n_samples).
GROUP_LASSO_WEIGHT = 0.1
# A probe of pure noise can gain this many nats by chance, summed over all rows.
MAX_CHANCE_GAIN = 8
# Held-out rows are scored in chunks of this many activations, which stay in cache.
MAX_CHUNK_ACTIVATIONS = 2**19


class LinearProbes(Objective):
    """A stack of independent linear classifiers that correct the class prior."""

    learning_rate = 0.2

    def __init__(self, n_groups: int, width: int, prior: np.ndarray) -> None:
        super().__init__()
        self.output = nn.Parameter(torch.zeros(N_FOLDS, n_groups, len(prior), width))
        self.offset = nn.Parameter(torch.zeros(N_FOLDS, n_groups, len(prior), 1))
        self.log_prior = torch.from_numpy(np.log(prior)).float()
        folds = torch.arange(N_FOLDS)
        self.training_folds = (folds + folds[1:, None]) % N_FOLDS

    def compute_hidden(self, Z: torch.Tensor) -> torch.Tensor:
        return Z

    def compute_penalty(self) -> torch.Tensor | float:
        return 0.0

    def compute_logits(self, Z: torch.Tensor) -> torch.Tensor:
        """Map (rows, folds, groups, width) to (folds, groups, classes, rows).

        The logits are relative to the log prior.
        """
        hidden = self.compute_hidden(Z.permute(1, 2, 3, 0).contiguous())
        return self.output @ hidden + self.offset

    def compute_gain(self, logits: torch.Tensor, classes: torch.Tensor) -> torch.Tensor:
        """Sum log q(y | z) - log p(y) over rows, for each fold and group."""
        log_q = (logits + self.log_prior[:, None]).log_softmax(dim=2)
        index = classes.T.long()[:, None, None].expand(-1, log_q.shape[1], -1, -1)
        return (log_q.gather(2, index) - self.log_prior[index]).sum(dim=(2, 3))

    def forward(self, batch: Batch, criterion: nn.Module) -> Losses:
        Z, classes = (table[:, self.training_folds].flatten(0, 1) for table in batch)
        gain = self.compute_gain(self.compute_logits(Z), classes).sum() / len(Z)
        return {"train_loss": self.compute_penalty() - gain}


class UnivariateProbes(LinearProbes):
    """Probes of one feature each, through tanh units of several slopes."""

    learning_rate = 0.05

    def __init__(self, n_groups: int, prior: np.ndarray, n_units: int = 32) -> None:
        super().__init__(n_groups, n_units, prior)
        slope = 2.5 ** (1 + torch.arange(n_units).float() % 4)[:, None]
        shift = slope * torch.linspace(-1.7, 1.7, n_units)[:, None]
        self.slope = nn.Parameter(slope.repeat(N_FOLDS, n_groups, 1, 1))
        self.shift = nn.Parameter(shift.repeat(N_FOLDS, n_groups, 1, 1))

    def compute_hidden(self, Z: torch.Tensor) -> torch.Tensor:
        return self.shift.addcmul(self.slope, Z).tanh()


class MultivariateProbes(LinearProbes):
    """Probes of several features, with one ReLU layer under a group lasso."""

    learning_rate = 0.04

    def __init__(
        self, shape: tuple[int, ...], prior: np.ndarray, seed: int, n_units: int = 64
    ) -> None:
        n_samples, n_groups, width = shape
        super().__init__(n_groups, n_units, prior)
        generator = torch.Generator().manual_seed(seed)
        draws = torch.randn(N_FOLDS, n_groups, n_units, width + 1, generator=generator)
        self.weight = nn.Parameter(draws[..., 1:] / width**0.5)
        self.bias = nn.Parameter(draws[..., :1] / 2)
        self.penalty_weight = GROUP_LASSO_WEIGHT / n_samples**0.5

    def compute_hidden(self, Z: torch.Tensor) -> torch.Tensor:
        return (self.weight @ Z + self.bias).relu()

    def compute_penalty(self) -> torch.Tensor:
        return self.penalty_weight * self.weight.norm(dim=2).sum()


class _CheckpointHook(Callback):
    """Call `hook` after each of `CHECKPOINT_STEPS`."""

    def __init__(self, hook: Callable[[], None]) -> None:
        self.hook = hook
        self.step = 0

    def on_batch_end(self, net: Any, **kwargs: Any) -> None:
        self.step += 1
        if self.step in CHECKPOINT_STEPS:
            self.hook()


@isolate_torch_state()
def compute_variational_bound(
    values: np.ndarray, ranks: np.ndarray, classes: np.ndarray, seed: int
) -> np.ndarray:
    """Bound the information that each group of features holds on the classes, in nats.

    `values` and `ranks` are two float32 views of the features, of unit variance and of
    shape (n_samples, n_groups, width). A linear probe of the values needs the fewest
    rows where it suffices, and a network on the ranks covers the other cases.
    """
    folds = _make_stratified_folds(classes, seed)
    prior = np.bincount(classes) / len(classes)
    _, n_groups, width = values.shape
    linear = LinearProbes(n_groups, width, prior)
    nonlinear = (
        UnivariateProbes(n_groups, prior)
        if width == 1
        else MultivariateProbes(ranks.shape, prior, seed)
    )
    gains = np.array(
        _train_and_score(linear, values[folds], classes[folds], seed)
        + _train_and_score(nonlinear, ranks[folds], classes[folds], seed)
    )
    # The other folds select each fold's candidate; a plain maximum would be biased.
    best = (gains.sum(axis=1, keepdims=True) - gains).argmax(axis=0, keepdims=True)
    bounds = np.take_along_axis(gains, best, axis=0)[0].mean(axis=0)
    return np.where(bounds * folds.size < MAX_CHANCE_GAIN, 0, bounds)


def _make_stratified_folds(classes: np.ndarray, seed: int) -> np.ndarray:
    """Return row indices in N_FOLDS columns; up to N_FOLDS - 1 rows are dropped."""
    rng = np.random.default_rng(seed)
    rows = rng.permutation(len(classes))[len(classes) % N_FOLDS :]
    folds = rows[np.argsort(classes[rows], kind="stable")].reshape(-1, N_FOLDS)
    return rng.permuted(folds, axis=0)


def _train_and_score(
    probes: LinearProbes, Z: np.ndarray, classes: np.ndarray, seed: int
) -> list[np.ndarray]:
    """Return a held-out (folds, groups) table for each checkpoint and shrinkage."""
    gains: list[np.ndarray] = []
    row_activations = Z[0].size + probes.output.numel() // 4
    chunk_size = max(1, MAX_CHUNK_ACTIVATIONS // row_activations)
    chunks = [torch.from_numpy(table).split(chunk_size) for table in (Z, classes)]

    @torch.no_grad()
    def record_gains() -> None:
        total = np.zeros((len(SHRINKAGE_FACTORS), *Z.shape[1:3]))
        for rows, labels in zip(*chunks, strict=True):
            logits = probes.compute_logits(rows)
            for index, factor in enumerate(SHRINKAGE_FACTORS):
                total[index] += probes.compute_gain(factor * logits, labels).numpy()
        gains.extend(total / len(Z))

    train_objective(
        probes,
        [Z, classes],
        # One weight per class converges early.
        n_steps=CHECKPOINT_STEPS[-1 if probes.output.shape[-1] > 1 else -2],
        seed=seed,
        device=CPU,
        net_params={
            "lr": probes.learning_rate,
            "batch_size": BATCH_SIZE,
            "optimizer": FusedAdamW,
            "optimizer__betas": (0.9, 0.95),
            "callbacks": [("checkpoint_hook", _CheckpointHook(record_gains))],
        },
    )
    return gains
