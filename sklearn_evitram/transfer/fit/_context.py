"""The inputs and the operations that the stages of a fit share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from ..._utils.arrays import sample_rows
from ..._utils.evidence import CONSTRAINT_ROLES, Source, get_known_mask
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
from ..evidence import (
    Constraints,
    match_labels_to_clusters,
)
from ..numerics import to_numpy
from ..partition import Partition
from ..prediction import (
    Model,
    Predictor,
    Profiles,
    fit_classifier,
    fit_latent_assigner,
    fit_profiles,
    fit_typicality,
    get_size_parameter,
)
from ._partitioning import (
    Sample,
    build_sample,
    compute_evidence_columns,
    compute_lifts,
    partition_sample,
)
from ._settings import Settings

# Larger samples take longer and no longer change the clusters.
MAX_TRAINING_ROW_COUNT = 100_000
MAX_GRAPH_ROW_COUNT = 25_000
MIN_GRAPH_ROWS_PER_CLUSTER = 5
MAX_PROFILE_ROW_COUNT = 10_000


class Clustering(NamedTuple):
    """A model, the labels of all rows, and the partition that the model extends."""

    model: Model
    labels: np.ndarray
    rows: np.ndarray
    partition: Partition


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
        settings, is_first = self.settings, state["weights"] is None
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

    def _encode(
        self, state: EncoderState, nuisance: list[int], rows: np.ndarray
    ) -> Encoding:
        return self.get_encoder(state).encode_rows(
            self.data, self.select_tables(nuisance), rows
        )

    def build_sample(
        self, state: EncoderState, nuisance: list[int], rows: np.ndarray
    ) -> Sample:
        encoding = self._encode(state, nuisance, rows)
        return build_sample(state, rows, encoding, self.settings.n_clusters)

    def fit_clustering(
        self,
        state: EncoderState,
        nuisance: list[int],
        sample: Sample,
        used: Sequence[int] = (),
        constraints: Constraints | None = None,
        incumbent: Partition | None = None,
    ) -> Clustering:
        """Partition the sample, with the `used` sources if any, and label all rows."""
        with self.progress.start_subtask("clustering"):
            encoding = (
                self._encode(state, nuisance, sample.rows) if used else sample.encoding
            )
            model = Model(  # type: ignore[typeddict-item]
                encoder=state,
                nuisance_sources=nuisance,
                classifier=None,
                latent_assigner=None,
                lifts={},
                label_clusters={},
                constraint_sources={},
                proposal=0,
            )
            if self.settings.clusterer is None:
                partition = self._compute_partition(
                    sample, encoding, used, constraints, incumbent
                )
                self._fit_classifier(model, sample.rows, encoding, partition, used)
                rows, labels = sample.rows, partition.labels
            else:
                rows, n_clusters = np.arange(self.n_samples), self.settings.n_clusters
                if (
                    n_clusters is None
                    and get_size_parameter(self.settings.clusterer)[0]
                ):
                    found = self._compute_partition(
                        sample, encoding, used, constraints, None
                    )
                    n_clusters = int(found.labels.max()) + 1
                labels = self._fit_latent_assigner(model, n_clusters)
                partition = Partition(labels[sample.rows], 0, labels[sample.rows])
            model["cluster_ids"] = np.arange(max(labels.max() + 1, 1))
            model["typicality"] = fit_typicality(encoding, partition.labels, self.seed)
            for index in self.filter_roles(used, CONSTRAINT_ROLES):
                model["constraint_sources"][index] = self.sources[index]
            for index in self.filter_roles(used, ["label"]):
                model["label_clusters"][index] = match_labels_to_clusters(
                    self.tables[index][rows], labels, len(model["cluster_ids"])
                )
            tables = self.tables if used or nuisance else []
            labels = Predictor(model, self.data, tables, self.device).predict()
            if model["classifier"] is not None:
                labels = _drop_empty_clusters(model, labels)
        return Clustering(model, labels, sample.rows, partition)

    def filter_roles(self, indices: Sequence[int], roles: Sequence[str]) -> list[int]:
        return [index for index in indices if self.sources[index]["role"] in roles]

    def _compute_partition(
        self,
        sample: Sample,
        encoding: Encoding,
        used: Sequence[int],
        constraints: Constraints | None,
        incumbent: Partition | None,
    ) -> Partition:
        n_clusters = self.settings.n_clusters
        if not used:
            return partition_sample(sample, n_clusters, self.seed, incumbent=incumbent)
        indices = self.filter_roles(used, ["auto", "group", "label"])
        sources = [self.sources[index] for index in indices]
        columns = compute_evidence_columns(
            sample, sources, self.select_tables(indices), n_clusters, self.seed
        )
        return partition_sample(
            sample,
            n_clusters,
            self.seed,
            features=encoding.features,
            evidence=math.sqrt(self.settings.evidence_weight) * columns,
            known_share=max(
                (get_known_mask(t).mean() for t in self.select_tables(indices)),
                default=0,
            ),
            constraints=constraints
            and constraints._replace(units=constraints.units[sample.rows]),
            incumbent=incumbent,
        )

    def _fit_classifier(
        self,
        model: Model,
        rows: np.ndarray,
        encoding: Encoding,
        partition: Partition,
        used: Sequence[int],
    ) -> None:
        labels, model["proposal"], replicate = partition

        is_ordered = encoding.components.shape[1] == 1 and not used
        model["classifier"] = fit_classifier(
            encoding.features, labels, replicate, self.seed, is_ordered=is_ordered
        )
        tables = {
            index: self.tables[index]
            for index in self.filter_roles(used, ["auto", "group"])
        }
        model["lifts"] = compute_lifts(tables, rows, labels)

    def _fit_latent_assigner(self, model: Model, n_clusters: int | None) -> np.ndarray:
        tables = self.tables if model["nuisance_sources"] else []
        latent = Predictor(model, self.data, tables, self.device).transform(np.float64)
        clusterer = self.settings.clusterer
        model["latent_assigner"], labels = fit_latent_assigner(
            clusterer, latent, n_clusters
        )
        return labels

    def sample_known_rows(self, index: int, size: int) -> np.ndarray:
        table = self.tables[index]
        known = np.flatnonzero(get_known_mask(table))
        rows = sample_rows(len(known), size, self.seed)
        if table.shape[1] < size:  # Otherwise most categories are single rows.
            rows = add_rare_categories(rows, [table[known]], self.seed, size)
        return known[rows]

    def fit_profiles(self, result: Clustering) -> Profiles:
        """Describe the clusters for `score`, which reads no level of a nuisance."""
        rows = sample_rows(self.n_samples, MAX_PROFILE_ROW_COUNT, self.seed)
        rows = np.union1d(rows, np.unique(result.labels, return_index=True)[1])
        encoder = self.get_encoder(result.model["encoder"])
        components = to_numpy(encoder.compute_components(self.data, [], rows))
        indices = self.filter_roles(
            range(len(self.sources)), ["auto", "group", "label"]
        )
        tables = {index: self.tables[index] for index in indices}
        return fit_profiles(components, rows, result.labels, tables)


def _drop_empty_clusters(model: Model, labels: np.ndarray) -> np.ndarray:
    """Remove the clusters that no row is assigned to; return the renumbered labels."""
    is_used = np.bincount(labels, minlength=len(model["cluster_ids"])) > 0
    new_ids, classifier = np.cumsum(is_used) - 1, model["classifier"]
    assert classifier is not None
    classifier["votes"] = np.ascontiguousarray(classifier["votes"][:, is_used])
    model["lifts"] = {index: lift[:, is_used] for index, lift in model["lifts"].items()}
    model["label_clusters"] = {
        i: new_ids[c] for i, c in model["label_clusters"].items()
    }
    model["cluster_ids"] = np.arange(is_used.sum())
    return new_ids[labels]
