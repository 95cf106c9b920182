"""Compiled loops of the partition search: aggregation, node moves and merges.

They take plain arrays, allocate little and call few NumPy functions, which keeps the
compilation of a first call short. `_search.py` wraps them. Indices in the inner loops
are unsigned, so that numba does not test them for negative values.
"""

import math
from typing import Any

import numpy as np

from ..._utils.compilation import compile_kernel

# Keeps the logarithms finite for empty and for isolated clusters.
_EPSILON = 1e-9
# A gain below this is rounding error of the float32 moments.
_MIN_GAIN = 1e-8
_EXCLUDED = -1e30
# Orders the merges of non-adjacent clusters after all others.
_NOT_ADJACENT = -1e6


@compile_kernel
def score_cluster(inside: float, mass: float, moment: float, objective: Any) -> float:
    """Return one cluster's term of `objective`; see `Objective` for the formula.

    `inside` is the weight of its inner edges and `moment` its squared feature sum.
    """
    information, excess, cut, entropy, variance = objective
    mass = min(max(mass, _EPSILON), 1 - _EPSILON)
    stay = min(max(inside / mass, _EPSILON), 1 - _EPSILON)
    score = variance * moment / mass + (cut + excess * math.sqrt(mass)) * (stay - mass)
    if information:
        divergence = stay * math.log(stay / mass)
        divergence += (1 - stay) * math.log((1 - stay) / (1 - mass))
        score += information * mass * math.copysign(divergence, stay - mass)
    return score + entropy * mass * math.log(mass) if entropy else score


@compile_kernel
def _dot_rows(first: Any, i: int, second: Any, j: int) -> float:
    total = np.float32(0)
    for column in range(first.shape[1]):
        total += first[i, column] * second[j, column]
    return total  # type: ignore[return-value]


@compile_kernel
def aggregate_nodes(graph: Any, labels: Any, order: Any, result: Any) -> None:
    """Sum `graph` by `labels` into the zeroed `result`; `order` sorts `labels`."""
    indptr, indices, weights, penalties, mass, moments = graph
    new_indptr, new_indices, new_weights, new_penalties, new_mass, new_moments = result
    positions = np.zeros(len(new_mass), np.uint32)  # One past the entry of each column.
    count = 0
    for node in order:
        label = labels[node]
        new_mass[label] += mass[node]
        for column in range(moments.shape[1]):
            new_moments[label, column] += moments[node, column]
        row_start = new_indptr[label]
        for edge in range(indptr[node], indptr[node + 1]):
            other = labels[indices[edge]]
            if positions[other] <= row_start:
                new_indices[count] = other
                count += 1
                positions[other] = count
            position = np.uint32(positions[other] - 1)
            new_weights[position] += weights[edge]
            if len(penalties):
                new_penalties[position] += penalties[edge]
        new_indptr[label + 1] = count


@compile_kernel
def sweep_modularity(
    graph: Any, labels: Any, order: Any, groups: Any, resolution: float, n_sweeps: int
) -> None:
    """Move each node to the adjacent cluster of highest modularity, in place.

    `labels` must start as one cluster per node. A node moves only along edges inside
    its entry of `groups`. The gain is linear, which makes a move several times cheaper
    than in `sweep_nodes`.
    """
    indptr, indices, weights, penalties, node_mass, _ = graph
    mass, links = np.zeros(len(labels), np.float32), np.zeros(len(labels), np.float32)
    for node in range(len(labels)):
        mass[node] = node_mass[node]
    for _ in range(n_sweeps):
        for node in order:
            edges = range(indptr[node], indptr[node + 1])
            for edge in edges:
                link = (
                    weights[edge] - penalties[edge] if len(penalties) else weights[edge]
                )
                links[labels[indices[edge]]] += link * (indices[edge] != node)
            best, rate = labels[node], resolution * node_mass[node]
            mass[best] -= node_mass[node]
            best_gain = links[best] - rate * mass[best] + _MIN_GAIN
            for edge in edges:
                label = labels[indices[edge]]
                gain = links[label] - rate * mass[label]
                if gain > best_gain and groups[label] == groups[node]:
                    best, best_gain = label, gain
            for edge in edges:
                links[labels[indices[edge]]] = 0
            labels[node] = best
            mass[best] += node_mass[node]


