"""Apply a fitted model to rows: labels, probabilities, latent features and scores."""

# A prediction does not import numba.
__lazy_modules__ = ["sklearn_evitram.transfer.partition"]

from collections.abc import Callable, Sequence
from typing import Any, NotRequired, TypedDict

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from ..._utils.arrays import sample_rows
from ..._utils.evidence import Source, get_known_mask
from ...nn import isolate_torch_state, resolve_device
from ..encoding import (
    MAX_NUISANCE_ROW_COUNT,
    MIN_NEW_LEVEL_ROW_COUNT,
    Encoder,
    EncoderState,
    Encoding,
    NuisanceModel,
    add_new_levels,
    get_precision,
)
from ..evidence import build_constraints, enforce_constraints
from ..labeling import LabelModel, blend_logits
from ..numerics import to_numpy
from ..partition import compute_coherence
from ._classifier import Classifier, compute_logits
from ._latent_assignment import LatentAssigner, compute_latent_logits
from ._typicality import Typicality, compute_confidence, compute_distances

# Limits the neighbor search of `score_labels` to a fraction of a second.
MAX_SCORED_ROW_COUNT = 5000


class Model(TypedDict):
    """All that assigns a row to a cluster. The dicts are keyed by source index."""

    encoder: EncoderState
    nuisance_sources: list[int]  # The source of each of the encoder's nuisance models.
    classifier: Classifier | None
    latent_assigner: LatentAssigner | None  # Exactly one of these two is set.
    typicality: Typicality
    lifts: dict[int, np.ndarray]  # P(category | cluster) / P(category)
    label_clusters: dict[int, np.ndarray]  # The cluster of each category.
    label_model: LabelModel | None
    constraint_sources: dict[int, Source]
    cluster_ids: np.ndarray  # The public number of each cluster.
    stability: np.ndarray  # Of each cluster, in the order of `cluster_ids`.
    key: NotRequired[str]  # Of a baseline: identifies its rows and parameters.


def get_prediction_device(device: Any) -> torch.device:
    """Return `device`, or the CPU if a model is opened on a machine without it."""
    try:
        return resolve_device(device)
    except ValueError:
        return torch.device("cpu")


