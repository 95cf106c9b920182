"""Ridge regression with a kernel, whose cross-validation has a closed form."""

from collections.abc import Callable
from typing import Any, Literal, TypedDict

import numpy as np
from scipy import linalg

from ..._utils.arrays import map_chunks, to_dense

# Relative to the mean squared norm of a row in the kernel's feature space.
PENALTIES = (0.1, 0.01, 1.0, 1e-3, 10.0)
# Keeps the kernel matrix of duplicate landmarks positive definite.
JITTER = 1e-6
# Added to squared distances: near 0, the square root would amplify rounding errors.
MIN_SQUARED_DISTANCE = 1e-3

type Kernel = Literal["linear", "laplace", "gaussian"]


class Ridge(TypedDict):
    """Class scores that are linear in the kernel values at some landmarks.

    The linear kernel has no `matrix` and no `landmarks`: it reads the inputs directly.
    """

    kernel: Kernel
    matrix: np.ndarray | None  # Maps the inputs to points of total variance 1.
    landmarks: np.ndarray | None  # (n_landmarks, width), among those points.
    coefficients: np.ndarray  # (n_landmarks + 1, n_classes); the last is the intercept.


def compute_squared_distances(points: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Return the (n_points, n_centers) squared Euclidean distances."""
    squares = points @ (-2 * centers.T)
    squares += np.vecdot(centers, centers)
    squares += np.vecdot(points, points)[:, None]
    return np.maximum(squares, 0, out=squares)


def compute_design(ridge: Ridge, inputs: Any) -> Any:
    """Return the values that the coefficients multiply, in the dtype of `inputs`."""
    if ridge["matrix"] is None or ridge["landmarks"] is None:
        return inputs
    values = compute_squared_distances(
        inputs @ ridge["matrix"].astype(inputs.dtype),
        ridge["landmarks"].astype(inputs.dtype),
    )
    if ridge["kernel"] == "laplace":
        np.sqrt(values + MIN_SQUARED_DISTANCE, out=values)
    # The limit avoids subnormal numbers, which are slow.
    np.minimum(values, 100, out=values)
    return np.exp(np.multiply(values, -0.5, out=values), out=values)


def apply_coefficients(design: Any, coefficients: np.ndarray) -> np.ndarray:
    """Return the (n_rows, n_classes) scores."""
    coefficients = coefficients.astype(design.dtype, copy=False)
    return design @ coefficients[:-1] + coefficients[-1]


class RidgeSolver:
    """Fit `targets` with the penalty whose leave-one-out scores have the least loss.

    `landmarks` indexes the rows of `inputs`. If it holds them all, the result is exact
    kernel ridge regression, and otherwise its Nystrom approximation.
    """

    def __init__(
        self,
        kernel: Kernel,
        matrix: np.ndarray | None,
        inputs: Any,
        targets: np.ndarray,
        landmarks: np.ndarray,
        compute_loss: Callable[[np.ndarray], float],
    ) -> None:
        inputs, self._basis = inputs.astype(np.float64), None
        points = None if matrix is None else inputs[landmarks] @ matrix
        self.ridge = Ridge(
            kernel=kernel, matrix=matrix, landmarks=points, coefficients=np.empty(0)
        )
        if kernel != "linear":
            design = map_chunks(lambda rows: compute_design(self.ridge, rows), inputs)
            gram = design[landmarks]
        elif inputs.shape[1] > len(landmarks):
            self._basis = inputs[landmarks].T
            design = to_dense(inputs @ self._basis)
            gram = design[landmarks]
        else:
            design, gram = to_dense(inputs), np.eye(inputs.shape[1])
        design = np.column_stack([design, np.ones(len(design))])
        gram = linalg.block_diag(gram, 1)
        gram += JITTER * gram.diagonal().mean() * np.eye(len(gram))
        # In these axes the penalty is the identity, and the features are orthogonal.
        self._axes = linalg.eigh(design.T @ design, gram, check_finite=False)[1]
        self._features = features = design @ self._axes
        self._targets, self._moments = targets, features.T @ targets
        squares = np.square(features)
        variances = squares.sum(axis=0)

        def evaluate_penalty(penalty: float) -> tuple[float, np.ndarray, np.ndarray]:
            diagonal = variances + penalty * variances.sum() / len(targets)
            residuals = targets - features @ (self._moments / diagonal[:, None])
            scores = targets - residuals / (1 - squares @ (1 / diagonal))[:, None]
            return compute_loss(scores), scores, diagonal

        _, self.held_out_scores, self._diagonal = min(
            map(evaluate_penalty, PENALTIES), key=lambda result: result[0]
        )

    def compute_coefficients(self, excluded: np.ndarray) -> np.ndarray:
        """Return the coefficients of a fit without the rows `excluded`."""
        features = self._features[excluded]
        scaled = features / self._diagonal
        solution = self._moments / self._diagonal[:, None]
        # The Woodbury identity needs a system of the size of `excluded` only.
        solution -= scaled.T @ np.linalg.solve(
            np.eye(len(features)) - scaled @ features.T,
            self._targets[excluded] - features @ solution,
        )
        coefficients = self._axes @ solution
        if self._basis is None:
            return coefficients
        return np.vstack([self._basis @ coefficients[:-1], coefficients[-1]])