@compile_kernel
def sweep_nodes(
    graph: Any, labels: Any, n_labels: int, order: Any, objective: Any, max_sweeps: int
) -> float:
    """Move each node to its best adjacent cluster, in place; return the objective.

    The last node of a cluster does not move.
    """
    indptr, indices, weights, penalties, node_mass, node_moments = graph
    inside, mass = np.zeros(n_labels), np.zeros(n_labels)
    squares, scores = np.zeros(n_labels), np.zeros(n_labels)
    links, conflicts = np.zeros(n_labels), np.zeros(n_labels)
    sizes, is_candidate = np.zeros(n_labels, np.uint32), np.zeros(n_labels, np.uint32)
    candidates = np.zeros(n_labels + 1, np.uint32)
    moments = np.zeros((n_labels, node_moments.shape[1]), np.float32)
    total = 0.0
    for node in range(len(labels)):
        label, link = labels[node], 0.0
        mass[label] += node_mass[node]
        sizes[label] += 1
        for column in range(moments.shape[1]):
            moments[label, column] += node_moments[node, column]
        for edge in range(indptr[node], indptr[node + 1]):
            is_inside = labels[indices[edge]] == label
            link += weights[edge] * is_inside
            if len(penalties):
                total -= penalties[edge] * is_inside
        inside[label] += link
    for label in range(n_labels):
        squares[label] = _dot_rows(moments, label, moments, label)
        scores[label] = score_cluster(
            inside[label], mass[label], squares[label], objective
        )
        total += scores[label]

    is_settled = np.zeros(len(labels), np.uint32)
    for _ in range(max_sweeps):
        for node in order:
            old = labels[node]
            if is_settled[node] or sizes[old] == 1:
                continue
            is_settled[node] = is_candidate[old] = 1
            edges, candidate_count, loop = range(indptr[node], indptr[node + 1]), 0, 0.0
            for edge in edges:
                label = labels[indices[edge]]
                loop += weights[edge] * (indices[edge] == node)
                links[label] += weights[edge]
                if len(penalties):
                    conflicts[label] += penalties[edge] * (indices[edge] != node)
                # A branch here would often be mispredicted.
                candidates[candidate_count] = label
                candidate_count += 1 - is_candidate[label]
                is_candidate[label] = 1
            old_inside, old_conflict = (
                inside[old] - 2 * links[old] + loop,
                conflicts[old],
            )
            links[old] = conflicts[old] = is_candidate[old] = 0
            if candidate_count == 0:
                continue
            square = _dot_rows(node_moments, node, node_moments, node)
            old_square = squares[old] + square
            old_square -= 2 * _dot_rows(node_moments, node, moments, old)
            old_mass = mass[old] - node_mass[node]
            old_score = score_cluster(old_inside, old_mass, old_square, objective)
            best_gain, new = _MIN_GAIN, old
            new_inside = new_square = new_score = 0.0
            for index in range(candidate_count):
                label = candidates[index]
                joined_inside = inside[label] + 2 * links[label] + loop
                joined_square = squares[label] + square
                joined_square += 2 * _dot_rows(node_moments, node, moments, label)
                joined_mass = mass[label] + node_mass[node]
                score = score_cluster(
                    joined_inside, joined_mass, joined_square, objective
                )
                gain = score - scores[label] + old_score - scores[old]
                gain += 2 * (old_conflict - conflicts[label])
                links[label] = conflicts[label] = is_candidate[label] = 0
                if gain > best_gain:
                    best_gain, new, new_score = gain, label, score
                    new_inside, new_square = joined_inside, joined_square
            if new == old:
                continue
            total += best_gain
            labels[node] = new
            inside[old], squares[old], scores[old] = old_inside, old_square, old_score
            inside[new], squares[new], scores[new] = new_inside, new_square, new_score
            mass[old] -= node_mass[node]
            mass[new] += node_mass[node]
            sizes[old] -= 1
            sizes[new] += 1
            for column in range(moments.shape[1]):
                moments[old, column] -= node_moments[node, column]
                moments[new, column] += node_moments[node, column]
            for edge in edges:
                is_settled[indices[edge]] = 0
    return total


@compile_kernel
def _find_best_partner(gains: Any, row: int) -> int:
    best = 0
    for column in range(gains.shape[1]):
        if gains[row, column] > gains[row, best]:
            best = column
    return best


