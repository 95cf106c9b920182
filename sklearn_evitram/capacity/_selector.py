"""The meta-estimator that searches parameters and costs by approximation capacity."""

import warnings
from collections.abc import Callable
from numbers import Integral
from typing import Any, Self

import numpy as np
from narwhals.dependencies import is_pandas_dataframe
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.base import MetaEstimatorMixin, OneToOneFeatureMixin
from sklearn.callback import CallbackSupportMixin, with_callbacks
from sklearn.utils import Tags, check_random_state, check_scalar, get_tags
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    process_routing,
)
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from .._persistence import VersionedEstimator
from .._utils.pipeline import clone_with_defaults, split_fit_params
from .._utils.progress import report_fit
from .._utils.validation import atomic_fit
from ..tables import as_table, convert_input, fit_input
from ._candidates import Candidate, get_declared_size, list_candidates
from ._fit_and_score import Split, fit_preprocessing
from ._initialization import Initializer
from ._instances import score_on_instance_pairs
from ._results import build_cv_results, get_selection_warning
from ._search import check_instances, drop_failures, run_search


def _best_estimator_has(method: str) -> Callable[[Any], bool]:
    def check(selector: Any) -> bool:
        if not selector.refit:
            raise AttributeError(f"{method} needs refit=True.")
        if hasattr(selector, "best_estimator_"):
            return hasattr(selector.best_estimator_, method)
        return all(
            hasattr(each, method) for each in selector._get_estimators().values()
        )

    return check


