"""Initialization of k-means and mixtures, so that no local optimum decides the size."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import fcluster, linkage
from sklearn.cluster import KMeans, MiniBatchKMeans
from sklearn.metrics import pairwise_distances_argmin
from sklearn.mixture import GaussianMixture
from sklearn.utils import check_array

from .._utils.arrays import compute_group_means, sample_rows, to_dense
from ._candidates import get_declared_size
from ._embedding import embed_rows
from ._mixture import compute_labels_by_size

# With several microclusters per cluster, k-means++ rarely leaves a cluster without one.
_MICROCLUSTERS_PER_CLUSTER = 4
_MIN_MICROCLUSTER_COUNT = 48
# SciPy's linkage has no weights, so the centers are repeated to about this many rows.
_LINKAGE_ROW_COUNT = 300
# Bounds the cost of the refit's initialization.
_MAX_ROW_COUNT = 10_000


class Initializer:
    """Fits models on X, from initial solutions that all sizes compute together."""

    def __init__(self, X: Any, max_size: int, seed: int) -> None:
        self.X, self.max_size, self.seed = X, max_size, seed

    def fit_model(self, model: Any, params: dict[str, Any]) -> Any:
        """Fit `model` in place. Its parameters have their own values afterwards."""
        initial_params = self._get_initial_params(model)
        if not initial_params:
            return model.fit(self.X, **params)
        original_params = {name: getattr(model, name) for name in initial_params}
        model.set_params(**initial_params).fit(self.X, **params)
        return model.set_params(**original_params)

    def _get_initial_params(self, model: Any) -> dict[str, Any]:
        size = get_declared_size(model) or 0
        if size < 2 or not _has_default_initialization(model):
            return {}
        if isinstance(model, GaussianMixture):
            return self._get_mixture_params(model, size)
        if self._ward_tree is None:
            return {}
        leaves, merges = self._ward_tree
        labels = fcluster(merges, size, "maxclust") - 1
        is_complete = labels.max() + 1 == size
        return {"init": compute_group_means(leaves, labels)} if is_complete else {}

    def _get_mixture_params(self, model: GaussianMixture, size: int) -> dict[str, Any]:
        X = to_dense(self._sample).astype(np.float64)
        if model.means_init is None:
            labels = self._mixture_labels.get(size)
        else:
            # By default the covariances would come from an unrelated k-means run.
            labels = pairwise_distances_argmin(X, model.means_init)
        if labels is None or len(np.unique(labels)) != size:
            return {}
        means, counts = compute_group_means(X, labels), np.bincount(labels)
        residuals = X - means[labels]
        if model.covariance_type in ("diag", "spherical"):
            variances = compute_group_means(residuals**2, labels) + model.reg_covar
            is_diagonal = model.covariance_type == "diag"
            precisions = 1 / (variances if is_diagonal else variances.mean(axis=1))
        else:
            groups = [residuals[labels == label] for label in range(size)]
            groups = [residuals] if model.covariance_type == "tied" else groups
            ridge = model.reg_covar * np.eye(X.shape[1])
            precisions = np.linalg.inv([g.T @ g / len(g) + ridge for g in groups])
            precisions = (precisions + precisions.mT) / 2
            precisions = precisions[0] if len(groups) == 1 else precisions
        return {
            "weights_init": counts / len(X),
            "means_init": means if model.means_init is None else model.means_init,
            "precisions_init": precisions,
        }

    @cached_property
    def _sample(self) -> Any:
        X = check_array(self.X, accept_sparse="csr", input_name="X")
        return X[sample_rows(X.shape[0], _MAX_ROW_COUNT, self.seed)]

    @cached_property
    def _mixture_labels(self) -> dict[int, NDArray]:
        points = embed_rows(self._sample, self.seed)[0]
        return compute_labels_by_size(points, self.max_size, self.seed)

    @cached_property
    def _ward_tree(self) -> tuple[NDArray, NDArray] | None:
        X = self._sample
        count = max(_MICROCLUSTERS_PER_CLUSTER * self.max_size, _MIN_MICROCLUSTER_COUNT)
        # KMeans warns if it is given fewer distinct rows than clusters.
        projection = X @ np.random.default_rng(self.seed).random(X.shape[1])
        count = min(count, len(np.unique(projection)) // 2)
        if count < 2:
            return None
        kmeans = KMeans(count, max_iter=2, random_state=self.seed).fit(X)
        sizes = np.bincount(kmeans.labels_, minlength=count)
        repeats = np.ceil(sizes * (_LINKAGE_ROW_COUNT + count) / X.shape[0])
        leaves = np.repeat(kmeans.cluster_centers_, repeats.astype(int), axis=0)
        return leaves.astype(np.float64), linkage(leaves, "ward")


def _has_default_initialization(model: Any) -> bool:
    if isinstance(model, GaussianMixture):
        return (
            (model.init_params, model.n_init) == ("kmeans", 1)
            and model.weights_init is None
            and model.precisions_init is None
            and model.reg_covar > 0
        )
    return (
        isinstance(model, KMeans | MiniBatchKMeans)
        and isinstance(model.init, str)
        and (model.init, model.n_init) == ("k-means++", "auto")
    )
