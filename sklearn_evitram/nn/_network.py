"""Build, train and apply an autoencoder whose weights are stored as NumPy arrays."""

__lazy_modules__ = [
    f"{__package__}._{name}" for name in ("dense_objective", "objectives", "training")
]

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from copy import deepcopy
from typing import Any

import numpy as np
import torch

from ._autoencoders import DenseAutoencoder
from ._batches import TableDataset
from ._dense_objective import DenseTransferObjective
from ._objectives import EvidenceAutoencoder, TransferObjective
from ._state import CPU, fork_global_rng, isolate_torch_state, resolve_device
from ._training import check_net_params, train_objective

# The paper trains the evidence autoencoder only briefly.
EVIDENCE_AUTOENCODER_STEPS = 200
EVIDENCE_AUTOENCODER_LEARNING_RATE = 3e-2


@isolate_torch_state()
def build_autoencoder(
    module: Any,
    n_inputs: int,
    latent_dim: int,
    hidden_width: int,
    weights: Mapping[str, np.ndarray] | None = None,
    seed: int = 0,
) -> Any:
    """Return a new float32 autoencoder on the CPU, in evaluation mode.

    `module` is None for the default network with two hidden layers of `hidden_width`,
    an instance to copy, or a callable that takes ``(n_inputs, latent_dim)``.
    """
    if module is None:
        autoencoder: Any = DenseAutoencoder(
            n_inputs,
            latent_dim,
            hidden=(hidden_width, hidden_width),
            generator=torch.Generator().manual_seed(seed),
        )
    else:
        with fork_global_rng(seed, CPU):
            is_built = isinstance(module, torch.nn.Module)
            autoencoder = deepcopy(module) if is_built else module(n_inputs, latent_dim)
            _check_autoencoder(autoencoder, n_inputs)
    if weights is not None:
        state = {name: torch.tensor(value) for name, value in weights.items()}
        autoencoder.load_state_dict(state)
    return autoencoder.eval()


def _check_autoencoder(autoencoder: Any, n_inputs: int) -> None:
    parts = [getattr(autoencoder, name, None) for name in ("encoder", "decoder")]
    if not all(isinstance(part, torch.nn.Module) for part in (autoencoder, *parts)):
        raise ValueError(
            "module must be a torch module with `encoder` and `decoder` submodules; "
            f"got {type(autoencoder).__name__}."
        )
    example = torch.zeros(2, n_inputs)
    try:
        latent = autoencoder.to(CPU, torch.float32).eval().encoder(example)
        output = autoencoder.decoder(latent)
    except RuntimeError as error:
        raise ValueError(
            f"module cannot take rows of {n_inputs} features: {error}"
        ) from None
    if latent.ndim != 2 or output.shape != example.shape:
        raise ValueError(
            "module must encode to flat rows and decode to the input's shape; it maps "
            f"{tuple(example.shape)} to {tuple(latent.shape)} to {tuple(output.shape)}."
        )


@isolate_torch_state()
@torch.no_grad()
def apply_module(module: torch.nn.Module, rows: Any) -> Any:
    """Apply an encoder or a decoder on its own device and in its own dtype.

    A tensor gives a tensor on the module's device, and an array gives an array.
    """
    parameter = next(module.parameters(), torch.empty(0))
    if isinstance(rows, torch.Tensor):
        return module(rows.to(parameter, copy=True))
    inputs = torch.tensor(rows, dtype=parameter.dtype, device=parameter.device)
    return module(inputs).cpu().numpy()


@isolate_torch_state()
def train_autoencoder(
    autoencoder: Any,
    inputs: Any,
    targets: Sequence[Any],
    *,
    prepare: Callable[[Any], Any],
    evidence_weight: float,
    encode_evidence: bool,
    corruption: str,
    uses_global_generator: bool,
    n_steps: int,
    seed: int,
    device: Any,
    net_params: Mapping[str, Any] | None,
    on_epoch_end: Callable[[], Any] | None = None,
) -> tuple[dict[str, np.ndarray], list[dict[str, Any]]]:
    """Train on reconstruction and any `targets`; return the weights and the history.

    `inputs` and each of `targets` is an array, a tensor, or a lazy table with `shape`,
    `__len__` and indexing by an integer array. A row of a target holds probabilities,
    or zeros if it is unknown. `prepare` maps rows of X to inputs, for callbacks.
    `uses_global_generator` must be true for a user's module. `on_epoch_end` is called
    after every `STEPS_PER_EPOCH` steps and after the last step. `autoencoder` is
    trained in place, and is left on `device` in evaluation mode.
    """
    check_net_params(net_params)
    device, n_inputs = resolve_device(device), inputs.shape[1]
    is_default_training = (
        type(autoencoder) is DenseAutoencoder
        and not uses_global_generator
        and not any(
            name.startswith(("criterion", "compile")) for name in net_params or {}
        )
    )
    objective_class = (
        DenseTransferObjective if is_default_training else TransferObjective
    )
    with ExitStack() as stack:
        if uses_global_generator or device.type == "cuda":
            stack.enter_context(fork_global_rng(seed, device))
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
        if encode_evidence and targets:
            example = torch.zeros(2, n_inputs)
            latent_dim = apply_module(autoencoder.eval().encoder, example).shape[1]
            targets = [
                _encode_evidence(target, latent_dim, seed, device) for target in targets
            ]
        objective = objective_class(
            autoencoder,
            n_inputs,
            [target.shape[1] for target in targets],
            evidence_weight=evidence_weight,
            corruption=corruption,
            prepare=prepare,
            seed=seed,
            device=device,
        )
        history = train_objective(
            objective,
            [inputs, *targets],
            n_steps=n_steps,
            seed=seed,
            device=device,
            net_params=net_params,
            on_epoch_end=on_epoch_end,
        )
    autoencoder.eval().zero_grad()
    state = autoencoder.state_dict()
    return {name: value.cpu().numpy().copy() for name, value in state.items()}, history


def _encode_evidence(
    target: Any, latent_dim: int, seed: int, device: torch.device
) -> torch.Tensor:
    """Return the codes of a source under its own briefly trained autoencoder."""
    generator = torch.Generator().manual_seed(seed)
    autoencoder = EvidenceAutoencoder(target.shape[1], latent_dim, generator)
    train_objective(
        autoencoder,
        [target],
        n_steps=EVIDENCE_AUTOENCODER_STEPS,
        seed=seed,
        device=device,
        net_params={"lr": EVIDENCE_AUTOENCODER_LEARNING_RATE},
    )
    (evidence,) = TableDataset([target], device)[
        torch.arange(len(target), device=device)
    ]
    with torch.no_grad():
        return autoencoder.encode(evidence)
