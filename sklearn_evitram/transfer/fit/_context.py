"""The inputs and the operations that the stages of a fit share."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from ..._utils.arrays import sample_rows
from ..._utils.evidence import Source, get_known_mask
from ..._utils.progress import Task
from ...nn import resolve_device
from ..encoding import (
    Encoder,
    EncoderState,
    Encoding,
    Training,
    add_rare_categories,
    find_distant_rows,
    fit_projection,
    get_precision,
    make_encoder_state,
    train_encoder,
)
from ..numerics import to_numpy
from ..prediction import (
    Model,
    Profiles,
    fit_profiles,
)
from ._sample import Sample, build_sample
from ._settings import Settings

# Larger samples take longer and no longer change the clusters.
MAX_TRAINING_ROW_COUNT = 100_000
MAX_GRAPH_ROW_COUNT = 25_000
MIN_GRAPH_ROWS_PER_CLUSTER = 5
MAX_PROFILE_ROW_COUNT = 10_000


def _call_function(key: Any, function: Any) -> Any:
    """Call `function`; a cache identifies the call by `key`."""
    return function()


@dataclass
class FitContext:
    """The inputs that the stages share. Sources are passed as lists of indices."""

    X: Any
    sources: list[Source]
    tables: list[Any]
    settings: Settings
    pretrained: EncoderState | None
    progress: Task

    def __post_init__(self) -> None:
        settings = self.settings
        self.device, self.seed = resolve_device(settings.device), settings.seed
        self.n_samples = self.X.shape[0]
        self._cached_call = settings.memory.cache(_call_function, ignore=["function"])
        self._start = self.pretrained or make_encoder_state(
            self._call_with_cache(
                ("projection",), lambda: fit_projection(self.X, self.seed, self.device)
            ),
            settings.module,
            settings.latent_dim,
        )
        self._projector = Encoder(self._start, self.device, get_precision(self.X))
        self.data = self._projector.preproject(self.X)

    def _call_with_cache(self, key: tuple[Any, ...], function: Any) -> Any:
        return self._cached_call((self.settings.cache_key, *key), function)

    def select_tables(self, indices: Sequence[int]) -> list[Any]:
        return [self.tables[index] for index in indices]

    def get_encoder(self, state: EncoderState) -> Encoder:
        return Encoder(state, self.device, torch.float32)

    @cached_property
    def _distant_rows(self) -> np.ndarray:
        return find_distant_rows(self._projector, self.data, self.seed)

    def _sample_rows(self, size: int) -> np.ndarray:
        rows = sample_rows(self.n_samples, size, self.seed)
        return np.union1d(rows, self._distant_rows) if size < self.n_samples else rows

    @property
    def graph_rows(self) -> np.ndarray:
        min_size = MIN_GRAPH_ROWS_PER_CLUSTER * (self.settings.n_clusters or 0)
        return self._sample_rows(max(MAX_GRAPH_ROW_COUNT, min_size))

    def pretrain_network(self) -> EncoderState:
        return self.train_network(self._start, [], [])

    def train_network(
        self, state: EncoderState, nuisance: list[int], targets: list[int]
    ) -> EncoderState:
        """Train the autoencoder further, with a head for each of `targets`."""
        settings, is_first = self.settings, state["weights"] is None and not targets
        if not (targets or settings.uses_pretraining):
            return state
        training = Training(
            settings.get_step_count(self.n_samples, is_pretraining=is_first),
            settings.corruption,
            settings.net_params,
            self.device,
            self.seed,
            settings.evidence_weight if targets else 0.0,
            settings.encode_evidence and bool(targets),
        )
        tables = self.select_tables(nuisance), self.select_tables(targets)

        def run_training() -> EncoderState:
            rows = self._sample_rows(MAX_TRAINING_ROW_COUNT)
            for table in tables[1]:
                # Scarce evidence is trained on in full.
                if table.shape[0] > len(rows) and table.nnz < len(rows) / 2:
                    rows = np.union1d(rows, np.flatnonzero(get_known_mask(table)))
            trained = train_encoder(
                state, self.data, *tables, rows, training, self.progress
            )
            return trained | {"module": None}

        key = state["weights"], state["nuisance_models"], training, tables
        return self._call_with_cache(key, run_training) | {"module": state["module"]}

    def encode_rows(
        self, state: EncoderState, nuisance: list[int], rows: np.ndarray
    ) -> Encoding:
        return self.get_encoder(state).encode_rows(
            self.data, self.select_tables(nuisance), rows
        )

    def build_sample(
        self, state: EncoderState, nuisance: list[int], rows: np.ndarray
    ) -> Sample:
        encoding = self.encode_rows(state, nuisance, rows)
        return build_sample(state, rows, encoding, self.settings.n_clusters)

    def filter_roles(self, indices: Sequence[int], roles: Sequence[str]) -> list[int]:
        return [index for index in indices if self.sources[index]["role"] in roles]

    def sample_known_rows(self, index: int, size: int) -> np.ndarray:
        table = self.tables[index]
        known = np.flatnonzero(get_known_mask(table))
        rows = sample_rows(len(known), size, self.seed)
        if table.shape[1] < size:  # Otherwise most categories are single rows.
            rows = add_rare_categories(rows, [table[known]], self.seed, size)
        return known[rows]

    def fit_profiles(self, model: Model, labels: np.ndarray) -> Profiles:
        """Describe the clusters for `score`, which reads no level of a nuisance."""
        rows = sample_rows(self.n_samples, MAX_PROFILE_ROW_COUNT, self.seed)
        rows = np.union1d(rows, np.unique(labels, return_index=True)[1])
        encoder = self.get_encoder(model["encoder"])
        components = to_numpy(encoder.compute_components(self.data, [], rows))
        indices = self.filter_roles(
            range(len(self.sources)), ["auto", "group", "label"]
        )
        tables = {index: self.tables[index] for index in indices}
        return fit_profiles(components, rows, labels, tables)
