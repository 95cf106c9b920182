"""Move arrays between NumPy and the torch device, and compute distances there."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._utils.arrays import MAX_DENSE_VALUES, to_dense

# Values per chunk: on a CPU they stay in the cache. A GPU needs large launches, but a
# fit must also run on a card with little memory.
CHUNK_VALUE_COUNTS = {"cpu": 2**20}
DEFAULT_CHUNK_VALUE_COUNT = 2 * MAX_DENSE_VALUES
# More threads wait for the GIL between the short calls that release it.
MAX_THREAD_COUNT = 4


def get_compute_device(device: torch.device) -> torch.device:
    """Return where the stages other than training run; MPS has no float64."""
    return torch.device("cpu") if device.type == "mps" else device


def to_tensor(values: Any, device: torch.device, dtype: Any = torch.float32) -> Tensor:
    """Return an array, sparse matrix or tensor on `device`, without a needless copy."""
    if not isinstance(values, Tensor):
        values = torch.from_numpy(np.require(to_dense(values), requirements=["C", "W"]))
    return values.to(device).to(dtype)


def to_numpy(values: Tensor) -> np.ndarray:
    return values.cpu().numpy()


def iter_chunks(n_rows: int, width: int, device: torch.device) -> list[slice]:
    """Return the row slices in which to process a table with `width` columns."""
    value_count = CHUNK_VALUE_COUNTS.get(device.type, DEFAULT_CHUNK_VALUE_COUNT)
    size = max(value_count // max(width, 1), 16)
    return [slice(start, start + size) for start in range(0, n_rows, size)]


def map_threads(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """Apply `function`, which should mostly release the GIL, on torch's threads."""
    items = list(items)
    n_threads = min(torch.get_num_threads(), MAX_THREAD_COUNT, len(items))
    if n_threads < 2:
        return [*map(function, items)]
    with ThreadPoolExecutor(n_threads) as pool:
        return [*pool.map(function, items)]


def compute_squared_distances(points: Tensor, centers: Tensor) -> Tensor:
    """Return the (n_points, n_centers) squared Euclidean distances."""
    distances = torch.addmm(centers.square().sum(dim=1), points, centers.T, alpha=-2)
    return distances.add_(points.square().sum(dim=1, keepdim=True)).clamp_(min=0)


def compute_softmax(logits: Tensor) -> Tensor:
    """Return the softmax of each row, without the slow subnormal numbers."""
    return logits.softmax(dim=1).clamp_(min=1e-18)
