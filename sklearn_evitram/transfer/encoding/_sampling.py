"""Sample the rows for training and for the graph, without losing rare ones."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from ..._utils.arrays import sample_rows
from ..numerics import compute_kmeans, compute_squared_distances, to_numpy
from ._encoder import Encoder

PILOT_ROW_COUNT = 2000
PILOT_CENTER_COUNT = 32
# A center with a smaller share of the pilot rows may itself be a rare cluster.
MIN_CENTER_SHARE = 0.005
# A row is distant at this multiple of the 95th percentile of the squared distances.
DISTANCE_FACTOR = 3
MAX_DISTANT_ROW_COUNT = 1000
# Enough rows of a category to form a cluster of the graph.
MIN_CATEGORY_ROW_COUNT = 30
MAX_CATEGORY_ROW_COUNT = 10_000


class Bulk(NamedTuple):
    """Centers that cover most rows, and the squared distance past which none does."""

    encoder: Encoder
    centers: Tensor
    threshold: float

    def mask_distant_rows(self, X: Any) -> np.ndarray:
        """Return whether each row of X is far from all centers."""
        masks = []
        for (chunk,) in self.encoder.iter_chunks(X):
            components = self.encoder.compute_inputs(chunk)[1]
            squares = compute_squared_distances(components, self.centers).amin(dim=1)
            masks.append(to_numpy(squares > self.threshold))
        return np.concatenate(masks)


def fit_bulk(encoder: Encoder, X: Any, seed: int) -> Bulk:
    """Describe the bulk of X from a uniform sample of its rows."""
    rows = sample_rows(X.shape[0], PILOT_ROW_COUNT, seed)
    pilot = encoder.compute_components(X, [], rows)
    centers, counts = compute_kmeans(pilot, PILOT_CENTER_COUNT, seed)
    centers = centers[counts >= MIN_CENTER_SHARE * len(pilot)]
    squares = compute_squared_distances(pilot, centers).amin(dim=1)
    return Bulk(encoder, centers, DISTANCE_FACTOR * float(squares.quantile(0.95)))


def find_distant_rows(encoder: Encoder, X: Any, seed: int) -> np.ndarray:
    """Return rows that are far from the bulk of X, which a sample could miss."""
    distant = np.flatnonzero(fit_bulk(encoder, X, seed).mask_distant_rows(X))
    return distant[sample_rows(len(distant), MAX_DISTANT_ROW_COUNT, seed)]


def add_rare_categories(
    rows: np.ndarray,
    tables: Sequence[Any],
    seed: int,
    max_count: int = MAX_CATEGORY_ROW_COUNT,
) -> np.ndarray:
    """Return `rows` and more, so that each category of `tables` has enough rows."""
    rng, added = np.random.default_rng(seed), [rows]
    for table in tables:
        counts = np.bincount(table[rows].indices, minlength=table.shape[1])
        quota = min(MIN_CATEGORY_ROW_COUNT, max_count // max(len(counts), 1))
        if len(rows) < table.shape[0] and (counts < quota).any():
            columns = table.tocsc()
            for category in np.flatnonzero(counts < quota):
                members = columns.indices[
                    slice(*columns.indptr[category : category + 2])
                ]
                added.append(rng.permutation(members)[:quota])
    return np.unique(np.concatenate(added))
