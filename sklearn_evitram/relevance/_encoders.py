"""Use clusterers, Pipelines, searches, skorch nets and torch modules as encoders."""

import sys
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from .._utils.pipeline import iter_fitted_steps, iter_pipeline_steps


def _is_module(encoder: Any) -> bool:
    # A module cannot exist before torch is imported, so this never imports it.
    return "torch" in sys.modules and isinstance(
        encoder, sys.modules["torch"].nn.Module
    )


def _is_net(encoder: Any) -> bool:
    skorch = sys.modules.get("skorch")
    return skorch is not None and isinstance(encoder, skorch.NeuralNet)


def is_fitted(encoder: Any) -> bool:
    """Return whether the last step that requires fitting is fitted."""
    for _, step in reversed(list(iter_pipeline_steps(encoder))):
        if _is_module(step) or _is_net(step):
            return _is_module(step) or step.initialized_
        if hasattr(step, "__sklearn_tags__") and not get_tags(step).requires_fit:
            continue
        try:
            check_is_fitted(step)
        except (NotFittedError, TypeError):
            return False
        return True
    return False


def fit_encoder(encoder: Any, X: Any, y: Any, evidence: Any) -> Any:
    """Return `encoder` if it is fitted, and otherwise a fitted clone."""
    if is_fitted(encoder):
        return encoder
    if not hasattr(encoder, "fit"):
        raise TypeError(
            "encoder must be an estimator, a Pipeline, a skorch net or a torch module; "
            f"got {encoder!r}."
        )
    encoder = clone(encoder)
    if _is_net(encoder):
        X = np.array(X, dtype=np.float32)
        if is_classifier(encoder) and y is not None:
            return encoder.fit(X, np.unique(y, return_inverse=True)[1])
        return encoder.fit(X, X)
    names = [] if evidence is None else _get_evidence_parameters(encoder)
    return encoder.fit(X, y, **dict.fromkeys(names, evidence))


def _get_evidence_parameters(encoder: Any) -> list[str]:
    """Return the fit parameters through which `encoder` receives evidence."""
    if get_config()["enable_metadata_routing"]:
        return list(get_routing_for_object(encoder).consumes("fit", ["evidence"]))
    names = []
    for prefix, step in iter_pipeline_steps(encoder):
        if has_fit_parameter(step, "evidence"):
            names.append(f"{prefix}evidence")
        elif hasattr(step, "refit") and hasattr(step, "estimator"):
            # A search forwards its fit parameters to each of its estimators.
            is_list = isinstance(step.estimator, list | tuple)
            for estimator in step.estimator if is_list else [step.estimator]:
                names += [prefix + name for name in _get_evidence_parameters(estimator)]
    return names


def checks_feature_names(encoder: Any) -> bool:
    """Return whether a fitted encoder validates the column names of its input."""
    return hasattr(next(iter_fitted_steps(encoder), None), "feature_names_in_")


def compute_latent_features(encoder: Any, X: Any) -> Any:
    """Transform X; a Pipeline that ends in a predictor gives that step's input."""
    steps = list(iter_fitted_steps(encoder))
    for index, step in enumerate(steps):
        if _is_module(step) or _is_net(step):
            from ..nn import extract_module_features

            X = extract_module_features(step.module_ if _is_net(step) else step, X)
        elif hasattr(step, "transform"):
            X = step.transform(X)
        elif not 0 < index == len(steps) - 1:
            raise TypeError(
                f"{type(step).__name__} has no transform method, so it has no latent "
                "features to score."
            )
    return X


def find_clusterer(estimator: Any) -> Any:
    """Return the evidence transfer clusterer among the steps, or None."""
    steps = iter_fitted_steps(estimator)
    return next((step for step in steps if hasattr(step, "baseline_transform")), None)


def split_at_clusterer(estimator: Any) -> tuple[list[Any], Any]:
    """Return the preprocessing and the evidence-transfer clusterer of an estimator."""
    if (clusterer := find_clusterer(estimator)) is None:
        raise TypeError(
            "estimator must be an EvidenceTransferClusterer, or a Pipeline that holds "
            f"one; got {type(estimator).__name__}."
        )
    steps = list(iter_fitted_steps(estimator))
    return steps[: steps.index(clusterer)], clusterer


def transform_to_clusterer(estimator: Any, X: Any) -> tuple[Any, Any]:
    """Return a fitted estimator's clusterer, and X as it reaches that clusterer."""
    preprocessing, clusterer = split_at_clusterer(estimator)
    for step in preprocessing:
        X = step.transform(X)
    return clusterer, X


def encode_before_and_after(clusterer: Any, X: Any) -> list[np.ndarray]:
    """Return a fitted clusterer's latent features without and with its evidence."""
    encoders = clusterer.baseline_transform, clusterer.transform
    return [np.asarray(encode(X)) for encode in encoders]
