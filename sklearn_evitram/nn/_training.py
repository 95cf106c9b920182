"""Train an objective through skorch for a fixed number of steps."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from skorch import NeuralNet
from skorch.callbacks import Callback, EarlyStopping, EpochTimer
from skorch.utils import TeeGenerator

from ._batches import STEPS_PER_EPOCH, TableDataset, TrainingBatches, ValidationBatches
from ._cuda_graph import GraphedStep, is_capturable_optimizer
from ._dense_objective import DenseTransferObjective
from ._objectives import Losses, Objective
from ._optimizer import FusedAdamW, LinearSchedule

DEFAULT_NET_PARAMS = {"lr": 3e-3, "batch_size": 256, "train_split": None}
# The arguments of NeuralNet that the library sets, and what to use in their place.
_RESERVED_NET_PARAMS = {
    "max_epochs": f"Set max_steps instead; an epoch is {STEPS_PER_EPOCH} steps.",
    "device": "Set the estimator's device parameter instead.",
    "module": "Set the estimator's module parameter instead, with functools.partial "
    "for the module's own arguments.",
    "warm_start": "Set the estimator's warm_start parameter instead.",
    **dict.fromkeys(
        ("dataset", "iterator_train", "iterator_valid"),
        "Batches are always shuffled; set their size with net_params['batch_size'].",
    ),
}


class ObjectiveNet(NeuralNet):
    """A skorch net whose module is an `Objective`.

    Losses are read once per epoch, so the host does not wait for a GPU within one.
    """

    interrupt_: KeyboardInterrupt | None = None

    def get_default_callbacks(self) -> list[tuple[str, Callback]]:
        return [("epoch_timer", EpochTimer())]

    def encode(self, X: Any) -> np.ndarray:
        """Return the clusterer's current latent features of X, for callbacks."""
        return self.module_.encode(X)

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        self.named_parameters_ = list(self.get_all_learnable_params())
        self.run_step_: Callable[[Any], Losses] = self._run_eager_step
        if self._is_capturable():
            self.run_step_ = GraphedStep(self._run_eager_step, self.optimizer_)

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        # The reference cycle would keep device memory until garbage collection.
        del self.run_step_

    def initialize_optimizer(self, triggered_directly: Any = None) -> "ObjectiveNet":
        if (
            isinstance(self.module_, DenseTransferObjective)
            and self.optimizer is FusedAdamW
            and not self._has_user_callbacks()
        ):
            # The update is the same for each value, and costs less over one tensor.
            self.optimizer_ = FusedAdamW([self.module_.flat_parameters], self.lr)
            return self
        return super().initialize_optimizer()

    def _has_user_callbacks(self) -> bool:
        """Return whether a callback might freeze parameters or change the module."""
        passive_types = (EpochTimer, LinearSchedule, _EpochHook, EarlyStopping)
        return any(type(item) not in passive_types for _, item in self.callbacks_)

    def _is_capturable(self) -> bool:
        return (
            self.device.type == "cuda"
            and not self.compile
            and self.module_.is_capturable
            and type(self.criterion_) is torch.nn.MSELoss
            and is_capturable_optimizer(self.optimizer_)
            and not self._has_user_callbacks()
        )

    def train_step(self, batch: Any, **fit_params: Any) -> Losses:
        return self.run_step_(batch)

    def _run_eager_step(self, batch: Any) -> Losses:
        evaluations = []

        def evaluate_loss() -> torch.Tensor:
            self.optimizer_.zero_grad()
            evaluations.append(self.train_step_single(batch))
            parameters = TeeGenerator(self.named_parameters_)
            self.notify(
                "on_grad_computed",
                named_parameters=parameters,
                batch=batch,
                training=True,
            )
            return evaluations[-1]["train_loss"]

        self.optimizer_.step(evaluate_loss)
        return evaluations[0]

    def train_step_single(self, batch: Any, **fit_params: Any) -> Losses:
        if isinstance(self.module_, Objective):
            return self.module_.compute_gradients(batch, self.criterion_)
        # With compile=True, module_ is a wrapper whose forward is the compiled one.
        return Objective.compute_gradients(self.module_, batch, self.criterion_)

    @torch.no_grad()
    def validation_step(self, batch: Any, **fit_params: Any) -> Losses:
        return {"valid_loss": self.module_(batch, self.criterion_)["train_loss"]}

    def run_single_epoch(
        self,
        iterator: Any,
        training: bool,
        prefix: str,
        step_fn: Any,
        **fit_params: Any,
    ) -> None:
        if iterator is None:
            return
        self.module_.train(training)
        loss_name, batch_losses = f"{prefix}_loss", defaultdict(list)
        for batch in iterator:
            self.notify("on_batch_begin", batch=batch, training=training)
            losses = step_fn(batch)
            for name, loss in losses.items():
                batch_losses[name].append(loss)
            self.notify(
                "on_batch_end", batch=batch, training=training, loss=losses[loss_name]
            )
        for name, values in batch_losses.items():
            self.history.record(name, torch.stack(values).mean().item())
        self.history.record(f"{prefix}_batch_count", len(batch_losses[loss_name]))
        *earlier, last = self.history[:, loss_name]
        # skorch's Checkpoint monitors this key.
        self.history.record(f"{loss_name}_best", last < min(earlier, default=math.inf))
        if not math.isfinite(last):
            raise FloatingPointError(
                f"{loss_name} is not finite. Lower net_params['lr'] or "
                "evidence_weight, or check the module."
            )

    def fit_loop(self, *args: Any, **kwargs: Any) -> "ObjectiveNet":
        try:
            return super().fit_loop(*args, **kwargs)
        except KeyboardInterrupt as interrupt:
            # skorch swallows every interrupt, because EarlyStopping raises one too.
            stopped_early = any(
                isinstance(callback, EarlyStopping)
                and callback.misses_ == callback.patience
                for _, callback in self.callbacks_
            )
            self.interrupt_ = None if stopped_early else interrupt
            raise


