"""The saved format: its version, its class paths, and migrations from earlier formats.

A saved model names public classes by their public paths, and its fitted state is dicts
of arrays and scalars. No other module refers to the names or layout of those formats.
"""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

FORMAT_VERSION = 3

type State = dict[str, Any]


class VersionedEstimator(BaseEstimator):
    """An estimator whose saved state records its format version."""

    def __getstate__(self) -> State:
        return {**super().__getstate__(), "_format_version": FORMAT_VERSION}

    def __setstate__(self, state: State) -> None:
        state = dict(state)
        version = state.pop("_format_version")
        if version > FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was saved in format version {version}, "
                f"but this release of sklearn-evitram reads up to {FORMAT_VERSION}. "
                "Upgrade sklearn-evitram to open it."
            )
        for earlier in range(version, FORMAT_VERSION):
            for base in type(self).__mro__:
                if migrate := _MIGRATIONS[earlier].get(base.__name__):
                    migrate(state)
        super().__setstate__(state)


class _PublicModuleName(str):
    """A public `__module__` under which `sys.modules` gives the class's source module.

    pickle and skops save the text, whereas `inspect.getsource` looks up the module.
    """

    source: str

    def __eq__(self, other: object) -> bool:
        return other in (str(self), self.source)

    def __hash__(self) -> int:
        return hash(self.source)

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def register_public_classes(package_name: str) -> None:
    """Save the classes that a package exports by their paths in that package."""
    package = sys.modules[package_name]
    for name in package.__all__:
        if isinstance(exported := getattr(package, name), type):
            public_name = _PublicModuleName(package_name)
            public_name.source = exported.__module__
            # Setting `__module__` deletes the line number that `inspect` needs.
            line_number = vars(exported).get("__firstlineno__")
            exported.__module__ = public_name
            exported.__firstlineno__ = line_number  # type: ignore[attr-defined]


# Format 1

_FORMAT_1_CLASS_PATHS = {
    "capacity._selector": ["ApproximationCapacitySelector"],
    "models._annealing": ["DeterministicAnnealing"],
    "models._ranker": ["ApproximateRanker"],
    "models._relational": [
        "CorrelationClustering",
        "NormalizedCut",
        "PairwiseClustering",
    ],
    "models._roles": ["MultiAssignmentClustering"],
    "models._sorting": ["SortingCapacity"],
    "relevance._scorer": ["RelevanceScorer"],
    "transfer._clusterer": ["EvidenceTransferClusterer"],
    "transfer._assignment": ["LatentAssigner"],
    "transfer._embedding": ["Embedding"],
    "transfer._evidence": ["Source"],
    "transfer._graph_assignment": ["GraphAssigner"],
    "transfer._projection": ["Projection"],
    "transfer._prototypes": ["PrototypeClassifier"],
    "transfer._scoring": ["ClusterProfiles"],
}


def register_format_1_paths(package_name: str) -> None:
    """Make the class paths in a format 1 file importable.

    A private class resolves to a record that only receives its saved fields.
    """
    for suffix, names in _FORMAT_1_CLASS_PATHS.items():
        path = f"{package_name}.{suffix}"
        package = sys.modules[path.rpartition(".")[0]]
        module = sys.modules.setdefault(path, ModuleType(path))
        for name in names:
            vars(module).setdefault(name, getattr(package, name, type(name, (), {})))


def _migrate_source(record: Any) -> State:
    """Convert a format 1 `Source` to the dict that `_utils.evidence` reads."""
    fields = vars(record)
    source = {key: fields[key] for key in ("name", "columns", "categories", "n_known")}
    source |= {"role": "auto", "kind": "categorical"}
    if fields["categories"] is None:
        columns = fields["columns"]
        source["categories"] = list(columns) if len(columns) > 1 else [False, True]
        source |= {"kind": "soft", "holds_scores": fields["holds_scores"]}
    return source


def _migrate_embedding(record: Any) -> State:
    encoder: State = dict(
        vars(record), nuisance_models=[], needs_float64=True, max_norm=np.inf
    )
    encoder["projection"] = vars(record.projection) | {"tail": 0.0}
    encoder["hidden_width"] = encoder.pop("hidden")
    return encoder


def _migrate_clusterer(state: State) -> None:
    state["evidence_roles"] = None
    if "labels_" not in state:
        return
    assigner, profiles = vars(state.pop("_assigner")), state["_profiles"]
    centers = profiles.centres / np.sqrt(profiles.centres.shape[1])
    if not len(centers):
        centers = np.zeros((1, centers.shape[1]))
    model: State = {
        "encoder": _migrate_embedding(assigner["embedding"]),
        "nuisance_sources": [],
        "classifier": None,
        "latent_assigner": None,
        "typicality": {
            "centers": centers,
            "variances": np.ones(len(centers)),
            "limit": np.inf,
        },
        "lifts": {},
        "label_clusters": {},
        "constraint_sources": {},
        "cluster_ids": np.arange(len(centers)),
        "proposal": 0,
    }
    if "classifier" in assigner:
        used = np.flatnonzero(state["evidence_weights_"]).tolist()
        model["classifier"] = dict(vars(assigner["classifier"]))
        model["lifts"] = dict(zip(used, assigner["lifts"], strict=True))
    else:
        estimator, variance = assigner["predictor"], assigner["variance"]
        model["latent_assigner"] = {"estimator": estimator, "variance": variance}
    n_sources = len(state["_sources"])
    state["_model"], state["_table_encoder"] = model, None
    state["_training_summary"] = None
    state["_pretrained"] = _migrate_embedding(state["_pretrained"])
    state["_sources"] = [_migrate_source(record) for record in state["_sources"]]
    state["_profiles"] = {
        "centers": centers,
        "shares": dict(enumerate(profiles.shares)),
    }
    state["hierarchy_labels_"] = state["labels_"][:, None]
    state["n_clusters_"] = int(state["labels_"].max()) + 1
    state["evidence_report_"] = state["evidence_report_"] | {
        "role": ["auto"] * n_sources,
        "influence": [np.nan] * n_sources,
    }


