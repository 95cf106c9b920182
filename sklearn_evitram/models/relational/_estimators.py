"""Cluster objects by their pairwise similarities, under three cost functions."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClusterMixin, clone
from sklearn.utils import Tags, check_array, check_random_state, check_scalar
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, check_non_negative, validate_data

from ..._persistence import VersionedEstimator
from ..._utils.arrays import (
    compute_group_means,
    find_distinct_rows,
    make_indicator_matrix,
    renumber_labels,
    to_dense,
)
from ..._utils.neighbors import make_neighbor_graph
from ..._utils.validation import atomic_fit, check_option
from ...capacity import Agreement, potential_agreement
from ._initialization import (
    compute_spectral_embedding,
    label_components,
    mask_small_components,
    run_kmeans,
)
from ._partition import Partition, compute_potentials, refine_partition
from ._similarity import (
    Similarity,
    compute_neighbor_distances,
    make_neighbor_similarity,
    standardize_rows,
    symmetrize,
    weight_neighbors,
)

_AFFINITIES = ["nearest_neighbors", "correlation", "precomputed"]
_DTYPES = [np.float64, np.float32]
# Two columns give only correlations of 1 and -1, so each half needs three.
_MIN_SPLIT_FEATURES = 6


class _RelationalClustering(ClusterMixin, VersionedEstimator):
    """Base class of the three costs: similarities, the solver and the potentials."""

    # Whether a cluster's weight is its total degree.
    _is_degree_normalized = False
    # What `potentials` needs of the fitted rows; its keys depend on `affinity`.
    _reference: dict[str, Any]

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        affinity: str = "nearest_neighbors",
        n_neighbors: int = 10,
        n_init: int = 3,
        random_state: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.affinity = affinity
        self.n_neighbors = n_neighbors
        self.n_init = n_init
        self.random_state = random_state

    @atomic_fit
    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the objects.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Features, or similarities of shape (n_samples, n_samples) if precomputed.
        y : None
            Ignored.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        self._fit(X)
        return self

    def _fit(self, X: Any) -> Partition:
        check_option(self.affinity, "affinity", _AFFINITIES)
        for name in ("n_clusters", "n_neighbors", "n_init"):
            check_scalar(getattr(self, name), name, Integral, min_val=1)
        X = self._validate_input(X, ensure_min_samples=max(2, self.n_clusters))
        rng = check_random_state(self.random_state)
        unshifted, nodes, n_clusters = self._fit_similarity(X)
        is_signed = unshifted.is_factored or unshifted.base.min() < 0
        starts = self._iter_initial_labels(unshifted, is_signed, n_clusters, rng)
        first = next(starts)
        self._shift = self._compute_shift(unshifted, is_signed, first)
        similarity = replace(unshifted, shift=self._shift)
        weights = self._select_weights(similarity.counts, similarity.degrees)
        candidates = (
            refine_partition(Partition(similarity, weights, labels, n_clusters), rng)
            for labels in chain([first], starts)
        )
        labels = renumber_labels(
            max(candidates, key=lambda each: each.objective).labels
        )
        best = Partition(similarity, weights, labels, labels.max() + 1)
        self.labels_, self.cost_ = labels[nodes], self._compute_cost(best)
        self._associations, self._volumes = best.associations, best.volumes
        if self.affinity == "correlation":
            self._reference = {
                "sums": similarity.base.T @ make_indicator_matrix(labels)
            }
        elif self.affinity == "nearest_neighbors":
            self._reference["labels"] = labels
        return best

    def _fit_similarity(self, X: Any) -> tuple[Similarity, NDArray, int]:
        """Return the similarity, each row's node and the feasible cluster count."""
        self._reference = {}
        nodes, counts = np.arange(X.shape[0]), np.ones(X.shape[0])
        if self.affinity == "precomputed":
            if X.shape[0] != X.shape[1]:
                raise ValueError(
                    f"A precomputed similarity must be square; got shape {X.shape}."
                )
            return Similarity(symmetrize(X), counts), nodes, self.n_clusters
        first_rows, groups = find_distinct_rows(X)
        n_clusters = min(self.n_clusters, len(first_rows))
        if self.affinity == "correlation":
            return (
                Similarity(standardize_rows(X), counts, is_factored=True),
                nodes,
                n_clusters,
            )
        # The search breaks distance ties by index, which would favor the first class
        # of a sorted table. The shuffle is fixed, so that seeds share one graph.
        order = np.random.default_rng(0).permutation(len(first_rows))
        rows, counts = X[first_rows[order]], np.bincount(groups)[order].astype(float)
        # A graph that links each row to most others contains no cluster structure.
        n_neighbors = min(self.n_neighbors, max(1, (len(counts) - 1) // 2))
        similarity, bandwidth = make_neighbor_similarity(rows, counts, n_neighbors)
        self._reference = {
            "rows": rows,
            "counts": counts,
            "n_neighbors": n_neighbors,
            "bandwidth": bandwidth,
        }
        return similarity, np.argsort(order)[groups], n_clusters

    def _iter_initial_labels(
        self,
        similarity: Similarity,
        is_signed: bool,
        n_clusters: int,
        rng: np.random.RandomState,
    ) -> Iterator[NDArray]:
        """Yield `n_init` k-means labelings of each embedding that suits the input."""
        mask, normalizations = np.ones(len(similarity), bool), {not is_signed}
        if self.affinity == "precomputed":
            mask = mask_small_components(label_components(similarity.base), n_clusters)
            # With uneven degrees, the two relaxations lead to different optima.
            normalizations.add(self._is_degree_normalized)
        elif self.affinity == "nearest_neighbors":
            components = label_components(similarity.base)
            if components.max() + 1 >= n_clusters:
                # No merge of components cuts an edge, so their distances decide.
                means = compute_group_means(self._reference["rows"], components)
                sizes = np.bincount(components, similarity.counts)
                yield run_kmeans(means, sizes, n_clusters, rng, self.n_init)[components]
                return
        for normalize in sorted(normalizations):
            points = compute_spectral_embedding(
                similarity, mask, n_clusters, rng, normalize=normalize
            )
            for _ in range(self.n_init):
                yield run_kmeans(points, mask * similarity.counts, n_clusters, rng)

    def predict(self, X: Any) -> NDArray:
        """Assign each row to the fitted cluster of lowest potential.

        With ``affinity="nearest_neighbors"``, a copy of a fitted row gets its label.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Features, or similarities to the fitted objects if precomputed.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            The cluster of each row.
        """
        potentials, copied_labels = self._compute_potentials(X)
        return np.where(copied_labels < 0, potentials.argmin(axis=1), copied_labels)

    def potentials(self, X: Any) -> NDArray:
        """Return what it would cost to add each row to each fitted cluster.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Features, or similarities to the fitted objects if precomputed.

        Returns
        -------
        potentials : ndarray of shape (n_samples, n_clusters)
            The change in cost, to first order.
        """
        return self._compute_potentials(X)[0]

    def _compute_potentials(self, X: Any) -> tuple[NDArray, NDArray]:
        """Return the potentials, and the label of each row's fitted copy or -1."""
        check_is_fitted(self)
        X = self._validate_input(X, reset=False)
        reference, n_rows = self._reference, X.shape[0]
        copied_labels = np.full(n_rows, -1)
        if self.affinity == "correlation":
            fields = standardize_rows(X) @ reference["sums"]
        elif self.affinity == "precomputed":
            fields = X @ np.eye(len(self._associations))[self.labels_]
        else:
            rows, counts, labels = (
                reference[key] for key in ("rows", "counts", "labels")
            )
            graph = make_neighbor_graph(rows, reference["n_neighbors"], X)
            has_copies = counts.max() > 1
            distances = compute_neighbor_distances(
                graph, rows, X, None if has_copies else 1
            )
            nearest = graph.indices[graph.indptr[:-1]]
            copied_labels = np.where(distances[:, 0] == 0, labels[nearest], -1)
            if has_copies:
                distances = distances / reference["bandwidth"]
                graph, _ = weight_neighbors(graph, distances, counts, np.zeros(n_rows))
            fields = to_dense(graph @ make_indicator_matrix(labels))
        fields = fields + self._shift * np.bincount(self.labels_)
        weights = self._select_weights(np.ones(n_rows), fields.sum(axis=1))
        return compute_potentials(
            fields, weights, self._associations, self._volumes
        ), copied_labels

    @available_if(lambda self: self.affinity == "correlation")
    def agreement(
        self, X: Any, replicate: Any = None, *, random_state: Any = None
    ) -> Agreement:
        """Cluster two measurements of the objects, and compare the solutions.

        Only with ``affinity="correlation"``, whose columns are repeated observations.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The profiles. Without a replicate, its columns are split into two halves.
        replicate : array-like of shape (n_samples, n_other_features), default=None
            Other observations of the same objects.
        random_state : int, RandomState instance or None, default=None
            Seeds the split.

        Returns
        -------
        agreement : Agreement
            The information that the two solutions share.
        """
        if replicate is None:
            X = check_array(X, ensure_min_features=_MIN_SPLIT_FEATURES, estimator=self)
            order = check_random_state(random_state).permutation(X.shape[1])
            X, replicate = X[:, order[::2]], X[:, order[1::2]]
        tables = []
        for instance in (X, replicate):
            best = clone(self)._fit(instance)
            costs = compute_potentials(
                best.fields, best.weights, best.associations, best.volumes
            )
            unused = self.n_clusters - costs.shape[1]
            tables.append(np.pad(costs, ((0, 0), (0, unused)), mode="maximum"))
        return replace(potential_agreement(*tables), size=self.n_clusters)

    def _validate_input(self, X: Any, **options: Any) -> Any:
        if self.affinity == "correlation":
            return validate_data(
                self, X, dtype=np.float64, ensure_min_features=2, **options
            )
        return validate_data(self, X, accept_sparse="csr", dtype=_DTYPES, **options)

    def _compute_shift(
        self, similarity: Similarity, is_signed: bool, labels: NDArray
    ) -> float:
        """Return the constant that this cost adds to every similarity."""
        return 0.0

    def _select_weights(self, counts: NDArray, degrees: NDArray) -> NDArray | None:
        """Return each node's term in its cluster's divisor; None for no divisor."""
        return degrees if self._is_degree_normalized else counts

    def _compute_cost(self, partition: Partition) -> float:
        return -partition.objective

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.affinity != "correlation"
        tags.input_tags.pairwise = self.affinity == "precomputed"
        return tags


class PairwiseClustering(_RelationalClustering):
    """Maximize the similarity within clusters, each divided by its size.

    The cost is ``-sum_c S(c, c) / |c|``, with ``S(c, c)`` the sum of similarities
    inside cluster c. It is k-means in the space that the similarities describe.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters; fewer if X has fewer distinct rows.
    affinity : {"nearest_neighbors", "correlation", "precomputed"}, \
            default="nearest_neighbors"
        The similarity: a symmetric neighbor graph of the rows, their Pearson
        correlation, or X itself, square and dense or sparse. The diagonal is ignored.
        Similarities may be negative.
    n_neighbors : int, default=10
        The number of distinct neighbors of each row, at most half of all.
    n_init : int, default=3
        The number of k-means initializations on each spectral embedding.
    random_state : int, RandomState instance or None, default=None
        Seeds the initializations and the order of the moves.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        The cluster of each object. No move of one object, with its copies,
        lowers the cost.
    cost_ : float
        The cost of these labels.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if X has names.

    References
    ----------
    J. M. Buhmann, "Context sensitive information: Model validation by information
    theory", lecture slides, ETH Zurich.

    Examples
    --------
    >>> from sklearn_evitram import PairwiseClustering
    >>> profiles = [[1, 2, 3], [10, 20, 31], [3, 2, 1], [9, 5, 2]]
    >>> model = PairwiseClustering(2, affinity="correlation", random_state=0)
    >>> a, b, c, d = model.fit_predict(profiles)
    >>> bool(a == b != c == d)
    True
    """


class NormalizedCut(_RelationalClustering):
    """Minimize the share of each cluster's similarity that leaves it.

    The cost is ``sum_c S(c, rest) / S(c, all)``. Spectral clustering solves a
    relaxation of it; this estimator starts there and lowers the cost itself.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters; fewer if X has fewer distinct rows.
    affinity : {"nearest_neighbors", "correlation", "precomputed"}, \
            default="nearest_neighbors"
        The similarity: a symmetric neighbor graph of the rows, their Pearson
        correlation, or X itself, square and dense or sparse. The diagonal is ignored.
        Correlations are raised by 1; precomputed entries may not be negative.
    n_neighbors : int, default=10
        The number of distinct neighbors of each row, at most half of all.
    n_init : int, default=3
        The number of k-means initializations on each spectral embedding.
    random_state : int, RandomState instance or None, default=None
        Seeds the initializations and the order of the moves.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        The cluster of each object. No move of one object, with its copies,
        lowers the cost.
    cost_ : float
        The cost of these labels.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if X has names.

    References
    ----------
    J. M. Buhmann, "Context sensitive information: Model validation by information
    theory", lecture slides, ETH Zurich.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from sklearn.metrics import adjusted_rand_score
    >>> from sklearn_evitram import NormalizedCut
    >>> X, y = make_moons(300, noise=0.05, random_state=0)
    >>> adjusted_rand_score(y, NormalizedCut(2, random_state=0).fit_predict(X))
    1.0
    """

    _is_degree_normalized = True

    def _validate_input(self, X: Any, **options: Any) -> Any:
        X = super()._validate_input(X, **options)
        if self.affinity == "precomputed":
            check_non_negative(X, "NormalizedCut. PairwiseClustering accepts them")
        return X

    def _compute_shift(
        self, similarity: Similarity, is_signed: bool, labels: NDArray
    ) -> float:
        return float(self.affinity == "correlation")

    def _compute_cost(self, partition: Partition) -> float:
        assert partition.volumes is not None
        return np.count_nonzero(partition.volumes) - partition.objective

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = self.affinity == "precomputed"
        return tags


class CorrelationClustering(_RelationalClustering):
    """Keep positive similarities inside clusters, and negative ones between them.

    The cost is ``-sum_c S(c, c)``. Up to a constant, that is the weight of the
    negative similarities inside clusters and of the positive ones between them.

    Parameters
    ----------
    n_clusters : int, default=8
        The maximum number of clusters. Fewer are used if that costs less.
    affinity : {"nearest_neighbors", "correlation", "precomputed"}, \
            default="nearest_neighbors"
        The similarity: a symmetric neighbor graph of the rows, their Pearson
        correlation, or X itself, square and dense or sparse. The diagonal is ignored.
        If no similarity is negative, a threshold between the mean similarities inside
        and between the initial clusters is subtracted.
    n_neighbors : int, default=10
        The number of distinct neighbors of each row, at most half of all.
    n_init : int, default=3
        The number of k-means initializations on each spectral embedding.
    random_state : int, RandomState instance or None, default=None
        Seeds the initializations and the order of the moves.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        The cluster of each object. No move of one object, with its copies,
        lowers the cost.
    cost_ : float
        The cost of these labels.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if X has names.

    References
    ----------
    J. M. Buhmann, "Context sensitive information: Model validation by information
    theory", lecture slides, ETH Zurich.

    Examples
    --------
    >>> from sklearn_evitram import CorrelationClustering
    >>> likes = [[0, 1, -1, -1], [1, 0, -1, -1], [-1, -1, 0, 1], [-1, -1, 1, 0]]
    >>> model = CorrelationClustering(4, affinity="precomputed", random_state=0)
    >>> len(set(model.fit_predict(likes))), model.cost_
    (2, -4.0)
    """

    def _compute_shift(
        self, similarity: Similarity, is_signed: bool, labels: NDArray
    ) -> float:
        if is_signed:
            return 0.0
        # Without negative similarities, a single cluster would be optimal. At the
        # logarithmic mean of the two densities, the cost is the negative log-likelihood
        # of a planted partition. The overall mean would split a dominant cluster.
        sizes, total = np.bincount(labels, similarity.counts), similarity.degrees.sum()
        inside = Partition(similarity, None, labels, len(sizes)).objective
        pair_counts = sizes @ (sizes - 1), sizes.sum() ** 2 - sizes @ sizes
        high, low = np.array([inside, total - inside]) / np.maximum(pair_counts, 1)
        if min(pair_counts) == 0 or high <= low:
            return -float(total / sum(pair_counts))
        return -float((high - low) / np.log(high / low)) if low > 0 else 0.0

    def _select_weights(self, counts: NDArray, degrees: NDArray) -> None:
        return None