@compile_kernel
def merge_nodes(
    graph: Any,
    gram: Any,
    groups: Any,
    objective: Any,
    max_dense_count: int,
    merges: Any,
    merge_gains: Any,
) -> int:
    """Fill `merges` and `merge_gains` with greedy (kept, removed) pairs; count them.

    Only nodes with equal `groups` merge. With more than `max_dense_count` nodes, a pair
    is scored only if it is adjacent or one is the other's nearest; the remaining pairs
    merge last, by Ward's criterion. `gram` is overwritten.
    """
    indptr, indices, weights, penalties, node_mass, _ = graph
    n_nodes = len(node_mass)
    edges, conflicts = np.zeros((n_nodes, n_nodes)), np.zeros((n_nodes, n_nodes))
    gains = np.zeros((n_nodes, n_nodes))
    mass, scores = np.zeros(n_nodes), np.zeros(n_nodes)
    partners, is_removed = np.zeros(n_nodes, np.int64), np.zeros(n_nodes, np.int64)
    for a in range(n_nodes):
        mass[a] = node_mass[a]
        for edge in range(indptr[a], indptr[a + 1]):
            edges[a, indices[edge]] += weights[edge]
            if len(penalties):
                conflicts[a, indices[edge]] = penalties[edge]
        scores[a] = score_cluster(edges[a, a], mass[a], gram[a, a], objective)

    def compute_ward_gain(a: int, b: int) -> float:
        joined = (gram[a, a] + gram[b, b] + 2 * gram[a, b]) / (mass[a] + mass[b])
        return joined - gram[a, a] / mass[a] - gram[b, b] / mass[b]

    def compute_gain(a: int, b: int) -> float:
        if a == b or groups[a] != groups[b]:
            return _EXCLUDED
        if edges[a, b] == 0 and n_nodes > max_dense_count:
            return _NOT_ADJACENT + compute_ward_gain(a, b) - 2 * conflicts[a, b]
        joined = score_cluster(
            edges[a, a] + edges[b, b] + 2 * edges[a, b],
            mass[a] + mass[b],
            gram[a, a] + gram[b, b] + 2 * gram[a, b],
            objective,
        )
        return joined - scores[a] - scores[b] - 2 * conflicts[a, b]

    for a in range(n_nodes):
        for b in range(n_nodes):
            gains[a, b] = _EXCLUDED if a == b else compute_ward_gain(a, b)
        nearest = _find_best_partner(gains, a)
        edges[a, nearest] += 1e-20
        edges[nearest, a] += 1e-20
    for a in range(n_nodes):
        for b in range(a + 1):
            gains[a, b] = gains[b, a] = compute_gain(a, b)
    for a in range(n_nodes):
        partners[a] = _find_best_partner(gains, a)

    for step in range(len(merges)):
        a, best_gain = -1, _EXCLUDED
        for node in range(n_nodes):
            if not is_removed[node] and gains[node, partners[node]] > best_gain:
                a, best_gain = node, gains[node, partners[node]]
        if a < 0:
            return step
        b = partners[a]
        merges[step, 0], merges[step, 1], merge_gains[step] = a, b, best_gain
        is_removed[b] = 1
        mass[a] += mass[b]
        edges[a, a] += edges[b, b] + 2 * edges[a, b]
        gram[a, a] += gram[b, b] + 2 * gram[a, b]
        scores[a] = score_cluster(edges[a, a], mass[a], gram[a, a], objective)
        gains[a, b] = _EXCLUDED
        for c in range(n_nodes):
            if is_removed[c] or c == a or groups[c] != groups[a]:
                continue
            edges[a, c] = edges[c, a] = edges[a, c] + edges[b, c]
            gram[a, c] = gram[c, a] = gram[a, c] + gram[b, c]
            conflicts[a, c] = conflicts[c, a] = conflicts[a, c] + conflicts[b, c]
            gains[a, c] = gains[c, a] = compute_gain(a, c)
            gains[c, b] = _EXCLUDED
            if partners[c] == a or partners[c] == b:
                partners[c] = _find_best_partner(gains, c)
            elif gains[c, a] > gains[c, partners[c]]:
                partners[c] = a
        partners[a] = _find_best_partner(gains, a)
    return len(merges)


@compile_kernel
def count_shared_pairs(labels: Any, orders: Any, result: Any) -> None:
    """Count the pairs of rows that each two partitions both place in one cluster.

    `orders` sorts each row of `labels`.
    """
    n_partitions, n_rows = labels.shape
    counts, last_groups = np.zeros(n_rows, np.uint32), np.zeros(n_rows, np.uint32)
    group = np.uint32(0)
    for a in range(n_partitions):
        for b in range(a + 1):
            total, previous = 0, -1
            for row in orders[a]:
                group += np.uint32(labels[a, row] != previous)
                previous, label = labels[a, row], labels[b, row]
                count = counts[label] * (last_groups[label] == group)
                total += count
                counts[label], last_groups[label] = count + 1, group
            result[a, b] = result[b, a] = total
