"""The transfer stage of a fit with labels or links."""

from ..evidence import Constraints
from ._clustering import Clustering
from ._context import FitContext
from ._sample import Sample
from ._transfer import transfer_evidence


def transfer_labels(
    context: FitContext,
    reference: Clustering,
    sample: Sample,
    used: list[int],
    constraints: Constraints | None,
) -> Clustering:
    """Cluster again with the `used` sources, some of which give `constraints`."""
    return transfer_evidence(context, reference, sample, used, constraints)
