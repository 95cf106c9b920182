"""A dataset of aligned tables, and iterators that index it once per batch."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset, Subset

# Long enough to amortize epoch callbacks, short enough for early stopping.
STEPS_PER_EPOCH = 50

type Batch = list[torch.Tensor]


class TableDataset(Dataset):
    """Aligned tables that give float32 batches on `device`.

    Arrays and tensors move to the device if they fit. Any other table is lazy: it is
    indexed with an array of row indices, and returns an array or a tensor.
    """

    def __init__(self, tables: Sequence[Any], device: torch.device) -> None:
        self.device = device
        self.tables = [self._move_to_device(table) for table in tables]

    def _move_to_device(self, table: Any) -> Any:
        if isinstance(table, np.ndarray):
            table = torch.from_numpy(np.require(table, np.float32, ["C", "W"]))
        if not isinstance(table, torch.Tensor):
            return table
        if self.device.type == "cuda" and table.device != self.device:
            free_bytes, _ = torch.cuda.mem_get_info(self.device)
            if table.nbytes > free_bytes / 2:
                return table
        return table.detach().to(self.device, torch.float32).contiguous()

    def __len__(self) -> int:
        return len(self.tables[0])

    def __getitem__(self, indices: torch.Tensor) -> Batch:
        return [self._gather_rows(table, indices) for table in self.tables]

    def _gather_rows(self, table: Any, indices: torch.Tensor) -> torch.Tensor:
        if isinstance(table, torch.Tensor) and table.device == self.device:
            return table.index_select(0, indices)
        rows = table[indices.cpu().numpy()]
        return torch.as_tensor(rows, dtype=torch.float32, device=self.device)


def _get_row_indices(dataset: Any) -> tuple[TableDataset, np.ndarray]:
    """Return the tables behind a dataset or a split of it, and its row indices."""
    if isinstance(dataset, Subset):
        tables, indices = _get_row_indices(dataset.dataset)
        return tables, indices[np.asarray(dataset.indices)]
    return dataset, np.arange(len(dataset))


class TrainingBatches:
    """Full batches from repeated shuffles; each iteration yields one epoch of steps."""

    def __init__(
        self, dataset: Any, *, batch_size: int, n_steps: int, seed: int
    ) -> None:
        self.batches = self._iter_batches(dataset, min(batch_size, len(dataset)), seed)
        self.remaining_steps = n_steps

    @staticmethod
    def _iter_batches(dataset: Any, batch_size: int, seed: int) -> Iterator[Batch]:
        tables, indices = _get_row_indices(dataset)
        rng = np.random.default_rng(seed)
        while True:
            shuffled = torch.from_numpy(rng.permutation(indices)).to(tables.device)
            for start in range(0, len(indices) - batch_size + 1, batch_size):
                yield tables[shuffled[start : start + batch_size]]

    def __iter__(self) -> Iterator[Batch]:
        for _ in range(min(STEPS_PER_EPOCH, self.remaining_steps)):
            self.remaining_steps -= 1
            yield next(self.batches)


class ValidationBatches:
    """All rows of a validation split, in batches of nearly equal size."""

    def __init__(self, dataset: Any, *, batch_size: int) -> None:
        self.tables, indices = _get_row_indices(dataset)
        batch_count = -(-len(indices) // batch_size)
        on_device = torch.from_numpy(indices).to(self.tables.device)
        self.batch_indices = on_device.tensor_split(batch_count)

    def __iter__(self) -> Iterator[Batch]:
        return (self.tables[indices] for indices in self.batch_indices)
