"""Encode `y` or `evidence` as the class codes that features are scored against."""

from typing import Any

import numpy as np

from .._utils.categories import UNKNOWN, encode_categories
from .._utils.evidence import fit_sources, get_known_mask, split_columns

ROUTING_ADVICE = (
    "Evidence reaches a scorer only by metadata routing: call "
    "sklearn.set_config(enable_metadata_routing=True), then "
    'search.fit(X, evidence=evidence) or cross_validate(..., params={"evidence": ...}).'
)
# Features are not meant to predict a source with one of these roles.
UNSCORED_ROLES = ("nuisance", "cannot_link")


def encode_targets(
    X: Any, y: Any, evidence: Any, n_samples: int, clusterer: Any = None
) -> list[np.ndarray]:
    """Return class codes for each column of `y`, or if it is None, for each source.

    `evidence` is read with the `soft_evidence` and `evidence_roles` of `clusterer`.
    """
    if y is not None:
        return [
            encode_categories(
                column, name=f"y[{key!r}]" if key else "y", keep_minus_one=True
            )[0]
            for key, column in split_columns(y, X, n_samples, "y").items()
        ]
    return list(encode_evidence_targets(X, evidence, n_samples, clusterer).values())


def encode_evidence_targets(
    X: Any, evidence: Any, n_samples: int, clusterer: Any
) -> dict[str, np.ndarray]:
    """Return the class codes of each scored source, by its name."""
    sources, tables = fit_sources(
        evidence,
        X,
        n_samples,
        getattr(clusterer, "soft_evidence", None),
        getattr(clusterer, "evidence_roles", None),
    )
    columns = split_columns(evidence, X, n_samples)
    return {
        # The table of a categorical source omits its rarest categories.
        source["name"]: encode_categories(
            columns[source["columns"][0]], name=source["name"]
        )[0]
        if source["kind"] == "categorical"
        else _get_dominant_category(table)
        for source, table in zip(sources, tables, strict=True)
        if source["role"] not in UNSCORED_ROLES
    }


def check_targets(targets: list[np.ndarray], name: str) -> None:
    """Raise unless some target has a class with two samples."""
    if not targets:
        raise ValueError(
            f"{name} has no source to score against: the roles {UNSCORED_ROLES} are "
            "not scored. Pass labels as y."
        )
    if not any((np.bincount(codes + 1)[1:] > 1).any() for codes in targets):
        raise ValueError(
            f"No class of {name} has more than 1 sample: its labels are all unknown or "
            "all different, so there is nothing to score against."
        )


def drop_singleton_classes(codes: np.ndarray) -> np.ndarray | None:
    """Make one-sample classes unknown and renumber; None unless two classes remain."""
    is_retained = np.bincount(codes + 1) > 1
    is_retained[0] = False
    if is_retained.sum() < 2:
        return None
    return np.where(is_retained, is_retained.cumsum() - 1, UNKNOWN)[codes + 1]


def _get_dominant_category(table: Any) -> np.ndarray:
    is_known = get_known_mask(table)
    codes = np.full(len(is_known), UNKNOWN)
    if is_known.any():
        codes[is_known] = table[np.flatnonzero(is_known)].argmax(axis=1).ravel()
    return codes
