"""A two-dimensional map of rows that preserves their neighbors, and its colors."""

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from sklearn.utils.extmath import randomized_svd

from .neighbors import make_neighbor_graph

# More points overlap without showing more structure.
MAX_POINT_COUNT = 5000
NEIGHBOR_COUNT = 10
# The repulsions per attraction, as in UMAP.
NEGATIVE_SAMPLE_COUNT = 5
# About 100 samples of each edge; the layout then changes little.
STEP_COUNT = 1000
# With labels, one step in this many draws a row to a random row of its cluster.
LABEL_STEP_INTERVAL = 6
# Tight groups are spread until the points would cover about this share of the map.
COVERED_FRACTION = 0.35
SPREADING_STEP_COUNT = 25
# Dark enough for a white background; the first ten differ the most.
PALETTE = (
    *("#2f6fde", "#f08a1c", "#1fa363", "#dc3b4a", "#8d5bd6", "#14aec4"),
    *("#e566b2", "#93623b", "#a3b520", "#253f8a", "#e3b505", "#0b6e66"),
    *("#8f1f56", "#7fa8f0", "#f2917f", "#5a7a1c", "#c096e8", "#5fcfa2"),
)
NO_LABEL_COLOR = "#c8c8c8"


def compute_map(features: np.ndarray, labels: np.ndarray | None = None) -> np.ndarray:
    """Return (n_rows, 2) positions at which similar rows are close.

    Each step moves every row towards one of its neighbors and away from a few random
    rows, along the gradient of UMAP's loss with a Cauchy kernel. `labels` add a weak
    attraction within each cluster. Up to two features are returned as they are.
    """
    n_rows = len(features)
    if min(features.shape) <= 2 or not np.ptp(features, axis=0).any():
        return np.pad(features, [(0, 0), (0, 1)])[:, :2]
    rng = np.random.default_rng(0)
    graph = make_neighbor_graph(features, min(NEIGHBOR_COUNT, 1 + n_rows // 10))
    graph = graph + graph.T
    starts, degrees = graph.indptr[:-1], np.diff(graph.indptr)
    axes = randomized_svd(features - features.mean(axis=0), 2, random_state=0)[0]
    # A position is a complex number. The noise separates equal rows.
    start = 3 * n_rows**0.5 * axes + rng.normal(0, 0.1, axes.shape)
    points = (start @ [1, 1j]).astype(np.complex64)
    random_rows = rng.integers(
        n_rows, size=(NEGATIVE_SAMPLE_COUNT, STEP_COUNT + n_rows)
    )
    for step, progress in enumerate(np.linspace(0, 1, STEP_COUNT).tolist()):
        edges = starts + (rng.random(n_rows) * degrees).astype(np.intp)
        targets = graph.indices[edges]
        if labels is not None and step % LABEL_STEP_INTERVAL == 0:
            order = np.argsort(labels + rng.random(n_rows))
            targets[order] = np.roll(order, 1)
            targets = np.where(labels[targets] == labels, targets, graph.indices[edges])
        offsets = points[targets] - points
        forces = offsets * (1 / (1 + np.abs(offsets) ** 2))
        offsets = points - points[random_rows[:, step : step + n_rows]]
        squares = offsets.real**2 + offsets.imag**2
        # Weak repulsion at first lets the parts of a cluster pass others and join.
        strength = min(1.0, (2 * progress) ** 2)
        forces += (offsets * (strength / ((0.05 + squares) * (1 + squares)))).sum(
            axis=0
        )
        points += 2 * (1 - progress) * forces
    return _spread_points(np.column_stack([points.real, points.imag]).astype(float))


def _spread_points(points: np.ndarray) -> np.ndarray:
    """Push overlapping points apart, so that a group's area shows its size."""
    spacing = np.sqrt(COVERED_FRACTION * np.ptp(points, axis=0).prod() / len(points))
    for _ in range(SPREADING_STEP_COUNT):
        first, second = KDTree(points).query_pairs(spacing, output_type="ndarray").T
        offsets = points[first] - points[second]
        offsets *= spacing / (np.hypot(*offsets.T)[:, None] + 1e-12) - 1
        rows, offsets = np.r_[first, second], np.r_[offsets, -offsets]
        forces = np.column_stack([np.bincount(rows, o, len(points)) for o in offsets.T])
        counts = np.bincount(rows, minlength=len(points))[:, None]
        points = points + forces / np.sqrt(counts + 4)
    return points


def find_anchors(points: np.ndarray, labels: np.ndarray, n_labels: int) -> np.ndarray:
    """Return each label's point nearest to its median, or NaN for an unused label."""
    anchors = np.full((n_labels, 2), np.nan)
    for label in np.unique(labels[labels >= 0]):
        members = points[labels == label]
        distances = np.linalg.norm(members - np.median(members, axis=0), axis=1)
        anchors[label] = members[distances.argmin()]
    return anchors


def assign_colors(anchors: np.ndarray) -> list[str]:
    """Return a color for each anchor; a color is reused as far away as possible."""
    distances = np.full((len(PALETTE), len(anchors)), np.inf)
    colors, anchors = [], np.nan_to_num(anchors)
    for index, anchor in enumerate(anchors):
        color = distances[:, index].argmax()
        distances[color] = np.minimum(distances[color], cdist([anchor], anchors)[0])
        colors.append(PALETTE[color])
    return colors
