"""Leave the rows that hold no value out of a fit.

Spreadsheets save blank rows. Once imputed they are identical, and would be a cluster.
"""

from typing import Any

import numpy as np

from ..._utils.evidence import CONSTRAINT_ROLES, Source, get_known_mask
from ..._utils.progress import Task
from ..prediction import Predictor
from ._clustering import Clustering
from ._run import FitResult, fit_clusterer
from ._settings import Settings


def fit_without_empty_rows(
    X: Any,
    sources: list[Source],
    tables: list[Any],
    settings: Settings,
    previous: Any,
    progress: Task,
    empty_rows: np.ndarray,
) -> FitResult:
    """Call `fit_clusterer` without those `empty_rows` that are under no constraint.

    The labels cover all rows of X: the fitted model assigns the omitted ones.
    """
    for source, table in zip(sources, tables, strict=True):
        if source["role"] in CONSTRAINT_ROLES:
            empty_rows = empty_rows[~get_known_mask(table)[empty_rows]]
    if not len(empty_rows):
        return fit_clusterer(X, sources, tables, settings, previous, progress)
    rows = np.delete(np.arange(X.shape[0]), empty_rows)
    empty_tables = [table[empty_rows] for table in tables]
    tables = [table[rows] for table in tables]
    if previous and previous.X is not None:
        previous = previous._replace(X=previous.X[rows])
    result = fit_clusterer(X[rows], sources, tables, settings, previous, progress)

    def insert_empty_rows(clustering: Clustering) -> Clustering:
        predictor = Predictor(
            clustering.model, X[empty_rows], empty_tables, settings.device
        )
        labels = np.empty(X.shape[0], dtype=clustering.labels.dtype)
        labels[rows], labels[empty_rows] = clustering.labels, predictor.predict()
        return clustering._replace(labels=labels)

    final = insert_empty_rows(result.final)
    # An empty row takes the levels of the first row of its cluster.
    ids, firsts = np.unique(result.final.labels, return_index=True)
    hierarchy = result.hierarchy[firsts[np.searchsorted(ids[:-1], final.labels)]]
    hierarchy[rows] = result.hierarchy
    baseline = insert_empty_rows(result.baseline)
    return result._replace(baseline=baseline, final=final, hierarchy=hierarchy)
