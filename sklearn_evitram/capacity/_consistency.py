"""Compare two clusterings by what they say about pairs of objects."""

from typing import Any, NamedTuple

from sklearn.metrics import pair_confusion_matrix


class PairwiseConsistency(NamedTuple):
    """The share of pairs of objects that falls under each of four cases."""

    together_in_both: float
    apart_in_both: float
    together_in_first: float
    together_in_second: float


def pairwise_consistency(labels1: Any, labels2: Any) -> PairwiseConsistency:
    """Sort all pairs of objects by which of two clusterings put them together.

    If one clustering only refines the other, one of the last two shares is 0: it
    says more, and contradicts nothing. The first two add up to the Rand index.

    Parameters
    ----------
    labels1, labels2 : array-like of shape (n_samples,)
        Two clusterings of the same objects. Every value is a label, -1 included.

    Returns
    -------
    together_in_both, apart_in_both : float
        The shares of pairs on which the clusterings agree.
    together_in_first, together_in_second : float
        The shares that only the first, or only the second, puts together.

    References
    ----------
    J. M. Buhmann, "Context sensitive information: Model validation by information
    theory", lecture slides, ETH Zurich.

    Examples
    --------
    >>> from sklearn_evitram.capacity import pairwise_consistency
    >>> pairwise_consistency([0, 0, 0, 0, 1], [0, 0, 1, 1, 2])
    PairwiseConsistency(together_in_both=0.2, apart_in_both=0.4,
                        together_in_first=0.4, together_in_second=0.0)
    """
    counts = pair_confusion_matrix(labels1, labels2)
    if not counts.any():
        raise ValueError("Comparing pairs needs at least 2 objects.")
    (apart, second), (first, both) = (counts / counts.sum()).tolist()
    return PairwiseConsistency(both, apart, first, second)
