"""Explicit mixed-precision backpropagation for the default network.

The network is so small that autograd and per-tensor casts would double a step's time.
"""

from typing import Any, NamedTuple

import torch
from torch import nn

from ._batches import Batch
from ._objectives import Losses, TransferObjective, normalize_target

# Each parameter starts at a multiple of this index, as vectorized kernels require.
PARAMETER_ALIGNMENT = 64
_compute_relu_gradient = torch.ops.aten.threshold_backward.default


def get_compute_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if `device` multiplies it natively, and otherwise float32."""
    if device.type == "cuda":
        is_native = torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        is_native = (
            device.type == "cpu"
            and torch.backends.mkldnn.is_available()
            and torch.cpu.get_capabilities().get("avx512_bf16", False)
        )
    return torch.bfloat16 if is_native else torch.float32


class _LinearBuffers(NamedTuple):
    """A linear layer's parameters and gradients in the compute dtype."""

    weight: torch.Tensor
    bias: torch.Tensor
    weight_gradient: torch.Tensor
    bias_gradient: torch.Tensor

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return nn.functional.linear(inputs, self.weight, self.bias)

    def store_gradients(self, inputs: torch.Tensor, gradient: torch.Tensor) -> None:
        torch.mm(gradient.t(), inputs, out=self.weight_gradient)
        torch.sum(gradient, 0, out=self.bias_gradient)


class DenseTransferObjective(TransferObjective):
    """`TransferObjective` for a `DenseAutoencoder` and the mean squared error.

    The float32 parameters become views of one buffer, so that one copy casts them all.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        encoder, decoder = self.autoencoder.encoder[::2], self.autoencoder.decoder[::2]
        self.linear_parameters = [
            parameter
            for layer in (*encoder, *decoder, *self.heads)
            for parameter in (layer.weight, layer.bias)
        ]
        self.padded_sizes = [
            parameter.numel() + -parameter.numel() % PARAMETER_ALIGNMENT
            for parameter in self.linear_parameters
        ]
        size, dtype = sum(self.padded_sizes), get_compute_dtype(self.device)
        self.flat_parameters = torch.zeros(size, device=self.device)
        self.gradients = torch.zeros_like(self.flat_parameters)
        self.cast_parameters = self.flat_parameters.to(dtype)
        self.cast_gradients = self.gradients.to(dtype)
        for parameter, view in zip(
            self.linear_parameters,
            self._split_buffer(self.flat_parameters),
            strict=True,
        ):
            parameter.data = view.copy_(parameter.detach())
        self.gradient_views = self._split_buffer(self.gradients)

        values, gradients = map(
            self._split_buffer, (self.cast_parameters, self.cast_gradients)
        )
        buffers = [
            _LinearBuffers(*values[index : index + 2], *gradients[index : index + 2])
            for index in range(0, len(values), 2)
        ]
        self.latent_index, layer_count = len(encoder), len(encoder) + len(decoder)
        self.layer_buffers = buffers[:layer_count]
        self.head_buffers = buffers[layer_count:]

    def _split_buffer(self, buffer: torch.Tensor) -> list[torch.Tensor]:
        """Return a view of `buffer` in the shape of each parameter."""
        segments = zip(
            buffer.split(self.padded_sizes), self.linear_parameters, strict=True
        )
        return [segment[: like.numel()].view_as(like) for segment, like in segments]

    def _follows_relu(self, layer_index: int) -> bool:
        return layer_index not in (0, self.latent_index)

    @torch.no_grad()
    def compute_gradients(self, batch: Batch, criterion: nn.Module) -> Losses:
        inputs, *targets = batch
        dtype = self.cast_parameters.dtype
        self.cast_parameters.copy_(self.flat_parameters)
        outputs, activations = self.corrupt(inputs).to(dtype), []
        for index, layer in enumerate(self.layer_buffers):
            activations.append(
                outputs.relu_() if self._follows_relu(index) else outputs
            )
            outputs = layer.forward(outputs)
        residuals = outputs.float().sub_(inputs)
        value_count, flat_residuals = residuals.numel(), residuals.view(-1)
        reconstruction_loss = flat_residuals.dot(flat_residuals).div_(value_count)
        gradient = residuals.mul_(2 / value_count).to(dtype)

        cross_entropies = []
        for index, layer in reversed([*enumerate(self.layer_buffers)]):
            layer.store_gradients(activations[index], gradient)
            if index == 0:
                break
            gradient = gradient.mm(layer.weight)
            if layer is self.layer_buffers[-1]:
                cross_entropies = [
                    self._backpropagate_head(head, activations[index], target, gradient)
                    for head, target in zip(self.head_buffers, targets, strict=True)
                ]
            if self._follows_relu(index):
                gradient = _compute_relu_gradient(gradient, activations[index], 0)

        self.flat_parameters.grad = self.gradients.copy_(self.cast_gradients)
        for parameter, view in zip(
            self.linear_parameters, self.gradient_views, strict=True
        ):
            parameter.grad = view if parameter.requires_grad else None
        return self.combine_losses(reconstruction_loss, *cross_entropies)

    def _backpropagate_head(
        self,
        head: _LinearBuffers,
        hidden: torch.Tensor,
        target: torch.Tensor,
        hidden_gradient: torch.Tensor,
    ) -> torch.Tensor:
        """Return a head's cross-entropy, and add its term to `hidden_gradient`."""
        target = normalize_target(target)
        log_probabilities = head.forward(hidden).log_softmax(1, dtype=torch.float32)
        gradient = (
            log_probabilities.exp().mul_(target.sum(1, keepdim=True)).sub_(target)
        )
        gradient *= self.evidence_weight / len(self.head_buffers)
        gradient = gradient.to(hidden.dtype)
        head.store_gradients(hidden, gradient)
        hidden_gradient.addmm_(gradient, head.weight)
        return -log_probabilities.mul_(target).sum()
