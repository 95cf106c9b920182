"""The default optimizer and learning rate schedule."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from skorch.callbacks import Callback
from torch.optim.adamw import adamw

# A short ramp keeps Adam's first, poorly scaled updates small.
WARMUP_FRACTION = 0.15
# The fused CUDA kernel gives each tensor one thread block per 65,536 values, so a small
# network occupies the GPU only if its parameters are split into about this many shards.
CUDA_SHARD_COUNT = 20


class FusedAdamW(torch.optim.Optimizer):
    """The update of ``torch.optim.AdamW(fused=True)``, with less overhead.

    The inherited `add_param_group` and `zero_grad` import `torch._dynamo`, which takes
    longer than a small fit.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float,
        betas: tuple[float, float] = (0.9, 0.999),
    ) -> None:
        if not lr >= 0:
            raise ValueError(f"lr must be a non-negative number; got {lr!r}.")
        defaults = {"lr": lr, "betas": betas, "eps": 1e-8, "weight_decay": 1e-2}
        super().__init__(params, defaults)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        parameters = list(param_group["params"])
        self.param_groups.append({**self.defaults, **param_group, "params": parameters})

    def zero_grad(self, set_to_none: bool = True) -> None:
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.grad = None

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None if closure is None else closure()
        for group in self.param_groups:
            arguments: list[list[torch.Tensor]] = [[], [], [], [], []]
            parameters, gradients, means, variances, steps = arguments
            for parameter in group["params"]:
                if (gradient := parameter.grad) is None:
                    continue
                state = self.state[parameter] or self._create_state(parameter, group)
                parameters += state["shards"]
                gradients += _split_into_shards(gradient, state["shard_size"])
                means += state["exp_avg"]
                variances += state["exp_avg_sq"]
                steps += state["step"]
            adamw(
                *(parameters, gradients, means, variances, [], steps),
                fused=True,
                amsgrad=False,
                maximize=False,
                lr=group["lr"],
                beta1=group["betas"][0],
                beta2=group["betas"][1],
                eps=group["eps"],
                weight_decay=group["weight_decay"],
            )
        return loss

    def _create_state(self, parameter: torch.Tensor, group: dict[str, Any]) -> Any:
        shard_size = None
        if parameter.is_cuda and parameter.is_contiguous():
            value_count = sum(tensor.numel() for tensor in group["params"])
            # A multiple of 1,024 keeps the shards aligned for vector loads.
            shard_size = 1024 * (1 + value_count // (1024 * CUDA_SHARD_COUNT))
        shards = _split_into_shards(parameter.detach(), shard_size)
        self.state[parameter] = {
            "shard_size": shard_size,
            "shards": shards,
            "exp_avg": [torch.zeros_like(shard) for shard in shards],
            "exp_avg_sq": [torch.zeros_like(shard) for shard in shards],
            "step": [shard.new_zeros(()) for shard in shards],
        }
        return self.state[parameter]


def _split_into_shards(tensor: torch.Tensor, size: int | None) -> list[torch.Tensor]:
    return [tensor] if size is None else list(tensor.reshape(-1).split(size))


class LinearSchedule(Callback):
    """Raise the learning rate linearly, then lower it linearly to 0 at `n_steps`."""

    def __init__(self, n_steps: int) -> None:
        self.n_steps = n_steps

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        self.step_ = 0
        self.peak_rates_ = [group["lr"] for group in net.optimizer_.param_groups]

    def on_batch_begin(self, net: Any, training: bool = False, **kwargs: Any) -> None:
        if not training:
            return
        progress = (self.step_ + 0.5) / self.n_steps
        factor = min(progress / WARMUP_FRACTION, (1 - progress) / (1 - WARMUP_FRACTION))
        groups = net.optimizer_.param_groups
        for group, peak_rate in zip(groups, self.peak_rates_, strict=False):
            group["lr"] = peak_rate * factor
        self.step_ += 1
