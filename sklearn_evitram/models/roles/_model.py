"""The probability model of role mining, and inference of users' role sets."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from ._cover import Cover, assign_roles
from ._permissions import Counts

# Lower log posterior weights become 0, because subnormal numbers are slow.
_MIN_LOG_WEIGHT = -30
# In nats. A role that most users hold would otherwise have a negative price.
_MIN_PRICE = 0.1
# Keeps the logarithm of the prior finite.
_MIN_PRIOR = 1e-30


class RoleModel(NamedTuple):
    """Roles, the noise on top of them, and a prior over the sets of roles.

    A user draws a set of roles. Each role grants each permission with its own
    probability, and the user holds their union, except for noise. The set is one of
    the common `sets` or, with probability `novelty`, a new combination.
    """

    grants: NDArray  # (n_roles, n_groups)
    missing_rate: float  # of permissions that the roles grant
    extra_rate: float  # of permissions that they do not
    sets: NDArray  # (n_sets, n_roles), Boolean
    set_shares: NDArray  # (n_sets,)
    role_shares: NDArray  # (n_roles,)
    novelty: float
    max_roles: int
    role_weights: NDArray  # (n_groups,), of the roles, in known entries of the group

    def compute_probabilities(self, sets: NDArray) -> NDArray:
        """Return the probability that a holder of each set holds each group."""
        proba = sets.astype(self.grants.dtype) @ np.log(1 - self.grants)
        np.exp(proba, out=proba)
        proba *= self.missing_rate + self.extra_rate - 1
        proba += 1 - self.missing_rate
        return proba

    def compute_log_novel_prior(self, sets: NDArray) -> NDArray:
        """Return the log probability of drawing each set role by role."""
        log_absent = np.log1p(-self.role_shares)
        log_odds = np.log(self.role_shares) - log_absent
        return sets @ log_odds + log_absent.sum() + float(np.log(self.novelty))

    def compute_log_prior(self) -> NDArray:
        """Return the log probability of each common set."""
        novel = np.exp(self.compute_log_novel_prior(self.sets))
        return np.log((1 - self.novelty) * self.set_shares + novel + _MIN_PRIOR)

    def compute_log_likelihoods(self, counts: Counts) -> NDArray:
        """Return the log likelihood of each common set, for each user."""
        from ._kernels import multiply_sparse

        proba = self.compute_probabilities(self.sets).T.copy()
        log_absent = np.log(1 - proba)
        result = np.empty((len(counts.held), len(self.sets)), proba.dtype)
        result[:] = counts.known @ log_absent
        multiply_sparse(counts.held, np.log(proba, out=proba) - log_absent, result)
        return result

    def search_sets(self, start: NDArray, counts: Counts) -> NDArray:
        """Improve each user's set by local search, with the grants rounded."""
        held_gain = np.log((1 - self.missing_rate) / self.extra_rate)
        absent_loss = np.log((1 - self.extra_rate) / self.missing_rate)
        prices = np.log1p(-self.role_shares) - np.log(self.role_shares)
        return assign_roles(
            Cover(self.grants > 0.5, start),
            counts.compute_margins(absent_loss / held_gain),
            self.max_roles,
            np.maximum(prices, _MIN_PRICE, dtype=np.float64) / held_gain,
        ).sets


class Posterior(NamedTuple):
    """Each user's weights on the common sets, and on one novel set of their own."""

    model: RoleModel
    counts: Counts
    weights: NDArray  # (n_users, n_sets)
    novel_weights: NDArray  # (n_users,)
    novel_sets: NDArray  # (n_users, n_roles)
    best_sets: NDArray  # (n_users, n_roles)
    log_evidence: NDArray  # (n_users,)

    def compute_role_probabilities(self) -> NDArray:
        """Return the probability that each user holds each role."""
        proba = (
            self.weights @ self.model.sets.astype(np.float64)
            + self.novel_weights[:, None] * self.novel_sets
        )
        return proba.clip(0, 1)

    def compute_probabilities(self) -> NDArray:
        """Return the probability, by their roles, that each user holds each group."""
        proba = self.weights @ self.model.compute_probabilities(self.model.sets)
        users = np.flatnonzero(self.novel_weights)
        novel = self.model.compute_probabilities(self.novel_sets[users])
        proba[users] += self.novel_weights[users, None] * novel
        return proba

    def predict_unknown(self) -> NDArray:
        """Return the probability of an unknown entry, given the rest of its group too.

        Permissions with identical columns are granted together even as exceptions.
        This is the posterior mean under a beta prior centered on the roles' estimate.
        """
        (held, known), proba = self.counts, self.compute_probabilities()
        return proba + (held - known * proba) / (known + self.model.role_weights)


def infer_sets(
    model: RoleModel, counts: Counts, *, beta: float = 1.0, search: bool = True
) -> Posterior:
    """Compute the posterior over each user's set of roles, at temperature 1 / beta.

    With `search`, each user has one candidate besides the common sets, found by local
    search from the best of them, in place of all 2 ** n_roles sets.
    """
    scores = model.compute_log_likelihoods(counts)
    if beta != 1:
        scores *= beta
    scores += model.compute_log_prior().astype(scores.dtype)
    best = scores.argmax(axis=1)
    best_scores, best_sets = scores[np.arange(len(best)), best], model.sets[best]
    novel_sets, novel_scores = best_sets, np.full_like(best_scores, -np.inf)
    if search and model.max_roles > 1:
        novel_sets = model.search_sets(best_sets, counts)
        users = np.flatnonzero((novel_sets != best_sets).any(axis=1))
        users = users[~np.isin(pack_sets(novel_sets[users]), pack_sets(model.sets))]
        proba = model.compute_probabilities(novel_sets[users])
        held, known = counts.take(users)
        log_likelihoods = (known * np.log(1 - proba)).sum(axis=1)
        rows, groups = np.divmod(np.flatnonzero(held > 0), held.shape[1])
        log_likelihoods += np.bincount(
            rows, held[rows, groups] * logit(proba[rows, groups]), len(users)
        )
        novel_scores[users] = beta * log_likelihoods + model.compute_log_novel_prior(
            novel_sets[users]
        )
        best_sets = np.where(
            (novel_scores > best_scores)[:, None], novel_sets, best_sets
        )
    top = np.maximum(best_scores, novel_scores)
    scores -= top[:, None]
    weights, novel_weights = (
        _exponentiate_scores(scores),
        _exponentiate_scores(novel_scores - top),
    )
    total = weights.sum(axis=1) + novel_weights
    weights /= total[:, None]
    return Posterior(
        model,
        counts,
        weights,
        novel_weights / total,
        novel_sets,
        best_sets,
        top + np.log(total),
    )


def _exponentiate_scores(scores: NDArray) -> NDArray:
    is_kept = scores > _MIN_LOG_WEIGHT
    np.exp(np.maximum(scores, _MIN_LOG_WEIGHT, out=scores), out=scores)
    scores *= is_kept
    return scores


def pack_sets(sets: NDArray) -> NDArray:
    """Pack each Boolean row into one value that NumPy can sort and compare."""
    packed = np.ascontiguousarray(np.packbits(sets, axis=1))
    return packed.view(f"S{packed.shape[1]}").ravel()
