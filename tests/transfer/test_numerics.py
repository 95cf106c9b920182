"""The numerical cores against brute force, closed forms and scikit-learn."""

from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit, rel_entr
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors

from sklearn_evitram._utils.arrays import make_indicator_matrix
from sklearn_evitram.capacity import approximation_capacity
from sklearn_evitram.transfer.encoding._pca import Projector, fit_projection
from sklearn_evitram.transfer.evidence._propagation import propagate_evidence
from sklearn_evitram.transfer.numerics._neighbors import (
    find_neighbors,
    search_neighbors,
)
from sklearn_evitram.transfer.partition._graph import aggregate_graph
from sklearn_evitram.transfer.partition._hierarchy import compute_capacity
from sklearn_evitram.transfer.partition._kernels import sweep_modularity
from sklearn_evitram.transfer.partition._sample_graph import build_sample_graph
from sklearn_evitram.transfer.partition._search import (
    Objective,
    apply_merges,
    coarsen_graph,
    compute_merges,
    compute_objective,
    move_nodes,
    search_partition,
)
from sklearn_evitram.transfer.prediction._classifier import (
    compute_logits,
    fit_classifier,
)

CPU = torch.device("cpu")
OBJECTIVE = Objective(information=1, excess=0.3, cut=0.2, entropy=0.4, variance=0.7)
seeds = st.integers(0, 1000)


def make_points(seed, *shape):
    return torch.from_numpy(np.random.default_rng(seed).normal(size=shape)).float()


def make_random_graph(seed, n_nodes):
    points = make_points(seed, n_nodes, 2)
    return build_sample_graph(points, 2).graph.with_features(points.numpy())


def evaluate_objective(graph, labels):
    """Evaluate OBJECTIVE from its definition."""
    members = np.eye(labels.max() + 1)[labels]
    p = graph.mass @ members
    s = (members.T @ graph.to_adjacency() @ members).diagonal().clip(0, p) / p
    divergence = np.sign(s - p) * (rel_entr(s, p) + rel_entr(1 - s, 1 - p))
    variance = ((members.T @ graph.moments) ** 2).sum(axis=1) / p
    excess = (0.3 * p**0.5 + 0.2) * (s - p)
    return (p * divergence + excess + 0.4 * p * np.log(p) + 0.7 * variance).sum()


@pytest.mark.parametrize("n_points", [5, 140, 1501])
def test_search_neighbors_matches_scikit_learn(n_points):
    points = make_points(0, n_points, 3)
    distances, indices = (
        NearestNeighbors(n_neighbors=4).fit(points.numpy()).kneighbors()
    )
    squares, neighbors = search_neighbors(points, 4)
    assert_allclose(squares, distances**2, atol=1e-5)
    assert np.mean(neighbors == indices) > 0.999


@pytest.mark.parametrize("spread", [1, 1e-3])
def test_search_neighbors_has_high_recall_on_large_input(spread):
    points = make_points(0, 6001, 6)
    points[50:] *= spread
    indices = NearestNeighbors(n_neighbors=10).fit(points.numpy()).kneighbors()[1]
    assert (
        np.mean((find_neighbors(points, 10)[:, :, None] == indices[:, None]).any(2))
        > 0.99
    )


@given(seeds)
def test_aggregate_graph_matches_matrix_product(seed):
    graph, labels = make_random_graph(seed, 30), np.arange(30) % 7
    members, result = np.eye(7)[labels], aggregate_graph(graph, labels)
    expected = members.T @ graph.to_adjacency() @ members
    assert_allclose(result.to_adjacency().toarray(), expected, atol=1e-6)
    assert_allclose(result.mass, expected.sum(axis=1), atol=1e-6)
    assert_allclose(result.moments, members.T @ graph.moments, atol=1e-6)


@given(seeds)
def test_move_nodes_reports_objective(seed):
    graph, start = make_random_graph(seed, 30), np.arange(30) % 3
    labels, value = move_nodes(graph, start, OBJECTIVE, np.random.default_rng(seed))
    assert value == pytest.approx(evaluate_objective(graph, labels), abs=1e-4)
    assert value > evaluate_objective(graph, start)


