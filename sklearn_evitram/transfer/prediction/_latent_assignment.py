"""Assign labels with a scikit-learn clusterer of the latent features."""

from inspect import signature
from typing import Any, TypedDict

import numpy as np
from sklearn import config_context
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.neighbors import KNeighborsClassifier

from ..._utils.pipeline import clone_with_defaults, get_final_step

# Keeps the logarithm of a probability finite.
MIN_PROBABILITY = 1e-300


class LatentAssigner(TypedDict):
    """A fitted clusterer, or the nearest-neighbor classifier that stands in for it."""

    estimator: Any
    variance: float | None  # Of k-means' clusters, per latent feature.


def make_clusterer(assign_labels: Any, n_clusters: Any, seed: int) -> Any:
    """Return a seeded clone of `assign_labels`, whose cluster count may be "auto".

    A default count cannot be told from an explicit one. It is replaced if `n_clusters`
    gives another, or if it is 1, as in `GaussianMixture`.
    """
    if isinstance(assign_labels, str):
        return KMeans("auto", n_init=10, random_state=seed)
    clusterer = clone_with_defaults(assign_labels, random_state=seed)
    model, (name, size) = get_final_step(clusterer), get_size_parameter(clusterer)
    is_default = name and size == signature(type(model)).parameters[name].default
    if is_default and (size == 1 or not isinstance(n_clusters, str)):
        model.set_params(**{str(name): "auto"})
    return clusterer


def get_size_parameter(clusterer: Any) -> tuple[str | None, int | None]:
    """Return the name of the cluster count's parameter, and its value unless "auto"."""
    parameters = get_final_step(clusterer).get_params()
    name = "n_clusters" if "n_clusters" in parameters else "n_components"
    if (size := parameters.get(name)) is None:
        return None, None
    return name, None if size == "auto" else size


@config_context(transform_output="default")
def fit_latent_assigner(
    clusterer: Any, latent: np.ndarray, n_clusters: int | None
) -> tuple[LatentAssigner, np.ndarray]:
    """Fit a clone of `clusterer`; return its state and the labels of `latent`."""
    estimator, variance = clone(clusterer), None
    if name := get_size_parameter(estimator)[0]:
        get_final_step(estimator).set_params(**{name: n_clusters})
    labels = estimator.fit_predict(latent)
    if isinstance(estimator, KMeans):
        variance = max(estimator.inertia_ / latent.size, 1e-12)
    elif not hasattr(estimator, "predict"):
        estimator = KNeighborsClassifier(1, algorithm="brute").fit(latent, labels)
    return LatentAssigner(estimator=estimator, variance=variance), labels.astype(
        np.intp
    )


@config_context(transform_output="default")
def compute_latent_logits(
    assigner: LatentAssigner, latent: np.ndarray, n_clusters: int
) -> np.ndarray:
    """Return log-probabilities up to a constant; all are equal for a row of noise."""
    estimator, variance = assigner["estimator"], assigner["variance"]
    if variance is not None:
        return -(estimator.transform(latent) ** 2) / (2 * variance)
    is_substitute = isinstance(estimator, KNeighborsClassifier)
    if hasattr(estimator, "predict_proba") and not is_substitute:
        probabilities = estimator.predict_proba(latent)
    else:
        probabilities = estimator.predict(latent)[:, None] == np.arange(n_clusters)
    return np.log(np.maximum(probabilities, MIN_PROBABILITY))
