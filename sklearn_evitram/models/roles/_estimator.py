"""Role mining: explain who holds which permissions by a few roles."""

from collections.abc import Callable
from functools import cache
from numbers import Integral, Real
from operator import attrgetter
from typing import Any, Self

import narwhals as nw
import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone
from sklearn.utils import Tags, check_array, check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from ..._persistence import VersionedEstimator
from ..._utils.arrays import find_distinct_rows
from ..._utils.validation import atomic_fit
from ...capacity import Agreement, potential_agreement
from ._cover import Cover
from ._model import Posterior, RoleModel, infer_sets
from ._permissions import (
    PermissionMatrix,
    check_numeric_columns,
    compress_matrix,
    count_by_group,
    iter_chunks,
    read_permissions,
)
from ._search import fit_roles

# The prior lists each single role, so its size grows with the square of this number.
MAX_ROLES = 2_000
# The fraction and the number of users on which `agreement` evaluates the roles.
_TEST_FRACTION, _MAX_TEST_USERS = 0.25, 1_000
_DTYPES = [np.float64, np.float32, np.bool_, np.uint8, np.int8, np.int32, np.int64]


class MultiAssignmentClustering(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, VersionedEstimator
):
    """Find roles, and who holds them, in a Boolean user-by-permission matrix.

    A user holds the union of their roles' permissions, but for noise that adds and
    removes single permissions. Roles may overlap or be nested. Every
    method takes NaN for an unknown entry. Read more in :ref:`roles`.

    Parameters
    ----------
    n_roles : int, default=8
        The number of roles, at most 2,000. No two roles are equal, except that
        those which the data does not need are empty and have no holders.
        :class:`~sklearn_evitram.ApproximationCapacitySelector` chooses it.
    max_roles_per_user : int, default=None
        The most roles that one user can hold; 1 is single-assignment clustering.
    binarize : float, default=None
        Count values above this threshold as held. By default, X must be binary.
    n_rounds : int, default=3
        The most rounds of search. Later rounds try to replace the weakest roles.
    random_state : int, RandomState instance or None, default=None
        Seeds the search for roles.

    Attributes
    ----------
    components_ : ndarray of bool, of shape (n_roles, n_permissions)
        The permissions of each role. The most widely held role comes first.
    assignments_ : ndarray of bool, of shape (n_users, n_roles)
        The roles of each user seen in fit.
    missing_rate_ : float
        The share of the permissions granted by a user's roles that the user lacks.
    extra_rate_ : float
        The share of the other permissions that the user holds all the same.
    n_features_in_ : int
        The number of permissions.
    feature_names_in_ : ndarray of shape (n_permissions,)
        Their names, if X had string column names.

    References
    ----------
    J. M. Buhmann, "Context sensitive information: Model validation by information
    theory", lecture slides, ETH Zurich.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_evitram import MultiAssignmentClustering
    >>> teach, buy, both = [1, 1, 0, 0, 0], [0, 0, 1, 1, 1], [1, 1, 1, 1, 1]
    >>> X = np.array(6 * [teach] + 4 * [buy] + 2 * [both])
    >>> model = MultiAssignmentClustering(n_roles=2, random_state=0).fit(X)
    >>> model.components_.astype(int)
    array([[1, 1, 0, 0, 0],
           [0, 0, 1, 1, 1]])
    >>> newcomer = [[1, np.nan, 1, np.nan, np.nan]]
    >>> model.transform(newcomer)
    array([[ True,  True]])
    >>> model.predict_permissions(newcomer).astype(int)
    array([[1, 1, 1, 1, 1]])
    """

    def __init__(
        self,
        n_roles: int = 8,
        *,
        max_roles_per_user: int | None = None,
        binarize: float | None = None,
        n_rounds: int = 3,
        random_state: Any = None,
    ) -> None:
        self.n_roles = n_roles
        self.max_roles_per_user = max_roles_per_user
        self.binarize = binarize
        self.n_rounds = n_rounds
        self.random_state = random_state

    @atomic_fit
    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Find the roles and assign them.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_users, n_permissions)
            1 where a user holds a permission, 0 where not, NaN if unknown.
        y : None
            Ignored.

        Returns
        -------
        self : MultiAssignmentClustering
            The fitted model.
        """
        matrix = self._read_matrix(X, reset=True)
        self._fit_roles(matrix, check_random_state(self.random_state))
        self.assignments_ = self._summarize_posterior(matrix, attrgetter("best_sets"))
        return self

    def fit_transform(self, X: ArrayLike, y: None = None) -> NDArray:
        """Find the roles, and return those of each user.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_users, n_permissions)
            1 where a user holds a permission, 0 where not, NaN if unknown.
        y : None
            Ignored.

        Returns
        -------
        assignments : ndarray of bool, of shape (n_users, n_roles)
            The most probable set of roles for each user.
        """
        return self.fit(X).assignments_.copy()

    def transform(self, X: ArrayLike) -> NDArray:
        """Infer users' roles from the entries that are known.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_users, n_permissions)
            1 where a user holds a permission, 0 where not, NaN if unknown.

        Returns
        -------
        assignments : ndarray of bool, of shape (n_users, n_roles)
            The most probable set of roles for each user.
        """
        return self.predict_roles(X)

    def predict_roles(self, X: ArrayLike) -> NDArray:
        """Assign roles to users, in the multi-label format of ``assignments_``.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_users, n_permissions)
            1 where a user holds a permission, 0 where not, NaN if unknown.

        Returns
        -------
        assignments : ndarray of bool, of shape (n_users, n_roles)
            The result of :meth:`transform`, as an array whatever ``set_output`` says.
        """
        return self._summarize_posterior(self._read_matrix(X), attrgetter("best_sets"))

    def role_proba(self, X: ArrayLike) -> NDArray:
        """Estimate the probability that each user holds each role.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_users, n_permissions)
            1 where a user holds a permission, 0 where not, NaN if unknown.

        Returns
        -------
        probabilities : ndarray of shape (n_users, n_roles)
            A row sums to the user's expected number of roles.
        """
        return self._summarize_posterior(
            self._read_matrix(X), Posterior.compute_role_probabilities
        )

    def inverse_transform(self, X: ArrayLike) -> NDArray:
        """List the permissions that sets of roles grant.

        Parameters
        ----------
        X : array-like of shape (n_users, n_roles)
            Whether each user holds each role.

        Returns
        -------
        permissions : ndarray of bool, of shape (n_users, n_permissions)
            The union of each user's roles.
        """
        check_is_fitted(self)
        sets = check_array(X)
        if sets.shape[1] != len(self.components_) or not np.isin(sets, (0, 1)).all():
            raise ValueError(
                f"X must be binary, with a column for each of the "
                f"{len(self.components_)} roles; got shape {sets.shape} and values "
                f"from {sets.min()} to {sets.max()}."
            )
        return Cover(self.components_, sets).compute_grants()

    def permission_proba(self, X: ArrayLike) -> NDArray:
        """Estimate how likely each unknown entry is to be held.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_users, n_permissions)
            1 where a user holds a permission, 0 where not, NaN if unknown.

        Returns
        -------
        probabilities : ndarray of shape (n_users, n_permissions)
            Averaged over the sets of roles that the user may hold. Known entries
            stay 0 or 1; :meth:`find_exceptions` questions those.
        """
        return (
            self._fill_unknown(X, Posterior.predict_unknown)
            .astype(np.float64)
            .clip(0, 1)
        )

    def predict_permissions(self, X: ArrayLike) -> NDArray:
        """Fill in the unknown entries, and keep the known ones.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_users, n_permissions)
            1 where a user holds a permission, 0 where not, NaN if unknown.

        Returns
        -------
        permissions : ndarray of bool, of shape (n_users, n_permissions)
            An unknown entry is True if it is more likely held than not.
        """
        return self._fill_unknown(
            X, lambda posterior: posterior.predict_unknown() > 0.5
        )

    def find_exceptions(self, X: ArrayLike) -> dict[str, NDArray]:
        """List the known entries that the roles contradict, least probable first.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_users, n_permissions)
            1 where a user holds a permission, 0 where not, NaN if unknown.

        Returns
        -------
        exceptions : dict of ndarrays of shape (n_exceptions,)
            The columns of a table, ready for ``pandas.DataFrame``. ``"user"`` and
            ``"permission"`` are X's labels, or else positions. ``"held"`` is True
            for an extra permission and False for a missing one. ``"probability"``,
            below 0.5, is the model's probability of the entry as it stands.
        """
        matrix = self._read_matrix(X)
        parts = []
        for chunk in iter_chunks(matrix.held.shape[0], self.n_features_in_):
            part = matrix.take(chunk)
            held, unknown = (entries.astype(bool).toarray() for entries in part)
            proba = self._summarize_posterior(part, Posterior.compute_probabilities)
            expected = (proba > 0.5).take(self._groups, axis=1)
            cells = np.flatnonzero((held != expected) & ~unknown)
            users, permissions = np.divmod(cells, self.n_features_in_)
            proba = proba[users, self._groups[permissions]]
            proba = np.minimum(proba, 1 - proba)
            parts.append((users + chunk.start, permissions, held.flat[cells], proba))
        users, permissions, held, proba = map(np.concatenate, zip(*parts, strict=True))
        table = nw.from_native(X, eager_only=True, pass_through=True)
        index = nw.maybe_get_index(table) if isinstance(table, nw.DataFrame) else None
        if index is not None:
            users = np.asarray(index)[users]
        if hasattr(self, "feature_names_in_"):
            permissions = self.feature_names_in_[permissions]
        order = np.argsort(proba, kind="stable")
        return {
            "user": users[order],
            "permission": permissions[order],
            "held": held[order],
            "probability": proba[order].astype(np.float64),
        }

    def score(self, X: ArrayLike, y: None = None, sample_weight: Any = None) -> float:
        """Return the mean log likelihood of users' known entries.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_users, n_permissions)
            1 where a user holds a permission, 0 where not, NaN if unknown.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_users,), default=None
            The weight of each user in the mean.

        Returns
        -------
        score : float
            Nats per user; higher is better.
        """
        evidence = self._summarize_posterior(
            self._read_matrix(X), attrgetter("log_evidence")
        )
        return float(np.average(evidence.astype(np.float64), weights=sample_weight))

    def agreement(
        self, X: ArrayLike, replicate: Any = None, *, random_state: Any = None
    ) -> Agreement:
        """Measure how well two views of new users agree on their roles.

        The selector calls this. It fits a copy of the model on three quarters of
        the users, and evaluates it on the others.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_users, n_permissions)
            1 where a user holds a permission, 0 where not, NaN if unknown.
        replicate : {array-like, sparse matrix} of the shape of X, default=None
            The second view. Without it, the views are two random halves of X's
            permissions.
        random_state : int, RandomState instance or None, default=None
            Seeds the split and the fit.

        Returns
        -------
        agreement : Agreement
            Bits per user, at any beta.
        """
        fitted, rng = clone(self), check_random_state(random_state)
        matrix = fitted._read_matrix(X, reset=True)
        n_users, n_permissions = matrix.held.shape
        other = matrix if replicate is None else fitted._read_matrix(replicate)
        if other.held.shape[0] != n_users or n_users < 2:
            raise ValueError(
                "Capacity needs at least 2 users, and the same users in a replicate; "
                f"got {n_users} and {other.held.shape[0]}."
            )
        shuffled = rng.permutation(n_users)
        half = rng.permutation(n_permissions) % 2 == 0
        n_test = int(np.clip(_TEST_FRACTION * n_users, 1, _MAX_TEST_USERS))
        fitted._fit_roles(matrix.take(shuffled[n_test:]), rng)

        views = [view.take(shuffled[:n_test]) for view in (matrix, other)]
        users, inverse = find_distinct_rows(
            sparse.hstack([view.to_states() for view in views])
        )
        masks = (half, ~half) if replicate is None else (None, None)
        model = RoleModel(**fitted._parameters)
        first, second = (
            -model.compute_log_likelihoods(
                count_by_group(view.take(users), fitted._groups, among=mask)
            )
            for view, mask in zip(views, masks, strict=True)
        )
        prior = np.exp(model.compute_log_prior())
        uncapped = potential_agreement(
            first, second, align=False, prior=prior, sample_weight=np.bincount(inverse)
        )
        curve = cache(uncapped.information)
        # The costs are log likelihoods. At beta > 1 they outweigh the prior, and even
        # noise then agrees on sets of low prior probability.
        return Agreement(lambda beta: curve(min(beta, 1)), size=self.n_roles)

    def _read_matrix(self, X: Any, *, reset: bool = False) -> PermissionMatrix:
        if not reset:
            check_is_fitted(self, "n_features_in_")
        if self.binarize is not None:
            check_scalar(self.binarize, "binarize", Real, min_val=0)
        check_numeric_columns(X)
        X = validate_data(
            self,
            X,
            reset=reset,
            accept_sparse="csr",
            dtype=_DTYPES,
            ensure_all_finite="allow-nan",
        )
        return read_permissions(
            X, self.binarize, getattr(self, "feature_names_in_", None)
        )

    def _fit_roles(self, matrix: PermissionMatrix, rng: np.random.RandomState) -> None:
        check_scalar(self.n_roles, "n_roles", Integral, min_val=1, max_val=MAX_ROLES)
        check_scalar(self.n_rounds, "n_rounds", Integral, min_val=1)
        limit = self.max_roles_per_user
        if limit is not None:
            check_scalar(limit, "max_roles_per_user", Integral, min_val=1)
        counts, weights, self._groups = compress_matrix(matrix, rng)
        if (
            matrix.unknown.nnz
            and (counts.held == counts.known).all()
            and self.binarize is None
        ):
            raise ValueError(
                "X holds no 0, only 1 and NaN, and NaN means unknown. If a blank "
                "means that the permission is not held, use X.fillna(0)."
            )
        # Without a limit no set is ever full, not even the set of all roles.
        limit = self.n_roles + 1 if limit is None else int(limit)
        model = fit_roles(counts, weights, self.n_roles, limit, self.n_rounds, rng)
        order = np.argsort(-model.role_shares, kind="stable")
        self._parameters = model._replace(
            grants=model.grants[order],
            sets=model.sets.take(order, axis=1),
            role_shares=model.role_shares[order],
        )._asdict()
        self.components_ = (model.grants[order] > 0.5).take(self._groups, axis=1)
        self.missing_rate_, self.extra_rate_ = model.missing_rate, model.extra_rate

    def _fill_unknown(self, X: Any, predict: Callable[[Posterior], NDArray]) -> NDArray:
        matrix = self._read_matrix(X)
        filled = self._summarize_posterior(matrix, predict).take(self._groups, axis=1)
        filled *= matrix.unknown.astype(bool).toarray()
        filled[matrix.held.nonzero()] = 1
        return filled

    def _summarize_posterior(
        self, matrix: PermissionMatrix, summarize: Callable[[Posterior], NDArray]
    ) -> NDArray:
        """Apply `summarize` to the posterior of each distinct user, in chunks."""
        model = RoleModel(**self._parameters)
        users, inverse = find_distinct_rows(matrix.to_states())
        parts = []
        for chunk in iter_chunks(len(users), len(model.sets) + model.grants.shape[1]):
            counts = count_by_group(matrix.take(users[chunk]), self._groups)
            parts.append(summarize(infer_sets(model, counts)))
        return np.concatenate(parts)[inverse]

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = []
        return tags
