"""Center, project and scale X, so that later stages do not depend on its units."""

from typing import Any, TypedDict

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..._utils.arrays import MAX_DENSE_VALUES, sample_rows
from ..numerics import get_compute_device, to_numpy, to_tensor

# Further components of images and text add more noise than structure.
N_COMPONENTS = 64
# Distances from the center above this multiple of their 95th percentile are compressed.
OUTLIER_FACTOR = 5
# Enough rows for the leading axes; a sparse matrix has less information in a row.
MAX_DENSE_ROW_COUNT = 10_000
MAX_SPARSE_ROW_COUNT = 50_000
MIN_ROW_COUNT = 500
MEDIAN_ROW_COUNT = 255
# Subspace iteration converges quickly with this many extra axes.
N_EXTRA_AXES = 32
N_POWER_ITERATIONS = 4
# Up to this width, forming the scatter matrix costs less than those iterations on X.
MAX_GRAM_WIDTH = 900


class Projection(TypedDict):
    """An affine map to principal components whose mean variance is 1."""

    mean: np.ndarray
    axes: np.ndarray  # (n_features, n_components), orthonormal.
    scale: float  # Of the components.
    feature_scale: float  # Of the features.
    radius: float  # Where the compression of outliers starts, in the units of X.
    tail: float  # 1 to keep the order of distances past `radius`, 0 to clip them.
    effective_dimension: float


