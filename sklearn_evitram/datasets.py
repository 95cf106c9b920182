"""Generate evidence of a known quality for experiments."""

from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state, check_scalar, column_or_1d

from ._utils.categories import UNKNOWN, encode_categories

__all__ = [
    "make_coarse_evidence",
    "make_partial_evidence",
    "make_random_index_evidence",
    "make_white_noise_evidence",
]


def make_coarse_evidence(y: Any, groups: int | Iterable[Iterable[Any]]) -> np.ndarray:
    """Merge classes into groups: the "real" evidence of [1]_.

    Such evidence derives from the truth, so it serves experiments only.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        The class of each row.
    groups : int or list of lists
        The classes in each group. An integer assigns the sorted classes to that many
        groups in turn, which for classes 0, 1, 2, ... is ``y % groups``.

    Returns
    -------
    ndarray of shape (n_samples,)
        The group of each row, from 0. Where a class is unknown or in no group, the
        array is of floats and holds NaN.

    References
    ----------
    .. [1] A. Davvetas, I. Klampanos, S. Skiadopoulos and V. Karkaletsis, "The Effect
       of Evidence Transfer on Latent Feature Relevance for Clustering", Informatics,
       2019, section 3.1.2.

    Examples
    --------
    >>> from sklearn_evitram.datasets import make_coarse_evidence
    >>> make_coarse_evidence([0, 1, 2, 3, 4], 3)
    array([0, 1, 2, 0, 1])
    >>> make_coarse_evidence(["cat", "car", "dog"], [["cat", "dog"], ["car"]])
    array([0, 1, 0])
    """
    codes, classes = encode_categories(
        column_or_1d(y) if np.ndim(y) != 1 else y, name="y"
    )
    if isinstance(groups, Iterable):
        members = [list(group) for group in groups]
    else:
        check_scalar(groups, "groups", Integral, min_val=1, max_val=len(classes))
        members = [sorted(classes)[start::groups] for start in range(groups)]
    listed = [member for group in members for member in group]
    if len(set(listed)) < len(listed) or not set(listed) <= set(classes):
        raise ValueError(
            f"groups must list classes of y, each at most once; got {members} for the "
            f"classes {classes}."
        )
    group_of = {member: i for i, group in enumerate(members) for member in group}
    lookup = np.array([group_of.get(name, UNKNOWN) for name in classes] + [UNKNOWN])
    evidence = lookup[codes]
    return (
        _set_missing(evidence, evidence == UNKNOWN) if UNKNOWN in evidence else evidence
    )


def make_white_noise_evidence(
    n_samples: int, width: int, *, random_state: Any = None
) -> np.ndarray:
    """Draw uniform numbers that are independent of the rows, as in [1]_.

    The columns together are one soft source: name them in the clusterer's
    ``soft_evidence``.

    Parameters
    ----------
    n_samples : int
        The number of rows.
    width : int
        The number of columns.
    random_state : int, RandomState instance or None, default=None
        Seeds the draws.

    Returns
    -------
    ndarray of shape (n_samples, width)
        Values between 0 and 1.

    References
    ----------
    .. [1] A. Davvetas, I. Klampanos, S. Skiadopoulos and V. Karkaletsis, "The Effect
       of Evidence Transfer on Latent Feature Relevance for Clustering", Informatics,
       2019, section 3.1.2.

    Examples
    --------
    >>> from sklearn_evitram.datasets import make_white_noise_evidence
    >>> make_white_noise_evidence(2, 3, random_state=0).round(2)
    array([[0.55, 0.72, 0.6 ],
           [0.54, 0.42, 0.65]])
    """
    check_scalar(n_samples, "n_samples", Integral, min_val=1)
    check_scalar(width, "width", Integral, min_val=1)
    return check_random_state(random_state).uniform(size=(n_samples, width))


