"""The map from X to components and latent features, and its training."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypedDict

import numpy as np
import torch
from scipy import sparse
from scipy.fft import idct
from torch import Tensor

from ..._utils.arrays import MAX_DENSE_VALUES
from ..._utils.progress import Task
from ...nn import STEPS_PER_EPOCH, apply_module, build_autoencoder, train_autoencoder
from ..numerics import get_compute_device, iter_chunks, to_numpy, to_tensor
from ._metric import Metric, apply_metric, make_metric
from ._nuisance import NuisanceModel, compute_offsets
from ._pca import Projection, Projector

# A wider network takes longer and finds the same clusters.
HIDDEN_WIDTH = 128
LEARNING_RATE = 1e-2
# Enough rows for the mean and the spread of the latent features.
STATISTICS_ROW_COUNT = 5000
# Keeps rounding error from becoming a feature when all rows are equal.
MIN_LATENT_SPREAD = 1e-4
# A chunk is sized for this many columns at least: two values for each prototype.
MIN_CHUNK_WIDTH = 1800


class EncoderState(TypedDict):
    """A projection, nuisance corrections and the weights of an autoencoder."""

    projection: Projection
    nuisance_models: list[NuisanceModel]
    module: Any  # None for the default network, which reads the components.
    latent_dim: int
    hidden_width: int
    weights: dict[str, np.ndarray] | None  # None until the network is trained.
    history: list[dict[str, Any]]
    latent_mean: np.ndarray
    latent_spread: float
    metric: Metric
    needs_float64: bool  # Whether the later stages are ill-conditioned in float32.


class Encoding(NamedTuple):
    """The representations of some rows."""

    components: Tensor  # With total variance 1.
    residuals: Tensor  # The squared distance from the components' subspace.
    latent: Tensor
    features: Tensor  # The rows in the encoder's metric.
    X: Any = None  # The rows themselves; only `encode` gives them.


@dataclass
class ProjectedRows:
    """X with its projection, so that the stages of a fit share one pass over X."""

    X: Any
    projected: Tensor
    residuals: Tensor
    rows: Any = None  # The rows of `X` that this selection holds; None for all.

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.projected), self.X.shape[1]

    @property
    def dtype(self) -> Any:
        return self.X.dtype

    def __getitem__(self, rows: Any) -> "ProjectedRows":
        index = rows if isinstance(rows, slice) else torch.from_numpy(rows)
        return ProjectedRows(self.X, self.projected[index], self.residuals[index], rows)


def get_raw_rows(X: Any) -> Any:
    """Return the rows of X without their projection."""
    if not isinstance(X, ProjectedRows):
        return X
    return X.X if X.rows is None else X.X[X.rows]


def get_precision(X: Any) -> torch.dtype:
    """Return float64 for float64 input, and otherwise float32."""
    return torch.float64 if X.dtype in (np.float64, torch.float64) else torch.float32


def make_encoder_state(
    projection: Projection, module: Any, latent_dim: int
) -> EncoderState:
    """Return the state of an untrained encoder."""
    return EncoderState(
        projection=projection,
        nuisance_models=[],
        module=module,
        latent_dim=latent_dim,
        hidden_width=HIDDEN_WIDTH,
        weights=None,
        history=[],
        latent_mean=np.zeros(latent_dim),
        latent_spread=1.0,
        metric=make_metric(np.eye(projection["axes"].shape[1]), is_normalized=False),
        needs_float64=False,
    )


def make_latent_basis(n_components: int, latent_dim: int) -> np.ndarray:
    """Return the orthonormal map that stands for the default network until trained.

    It selects the leading components, or spreads fewer over all the latent features.
    """
    if n_components >= latent_dim:
        return np.eye(n_components, latent_dim)
    return idct(np.eye(n_components, latent_dim), norm="ortho")


def standardize_latent(state: EncoderState, latent: Tensor) -> Tensor | None:
    """Return `latent` with total variance 1, or None if the network is untrained."""
    if state["weights"] is None:
        return None
    mean = to_tensor(state["latent_mean"], latent.device, latent.dtype)
    return (latent - mean) / state["latent_spread"]


class Encoder:
    """Apply an `EncoderState` on a device, in one precision."""

    def __init__(self, state: EncoderState, device: Any, dtype: Any) -> None:
        self.state, self.device = state, get_compute_device(device)
        self.dtype = torch.float64 if state["needs_float64"] else dtype
        self.projector = Projector(state["projection"], self.device, self.dtype)
        self.n_components = state["projection"]["axes"].shape[1]

    def build_network(self, seed: int = 0) -> Any:
        state = self.state
        n_inputs = state["projection"]["axes"].shape[state["module"] is None]
        sizes = n_inputs, state["latent_dim"], state["hidden_width"]
        return build_autoencoder(state["module"], *sizes, state["weights"], seed)

    @cached_property
    def _network(self) -> Any:
        if self.state["module"] is not None:
            return self.build_network().to(self.device)
        weights = self.state["weights"] or {}
        return {k: to_tensor(v, self.device, self.dtype) for k, v in weights.items()}

    def _apply_network(self, part: str, values: Tensor) -> Tensor:
        if self.state["module"] is not None:
            return apply_module(getattr(self._network, part), values).to(self.dtype)
        if self.state["weights"] is None:
            basis = make_latent_basis(self.n_components, self.state["latent_dim"])
            basis = basis if part == "encoder" else basis.T
            return values @ to_tensor(basis, self.device, self.dtype)
        # Building torch modules would take longer than predicting a few rows.
        for index in (0, 2, 4):
            weight, bias = (
                self._network[f"{part}.{index}.{n}"] for n in ("weight", "bias")
            )
            values = torch.addmm(bias, values.relu_() if index else values, weight.T)
        return values

    def preproject(self, X: Any) -> Any:
        """Return X with its projection, unless that would take too much memory."""
        if X.shape[0] * self.n_components > 4 * MAX_DENSE_VALUES:
            return X
        projected = self.projector.axes.new_empty(X.shape[0], self.n_components)
        residuals, start = projected.new_empty(X.shape[0]), 0
        for (chunk,) in self.iter_chunks(X):
            rows = slice(start, start := start + chunk.shape[0])
            projected[rows], residuals[rows] = self.projector.project_rows(chunk)
        return ProjectedRows(X, projected, residuals)

    def compute_components(self, X: Any, tables: Sequence[Any], rows: Any) -> Tensor:
        """Return the components of the given `rows` of X."""
        chunks = self.iter_chunks(X, *tables, rows=rows)
        return torch.cat([self.compute_inputs(*chunk)[1] for chunk in chunks])

    def compute_inputs(self, X: Any, *tables: Any) -> tuple[Tensor, Tensor, Tensor]:
        """Return the network's inputs, the components and the residuals.

        `tables` are those of the nuisance sources; without them the levels are
        inferred.
        """
        projection, norm = self.state["projection"], math.sqrt(self.n_components)
        if isinstance(X, ProjectedRows):
            projected, residuals = (
                X.projected.to(self.dtype),
                X.residuals.to(self.dtype),
            )
        else:
            projected, residuals = self.projector.project_rows(X)
        components, residuals = projected / norm, residuals / self.n_components
        for index, model in enumerate(self.state["nuisance_models"]):
            table = tables[index] if tables else None
            components = components - compute_offsets(model, components, table)
            if table is not None:
                excess = to_tensor(table @ model["excess_residuals"], self.device)
                residuals = (residuals - excess).clamp(min=0)
        inputs = components * norm
        if self.state["module"] is not None:
            ratio = projection["scale"] / projection["feature_scale"]
            offsets = (projected - inputs) @ self.projector.axes.T * ratio
            inputs = self.projector.standardize_rows(get_raw_rows(X)) - offsets
        return inputs, components, residuals

    def encode(self, X: Any, *tables: Any) -> Encoding:
        """Encode one chunk of rows."""
        state = self.state
        inputs, components, residuals = self.compute_inputs(X, *tables)
        latent = self._apply_network("encoder", inputs)
        standardized = standardize_latent(state, latent)
        features = apply_metric(state["metric"], components, standardized)
        return Encoding(components, residuals, latent, features, X)

    def iter_chunks(self, *tables: Any, rows: Any = None) -> Iterator[list[Any]]:
        """Yield aligned chunks of X and other `tables`, or of their given `rows`."""
        n_rows, width = tables[0].shape
        is_narrow = sparse.issparse(tables[0]) or isinstance(tables[0], ProjectedRows)
        if self.state["module"] is None and is_narrow:
            width = 1
        n_rows = n_rows if rows is None else len(rows)
        chunks = iter_chunks(n_rows, max(width, MIN_CHUNK_WIDTH), self.device)
        if len(chunks) == 1 and n_rows == tables[0].shape[0] and rows is None:
            yield list(tables)
            return
        for chunk in chunks:
            yield [table[chunk if rows is None else rows[chunk]] for table in tables]

    def encode_rows(self, X: Any, tables: Sequence[Any], rows: Any) -> Encoding:
        """Encode the given `rows` of X, in chunks."""
        parts = [
            self.encode(*chunk)[:4] for chunk in self.iter_chunks(X, *tables, rows=rows)
        ]
        return Encoding(*map(torch.cat, zip(*parts, strict=True)))

    def decode(self, latent: Any) -> np.ndarray:
        """Return the reconstruction of one chunk of latent features, in X's units."""
        projection = self.state["projection"]
        latent = to_tensor(latent, self.device, self.dtype)
        outputs = self._apply_network("decoder", latent)
        scale = projection["feature_scale"]
        if self.state["module"] is None:
            outputs, scale = outputs @ self.projector.axes.T, projection["scale"]
        return to_numpy(outputs.double() * scale + self.projector.mean)