class ApproximationCapacitySelector(
    CallbackSupportMixin, MetaEstimatorMixin, VersionedEstimator
):
    """Choose the number of clusters, the rank or the cost function, in bits.

    A candidate's approximation capacity [1]_ is the information per object that
    its solution carries from one instance of the data to another. Too simple a
    model carries little, and one that fits noise disagrees with itself. No labels
    are needed, and "one cluster" is a possible answer.

    Read more in the :ref:`user guide <capacity>`.

    Parameters
    ----------
    estimator : estimator or list of estimators
        A clusterer, a mixture, ``PCA``, ``TruncatedSVD``, a model with a
        ``potentials`` or an ``agreement`` method, or a Pipeline that ends in one.
        A list compares cost functions.
    param_grid : dict or list of dicts, default=None
        The values to try, as for ``GridSearchCV``. With a list of estimators, one
        dict for all of them, or a list with the grid of each.
    n_splits : int, default=5
        How many times each candidate is fitted, on four fifths of the rows. Without a
        replicate, a clusterer is fitted at least twice.
    n_jobs : int, default=None
        How many splits run at once, through joblib.
    refit : bool, default=True
        Fit the chosen candidate on all rows, as ``best_estimator_``.
    verbose : int, default=0
        Show a progress bar if positive.
    random_state : int, RandomState instance or None, default=None
        Seeds the splits, and every inner estimator that has no seed of its own.

    Attributes
    ----------
    cv_results_ : dict of arrays of shape (n_candidates,)
        Ready for a DataFrame: ``estimator`` (the cost's name), ``params``,
        ``param_NAME``, ``size`` (clusters or components), ``split0_capacity`` and so
        on, ``mean_capacity``, ``std_capacity``, ``rank_capacity``, ``beta`` and
        ``mean_penalty``, which has already been subtracted from the capacities. A
        candidate that failed has NaN.
    best_index_ : int
        The row of ``cv_results_`` whose ``rank_capacity`` is 1.
    best_params_ : dict
        The chosen parameters.
    best_capacity_ : float
        Their mean capacity, in bits per object.
    best_estimator_ : estimator
        The chosen candidate, fitted on all rows. Needs ``refit=True``. If X was
        encoded, so is its input: predict with the selector.
    labels_ : ndarray of shape (n_samples,)
        Its cluster for each row, if it is a clusterer. Needs ``refit=True``.
    n_basins_ : int or None
        The number of basins in the noise model, which can differ from the chosen
        size. None with a replicate, and for models that are not clusterers.
    curves_ : ndarray of shape (n_candidates, 2, 25)
        For each candidate, values of beta and the bits at each, on the first split
        and before the penalty.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if X has names.

    Warns
    -----
    UserWarning
        If the data has no structure and no candidate says so, if the best is on
        the grid's upper edge, or if no candidate suits the shape of the clusters.

    References
    ----------
    .. [1] J. M. Buhmann, "Context sensitive information: Model validation by
       information theory", lecture slides, ETH Zurich.

    Examples
    --------
    >>> from sklearn.cluster import KMeans
    >>> from sklearn.datasets import make_blobs
    >>> from sklearn_evitram import ApproximationCapacitySelector
    >>> X, _ = make_blobs(400, n_features=5, centers=4, random_state=0)
    >>> grid = {"n_clusters": range(1, 8)}
    >>> selector = ApproximationCapacitySelector(KMeans(), grid, random_state=0).fit(X)
    >>> selector.best_params_, round(selector.best_capacity_, 1)
    ({'n_clusters': 4}, 2.0)
    """

    # A fit on a table sets this to the state of its encoding.
    _table_encoder: Any = None

    def __init__(
        self,
        estimator: Any,
        param_grid: Any = None,
        *,
        n_splits: int = 5,
        n_jobs: int | None = None,
        refit: bool = True,
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.param_grid = param_grid
        self.n_splits = n_splits
        self.n_jobs = n_jobs
        self.refit = refit
        self.verbose = verbose
        self.random_state = random_state

    @atomic_fit
    @with_callbacks
    def fit(
        self, X: Any, y: Any = None, *, replicate: Any = None, **params: Any
    ) -> Self:
        """Score every candidate, choose one and refit it.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Anything that the estimator accepts. For clusterers that are not in a
            Pipeline, a DataFrame is first :ref:`encoded <tables>`.
        y : None
            Ignored.
        replicate : array-like of shape (n_samples, n_features), default=None
            An independent second measurement of the same objects, in the same order.
            It passes through the preprocessing that was fitted on X.
        **params : dict
            Passed to the estimator's ``fit``, such as ``evidence``. Those with one
            entry per row are cut to each split's rows.

        Returns
        -------
        self : object
            The fitted selector.
        """
        check_scalar(self.n_splits, "n_splits", Integral, min_val=1)
        check_scalar(self.refit, "refit", (bool, np.bool_))
        candidates = list_candidates(
            [*self._get_estimators().values()], self.param_grid
        )
        X, replicate = check_instances(X, replicate, candidates)
        validate_data(self, X, skip_check_array=True)
        fit_params = self._route_params("fit", params)
        is_paired = replicate is None and candidates[0].is_clusterer
        # An instance pair consists of two splits.
        n_splits = max(self.n_splits, 2) if is_paired else self.n_splits
        rng = check_random_state(self.random_state)
        seed, *split_seeds = rng.randint(2**31 - 1, size=n_splits + 1).tolist()
        self._table_encoder = None
        if as_table(X) is not None and all(each.needs_matrix for each in candidates):
            self._table_encoder, X = fit_input(self, X, seed)
            if replicate is not None:
                replicate = convert_input(self, self._table_encoder, replicate)
        splits = [Split(index, each, seed) for index, each in enumerate(split_seeds)]
        n_steps = len(candidates) * n_splits + 1
        with report_fit(self, n_steps, verbose=self.verbose, X=X) as progress:
            results = run_search(
                X, replicate, candidates, fit_params, splits, self.n_jobs, progress
            )
            fitted = drop_failures(candidates, results)
            basin_shares = score_on_instance_pairs(fitted, seed) if is_paired else None
            results = [row[: self.n_splits] for row in results]

            self.cv_results_ = build_cv_results(candidates, results, basin_shares)
            self.curves_ = np.array([row[0].curve for row in results])
            self.n_basins_ = None if basin_shares is None else len(basin_shares)
            index = self.best_index_ = int(self.cv_results_["rank_capacity"].argmin())
            best = candidates[index]
            self.best_params_ = best.params
            self.best_capacity_ = float(self.cv_results_["mean_capacity"][index])
            self._best_source = best.estimator_index
            self._refit(X, best, fit_params[best.estimator_index], seed)
            progress.advance()
        if message := get_selection_warning(candidates, self.cv_results_, basin_shares):
            warnings.warn(message, UserWarning, stacklevel=4)
        return self

    def _refit(
        self, X: Any, candidate: Candidate, params: dict[str, Any], seed: int
    ) -> None:
        for name in ("best_estimator_", "labels_"):
            self.__dict__.pop(name, None)
        if not self.refit:
            return
        best = clone_with_defaults(candidate.estimator, random_state=seed)
        *preprocessing, (model, model_params) = split_fit_params(best, params)
        X = fit_preprocessing(preprocessing, X)
        initializer = Initializer(X, get_declared_size(model) or 1, seed)
        initializer.fit_model(model, model_params)
        self.best_estimator_ = best
        if hasattr(model, "labels_"):
            self.labels_ = model.labels_
        elif candidate.is_clusterer and hasattr(model, "predict"):
            self.labels_ = model.predict(X)

    @available_if(_best_estimator_has("fit_predict"))
    def fit_predict(
        self, X: Any, y: Any = None, *, replicate: Any = None, **params: Any
    ) -> NDArray:
        """Search, then return the chosen clusterer's labels.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to cluster.
        y : None
            Ignored.
        replicate : array-like of shape (n_samples, n_features), default=None
            A second measurement, as for ``fit``.
        **params : dict
            Passed to the estimator's ``fit``.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            The cluster of each row.
        """
        return self.fit(X, replicate=replicate, **params).labels_

    @available_if(_best_estimator_has("transform"))
    def fit_transform(
        self, X: Any, y: Any = None, *, replicate: Any = None, **params: Any
    ) -> Any:
        """Search, then transform X with the chosen estimator.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to fit and transform.
        y : None
            Ignored.
        replicate : array-like of shape (n_samples, n_features), default=None
            A second measurement, as for ``fit``.
        **params : dict
            Passed to the estimator's ``fit``.

        Returns
        -------
        Xt : array-like of shape (n_samples, n_components)
            The transformed rows.
        """
        return self.fit(X, replicate=replicate, **params).transform(X)

    @available_if(_best_estimator_has("predict"))
    def predict(self, X: Any, **params: Any) -> Any:
        """Predict with the chosen estimator.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            New rows.
        **params : dict
            Passed to its ``predict``.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            Its predictions.
        """
        return self._call_best_estimator("predict", X, params)

    @available_if(_best_estimator_has("predict_proba"))
    def predict_proba(self, X: Any, **params: Any) -> Any:
        """Predict probabilities with the chosen estimator.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            New rows.
        **params : dict
            Passed to its ``predict_proba``.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_clusters)
            Its probabilities.
        """
        return self._call_best_estimator("predict_proba", X, params)

    @available_if(_best_estimator_has("transform"))
    def transform(self, X: Any) -> Any:
        """Transform with the chosen estimator.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            New rows.

        Returns
        -------
        Xt : array-like of shape (n_samples, n_components)
            The transformed rows.
        """
        return self._call_best_estimator("transform", X, {})

    @available_if(_best_estimator_has("inverse_transform"))
    def inverse_transform(self, X: Any) -> Any:
        """Map transformed rows back with the chosen estimator.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_components)
            Transformed rows.

        Returns
        -------
        X_original : array-like of shape (n_samples, n_features)
            Their reconstruction.
        """
        return self._call_best_estimator("inverse_transform", X, {})

    @available_if(_best_estimator_has("get_feature_names_out"))
    def get_feature_names_out(self, input_features: Any = None) -> NDArray:
        """Name the columns that ``transform`` returns.

        Parameters
        ----------
        input_features : array-like of str, default=None
            The names of X's columns.

        Returns
        -------
        names : ndarray of str
            The chosen estimator's names.
        """
        return self._call_best_estimator("get_feature_names_out", input_features, {})

    def set_output(self, *, transform: str | None = None) -> Self:
        """Set what ``transform`` returns, on the inner estimators as a Pipeline does.

        Parameters
        ----------
        transform : {"default", "pandas", "polars"}, default=None
            The container; None changes nothing.

        Returns
        -------
        self : object
            The selector.
        """
        for each in [
            *self._get_estimators().values(),
            getattr(self, "best_estimator_", ()),
        ]:
            if hasattr(each, "set_output"):
                each.set_output(transform=transform)
        return self

    def get_metadata_routing(self) -> MetadataRouter:
        """Describe how metadata reaches the inner estimators.

        Returns
        -------
        routing : MetadataRouter
            The routes, and the selector's own request for ``replicate``.
        """
        mapping = MethodMapping()
        for method in ("fit", "predict", "predict_proba"):
            mapping.add(caller=method, callee=method)
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        return router.add(method_mapping=mapping, **self._get_estimators())

    __metadata_request__fit = {"replicate": True}  # noqa: RUF012

    def _get_estimators(self) -> dict[str, Any]:
        if isinstance(self.estimator, list | tuple):
            return {f"estimator{i}": each for i, each in enumerate(self.estimator)}
        return {"estimator": self.estimator}

    def _route_params(
        self, method: str, params: dict[str, Any]
    ) -> list[dict[str, Any]]:
        """Return the parameters for each estimator in the list."""
        if not (params and get_config()["enable_metadata_routing"]):
            return [params for _ in self._get_estimators()]
        routed = process_routing(self, method, **params)
        return [dict(routed[name][method]) for name in self._get_estimators()]

    def _call_best_estimator(self, method: str, X: Any, params: dict[str, Any]) -> Any:
        check_is_fitted(self, "best_estimator_")
        params = self._route_params(method, params)[self._best_source]
        call = getattr(self.best_estimator_, method)
        if self._table_encoder is None or method == "inverse_transform":
            return call(X, **params)
        if method == "get_feature_names_out":
            # Validates the names, which are not those of the encoded columns.
            OneToOneFeatureMixin.get_feature_names_out(self, X)
            return call()
        output = call(convert_input(self, self._table_encoder, X), **params)
        if is_pandas_dataframe(X) and is_pandas_dataframe(output):
            output.index = X.index
        return output

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inner = [get_tags(each) for each in self._get_estimators().values()]
        for name in ("sparse", "allow_nan", "pairwise", "positive_only"):
            accepted = all(getattr(each.input_tags, name) for each in inner)
            setattr(tags.input_tags, name, accepted)
        if inner and hasattr(self, "transform"):
            tags.transformer_tags = inner[0].transformer_tags
        if all(each.estimator_type == "clusterer" for each in inner):
            tags.estimator_type = "clusterer"
        return tags
