"""Validate the clusterer's parameters, and resolve them for one fit."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from sklearn.utils import check_random_state, check_scalar
from sklearn.utils.validation import check_memory

from ..._utils.validation import check_option
from ..prediction import get_size_parameter, make_clusterer

# With max_steps="auto". The neighbor graph changes little after this much pretraining.
ROWS_PER_STEP = 22
STEPS_PER_ROOT_ROW = 5.3
STEP_COUNT_RANGE = (100, 1400)
TRANSFER_STEP_SHARE = 0.6
# Size limits. At either one, a float32 matrix of 25,000 rows takes 500 MB.
MAX_LATENT_DIM = MAX_CLUSTER_COUNT = 5000


@dataclass(frozen=True)
class Settings:
    """The parameters of one fit."""

    n_clusters: Any  # None if the fit chooses it.
    cluster_counts: list[int] | None  # The counts to choose among; None allows any.
    clusterer: Any  # Of the latent features, or None for the graph partition.
    latent_dim: int
    module: Any
    evidence_weight: float
    screen_evidence: bool
    encode_evidence: bool
    corruption: str
    max_steps: int | str
    net_params: Any
    device: Any
    seed: int
    memory: Any
    cache_key: str | None  # Identifies X and the untrained network.

    @property
    def uses_pretraining(self) -> bool:
        """Whether a parameter asks for a network even without evidence."""
        is_customized = self.module is not None or self.clusterer is not None
        return bool(
            is_customized
            or self.net_params
            or self.max_steps != "auto"
            or self.corruption != "gaussian"
        )

    def get_step_count(self, n_samples: int, *, is_pretraining: bool) -> int:
        """Return the number of batches of one training phase."""
        if not isinstance(self.max_steps, str):
            return self.max_steps if is_pretraining else math.ceil(self.max_steps / 3)
        low, high = STEP_COUNT_RANGE
        share = 1 if is_pretraining else TRANSFER_STEP_SHARE
        count = min(
            n_samples / ROWS_PER_STEP, STEPS_PER_ROOT_ROW * n_samples**0.5, high
        )
        return max(int(share * count), low)


def _list_cluster_counts(n_clusters: Any) -> list[int] | None:
    """Return the sorted counts that `n_clusters` allows, or None for "auto"."""
    if isinstance(n_clusters, str):
        check_option(n_clusters, "n_clusters, unless an integer or a range,", ["auto"])
        return None
    is_collection = isinstance(n_clusters, range | list | tuple) or np.ndim(n_clusters)
    counts = n_clusters if is_collection else [n_clusters]
    if not len(counts):
        raise ValueError(f"n_clusters={n_clusters!r} holds no count.")
    for count in counts:
        check_scalar(count, "n_clusters", Integral, min_val=1)
        if count > MAX_CLUSTER_COUNT:
            raise ValueError(
                f"n_clusters={n_clusters} exceeds the limit of {MAX_CLUSTER_COUNT}. "
                "Fit fewer clusters, then fit the rows of each one on their own."
            )
    return sorted(set(map(int, counts)))


def check_params(estimator: Any) -> None:
    """Raise if a parameter of the clusterer has an invalid type or value."""
    _list_cluster_counts(estimator.n_clusters)
    if isinstance(estimator.max_steps, str):
        check_option(estimator.max_steps, "max_steps, unless an integer,", ["auto"])
    else:
        check_scalar(estimator.max_steps, "max_steps", Integral, min_val=1)
    check_scalar(
        estimator.latent_dim, "latent_dim", Integral, min_val=1, max_val=MAX_LATENT_DIM
    )
    check_scalar(estimator.evidence_weight, "evidence_weight", Real, min_val=0)
    if not np.isfinite(estimator.evidence_weight):
        raise ValueError(f"evidence_weight is {estimator.evidence_weight}, not finite.")
    for name in ("screen_evidence", "encode_evidence", "warm_start"):
        check_scalar(getattr(estimator, name), name, (bool, np.bool_))
    check_option(estimator.corruption, "corruption", ["gaussian", "dropout"])
    if not hasattr(estimator.assign_labels, "fit_predict"):
        name = "assign_labels, unless a clusterer,"
        check_option(estimator.assign_labels, name, ["graph", "kmeans"])
    if not (estimator.module is None or callable(estimator.module)):
        raise TypeError(
            "module must be a torch module, a class that makes one, such as "
            f"sklearn_evitram.nn.ConvAutoencoder, or None; got {estimator.module!r}."
        )
    if not isinstance(estimator.net_params, Mapping | None):
        raise TypeError(f"net_params must be a dict; got {estimator.net_params!r}.")


def draw_seed(random_state: Any) -> int:
    return int(check_random_state(random_state).randint(2**30))


def resolve_settings(estimator: Any, X: Any, seed: int) -> Settings:
    """Return the settings of a fit of `estimator` on the converted X."""
    counts = _list_cluster_counts(estimator.n_clusters)
    n_clusters = counts[0] if counts and len(counts) == 1 else None
    clusterer, is_sized = None, True
    if estimator.assign_labels != "graph":
        clusterer = make_clusterer(estimator.assign_labels, counts or "auto", seed)
        name, size = get_size_parameter(clusterer)
        if size and counts and counts != [size]:
            raise ValueError(
                f"n_clusters={estimator.n_clusters}, but assign_labels has "
                f"{name}={size}. Set the number of clusters in one place."
            )
        n_clusters, is_sized = size or n_clusters, name is not None
    counts = [n_clusters] if n_clusters else counts
    if is_sized and counts and X.shape[0] < counts[0]:
        raise ValueError(f"n_samples={X.shape[0]} should be >= n_clusters={counts[0]}.")
    memory, cache_key = estimator.memory, None
    if memory is not None:
        values = X.cpu().numpy() if hasattr(X, "cpu") else X
        network = _describe_module(estimator.module), estimator.latent_dim
        cache_key = joblib.hash((values, network, seed, str(estimator.device)))
    return Settings(
        n_clusters=n_clusters,
        cluster_counts=counts,
        clusterer=clusterer,
        latent_dim=estimator.latent_dim,
        module=estimator.module,
        evidence_weight=float(estimator.evidence_weight),
        screen_evidence=estimator.screen_evidence,
        encode_evidence=estimator.encode_evidence,
        corruption=estimator.corruption,
        max_steps=estimator.max_steps,
        net_params=estimator.net_params,
        device=estimator.device,
        seed=seed,
        memory=check_memory(str(memory) if isinstance(memory, Path) else memory),
        cache_key=cache_key,
    )


def _describe_module(module: Any) -> Any:
    """Return a value that is equal for copies of a module, unlike their pickles."""
    if isinstance(module, type) or not hasattr(module, "state_dict"):
        return module
    attributes = [
        (
            type(part),
            {k: repr(v) for k, v in vars(part).items() if not k.startswith("_")},
        )
        for part in module.modules()
    ]
    return attributes, {k: v.cpu().numpy() for k, v in module.state_dict().items()}