class Training(NamedTuple):
    """The parameters of one training phase."""

    n_steps: int
    corruption: str
    net_params: Any
    device: Any
    seed: int
    evidence_weight: float = 0.0
    encode_evidence: bool = False


@dataclass
class _LazyTable:
    """Rows that are computed when a training batch needs them."""

    function: Any
    tables: Sequence[Any]
    rows: np.ndarray
    shape: tuple[int, int]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, batch: np.ndarray) -> Any:
        return self.function(*(table[self.rows[batch]] for table in self.tables))


def _make_training_table(
    encoder: Encoder, function: Any, tables: Sequence[Any], rows: np.ndarray
) -> Any:
    """Return `function` of the given `rows`, lazily if it is too large for memory."""
    shape = (len(rows), function(*(table[:1] for table in tables)).shape[1])
    if math.prod(shape) > 4 * MAX_DENSE_VALUES:
        return _LazyTable(function, tables, rows, shape)
    selected = None if len(rows) == tables[0].shape[0] else rows
    return torch.cat(
        [function(*c) for c in encoder.iter_chunks(*tables, rows=selected)]
    )


def train_encoder(
    state: EncoderState,
    X: Any,
    nuisance_tables: Sequence[Any],
    target_tables: Sequence[Any],
    rows: np.ndarray,
    training: Training,
    progress: Task,
) -> EncoderState:
    """Train a copy of the autoencoder on `rows`, with one head per target table."""
    encoder = Encoder(state, training.device, torch.float32)
    phase = (
        "pretraining" if state["weights"] is None and not target_tables else "transfer"
    )

    def compute_inputs(*chunk: Any) -> Tensor:
        return encoder.compute_inputs(*chunk)[0].float()

    def to_dense_tensor(table: Any) -> Tensor:
        return to_tensor(table, encoder.device)

    defaults = {"lr": LEARNING_RATE} if state["module"] is None else {}
    with progress.start_subtask(phase, training.n_steps) as task:
        weights, history = train_autoencoder(
            encoder.build_network(training.seed),
            _make_training_table(encoder, compute_inputs, [X, *nuisance_tables], rows),
            [
                _make_training_table(encoder, to_dense_tensor, [t], rows)
                for t in target_tables
            ],
            prepare=lambda X: to_numpy(compute_inputs(X)),
            evidence_weight=training.evidence_weight,
            encode_evidence=training.encode_evidence,
            corruption=training.corruption,
            uses_global_generator=state["module"] is not None,
            n_steps=training.n_steps,
            seed=training.seed + len(state["history"]),
            device=training.device,
            net_params=defaults | dict(training.net_params or {}),
            on_epoch_end=lambda: task.advance(STEPS_PER_EPOCH),
        )
    history = [*state["history"], *({"phase": phase, **epoch} for epoch in history)]
    state = state | {"weights": weights, "history": history, "latent_mean": np.zeros(1)}
    encoder = Encoder(state, training.device, torch.float32)
    rows = rows[:: 1 + len(rows) // STATISTICS_ROW_COUNT]
    encoding = encoder.encode_rows(X, nuisance_tables, rows)
    if not encoding.latent.isfinite().all():
        raise FloatingPointError(
            "The latent features are not finite. Lower the learning rate."
        )
    latent = to_numpy(encoding.latent)[~find_outliers(state, encoding.components)]
    spread = max(math.sqrt(latent.var(axis=0).sum()), MIN_LATENT_SPREAD)
    return state | {
        "latent_mean": latent.mean(axis=0, dtype=np.float64),
        # On a line, the latent features could only disturb the order of the rows.
        "latent_spread": spread if encoder.n_components > 1 else math.inf,
    }


def find_outliers(state: EncoderState, components: Tensor) -> np.ndarray:
    """Return the mask of the rows that the projection compresses."""
    projection = state["projection"]
    norms = to_numpy(components.norm(dim=1)) * math.sqrt(components.shape[1])
    return norms > projection["radius"] / projection["scale"]
