"""The transfer stage of a fit with labels or links."""

from ..evidence import Constraints
from ._context import Clustering, FitContext
from ._partitioning import Sample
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
