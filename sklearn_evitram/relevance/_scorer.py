"""The relevance scorer: an estimator, a feature selector and a `scoring=` object."""

from copy import copy
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from narwhals.dependencies import is_into_dataframe
from sklearn.base import OneToOneFeatureMixin, clone
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import _safe_indexing, check_array, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from .._persistence import VersionedEstimator
from .._utils.validation import atomic_fit
from ._encoders import (
    checks_feature_names,
    compute_latent_features,
    encode_before_and_after,
    find_clusterer,
    fit_encoder,
    is_fitted,
    transform_to_clusterer,
)
from ._measure import Measure
from ._redundancy import check_pair_count
from ._table import needs_reading, read_table
from ._targets import ROUTING_ADVICE, check_targets, encode_targets

ARRAY_CHECKS = {"accept_sparse": ["csr", "csc"], "dtype": "numeric"}


class RelevanceScorer(SelectorMixin, VersionedEstimator):
    """Score how much each feature, or latent feature, says about some labels.

    The mean of the scores is the overall relevance of [1]_. The scorer has three
    roles: `fit` measures, `transform` keeps the most relevant features, and the object
    itself serves as ``scoring=`` in a search.

    Read more in the :ref:`user guide <relevance>`.

    Parameters
    ----------
    method : {"mutual_info", "f_test", "neural"}, default="mutual_info"
        "mutual_info" is the nearest-neighbor estimate of [2]_, in nats. "f_test" is
        the F value of an analysis of variance, which sees only class means. "neural"
        is a held-out lower bound in nats, and also scores all features jointly.
    encoder : estimator, Pipeline, skorch net or torch module, default=None
        Score its latent features in place of X. A fitted encoder is used as it is,
        also after ``clone``; any other is cloned and fitted. A module's features are
        the output of its ``encode`` method, else of its ``encoder``, else its own.
    n_neighbors : int, default=3
        Neighbors for "mutual_info". More lower the variance and raise the bias.
    n_repeats : int, default=50
        Random tie-breaks that "mutual_info" averages. Only tied values cost time.
    n_features_to_select : int or float, default=0.5
        The number, or as a float the fraction, of features that `transform` keeps.
    penalize_redundancy : bool, default=False
        Select features one by one, each for its relevance less its mean information on
        those already selected (mRMR). Features times selected features may be
        500,000 at most.
    n_jobs : int, default=None
        Threads among which "mutual_info" divides the features.
    random_state : int, RandomState instance or None, default=None
        Seeds the tie-breaks and the neural probes.

    Attributes
    ----------
    scores_ : ndarray of shape (n_features,)
        Each feature's score. It is never negative, 0 for a constant feature, and in
        nats never above the labels' entropy. With an encoder, the features are latent.
    ranking_ : ndarray of shape (n_features,)
        Each feature's rank, 1 for the best.
    relevance_ : float
        The mean of `scores_`.
    joint_relevance_ : float or None
        For "neural", the information that all features hold together, in nats.
    support_ : ndarray of shape (n_features,)
        Whether `transform` keeps each feature.
    encoder_ : object or None
        The fitted encoder.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        The columns' names, where they are all strings.

    References
    ----------
    .. [1] A. Davvetas, I. Klampanos, S. Skiadopoulos and V. Karkaletsis, "The Effect
       of Evidence Transfer on Latent Feature Relevance for Clustering", Informatics,
       2019.
    .. [2] B. Ross, "Mutual Information between Discrete and Continuous Data Sets",
       PLoS ONE, 2014.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_evitram import RelevanceScorer
    >>> X, y = load_iris(return_X_y=True)
    >>> scorer = RelevanceScorer(random_state=0).fit(X, y)
    >>> scorer.scores_.round(1)
    array([0.5, 0.3, 1. , 1. ])
    >>> scorer.get_support()
    array([False, False,  True,  True])
    """

    __metadata_request__fit: ClassVar = {"evidence": True}

    def __init__(
        self,
        method: str = "mutual_info",
        *,
        encoder: Any = None,
        n_neighbors: int = 3,
        n_repeats: int = 50,
        n_features_to_select: float = 0.5,
        penalize_redundancy: bool = False,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.method = method
        self.encoder = encoder
        self.n_neighbors = n_neighbors
        self.n_repeats = n_repeats
        self.n_features_to_select = n_features_to_select
        self.penalize_redundancy = penalize_redundancy
        self.n_jobs = n_jobs
        self.random_state = random_state

    @atomic_fit
    def fit(self, X: Any, y: Any = None, *, evidence: Any = None) -> Self:
        """Score each feature against `y`, or without `y`, against `evidence`.

        Excluded are rows whose label is unknown or occurs once, and copies of a row
        and its label, such as oversampling makes.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The features, which may be a :ref:`mixed table <tables>`, or whatever the
            encoder takes.
        y : array-like of shape (n_samples,) or (n_samples, n_targets), default=None
            Class labels, -1 included; None and NaN are unknown. Scores against several
            columns are averaged.
        evidence : array-like of shape (n_samples,) or (n_samples, n_sources), \
default=None
            Side labels, where -1 is unknown. An unfitted encoder is fitted with them.

        Returns
        -------
        self
            The fitted scorer.
        """
        measure = Measure.from_scorer(self)
        self._check_selection()
        if y is None and evidence is None:
            raise ValueError(
                "RelevanceScorer requires y to be passed, but the target y is None. "
                "Give labels as y, or side labels as evidence=."
            )
        table = read_table(X, measure.seed) if self.encoder is None else None
        if table is not None:
            validate_data(self, X, skip_check_array=True)
            self.encoder_, features = None, table.values
        elif self.encoder is None:
            self.encoder_, features = None, validate_data(self, X, **ARRAY_CHECKS)
        else:
            validate_data(self, X, skip_check_array=True)
            self.encoder_ = fit_encoder(self.encoder, X, y, evidence)
            features = _encode_and_validate(self.encoder_, X)
        clusterer = find_clusterer(self.encoder_)
        targets = encode_targets(X, y, evidence, features.shape[0], clusterer)
        check_targets(targets, "evidence" if y is None else "y")
        n_selected = self._count_selected(features.shape[1])

        # Mutual information does not depend on the order of a category's codes.
        if table is None or self.method == "mutual_info":
            scores, self.joint_relevance_ = measure.score_features(features, targets)
        else:
            expanded, starts = table.expand_categories()
            scores, self.joint_relevance_ = measure.score_features(expanded, targets)
            scores = np.maximum.reduceat(scores, starts)
        self.scores_ = scores
        self.relevance_ = float(self.scores_.mean())
        if self.penalize_redundancy:
            order = measure.order_by_mrmr(features, targets, self.scores_, n_selected)
        else:
            order = np.argsort(-self.scores_, kind="stable")
        self.ranking_ = np.argsort(order) + 1
        self.support_ = self.ranking_ <= n_selected
        return self

    def __call__(
        self, estimator: Any, X: Any, y: Any = None, *, evidence: Any = None
    ) -> float:
        """Score a fitted estimator's latent features, as ``scoring=`` does.

        Parameters
        ----------
        estimator : estimator, Pipeline, skorch net or torch module
            The fitted candidate.
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Held-out rows.
        y : array-like of shape (n_samples,) or (n_samples, n_targets), default=None
            Their labels.
        evidence : array-like of shape (n_samples,) or (n_samples, n_sources), \
default=None
            Their side labels, which are used when there is no `y`.

        Returns
        -------
        float
            The overall relevance, or for "neural" the joint relevance. It is 0 where
            the rows hold fewer than two classes.
        """
        measure = Measure.from_scorer(self)
        if self.encoder is not None:
            raise ValueError(
                "As scoring=, RelevanceScorer scores each candidate's own latent "
                "features. Leave encoder=None."
            )
        if y is None and evidence is None:
            raise ValueError(
                f"RelevanceScorer received neither y nor evidence. {ROUTING_ADVICE}"
            )
        features = _encode_and_validate(estimator, X)
        clusterer = find_clusterer(estimator)
        targets = encode_targets(X, y, evidence, features.shape[0], clusterer)
        return measure.score_overall(features, targets)

    def transform(self, X: Any) -> Any:
        """Keep the selected features of X, or of its latent features.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows to reduce.

        Returns
        -------
        {ndarray, sparse matrix} of shape (n_samples, n_selected)
            The selected features, in their original order. A DataFrame with mixed
            types or missing values gives a DataFrame.
        """
        check_is_fitted(self)
        if self.encoder_ is None:
            if not (is_into_dataframe(X) and needs_reading(X)):
                return super().transform(X)
            # An array would lose the dtypes, which the next step needs.
            validate_data(self, X, reset=False, skip_check_array=True)
            return _safe_indexing(X, self.get_support(indices=True), axis=1)
        if not checks_feature_names(self.encoder_):
            validate_data(self, X, reset=False, skip_check_array=True)
        return _encode_and_validate(self.encoder_, X)[:, self.get_support(indices=True)]

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the selected features; an encoder's are "latent0", "latent1", ...

        Parameters
        ----------
        input_features : array-like of str, default=None
            The names of the columns of X.

        Returns
        -------
        ndarray of shape (n_selected,)
            The names.
        """
        check_is_fitted(self)
        if self.encoder_ is None:
            return super().get_feature_names_out(input_features)
        if input_features is not None:
            # Validates `input_features` against the names seen in fit.
            OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        return np.array([f"latent{i}" for i in np.flatnonzero(self.support_)], object)

    def get_metadata_routing(self) -> Any:
        """Request `evidence` for `fit`, and for scoring in a search.

        Returns
        -------
        MetadataRequest
            What scikit-learn should route to the scorer.
        """
        request = super().get_metadata_routing()
        request.score.add_request(param="evidence", alias=True)
        return request

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get parameters, except those inside a fitted encoder.

        Parameters
        ----------
        deep : bool, default=True
            Whether to include those of an unfitted encoder.

        Returns
        -------
        dict
            The values by name.
        """
        return super().get_params(deep=deep and not is_fitted(self.encoder))

    def set_params(self, **params: Any) -> Self:
        """Set parameters, except those inside a fitted encoder.

        Parameters
        ----------
        **params : dict
            The new values.

        Returns
        -------
        self
            The scorer.
        """
        nested = [name for name in params if name.startswith("encoder__")]
        if nested and is_fitted(params.get("encoder", self.encoder)):
            raise ValueError(
                f"Setting {nested} would have no effect, because a fitted encoder is "
                "not refitted. Pass encoder=clone(encoder) to search over it."
            )
        return super().set_params(**params)

    def __sklearn_clone__(self) -> Self:
        if not is_fitted(self.encoder):
            return super().__sklearn_clone__()
        without_encoder = copy(self)
        without_encoder.encoder = None
        return clone(without_encoder).set_params(encoder=self.encoder)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.encoder is None
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return self.support_

    def _count_selected(self, n_features: int) -> int:
        requested = self.n_features_to_select
        count = int(
            requested
            if isinstance(requested, Integral)
            else round(requested * n_features)
        )
        if self.penalize_redundancy:
            check_pair_count(n_features, count)
        return max(1, count)

    def _check_selection(self) -> None:
        check_scalar(self.penalize_redundancy, "penalize_redundancy", (bool, np.bool_))
        requested = self.n_features_to_select
        is_fraction = isinstance(requested, Real) and 0 < float(requested) <= 1
        if not (
            is_fraction or (isinstance(requested, Integral) and int(requested) > 0)
        ):
            raise ValueError(
                "n_features_to_select must be a positive integer or a fraction in "
                f"(0, 1]; got {requested!r}."
            )


def score_before_and_after(
    estimator: Any, X: Any, y: Any, evidence: Any, scorer: RelevanceScorer
) -> list[np.ndarray]:
    """Score a fitted clusterer's latent features without and with its evidence."""
    if y is None and evidence is None:
        raise ValueError("Give y or evidence to score the latent features against.")
    measure = Measure.from_scorer(scorer)
    clusterer, inputs = transform_to_clusterer(estimator, X)
    spaces = encode_before_and_after(clusterer, inputs)
    targets = encode_targets(X, y, evidence, len(spaces[0]), clusterer)
    check_targets(targets, "evidence" if y is None else "y")
    return [measure.score_features(latent, targets)[0] for latent in spaces]


def _encode_and_validate(encoder: Any, X: Any) -> Any:
    features = compute_latent_features(encoder, X)
    return check_array(features, input_name="latent features", **ARRAY_CHECKS)
