"""Record the information bottleneck's two terms while the clusterer trains."""

from collections.abc import Callable
from typing import Any

import numpy as np
from skorch.callbacks import Callback

from ._network import apply_module


class BottleneckMonitor(Callback):
    """Record the "relevance" and "reconstruction_error" of X after each epoch.

    The error is the fraction of the variance of the autoencoder's inputs that is lost.
    """

    def __init__(self, X: Any, relevance: Callable[[np.ndarray], float]) -> None:
        self.X = X
        self.relevance = relevance

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        self.inputs_ = net.module_.prepare_inputs(self.X).cpu().numpy()

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        latent = net.encode(self.X)
        # The next epoch restores training mode.
        outputs = apply_module(net.module_.autoencoder.decoder.eval(), latent)
        error = np.mean((outputs - self.inputs_) ** 2, dtype=float)
        variance = max(self.inputs_.var(axis=0, dtype=float).mean(), 1e-12)
        net.history.record("reconstruction_error", float(error / variance))
        net.history.record("relevance", self.relevance(latent))