class _EpochHook(Callback):
    def __init__(self, hook: Callable[[], Any]) -> None:
        self.hook = hook

    def on_epoch_end(self, net: ObjectiveNet, **kwargs: Any) -> None:
        self.hook()


def check_net_params(net_params: Any) -> None:
    """Check that `net_params` is None or a dict without reserved arguments."""
    if not isinstance(net_params, Mapping | None):
        raise TypeError(f"net_params must be a dict; got {net_params!r}.")
    for name in net_params or {}:
        if advice := _RESERVED_NET_PARAMS.get(str(name).partition("__")[0]):
            raise ValueError(f"net_params cannot set {name!r}. {advice}")


def train_objective(
    objective: Objective,
    tables: Sequence[Any],
    *,
    n_steps: int,
    seed: int,
    device: torch.device,
    net_params: Mapping[str, Any] | None = None,
    on_epoch_end: Callable[[], Any] | None = None,
) -> list[dict[str, Any]]:
    """Train `objective` in place on batches of `tables`, and return the history.

    `net_params` are copied and passed to skorch.
    """
    params = {**DEFAULT_NET_PARAMS, **deepcopy(dict(net_params or {}))}
    params.setdefault("criterion", torch.nn.MSELoss)
    if not any(name.startswith("optimizer") for name in params):
        params["optimizer"] = FusedAdamW
    elif "optimizer" not in params:
        params = {"optimizer": torch.optim.AdamW, "optimizer__fused": True, **params}
    callbacks = [("schedule", LinearSchedule(n_steps))]
    if on_epoch_end is not None:
        callbacks.append(("epoch_hook", _EpochHook(on_epoch_end)))
    if (user_callbacks := params.pop("callbacks", None)) != "disable":
        callbacks.extend(user_callbacks or [])
    net = ObjectiveNet(
        objective,
        max_epochs=math.ceil(n_steps / STEPS_PER_EPOCH),
        iterator_train=TrainingBatches,
        iterator_train__n_steps=n_steps,
        iterator_train__seed=seed,
        iterator_valid=ValidationBatches,
        device=device,
        callbacks=callbacks,
        **params,
    )
    net.fit(TableDataset(tables, device))
    if net.interrupt_ is not None:
        raise net.interrupt_
    return [
        {k: v for k, v in epoch.items() if not k.endswith(("batches", "_loss_best"))}
        for epoch in net.history
    ]