def fit_projection(X: Any, seed: int, device: Any) -> Projection:
    """Learn the projection from a sample of the rows."""
    (n_samples, n_features), device = X.shape, get_compute_device(device)
    is_sparse = sparse.issparse(X) and n_features > N_COMPONENTS
    size = np.clip(MAX_DENSE_VALUES // n_features, MIN_ROW_COUNT, MAX_DENSE_ROW_COUNT)
    sample = X[
        sample_rows(n_samples, MAX_SPARSE_ROW_COUNT if is_sparse else size, seed)
    ]
    sample, median = _subtract_median(sample, is_sparse, device)
    norms = _compute_norms(sample)
    unit = float(norms.quantile(0.95, interpolation="higher") or norms.max() or 1)
    # In this unit, and with outliers compressed, float32 holds any magnitude of X.
    factors = _compute_shrinkage(norms / unit, OUTLIER_FACTOR, 1) / unit
    is_inlier = (norms <= OUTLIER_FACTOR * unit).to(device)
    if is_sparse:
        sample = sparse.csr_array(sample * to_numpy(factors)[:, None], dtype=np.float32)
    else:
        sample = sample.mul_(factors[:, None]).float()
    inlier_weights = is_inlier.float() / is_inlier.sum()
    mean = _multiply_matrix(sample.T, inlier_weights[:, None])[:, 0]
    axes = _compute_axes(sample, mean, N_COMPONENTS, seed)
    squares = (_multiply_matrix(sample, axes) - mean @ axes).square()
    squared_norms = (norms * factors).square().to(mean)
    total_variance = float(inlier_weights @ squared_norms - mean @ mean)
    variances = to_numpy(inlier_weights @ squares).astype(np.float64)
    if not variances.any():
        variances[:] = 1
    return Projection(
        mean=median + to_numpy(mean).astype(np.float64) * unit,
        axes=to_numpy(axes).astype(np.float64, order="C"),
        scale=unit * float(np.sqrt(variances.mean())),
        feature_scale=unit * (max(total_variance, variances.sum()) / n_features) ** 0.5,
        radius=OUTLIER_FACTOR * unit,
        tail=1.0,
        effective_dimension=float(variances.sum() ** 2 / (variances @ variances)),
    )


def _is_narrow(X: Any) -> bool:
    """Return whether float32 holds the values of X exactly."""
    return X.dtype.itemsize <= 2 or X.dtype in (np.float32, torch.float32)


def _subtract_median(sample: Any, is_sparse: bool, device: Any) -> tuple[Any, Any]:
    """Remove large offsets, which float32 could not hold beside small differences."""
    subset = sample[:: 1 + sample.shape[0] // MEDIAN_ROW_COUNT]
    if not is_sparse:
        dtype = torch.float32 if _is_narrow(sample) else torch.float64
        center = to_tensor(subset, device, dtype).median(dim=0).values
        return to_tensor(sample, device, dtype) - center, to_numpy(center)
    # Only a mostly full column has a nonzero median, so the result stays sparse.
    median = np.zeros(subset.shape[1])
    is_full = np.bincount(subset.indices, minlength=len(median)) > subset.shape[0] / 2
    median[is_full] = np.median(subset[:, is_full].toarray(), axis=0)
    ones = sparse.csr_array(np.ones((sample.shape[0], 1)))
    return sparse.csr_array(sample) - ones @ sparse.csr_array(median[None]), median


def _compute_norms(rows: Any) -> Tensor:
    """Return row norms that neither overflow nor underflow."""
    if sparse.issparse(rows):
        largest = abs(rows.data).max(initial=0) or 1.0
        return torch.from_numpy(((rows / largest) ** 2).sum(axis=1) ** 0.5 * largest)
    largest = torch.maximum(rows.amax(dim=1), -rows.amin(dim=1))
    largest = largest.clamp(min=torch.finfo(rows.dtype).tiny)
    return (rows / largest[:, None]).norm(dim=1) * largest.double()


def _compute_shrinkage(norms: Tensor, radius: float, tail: float) -> Tensor:
    """Return the factors that make norms past `radius` grow doubly logarithmically."""
    excess = (norms / radius).clamp(min=1)
    return (1 + tail * excess.log().log1p()) / excess


def _multiply_matrix(matrix: Any, columns: Tensor) -> Tensor:
    if isinstance(matrix, Tensor):
        return matrix @ columns
    return to_tensor(matrix @ to_numpy(columns), columns.device, columns.dtype)


def _compute_axes(sample: Any, mean: Tensor, n_components: int, seed: int) -> Tensor:
    """Return the leading principal axes, by randomized subspace iteration."""
    n_samples, n_features = sample.shape
    n_components = max(min(n_components, n_features, n_samples - 1), 1)
    width = min(n_components + N_EXTRA_AXES, n_features)
    scatter = None
    if isinstance(sample, Tensor) and n_features <= min(n_samples, MAX_GRAM_WIDTH):
        centered = sample - mean
        scatter = centered.T @ centered

    def multiply_scatter(basis: Tensor) -> Tensor:
        if scatter is not None:
            return scatter @ basis
        scores = _multiply_matrix(sample, basis) - mean @ basis
        return _multiply_matrix(sample.T, scores) - torch.outer(mean, scores.sum(dim=0))

    basis = torch.eye(width).to(mean)
    if width < n_features:
        generator = torch.Generator().manual_seed(seed)
        basis = torch.randn(
            n_features, width, generator=generator, dtype=torch.float32
        ).to(mean)
        for _ in range(N_POWER_ITERATIONS):
            basis = torch.linalg.qr(multiply_scatter(basis)).Q
    rotation = torch.linalg.eigh(
        (basis.T @ multiply_scatter(basis)).double().cpu()
    ).eigenvectors
    axes = basis @ rotation.flip(1)[:, :n_components].to(mean)
    # The sign is fixed, so that every device gives the same components.
    return axes * axes.gather(0, axes.abs().argmax(dim=0, keepdim=True)).sign()


class Projector:
    """Apply a `Projection` on a device, in one precision."""

    def __init__(self, state: Projection, device: torch.device, dtype: Any) -> None:
        self.state, self.device, self.dtype = state, device, dtype
        self.mean = to_tensor(state["mean"], device, torch.float64)
        self.axes = to_tensor(state["axes"], device, dtype)

    def center_rows(self, X: Any) -> Tensor:
        """Return X less its mean, in units of the components' scale."""
        mean, scale = self.mean, self.state["scale"]
        dtype = self.dtype if _is_narrow(X) and 1e-30 < scale < 1e30 else torch.float64
        centered = to_tensor(X, self.device, dtype) - mean.to(dtype)
        return centered.div_(scale).clamp_(-1e17, 1e17).to(self.dtype)

    def project_rows(self, X: Any) -> tuple[Tensor, Tensor]:
        """Return the components, and the squared distances from their subspace."""
        if sparse.issparse(X) and X.shape[1] > self.axes.shape[1]:
            mean, axes = self.state["mean"], self.state["axes"]
            X = sparse.csr_array(X, dtype=np.float64) / self.state["scale"]
            mean = mean / self.state["scale"]
            components = (X @ axes - mean @ axes).clip(-1e17, 1e17)
            squares = (X**2).sum(axis=1) - 2 * (X @ mean) + mean @ mean
            components = to_tensor(components, self.device, self.dtype)
            norms = to_tensor(squares, self.device, self.dtype).clamp(min=0).sqrt()
        else:
            centered = self.center_rows(X)
            components, norms = centered @ self.axes, centered.norm(dim=1)
        residuals = norms.square() - components.square().sum(dim=1)
        return self._compress_norms(components), residuals.nan_to_num(1e30).clamp(
            0, 1e30
        )

    def standardize_rows(self, X: Any) -> Tensor:
        """Center and scale X, keeping all of its features."""
        ratio = self.state["scale"] / self.state["feature_scale"]
        return self._compress_norms(self.center_rows(X)) * ratio

    def _compress_norms(self, centered: Tensor) -> Tensor:
        radius = self.state["radius"] / self.state["scale"]
        norms = centered.norm(dim=1, keepdim=True).clamp(max=1e19)
        return centered * _compute_shrinkage(norms, radius, self.state["tail"])
