"""Expansion of estimators and parameter grids into candidates."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from sklearn.base import clone
from sklearn.decomposition import PCA, IncrementalPCA, TruncatedSVD
from sklearn.model_selection import ParameterGrid
from sklearn.utils import get_tags

from .._utils.pipeline import get_final_step, iter_pipeline_steps

_EUCLIDEAN_OPTIONS = ("euclidean", "minkowski", "l2", "rbf", "nearest_neighbors")


@dataclass
class Candidate:
    """One estimator with one point of its parameter grid."""

    estimator_index: int
    params: dict[str, Any]
    estimator: Any

    @property
    def model(self) -> Any:
        """The final step, which is the one that is scored."""
        return get_final_step(self.estimator)

    @property
    def is_clusterer(self) -> bool:
        """Whether the model labels rows and has no `agreement` method."""
        return not (hasattr(self.model, "agreement") or is_low_rank(self.model))

    @property
    def needs_matrix(self) -> bool:
        """Whether this is a clusterer that cannot itself read or prepare a table."""
        return (
            self.is_clusterer
            and self.model is self.estimator
            and not is_pairwise(self.model)
            and not hasattr(type(self.model), "column_report_")
            # Any other distance, such as haversine or Jaccard, defines its own units.
            and all(
                getattr(self.model, name, "euclidean") in _EUCLIDEAN_OPTIONS
                for name in ("metric", "affinity")
            )
        )

    def get_batch_key(self) -> tuple:
        """Return a key that is equal for candidates that can share preprocessing.

        It uses the identity of the grid's values, so they need not be picklable.
        """
        *_, (prefix, _) = iter_pipeline_steps(self.estimator)
        preprocessing_params = tuple(
            (name, id(value))
            for name, value in self.params.items()
            if not f"{name}__".startswith(prefix)
        )
        return self.estimator_index, preprocessing_params, type(self.model)


def list_candidates(estimators: list[Any], param_grid: Any) -> list[Candidate]:
    """Pair each estimator with its grid, or all of them with the only grid."""
    grids = [param_grid] * len(estimators)
    if len(estimators) > 1 and not isinstance(param_grid, Mapping | None):
        grids = list(param_grid)
    if not estimators or len(grids) != len(estimators):
        raise ValueError(
            "Give one estimator or more, and one grid for all or one for each; got "
            f"{len(estimators)} estimators and {len(grids)} grids."
        )
    candidates = [
        Candidate(
            index, params, clone(estimator).set_params(**clone(params, safe=False))
        )
        for index, (estimator, grid) in enumerate(zip(estimators, grids, strict=True))
        for params in ParameterGrid(grid or {})
    ]
    for candidate in candidates:
        methods = ["fit_predict", "potentials", "predict"]
        model = candidate.model
        if candidate.is_clusterer and not any(hasattr(model, m) for m in methods):
            raise TypeError(
                f"Cannot score {model!r}: it must be a clusterer, PCA or TruncatedSVD, "
                "or have a potentials or an agreement method."
            )
    return candidates


def is_low_rank(model: Any) -> bool:
    """Return whether the model's components are the leading singular vectors."""
    return isinstance(model, PCA | IncrementalPCA | TruncatedSVD)


def is_pairwise(estimator: Any) -> bool:
    """Return whether the columns of X are objects too, as in a similarity matrix."""
    # AgglomerativeClustering does not set the tag.
    if getattr(estimator, "metric", None) == "precomputed":
        return True
    has_tags = hasattr(estimator, "__sklearn_tags__")
    return has_tags and get_tags(estimator).input_tags.pairwise


def get_declared_size(model: Any) -> int | None:
    """Return the model's `n_clusters` or `n_components`, if it is an integer."""
    size = getattr(model, "n_clusters", getattr(model, "n_components", None))
    return int(size) if isinstance(size, Integral) else None