def make_random_index_evidence(
    evidence: Any, *, fraction: float = 1.0, random_state: Any = None
) -> np.ndarray:
    """Shuffle the rows of evidence, preserving its category frequencies [1]_.

    Parameters
    ----------
    evidence : array-like of shape (n_samples,) or (n_samples, n_sources)
        The evidence to shuffle. A row's sources move together.
    fraction : float, default=1.0
        The fraction of rows that are shuffled among themselves. Less than 1 gives
        evidence that is right for most rows.
    random_state : int, RandomState instance or None, default=None
        Seeds the shuffle.

    Returns
    -------
    ndarray of the same shape as `evidence`
        The same values, with the same frequencies.

    References
    ----------
    .. [1] A. Davvetas, I. Klampanos, S. Skiadopoulos and V. Karkaletsis, "The Effect
       of Evidence Transfer on Latent Feature Relevance for Clustering", Informatics,
       2019, section 3.1.2.

    Examples
    --------
    >>> from sklearn_evitram.datasets import make_random_index_evidence
    >>> make_random_index_evidence([0, 0, 1, 1, 2, 2], random_state=0)
    array([0, 0, 1, 2, 2, 1])
    """
    evidence = _to_table(evidence)
    rng = check_random_state(random_state)
    rows = _draw_rows(len(evidence), fraction, rng)
    shuffled = evidence.copy()
    shuffled[rows] = evidence[rng.permutation(rows)]
    return shuffled


def make_partial_evidence(
    evidence: Any,
    *,
    fraction: float = 1.0,
    withhold: Collection[Any] = (),
    random_state: Any = None,
) -> np.ndarray:
    """Make evidence unknown for some rows, or for some of its categories.

    Parameters
    ----------
    evidence : array-like of shape (n_samples,) or (n_samples, n_sources)
        The complete evidence.
    fraction : float, default=1.0
        The fraction of rows that keep their evidence.
    withhold : list, default=()
        Categories that become unknown wherever they occur.
    random_state : int, RandomState instance or None, default=None
        Seeds the choice of rows.

    Returns
    -------
    ndarray of the same shape as `evidence`
        Floats with NaN where unknown, or for text, objects with None.

    Examples
    --------
    >>> from sklearn_evitram.datasets import make_partial_evidence
    >>> make_partial_evidence([0, 0, 1, 1], fraction=0.5, random_state=0)
    array([nan, nan,  1.,  1.])
    >>> make_partial_evidence(["pet", "car", "pet"], withhold=["car"])
    array(['pet', None, 'pet'], dtype=object)
    """
    evidence = _to_table(evidence)
    is_unknown = np.ones(evidence.shape, dtype=bool)
    rng = check_random_state(random_state)
    is_unknown[_draw_rows(len(evidence), fraction, rng)] = False
    for category in [withhold] if np.isscalar(withhold) else withhold:
        # A set compares hashes first, which avoids calling bool(pandas.NA).
        matches = np.vectorize({category}.__contains__)(evidence)
        if not matches.any():
            raise ValueError(f"withhold names {category!r}, which is not in evidence.")
        is_unknown |= matches
    return _set_missing(evidence, is_unknown)


def _to_table(evidence: Any) -> np.ndarray:
    table = np.asarray(evidence)
    if table.ndim not in (1, 2):
        raise ValueError(f"evidence must be 1-D or 2-D; got shape {table.shape}.")
    if table.dtype.kind in "mM":
        # Cast to object, nanosecond values would become integers.
        table = table.astype(f"{table.dtype.kind}8[us]").astype(object)
    elif table.dtype.kind not in "biuf":
        # With a string dtype, NaN in a list of strings would become "nan".
        table = np.asarray(evidence, dtype=object)
    is_masked = np.ma.is_masked(evidence)
    return _set_missing(table, np.ma.getmaskarray(evidence)) if is_masked else table


def _draw_rows(n_rows: int, fraction: float, rng: np.random.RandomState) -> np.ndarray:
    check_scalar(fraction, "fraction", Real, min_val=0, max_val=1)
    return rng.permutation(n_rows)[: round(fraction * n_rows)]


def _set_missing(evidence: np.ndarray, is_unknown: np.ndarray) -> np.ndarray:
    # Not -1: a column left holding only -1 and 1 would read as two categories.
    missing_value: Any = None if evidence.dtype == object else np.nan
    return np.where(is_unknown, missing_value, evidence)
