"""The graph that the partition search reads."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ._kernels import aggregate_nodes


class Graph(NamedTuple):
    """A symmetric graph in CSR form, with the sums that the objective needs."""

    indptr: np.ndarray
    indices: np.ndarray
    weights: np.ndarray  # They sum to 1.
    penalties: np.ndarray  # The cost of an entry whose ends share a cluster, or empty.
    mass: np.ndarray  # The weighted degree of each node.
    moments: np.ndarray  # (n_nodes, n_features): centered features times mass.

    @property
    def n_nodes(self) -> int:
        return len(self.mass)

    def to_adjacency(self) -> sparse.csr_array:
        entries = self.weights.copy(), self.indices.astype(int), self.indptr.astype(int)
        return sparse.csr_array(entries, (self.n_nodes, self.n_nodes))

    def select_nodes(self, nodes: np.ndarray) -> "Graph":
        """Return the subgraph of `nodes`, which keep their mass."""
        positions = (
            np.arange(1, len(self.indices) + 1),
            self.indices.astype(int),
            self.indptr.astype(int),
        )
        kept = sparse.csr_array(positions, (self.n_nodes, self.n_nodes))[nodes][
            :, nodes
        ]
        entries = kept.data - 1
        return Graph(
            kept.indptr.astype(np.uint32),
            kept.indices.astype(np.uint32),
            self.weights[entries],
            self.penalties[entries] if len(self.penalties) else self.penalties,
            self.mass[nodes],
            self.moments[nodes],
        )

    def keep_moments(self, count: int) -> "Graph":
        """Return the graph with only the last `count` columns of its moments."""
        moments = self.moments[:, self.moments.shape[1] - count :]
        return self._replace(moments=np.ascontiguousarray(moments))

    def with_features(self, features: np.ndarray) -> "Graph":
        """Return the graph with the moments of `features`, one row per node."""
        mass = self.mass.astype(np.float32)
        moments = mass[:, None] * (features - mass @ features)
        return self._replace(moments=np.ascontiguousarray(moments, np.float32))


def make_graph(adjacency: Any, penalties: Any = None) -> Graph:
    """Return the featureless graph of symmetric sparse matrices."""
    entries = sparse.csr_array(adjacency, dtype=np.float64, copy=True)
    entries.data /= entries.data.sum()
    mass = entries.sum(axis=1)
    if penalties is not None:
        # Complex entries give both matrices one sparsity structure.
        entries = entries + 1j * sparse.csr_array(penalties)
    return Graph(
        entries.indptr.astype(np.uint32),
        entries.indices.astype(np.uint32),
        entries.data.real.astype(np.float32),
        np.array([] if penalties is None else entries.data.imag, np.float32),
        mass,
        np.zeros((len(mass), 0), np.float32),
    )


def aggregate_graph(graph: Graph, labels: np.ndarray) -> Graph:
    """Return the graph with one node for each of the consecutive `labels`."""
    n_labels = int(labels.max()) + 1
    max_entries = min(len(graph.indices), n_labels**2)
    result = Graph(
        np.zeros(n_labels + 1, np.uint32),
        np.zeros(max_entries, np.uint32),
        np.zeros(max_entries, np.float32),
        np.zeros(min(max_entries, len(graph.penalties)), np.float32),
        np.zeros(n_labels),
        np.zeros((n_labels, graph.moments.shape[1]), np.float32),
    )
    # NumPy sorts narrow integers in linear time.
    order = np.argsort(labels.astype(np.min_scalar_type(n_labels)), kind="stable")
    aggregate_nodes(tuple(graph), labels.astype(np.uint32), order, tuple(result))
    entries = (values[: result.indptr[-1]] for values in result[1:4])
    return Graph(result.indptr, *entries, *result[4:])  # type: ignore[call-arg]