def _migrate_relational(state: State) -> None:
    if "labels_" not in state:
        return
    state["_shift"], reference = state.pop("_offset"), state["_reference"]
    n_rows = len(state["labels_"])
    state["_reference"] = {} if reference is None else {"sums": reference}
    if state["affinity"] == "nearest_neighbors":
        state["_reference"] = {
            "rows": reference,
            "counts": np.ones(n_rows),
            "labels": state["labels_"],
            "n_neighbors": min(state["n_neighbors"], n_rows - 1),
            "bandwidth": np.inf,
        }


def _migrate_roles(state: State) -> None:
    if "_parameters" in state:
        parameters = state["_parameters"] = dict(state["_parameters"])
        parameters["role_weights"] = np.where(parameters.pop("in_use"), 0.3, np.inf)


# Format 2


def _migrate_nuisance(model: State) -> State:
    n_centers, identity = len(model["centers"]), np.eye(model["centers"].shape[1])
    offsets = model["offsets"][:, None].repeat(n_centers, axis=1)
    return model | {
        "offsets": offsets,
        "whitening": 10**0.5 * identity,
        "gain": 0 * identity,
        "residual": np.inf,
        "excess_residuals": np.zeros(len(offsets)),
    }


def _migrate_encoder(encoder: State) -> State:
    encoder, projection = dict(encoder), encoder["projection"]
    max_norm, is_normalized = (
        encoder.pop("max_norm"),
        projection["effective_dimension"] >= 20,
    )
    weight = 1.0 if is_normalized else 0.5**0.5
    encoder["nuisance_models"] = [*map(_migrate_nuisance, encoder["nuisance_models"])]
    encoder["metric"] = {
        "matrix": weight * np.eye(projection["axes"].shape[1]),
        "latent_weight": weight,
        "norm_range": (1e-12, max_norm) if is_normalized else (1.0, 1.0),
    }
    return encoder


def _migrate_table_encoder(table: State | None) -> State | None:
    if table is None or table["columns"] is None:
        return table
    columns = [c | {"is_ordered": False, "placeholders": []} for c in table["columns"]]
    dtype = "float32" if table["is_mixed"] else "float64"
    if scaling := table.get("scaling"):
        scaler, one_hot = scaling["scaler"], scaling["one_hot"]
        parameters = np.zeros((6, np.sum(~scaling["is_categorical"])))
        if scaler is not None:
            parameters[2:] = *scaling["bounds"], scaler.mean_, scaler.scale_
        scaling = {key: scaling[key] for key in ("weights", "column_weights")} | {
            "is_one_hot": scaling["is_categorical"],
            "widths": np.array(
                [*map(len, one_hot.categories_ if one_hot else [])], int
            ),
            "parameters": parameters,
        }
    return table | {"columns": columns, "dtype": dtype, "scaling": scaling}


def _migrate_format_2_clusterer(state: State) -> None:
    if "_model" not in state:
        return
    model = state["_model"] = dict(state["_model"])
    model["encoder"] = _migrate_encoder(model["encoder"])
    model["label_model"] = None
    del model["proposal"]
    model["classifier"] = model["classifier"] and model["classifier"] | {"exponent": 1}
    state["evidence_report_"] = state["evidence_report_"] | {
        "kind": [source["kind"] for source in state["_sources"]],
        "confidence": [np.nan] * len(state["_sources"]),
    }
    model["stability"] = np.full(len(model["cluster_ids"]), np.nan)
    state["cluster_stability_"] = model["stability"].copy()
    # Format 2 has only the baseline's encoder. Without a "key", no more of it is read.
    pretrained = _migrate_encoder(state.pop("_pretrained"))
    state["_baseline_model"] = model | {"encoder": pretrained}
    if state["_training_summary"] is not None:
        state["_training_summary"] = state["_training_summary"] | {"samples": []}
    state["_table_encoder"] = _migrate_table_encoder(state["_table_encoder"])


# By format and class name: converts a state, fitted or not, to the next format.
_MIGRATIONS: dict[int, dict[str, Callable[[State], None]]] = {
    1: {
        "EvidenceTransferClusterer": _migrate_clusterer,
        "MultiAssignmentClustering": _migrate_roles,
        "_RelationalClustering": _migrate_relational,
    },
    2: {"EvidenceTransferClusterer": _migrate_format_2_clusterer},
}
