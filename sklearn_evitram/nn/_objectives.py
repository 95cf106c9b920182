"""The losses of evidence transfer, as modules that `train_objective` minimizes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from ._batches import Batch
from ._cuda_graph import has_static_layers
from ._state import SeededInitialization

# In standard deviations of the inputs. Heads learn finer boundaries under less noise.
PRETRAINING_NOISE_SCALE = 0.6
TRANSFER_NOISE_SCALE = 0.3
DROPOUT_RATE = 0.2  # As in Davvetas et al.
# Prime, so that any stride visits every offset; small enough for a CPU's cache.
NOISE_POOL_SIZE = 65_521

type Losses = dict[str, torch.Tensor]


class Objective(nn.Module):
    """A module whose ``forward(batch, criterion)`` returns named scalar losses.

    "train_loss" is minimized. `criterion` is skorch's, and measures reconstruction.
    """

    # Whether a step can be replayed as a CUDA graph.
    is_capturable = False

    def compute_gradients(self, batch: Batch, criterion: nn.Module) -> Losses:
        """Set the gradients of the parameters, and return the detached losses."""
        losses = self(batch, criterion)
        losses["train_loss"].backward()
        return {name: loss.detach() for name, loss in losses.items()}


class Corruption:
    """Gaussian noise or dropout, read as windows of a precomputed pool.

    Each position in a batch moves through the pool by its own random stride, so a step
    draws no random numbers.
    """

    def __init__(
        self, kind: str, noise_scale: float, width: int, generator: torch.Generator
    ) -> None:
        self.generator = generator
        pool = torch.empty(NOISE_POOL_SIZE + width - 1, device=generator.device)
        if kind == "dropout":
            pool.bernoulli_(1 - DROPOUT_RATE, generator=generator)
            pool /= 1 - DROPOUT_RATE
        else:
            pool.normal_(0, noise_scale, generator=generator)
        self.walks: dict[int, torch.Tensor] = {}
        self.windows = pool.unfold(0, width, 1)
        self.combine = torch.Tensor.mul_ if kind == "dropout" else torch.Tensor.add_

    def __call__(self, inputs: torch.Tensor) -> torch.Tensor:
        batch_size = len(inputs)
        if batch_size not in self.walks:
            walk = inputs.new_empty((2, batch_size), dtype=torch.int64)
            self.walks[batch_size] = walk.random_(
                1, NOISE_POOL_SIZE, generator=self.generator
            )
        offsets, strides = self.walks[batch_size].unbind()
        offsets.add_(strides).remainder_(NOISE_POOL_SIZE)
        return self.combine(self.windows.index_select(0, offsets), inputs)


class TransferObjective(Objective):
    """Denoising reconstruction, plus the mean cross-entropy of one head per source.

    The heads read the input of the decoder's output layer. Without `head_widths` this
    is the pretraining loss. `prepare` maps rows of X to the autoencoder's inputs.
    """

    def __init__(
        self,
        autoencoder: Any,
        n_inputs: int,
        head_widths: Sequence[int],
        *,
        evidence_weight: float,
        corruption: str,
        prepare: Callable[[Any], Any],
        seed: int,
        device: torch.device,
    ) -> None:
        super().__init__()
        self.is_capturable = all(
            map(has_static_layers, (autoencoder.encoder, autoencoder.decoder))
        )
        self.autoencoder = autoencoder.to(device)
        self.evidence_weight = evidence_weight
        self.prepare = prepare
        self.device = device
        self.corrupt = Corruption(
            corruption,
            TRANSFER_NOISE_SCALE if head_widths else PRETRAINING_NOISE_SCALE,
            n_inputs,
            torch.Generator(device).manual_seed(seed + 1),
        )
        self.heads = nn.ModuleList()
        if head_widths:
            self._add_heads(n_inputs, head_widths, torch.Generator().manual_seed(seed))

    @torch.no_grad()
    def _add_heads(
        self, n_inputs: int, widths: Sequence[int], generator: torch.Generator
    ) -> None:
        example = torch.zeros(2, n_inputs, device=self.device)
        _, hidden = self._decode(self.autoencoder.eval().encoder(example))
        with SeededInitialization(generator):
            self.heads.extend(nn.Linear(hidden.shape[1], width) for width in widths)
        self.heads.to(self.device)

    def _decode(self, latent: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the decoder's output, and the flattened input of its output layer."""
        decoder, layer_inputs = self.autoencoder.decoder, []
        *_, output_layer = (
            layer for layer in decoder.modules() if [*layer.parameters(recurse=False)]
        )
        with output_layer.register_forward_pre_hook(
            lambda layer, args: layer_inputs.append(args[0])
        ):
            return decoder(latent), layer_inputs[-1].flatten(1)

    def forward(self, batch: Batch, criterion: nn.Module) -> Losses:
        inputs, *targets = batch
        latent = self.autoencoder.encoder(self.corrupt(inputs))
        if not targets:
            return self.combine_losses(
                criterion(self.autoencoder.decoder(latent), inputs)
            )
        outputs, hidden = self._decode(latent)
        cross_entropies = [
            F.cross_entropy(head(hidden), normalize_target(target), reduction="sum")
            for head, target in zip(self.heads, targets, strict=True)
        ]
        return self.combine_losses(criterion(outputs, inputs), *cross_entropies)

    def combine_losses(
        self, reconstruction_loss: torch.Tensor, *cross_entropies: torch.Tensor
    ) -> Losses:
        """Return the total loss and its terms by name."""
        losses = dict.fromkeys(
            ("train_loss", "reconstruction_loss"), reconstruction_loss
        )
        if cross_entropies:
            losses["evidence_loss"] = torch.stack(cross_entropies).mean()
            losses["train_loss"] = reconstruction_loss.add(
                losses["evidence_loss"], alpha=self.evidence_weight
            )
        return losses

    def prepare_inputs(self, X: Any) -> torch.Tensor:
        """Return the autoencoder's inputs for rows of X, on the training device."""
        return torch.as_tensor(self.prepare(X), dtype=torch.float32, device=self.device)

    @torch.no_grad()
    def encode(self, X: Any) -> np.ndarray:
        """Return the current latent features of rows of X, for callbacks."""
        was_training = self.training
        latent = self.eval().autoencoder.encoder(self.prepare_inputs(X))
        self.train(was_training)
        return latent.cpu().numpy()


def normalize_target(target: torch.Tensor) -> torch.Tensor:
    """Divide a batch of probabilities by its count of known rows, which are nonzero."""
    return target / target.sum().clamp(min=1)


class EvidenceAutoencoder(Objective):
    """The paper's one-layer autoencoder, whose softmax code replaces a source."""

    is_capturable = True

    def __init__(self, width: int, latent_dim: int, generator: torch.Generator) -> None:
        super().__init__()
        with SeededInitialization(generator):
            self.encoder = nn.Linear(width, latent_dim)
            self.decoder = nn.Linear(latent_dim, width)

    def encode(self, evidence: torch.Tensor) -> torch.Tensor:
        """Return the code of each row; that of an unknown, all-zero row is zero."""
        return self.encoder(evidence).softmax(1) * evidence.any(1, keepdim=True)

    def forward(self, batch: Batch, criterion: nn.Module) -> Losses:
        (evidence,) = batch
        outputs = self.decoder(self.encode(evidence)) * evidence.any(1, keepdim=True)
        return {"train_loss": criterion(outputs, evidence)}
