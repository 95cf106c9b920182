"""Torch modules and their training.

Names outside `__all__` are the internal interface for the other packages.
"""

# Only training imports skorch.
__lazy_modules__ = [f"{__name__}._{name}" for name in ("monitor", "probe", "training")]

from .._persistence import register_public_classes
from ._autoencoders import ConvAutoencoder, DenseAutoencoder, MNISTAutoencoder
from ._batches import STEPS_PER_EPOCH as STEPS_PER_EPOCH
from ._features import extract_module_features as extract_module_features
from ._monitor import BottleneckMonitor as BottleneckMonitor
from ._network import apply_module as apply_module
from ._network import build_autoencoder as build_autoencoder
from ._network import train_autoencoder as train_autoencoder
from ._probe import compute_variational_bound as compute_variational_bound
from ._state import isolate_torch_state as isolate_torch_state
from ._state import resolve_device as resolve_device
from ._training import check_net_params as check_net_params

__all__ = ["ConvAutoencoder", "DenseAutoencoder", "MNISTAutoencoder"]

register_public_classes(__name__)
