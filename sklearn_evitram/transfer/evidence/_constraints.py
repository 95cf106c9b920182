"""The constraints of the roles "label", "must_link" and "cannot_link"."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.sparse.csgraph import connected_components

from ..._utils.arrays import make_indicator_matrix
from ..._utils.evidence import CONSTRAINT_ROLES, Source

# Exceeds any difference of logits, so that constraints take priority.
_FORBIDDEN = 1e9
# Groups that overlap are solved in turn, until no conflict is left.
MAX_PASS_COUNT = 10


class Constraints(NamedTuple):
    """Sets of rows that share a cluster, and groups of sets that must differ."""

    units: np.ndarray  # The set of each row, or -1 if the row is unconstrained.
    groups: sparse.csr_array  # (n_groups, n_units)
    is_label_group: np.ndarray

    @property
    def min_cluster_count(self) -> int:
        return int(np.diff(self.groups.indptr).max(initial=1))


def build_constraints(
    sources: Sequence[Source], tables: Sequence[Any], n_clusters: int | None
) -> Constraints | None:
    """Combine the constraints of all sources; raise if they cannot be satisfied."""
    pairs = [
        (source, table)
        for source, table in zip(sources, tables, strict=True)
        if source["role"] in CONSTRAINT_ROLES and table.nnz
    ]
    if not pairs:
        return None
    n_rows = pairs[0][1].shape[0]
    links = [table for source, table in pairs if source["role"] != "cannot_link"]
    incidence = sparse.hstack([*links, sparse.csr_array((n_rows, 0))])
    bipartite = sparse.block_array([[None, incidence], [incidence.T, None]])
    components = connected_components(bipartite, directed=False)[1][:n_rows]
    is_constrained = sum(np.diff(table.indptr) for _, table in pairs) > 0
    units = np.full(n_rows, -1)
    units[is_constrained] = np.unique(components[is_constrained], return_inverse=True)[
        1
    ]

    blocks, is_label_group = [sparse.csr_array((0, units.max() + 1))], []
    for source, table in pairs:
        if source["role"] == "must_link":
            continue
        rows, groups = table.nonzero()
        if source["role"] == "label":
            rows = rows[np.unique(groups, return_index=True)[1]]
            groups = np.zeros_like(rows)
        shape = groups.max() + 1, units.max() + 1
        block = sparse.csr_array((np.ones(len(rows)), (groups, units[rows])), shape)
        _check_groups(source, block, rows, groups, units, n_clusters)
        blocks.append(block)
        is_label_group += [source["role"] == "label"] * shape[0]
    return Constraints(
        units, sparse.vstack(blocks, "csr"), np.array(is_label_group, bool)
    )


def _check_groups(
    source: Source,
    block: sparse.csr_array,
    rows: np.ndarray,
    groups: np.ndarray,
    units: np.ndarray,
    n_clusters: int | None,
) -> None:
    name, role = source["name"], source["role"]
    if block.max() > 1:
        group, unit = np.unravel_index(block.argmax(), block.shape)
        first, second = rows[(groups == group) & (units[rows] == unit)][:2]
        raise ValueError(
            f"The constraints contradict each other: evidence {name!r} ({role}) puts "
            f"rows {first} and {second} in different clusters, but labels or must_link "
            "values connect them."
        )
    sizes = np.bincount(groups)
    if n_clusters is not None and sizes.max() > n_clusters:
        subject = f"{sizes.max()} labels"
        if role == "cannot_link":
            row = rows[groups == sizes.argmax()][0]
            subject = f"{sizes.max()} rows with the cannot_link value of row {row}"
        raise ValueError(
            f"Evidence {name!r} has {subject}, more than n_clusters={n_clusters}."
        )


def match_labels_to_clusters(
    table: Any, labels: np.ndarray, n_clusters: int
) -> np.ndarray:
    """Return a different cluster for each category, agreeing best with `labels`."""
    counts = (table.T @ make_indicator_matrix(labels, n_clusters)).toarray()
    clusters = np.full(table.shape[1], -1)
    categories, matched = linear_sum_assignment(counts, maximize=True)
    clusters[categories] = matched
    return clusters


def enforce_constraints(
    constraints: Constraints, logits: np.ndarray, required: np.ndarray
) -> np.ndarray:
    """Return logits whose maxima satisfy the constraints, for the constrained rows.

    `required` is the cluster that each row's label stands for, or -1.
    """
    units = constraints.units[constraints.units >= 0]
    members = make_indicator_matrix(units).T
    scores = members @ (logits - logits.max(axis=1, keepdims=True))
    is_required = (
        members @ make_indicator_matrix(required, logits.shape[1])
    ).toarray() > 0
    costs = -scores + _FORBIDDEN**1.2 * (
        is_required.any(1, keepdims=True) & ~is_required
    )
    labels = costs.argmin(axis=1)
    groups = constraints.groups
    unit_groups = groups.T.tocsr()
    for _ in range(MAX_PASS_COUNT):
        occupancy = (groups @ make_indicator_matrix(labels, logits.shape[1])).toarray()
        violated = np.flatnonzero((occupancy > 1).any(axis=1))
        for group in violated:
            group_units = groups.indices[slice(*groups.indptr[group : group + 2])]
            others = unit_groups[group_units]
            _count_units(occupancy, others, labels[group_units], -1)
            conflicts = others @ occupancy
            rows, clusters = linear_sum_assignment(
                costs[group_units] + _FORBIDDEN * conflicts
            )
            labels[group_units[rows]] = clusters
            _count_units(occupancy, others, labels[group_units], 1)
        if not len(violated):
            break
    chosen_costs = np.take_along_axis(costs, labels[:, None], axis=1)
    is_excluded = (costs <= chosen_costs) & (
        np.arange(costs.shape[1]) != labels[:, None]
    )
    return np.where(is_excluded, -np.inf, -costs)[units]


def _count_units(
    occupancy: np.ndarray, groups: Any, labels: np.ndarray, sign: int
) -> None:
    units, indices = groups.nonzero()
    np.add.at(occupancy, (indices, labels[units]), sign)
