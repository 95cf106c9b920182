"""Read `evidence` as named sources, each with a role and one table row per sample."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse

from .columns import split_columns, to_array
from .sources import LINK_ROLES, Source, encode_source, fit_source, get_known_mask

__all__ = [
    "LINK_ROLES",
    "Source",
    "encode_sources",
    "fit_sources",
    "get_known_mask",
    "split_columns",
]

CONSTRAINT_ROLES = ("label", *LINK_ROLES)
ROLES = ("auto", "group", "outcome", *CONSTRAINT_ROLES, "nuisance")


def fit_sources(
    evidence: Any, X: Any, n_samples: int, soft_evidence: Any = None, roles: Any = None
) -> tuple[list[Source], list[sparse.csr_array]]:
    """Return the sources in `evidence` and their tables.

    `soft_evidence` and `roles` are the estimator's `soft_evidence` and
    `evidence_roles`. A table is a float32 CSR array of shape (n_samples, width) whose
    known rows sum to 1 and whose unknown rows are empty.
    """
    _check_role_values(roles)
    columns = split_columns(evidence, X, n_samples)
    if not columns:
        return [], []
    keys = list(columns)
    soft_groups = _resolve_soft_groups(soft_evidence, keys)
    role_of = _resolve_roles(roles or {}, keys, soft_groups)
    soft_name_of = {key: name for name, group in soft_groups.items() for key in group}
    sources, tables = [], []
    for key in keys:
        is_soft = key in soft_name_of
        name = soft_name_of.get(key, key if isinstance(key, str) else f"source_{key}")
        group = soft_groups[name] if is_soft else [key]
        if key != group[0]:
            continue
        role = role_of.get(key, "auto")
        selected = {member: columns[member] for member in group}
        source, table = fit_source(name, role, selected, is_soft=is_soft)
        if role in CONSTRAINT_ROLES and source["kind"] != "categorical":
            raise ValueError(
                f"evidence_roles gives {name!r} the role {role!r}, which needs one "
                f"category per row, but the source is {source['kind']}. Convert it to "
                'categories, or use the role "auto".'
            )
        sources.append(source)
        tables.append(table)
    return sources, tables


def encode_sources(
    evidence: Any, X: Any, n_samples: int, sources: list[Source]
) -> list[sparse.csr_array]:
    """Return the table of each fitted source for new rows.

    An unseen category is unknown, except in a categorical "nuisance", "must_link" or
    "cannot_link" source, where it gets a column after the fitted ones. A link source
    that is absent from `evidence` is unknown on every row.
    """
    is_only_tags = [source["kind"] for source in sources] == ["multilabel"]
    if is_only_tags and isinstance(evidence, list):
        evidence = to_array(evidence)  # Lists of equal length are not a 2-D table.
    columns = match_columns(split_columns(evidence, X, n_samples), sources)
    return [
        encode_source(source, columns)
        if source["columns"][0] in columns
        else sparse.csr_array((n_samples, len(source["categories"])), dtype=np.float32)
        for source in sources
    ]


def match_columns(columns: dict[Any, Any], sources: list[Source]) -> dict[Any, Any]:
    """Match by name if fit and `columns` both have names, and otherwise by position."""
    expected = [key for source in sources for key in source["columns"]]
    optional = {s["columns"][0] for s in sources if s["role"] in LINK_ROLES}
    has_names = not _is_positional(list(columns))
    if not has_names or _is_positional(expected):
        keys = sorted(expected) if _is_positional(expected) else expected
        for candidates in (keys, [key for key in keys if key not in optional]):
            if len(candidates) == len(columns):
                return dict(zip(candidates, columns.values(), strict=True))
    if has_names and set(expected) - optional <= set(columns):
        return columns
    raise ValueError(
        f"evidence has the columns {list(columns)}, but fit saw {expected}. Give the "
        "same columns, with None or NaN where a source is unknown."
    )


def _is_positional(keys: list[Any]) -> bool:
    return set(keys) == set(range(len(keys)))


def _resolve_column(key: Any, keys: list[Any], parameter: str) -> Any:
    """Return the entry of `keys` that `key` gives by name or by position."""
    if key in keys:
        return key
    if isinstance(key, Integral) and 0 <= int(key) < len(keys):
        return keys[int(key)]
    raise ValueError(
        f"{parameter} names the column {key!r}, but evidence has the columns {keys}."
    )


def _resolve_soft_groups(soft_evidence: Any, keys: list[Any]) -> dict[str, list[Any]]:
    if soft_evidence is None:
        return {}
    if not isinstance(soft_evidence, Mapping):
        soft_evidence = {"soft": soft_evidence}
    groups = {}
    for name, group in soft_evidence.items():
        members: Any = [group] if isinstance(group, str | Integral) else list(group)
        if not members:
            raise ValueError(f"soft_evidence lists no columns for {name!r}.")
        groups[str(name)] = [_resolve_column(m, keys, "soft_evidence") for m in members]
    declared = [key for group in groups.values() for key in group]
    if len(set(declared)) < len(declared):
        raise ValueError(f"soft_evidence names a column twice: {declared}.")
    return groups


def _check_role_values(roles: Any) -> None:
    if not isinstance(roles, Mapping | None):
        raise TypeError(
            "evidence_roles must be a dict from column name or position to role, such "
            f'as {{0: "label"}}; got {roles!r}.'
        )
    for key, role in (roles or {}).items():
        if not (isinstance(role, str) and role in ROLES):
            raise ValueError(
                f"evidence_roles[{key!r}] must be one of {list(ROLES)}; got {role!r}."
            )


def _resolve_roles(
    roles: Mapping[Any, str], keys: list[Any], soft_groups: dict[str, list[Any]]
) -> dict[Any, str]:
    """Return the declared roles by the first column of their source."""
    first_column_of = {
        key: group[0] for name, group in soft_groups.items() for key in (name, *group)
    }
    role_of: dict[Any, str] = {}
    for key, role in roles.items():
        if key not in soft_groups:
            key = _resolve_column(key, keys, "evidence_roles")
        previous = role_of.setdefault(first_column_of.get(key, key), role)
        if previous != role:
            raise ValueError(
                f"evidence_roles gives the source of {key!r} two roles: {previous!r} "
                f"and {role!r}."
            )
    return role_of
