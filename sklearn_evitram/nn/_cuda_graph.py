"""Replay a training step as a CUDA graph, which removes its Python overhead."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import nn

from ._batches import Batch
from ._optimizer import FusedAdamW

# The layers in these torch.nn modules launch the same kernels at every call.
_STATIC_LAYER_MODULES = frozenset(
    f"torch.nn.modules.{name}"
    for name in (
        *("activation", "batchnorm", "container", "conv", "dropout", "flatten"),
        *("linear", "normalization", "padding", "pooling", "upsampling"),
    )
)


def has_static_layers(module: nn.Module) -> bool:
    """Return whether `module` runs no Python logic that a replay would skip."""
    return all(
        type(layer).__module__ in _STATIC_LAYER_MODULES
        # Batch normalization without momentum reads its counter on the host.
        and getattr(layer, "momentum", 0) is not None
        and not (layer._forward_hooks or layer._forward_pre_hooks)
        and not (layer._backward_hooks or layer._backward_pre_hooks)
        for layer in module.modules()
    )


def is_capturable_optimizer(optimizer: torch.optim.Optimizer) -> bool:
    """Return whether `optimizer` can read its learning rate from a device tensor."""
    return type(optimizer) is FusedAdamW or (
        type(optimizer) is torch.optim.SGD
        and all(group["fused"] for group in optimizer.param_groups)
    )


@cache
def _get_capture_stream(device: torch.device) -> Any:
    # cuBLAS keeps a workspace for each stream that it has run on.
    return torch.cuda.Stream(device)


class GraphedStep:
    """A training step that is run once, captured, and from then on replayed.

    `step` maps a batch of fixed shapes to named losses, and updates the parameters.
    The caller must hold `fork_global_rng`, because a capture takes over the device's
    global generator.
    """

    def __init__(
        self,
        step: Callable[[Batch], dict[str, torch.Tensor]],
        optimizer: torch.optim.Optimizer,
    ) -> None:
        self.step = step
        self.groups = optimizer.param_groups
        self.graph: Any = None

    def __call__(self, batch: Batch) -> dict[str, torch.Tensor]:
        if self.graph is None:
            return self._run_and_capture(batch)
        for buffer, tensor in zip(self.static_batch, batch, strict=True):
            buffer.copy_(tensor)
        for buffer, group in zip(self.static_rates, self.groups, strict=True):
            buffer.fill_(group["lr"])
        self.graph.replay()
        losses = self.static_losses.clone().unbind()
        return dict(zip(self.loss_names, losses, strict=True))

    def _run_and_capture(self, batch: Batch) -> dict[str, torch.Tensor]:
        device = batch[0].device
        self.static_batch = [tensor.clone() for tensor in batch]
        self.static_rates = [batch[0].new_zeros(()) for _ in self.groups]
        main_stream = torch.cuda.current_stream(device)
        capture_stream = _get_capture_stream(device)
        capture_stream.wait_stream(main_stream)
        with torch.cuda.stream(capture_stream):
            # The first step allocates the optimizer's state and the library handles.
            losses = self.step(batch)
            self.loss_names = list(losses)
            self._capture_graph()
        main_stream.wait_stream(capture_stream)
        return losses

    def _capture_graph(self) -> None:
        self.graph = torch.cuda.CUDAGraph()
        rates = [group["lr"] for group in self.groups]
        self._set_rates(self.static_rates)
        self.graph.capture_begin(capture_error_mode="thread_local")
        try:
            self.static_losses = torch.stack([*self.step(self.static_batch).values()])
        finally:
            self.graph.capture_end()
            self._set_rates(rates)

    def _set_rates(self, rates: list[Any]) -> None:
        for group, rate in zip(self.groups, rates, strict=True):
            group["lr"] = rate
