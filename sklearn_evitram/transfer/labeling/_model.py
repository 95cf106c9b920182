"""The saved part of a label model: learners that give any row class probabilities."""

import math
from typing import Any, NotRequired, TypedDict

import numpy as np
from scipy import sparse
from scipy.special import logsumexp, softmax

from ..encoding import Encoder, Encoding, get_raw_rows
from ..numerics import to_numpy
from ._forest import Forest, predict_forest
from ._ridge import Ridge, apply_coefficients, compute_design
from ._support import Support

# A sparse X with more columns stays sparse.
MAX_DENSE_WIDTH = 1000


class LabelModel(TypedDict):
    """A mixture of learners. The partition's classifier has the remaining weight."""

    source: int  # The index of the "label" source; its categories are the classes.
    reads_columns: bool  # Otherwise the components take the role of the columns of X.
    ridges: list[Ridge]
    ridge_weights: np.ndarray
    forest: Forest | None
    forest_weight: float
    forest_exponent: float
    support: NotRequired[Support]  # Set once the discovered clusters are known.


def read_columns(encoder: Encoder, X: Any) -> Any:
    """Return all columns of X, scaled to total variance 1."""
    scale = math.sqrt(X.shape[1])
    if sparse.issparse(X) and X.shape[1] > MAX_DENSE_WIDTH:
        scale *= encoder.state["projection"]["feature_scale"]
        return sparse.csr_array(X, dtype=np.float64) / scale
    return to_numpy(encoder.projector.standardize_rows(X)) / scale


def compute_log_shares(probabilities: np.ndarray) -> np.ndarray:
    """Return logarithms, after adding 1% of the uniform distribution."""
    return np.log(probabilities + 0.01 / probabilities.shape[1])


def blend_logits(
    model: LabelModel,
    encoder: Encoder,
    encoding: Encoding,
    logits: np.ndarray,
    clusters: np.ndarray,
) -> np.ndarray:
    """Redistribute the probability of the labeled `clusters` among them."""
    columns = components = to_numpy(encoding.components)
    if model["reads_columns"]:
        columns = read_columns(encoder, get_raw_rows(encoding.X))
    weight = 1 - model["ridge_weights"].sum() - model["forest_weight"]
    mixture = weight * softmax(logits[:, clusters], axis=1)
    for ridge, weight in zip(model["ridges"], model["ridge_weights"], strict=True):
        inputs = columns if ridge["kernel"] == "linear" else components
        scores = apply_coefficients(
            compute_design(ridge, inputs), ridge["coefficients"]
        )
        mixture += weight * softmax(scores, axis=1)
    if model["forest"] is not None:
        shares = predict_forest(model["forest"], columns, len(clusters))
        scores = model["forest_exponent"] * compute_log_shares(shares)
        mixture += model["forest_weight"] * softmax(scores, axis=1)
    total = logsumexp(logits[:, clusters], axis=1, keepdims=True)
    logits[:, clusters] = total + np.log(np.maximum(mixture, 1e-300))
    return logits
