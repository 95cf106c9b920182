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


def make_clusterer(assign_labels: Any, seed: int) -> Any:
    """Return a seeded clone of the clusterer that `assign_labels` names."""
    if isinstance(assign_labels, str):
        return KMeans(n_init=10, random_state=seed)
    return clone_with_defaults(assign_labels, random_state=seed)


def get_size_parameter(clusterer: Any) -> tuple[str | None, int | None]:
    """Return the name of the parameter for the cluster count, and its value if set."""
    model = get_final_step(clusterer)
    parameters = signature(type(model)).parameters
    name = "n_clusters" if "n_clusters" in parameters else "n_components"
    if name not in parameters or (size := getattr(model, name)) is None:
        return None, None
    return name, None if size == parameters[name].default else size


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
