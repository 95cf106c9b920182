"""Buhmann's approximation capacity: the formula and its maximum over beta."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import linear_sum_assignment, minimize_scalar
from sklearn.utils import check_array

# log(beta * scale), from weights that are all but flat to all but hard.
_LOG_BETAS = np.arange(-7.0, 10.0)
# Keeps exp away from subnormal results, which are slow.
_MAX_EXPONENT = 700.0


class Capacity(NamedTuple):
    """A capacity, in bits per object, and the inverse temperature that attains it.

    Examples
    --------
    >>> from sklearn_evitram.capacity import Capacity
    >>> capacity, beta = Capacity(capacity=0.5, beta=2.0)
    """

    capacity: float
    beta: float


@dataclass(frozen=True)
class Agreement:
    """The information that two instances of a problem share, at any beta.

    A model that makes its own two instances returns one of these from its
    ``agreement`` method, and the selector does the rest.

    Parameters
    ----------
    information : callable
        Maps an inverse temperature ``beta > 0`` to bits per object.
    scale : float, default=1.0
        A typical difference between costs. Beta is searched from
        ``exp(-7) / scale`` to ``exp(9) / scale``.
    size : float, default=1
        How many clusters, roles or components the model uses. Among candidates of
        nearly equal capacity the selector takes the smallest.

    Examples
    --------
    The binary symmetric channel that flips one bit in ten:

    >>> import numpy as np
    >>> from sklearn_evitram.capacity import Agreement
    >>> def information(beta):
    ...     log_cosh = np.logaddexp(beta, -beta) - np.log(2)
    ...     return 1 + (0.9 * log_cosh - np.logaddexp(log_cosh, 0)) / np.log(2)
    >>> round(Agreement(information).maximize().capacity, 4)
    0.531
    """

    information: Callable[[float], float]
    scale: float = 1.0
    size: float = 1

    def scan(self) -> tuple[NDArray, NDArray]:
        """Evaluate the information on a logarithmic grid of beta.

        Returns
        -------
        betas : ndarray of shape (17,)
            Inverse temperatures, each ``e`` times the last.
        bits : ndarray of shape (17,)
            The information at each.
        """
        betas = np.exp(_LOG_BETAS) / self.scale
        return betas, np.array([self.information(beta) for beta in betas])

    def maximize(self) -> Capacity:
        """Find the beta at which the information peaks.

        Returns
        -------
        result : Capacity
            The peak and its beta; both are 0 if the instances share nothing.
        """
        return _refine_peak(self.information, *self.scan())


def _refine_peak(
    information: Callable[[float], float], betas: NDArray, bits: NDArray
) -> Capacity:
    """Search between the neighbors of a scan's best point."""
    rounding = 1e-12
    if bits.max() <= rounding:
        return Capacity(0.0, 0.0)
    # Perfect agreement has no peak, only a plateau: report where that begins.
    best = int(np.argmax(bits >= bits.max() - rounding))
    found = minimize_scalar(
        lambda step: -information(betas[best] * np.exp(step)),
        bounds=(-1.0, 1.0),
        method="bounded",
        options={"xatol": 1e-4},
    )
    if -found.fun <= bits[best] + rounding:
        return Capacity(float(bits[best]), float(betas[best]))
    return Capacity(float(-found.fun), float(betas[best] * np.exp(found.x)))


