"""The weights of the candidate partitions of a fit that uses evidence."""

from ..candidate_weights import fit_constants as fit_constants
from ..candidate_weights import record_candidates
from ..candidate_weights import score_cases as score_cases
from ..corpus.sets import draw_groups


def measure_cases(data_set, seed):
    """Return a case for the first coarse column, and for random groupings."""
    columns = [name for name, kind in data_set.relations.items() if kind == "coarse"][
        :1
    ]
    sources = [("coarse", data_set.evidence[name]) for name in columns]
    if data_set.n_classes >= 4:
        # The benchmark scores the grouping of seed 0, so that one is not trained on.
        # Tables are small and vary most, so they get several groupings.
        offsets = [1] if data_set.kind == "matrix" else [1, 101, 201]
        sources += [("groups", draw_groups(data_set, seed + each)) for each in offsets]
    return [
        case | {"source": source, "weight": 1}
        for source, evidence in sources
        for case in record_candidates(
            data_set.X,
            data_set.y,
            seed,
            n_clusters=data_set.n_classes,
            evidence=evidence,
        )
    ]
