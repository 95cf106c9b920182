"""Distances, neighbors and prototypes on the torch device."""

from ._kmeans import compute_kmeans
from ._neighbors import (
    find_neighbors,
    group_close_rows,
    make_adjacency,
    search_neighbors,
)
from ._tensors import (
    compute_softmax,
    compute_squared_distances,
    get_compute_device,
    iter_chunks,
    map_threads,
    to_numpy,
    to_tensor,
)

__all__ = [
    "compute_kmeans",
    "compute_softmax",
    "compute_squared_distances",
    "find_neighbors",
    "get_compute_device",
    "group_close_rows",
    "iter_chunks",
    "make_adjacency",
    "map_threads",
    "search_neighbors",
    "to_numpy",
    "to_tensor",
]