class Predictor:
    """A `Model` bound to some rows and their evidence tables, which may be absent."""

    @isolate_torch_state()
    def __init__(
        self, model: Model, X: Any, tables: Sequence[Any], device: Any
    ) -> None:
        self.model, self.X, self.tables = model, X, list(tables)
        state = model["encoder"]
        self.encoder = Encoder(state, get_prediction_device(device), get_precision(X))
        if tables and model["nuisance_sources"]:
            self._add_new_levels()

    def _add_new_levels(self) -> None:
        """Estimate the offsets of nuisance levels that fit did not see."""
        state = self.encoder.state
        rows = sample_rows(self.X.shape[0], MAX_NUISANCE_ROW_COUNT, 0)
        models: list[NuisanceModel] = []
        pairs = zip(
            state["nuisance_models"], self.model["nuisance_sources"], strict=True
        )
        for model, index in pairs:
            table, n_levels = self.tables[index], len(model["offsets"])
            if table.shape[1] > n_levels:
                is_kept = table[rows].sum(axis=0) >= MIN_NEW_LEVEL_ROW_COUNT
                is_kept[:n_levels] = True
                table = self.tables[index] = table[:, is_kept]
                tables = self.select_nuisance(self.tables)
                self.encoder.state = state | {"nuisance_models": models}
                encoding = self.encoder.encode_rows(self.X, tables, rows)
                model = add_new_levels(model, *encoding[:2], table[rows])
            models.append(model)
        self.encoder.state = state | {"nuisance_models": models}

    def select_nuisance(self, tables: Sequence[Any]) -> list[Any]:
        return [tables[i] for i in self.model["nuisance_sources"]] if tables else []

    @isolate_torch_state()
    def map_rows(
        self,
        function: Callable[[Encoding, list[Any]], Any],
        rows: Any = None,
        dtype: Any = None,
    ) -> np.ndarray:
        """Collect `function(encoding, tables)` over chunks of X, or of its `rows`."""
        result, start = None, 0
        for X, *tables in self.encoder.iter_chunks(self.X, *self.tables, rows=rows):
            part = function(
                self.encoder.encode(X, *self.select_nuisance(tables)), tables
            )
            part = to_numpy(part) if isinstance(part, Tensor) else part
            if result is None:
                n_rows = self.X.shape[0] if rows is None else len(rows)
                result = np.empty((n_rows, *part.shape[1:]), dtype or part.dtype)
            result[start : start + len(part)] = part
            start += len(part)
        assert result is not None
        return result

    def _compute_logits(
        self, encoding: Encoding, tables: list[Any], *, is_damped: bool = False
    ) -> np.ndarray:
        model = self.model
        if model["latent_assigner"] is not None:
            latent = to_numpy(encoding.latent.double())
            n_clusters = len(model["cluster_ids"])
            logits = compute_latent_logits(model["latent_assigner"], latent, n_clusters)
        else:
            assert model["classifier"] is not None
            logits = to_numpy(
                compute_logits(model["classifier"], encoding.features).double()
            )
        if (label_model := model["label_model"]) is not None:
            clusters = model["label_clusters"][label_model["source"]]
            logits = blend_logits(label_model, self.encoder, encoding, logits, clusters)
        for index, lift in model["lifts"].items() if tables else ():
            logits += np.log(
                tables[index] @ lift + ~get_known_mask(tables[index])[:, None]
            )
        if is_damped:
            logits *= to_numpy(compute_confidence(model["typicality"], encoding))[
                :, None
            ]
        return logits

    def _apply_constraints(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the rows under constraints, and logits that satisfy those."""
        sources = self.model["constraint_sources"] if self.tables else {}
        tables = [self.tables[index] for index in sources]
        n_clusters = len(self.model["cluster_ids"])
        constraints = build_constraints([*sources.values()], tables, n_clusters)
        if constraints is None:
            return None
        rows = np.flatnonzero(constraints.units >= 0)
        required = np.full(len(rows), -1)
        for index, clusters in self.model["label_clusters"].items():
            known, categories = self.tables[index][rows].nonzero()
            required[known] = clusters[categories]
        logits = self.map_rows(self._compute_logits, rows)
        return rows, enforce_constraints(constraints, logits, required)

    def predict(self) -> np.ndarray:
        """Return the cluster of each row; -1 is what a latent clusterer calls noise."""

        def select_cluster(encoding: Encoding, tables: list[Any]) -> np.ndarray:
            if (assigner := self.model["latent_assigner"]) is None:
                return self._compute_logits(encoding, tables).argmax(axis=1)
            return assigner["estimator"].predict(to_numpy(encoding.latent.double()))

        if constrained := self._apply_constraints():
            labels = np.full(self.X.shape[0], -1, np.intp)
            labels[constrained[0]] = constrained[1].argmax(axis=1)
            if len(rows := np.flatnonzero(labels < 0)):
                labels[rows] = self.map_rows(select_cluster, rows)
        else:
            labels = self.map_rows(select_cluster, dtype=np.intp)
        return np.append(self.model["cluster_ids"], -1)[labels]

    def predict_proba(self) -> np.ndarray:
        """Return the (n_rows, n_clusters) probabilities."""
        order = np.argsort(self.model["cluster_ids"])

        def compute_probabilities(encoding: Encoding, tables: list[Any]) -> np.ndarray:
            logits = self._compute_logits(encoding, tables, is_damped=True)
            return softmax(logits, axis=1)[:, order]

        probabilities = self.map_rows(compute_probabilities)
        if constrained := self._apply_constraints():
            probabilities[constrained[0]] = softmax(constrained[1], axis=1)[:, order]
        return probabilities

    def transform(self, dtype: Any) -> np.ndarray:
        return self.map_rows(lambda encoding, _: encoding.latent, dtype=dtype)

    def compute_components(self, rows: Any = None, dtype: Any = None) -> np.ndarray:
        return self.map_rows(lambda encoding, _: encoding.components, rows, dtype)

    def score_samples(self) -> np.ndarray:
        typicality = self.model["typicality"]
        return -self.map_rows(
            lambda e, _: compute_distances(typicality, e), dtype=float
        )

    @isolate_torch_state()
    def score_labels(self, labels: np.ndarray) -> float:
        """Return the coherence of `labels` in the components, not the latent space."""
        rows = sample_rows(len(labels), MAX_SCORED_ROW_COUNT, seed=0)
        components = self.compute_components(rows, np.float32)
        return compute_coherence(components, labels[rows])

    @isolate_torch_state()
    def inverse_transform(self, dtype: Any) -> np.ndarray:
        """Decode X, which holds latent features."""
        chunks = self.encoder.iter_chunks(self.X)
        return np.concatenate(
            [self.encoder.decode(*chunk) for chunk in chunks], dtype=dtype
        )