@given(seeds)
def test_sweep_modularity_reaches_local_optimum_inside_groups(seed):
    graph, groups = make_random_graph(seed, 16), np.arange(16) % 2
    labels = np.arange(16, dtype=np.uint32)
    sweep_modularity(tuple(graph), labels, labels.copy(), groups, 2.0, 50)
    adjacency = graph.to_adjacency().toarray()
    gains = adjacency - 2 * np.outer(graph.mass, graph.mass)

    def compute_modularity(labels):
        return gains[labels[:, None] == labels].sum()

    assert (groups[labels] == groups).all()
    for node, other in np.argwhere(adjacency * (groups[:, None] == groups)):
        moved = np.where(np.arange(16) == node, labels[other], labels)
        assert compute_modularity(moved) <= compute_modularity(labels) + 1e-6


@given(seeds)
def test_compute_merges_is_greedy(seed):
    graph = make_random_graph(seed, 10)
    merges = compute_merges(graph, np.zeros(10, int), OBJECTIVE, 2)
    for step in range(len(merges)):
        before, after = (apply_merges(merges[:end], 10) for end in (step, step + 1))
        best = max(
            evaluate_objective(
                graph,
                np.unique(np.where(before == a, b, before), return_inverse=True)[1],
            )
            for a in range(10 - step)
            for b in range(a)
        )
        assert evaluate_objective(graph, after) == pytest.approx(best, abs=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_search_partition_finds_brute_force_optimum(seed):
    graph, rng = make_random_graph(seed, 10), np.random.default_rng(0)
    splits = [np.array([0, *bits]) for bits in product([0, 1], repeat=9) if any(bits)]
    best = max(compute_objective(graph, labels, OBJECTIVE) for labels in splits)
    coarsening = coarsen_graph(graph, 2, np.zeros(10, int), rng)
    assert search_partition(graph, coarsening, 2, OBJECTIVE, rng)[1] == pytest.approx(
        best, abs=1e-5
    )


@given(seeds)
def test_compute_capacity_matches_approximation_capacity(seed):
    graph = make_random_graph(seed, 60)
    labels = move_nodes(graph, np.arange(60) % 4, OBJECTIVE, np.random.default_rng(0))[
        0
    ]
    edges, costs = graph.to_adjacency().tocoo(), 1 - np.eye(4)[labels]
    expected = approximation_capacity(
        costs[edges.row], costs[edges.col], align=False, sample_weight=edges.data
    )
    capacity = compute_capacity(aggregate_graph(graph, labels))[1]
    assert capacity == pytest.approx(expected.capacity * np.log(2), abs=2e-3)


def test_propagate_evidence_corrects_noise_and_marks_unlabeled_region():
    group = np.arange(3000) % 3
    points = make_points(0, 3000, 2) + 20 * torch.from_numpy(group)[:, None]
    is_flipped = np.random.default_rng(1).random(3000) < 0.15
    table = make_indicator_matrix(
        np.where(group < 2, group ^ is_flipped, -1), dtype=np.float32
    )
    source = {"role": "auto", "kind": "categorical"}
    values = propagate_evidence(
        find_neighbors(points, 10), np.arange(3000), table, source, 0
    )
    assert np.mean(values.argmax(axis=1) == group) > 0.98
    assert values[group == 2, 2].min() > 0.95


def test_classifier_is_calibrated_on_overlapping_classes():
    labels, points = np.arange(4000) % 2, make_points(0, 4000, 2)
    points[:, 0] += 1.5 * torch.from_numpy(labels - 0.5)
    classifier = fit_classifier(points, labels, labels[None], 0, is_ordered=False)
    logits = compute_logits(classifier, points).numpy()
    # A constant prediction is off by 0.26.
    assert (
        np.abs(expit(logits @ [-1, 1]) - expit(1.5 * points[:, 0].numpy())).mean()
        < 0.12
    )


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_projection_is_scaled_pca(container):
    X = np.random.default_rng(0).normal(size=(200, 120)) * np.geomspace(1, 99, 120) + 1
    projector = Projector(fit_projection(container(X), 0, CPU), CPU, torch.float64)
    components, residuals = (
        values.numpy() for values in projector.project_rows(container(X))
    )
    expected = PCA(64).fit_transform(X)
    scale = np.sqrt(expected.var(axis=0).mean())
    assert_allclose(
        np.abs(components[:, :20]), np.abs(expected[:, :20]) / scale, atol=0.01
    )
    total = ((X - X.mean(axis=0)) ** 2).sum(axis=1) / scale**2
    assert_allclose(residuals + (components**2).sum(axis=1), total, rtol=1e-3)