def approximation_capacity(
    potentials1: ArrayLike,
    potentials2: ArrayLike,
    *,
    align: bool = True,
    prior: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> Capacity:
    """Compute the bits per object that survive from one instance to another.

    With ``Z(h)_i = sum_c p_c exp(-beta h_ic)``, the capacity is the maximum over
    beta of ``mean_i log2[Z(h1 + h2)_i / (Z(h1)_i Z(h2)_i)]``. It is 0 for unrelated
    instances, and the entropy of the labels for instances that agree perfectly.

    The instances must be independent measurements of the same objects. Two fits
    scored on the same rows agree even on noise; to choose a model from a single
    matrix, use :class:`~sklearn_evitram.ApproximationCapacitySelector`.

    Parameters
    ----------
    potentials1, potentials2 : array-like of shape (n_objects, n_labels)
        The cost of giving each object each label, in either instance.
    align : bool, default=True
        Match the second instance's columns to the first's, by the Hungarian method
        on each object's cheapest label. Pass False if they correspond already.
    prior : array-like of shape (n_labels,), default=None
        The label frequencies ``p``, in any unit. By default, those of the cheapest
        labels, pooled over both instances.
    sample_weight : array-like of shape (n_objects,), default=None
        How many objects each row stands for.

    Returns
    -------
    capacity : float
        Bits per object.
    beta : float
        The inverse temperature that attains it.

    References
    ----------
    J. M. Buhmann, "Context sensitive information: Model validation by information
    theory", lecture slides, ETH Zurich.

    Examples
    --------
    Two bit strings that differ in one place in ten give Shannon's capacity of the
    binary symmetric channel:

    >>> import numpy as np
    >>> from sklearn_evitram.capacity import approximation_capacity
    >>> sent = np.arange(100) % 2
    >>> received = np.where(np.arange(100) < 10, 1 - sent, sent)
    >>> hamming = 1 - np.eye(2)
    >>> capacity, beta = approximation_capacity(hamming[sent], hamming[received])
    >>> round(capacity, 4), round(beta, 2)
    (0.531, 2.89)
    """
    return potential_agreement(
        potentials1, potentials2, align=align, prior=prior, sample_weight=sample_weight
    ).maximize()


def potential_agreement(
    potentials1: ArrayLike,
    potentials2: ArrayLike,
    *,
    align: bool = True,
    prior: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> Agreement:
    """Build the curve whose maximum is :func:`approximation_capacity`.

    Parameters
    ----------
    potentials1, potentials2 : array-like of shape (n_objects, n_labels)
        The cost of giving each object each label, in either instance.
    align : bool, default=True
        Match the second instance's columns to the first's.
    prior : array-like of shape (n_labels,), default=None
        Label frequencies; by default those of the cheapest labels.
    sample_weight : array-like of shape (n_objects,), default=None
        How many objects each row stands for.

    Returns
    -------
    agreement : Agreement
        Its ``size`` is the number of labels in use.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_evitram.capacity import potential_agreement
    >>> costs = 1 - np.eye(4)
    >>> agreement = potential_agreement(costs, costs)
    >>> round(agreement.information(2.0), 2), agreement.size
    (1.09, 4)
    """
    first = check_array(potentials1, dtype=np.float64, input_name="potentials1")
    second = check_array(potentials2, dtype=np.float64, input_name="potentials2")
    if first.shape != second.shape:
        raise ValueError(
            "Both instances need the same objects and labels; got potentials of "
            f"shapes {first.shape} and {second.shape}."
        )
    n_objects, n_labels = first.shape
    weights = _normalize_frequencies(sample_weight, "sample_weight", n_objects)
    if align:
        second = second[:, _match_labels(first, second, weights)]
    if prior is None:
        prior = sum(
            np.bincount(costs.argmin(axis=1), weights, n_labels)
            for costs in (first, second)
        )
    prior = _normalize_frequencies(prior, "prior", n_labels)
    used = prior > 0
    prior = prior[used]
    # With each row's minimum at 0, every partition function lies in (0, 1].
    costs = np.empty((3, len(prior), len(weights)))
    costs[1], costs[2] = first.T[used], second.T[used]
    costs[1:] -= costs[1:].min(axis=1, keepdims=True)
    costs[0] = costs[1] + costs[2]
    scale = float(costs[0].mean(axis=0) @ weights) / 2
    minima = costs[0].min(axis=0)
    costs[0] -= minima
    disagreement, max_cost = minima @ weights, costs.max()

    def information(beta: float) -> float:
        exponents = -beta * costs
        if beta * max_cost > _MAX_EXPONENT:
            np.maximum(exponents, -_MAX_EXPONENT, out=exponents)
        both, one, other = np.log(prior @ np.exp(exponents, out=exponents)) @ weights
        return float((both - one - other - beta * disagreement) / np.log(2))

    return Agreement(information, scale or 1.0, len(prior))


def _match_labels(first: NDArray, second: NDArray, weights: NDArray) -> NDArray:
    """Order the second instance's columns to agree best with the first's."""
    n_labels = first.shape[1]
    pairs = first.argmin(axis=1) * n_labels + second.argmin(axis=1)
    confusion = np.bincount(pairs, weights, n_labels**2).reshape(n_labels, n_labels)
    return linear_sum_assignment(confusion, maximize=True)[1]


def _normalize_frequencies(values: ArrayLike | None, name: str, length: int) -> NDArray:
    if values is None:
        return np.full(length, 1 / length)
    counts = check_array(values, ensure_2d=False, dtype=np.float64, input_name=name)
    if counts.shape != (length,) or counts.min() < 0 or counts.sum() == 0:
        raise ValueError(
            f"{name} must hold {length} non-negative numbers, not all zero; "
            f"got shape {counts.shape} with minimum {counts.min()}."
        )
    return counts / counts.sum()
