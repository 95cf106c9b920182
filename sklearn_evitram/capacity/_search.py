"""Validation of a search's input, and its parallel execution."""

import warnings
from collections import defaultdict
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from narwhals.dependencies import is_pandas_dataframe
from sklearn import get_config
from sklearn.exceptions import FitFailedWarning
from sklearn.utils import indexable

from .._utils.pipeline import split_fit_params
from .._utils.progress import Task
from ._candidates import Candidate
from ._fit_and_score import (
    N_FOLDS,
    CandidateResult,
    Split,
    count_rows,
    fit_and_score_candidates,
)


def run_search(
    X: Any,
    replicate: Any,
    candidates: list[Candidate],
    fit_params: list[dict[str, Any]],
    splits: list[Split],
    n_jobs: int | None,
    progress: Task,
) -> list[list[CandidateResult]]:
    """Return the results of each candidate, one per split."""
    steps = [
        split_fit_params(candidate.estimator, fit_params[candidate.estimator_index])
        for candidate in candidates
    ]
    batches = defaultdict(list)
    for index, candidate in enumerate(candidates):
        batches[candidate.get_batch_key()].append(index)
    jobs = [(batch, split) for split in splits for batch in batches.values()]
    config = get_config()
    # scikit-learn's Parallel resets the warning filters, which is not thread-safe.
    outputs = Parallel(n_jobs, return_as="generator")(
        delayed(fit_and_score_candidates)(
            X,
            replicate,
            steps[batch[0]][:-1],
            [steps[index][-1] for index in batch],
            split,
            config,
        )
        for batch, split in jobs
    )
    results: list[list[CandidateResult]] = [[] for _ in candidates]
    for output, (batch, _) in zip(outputs, jobs, strict=True):
        for index, result in zip(batch, output, strict=True):
            results[index].append(result)
        progress.advance(len(batch))
    return results


def check_instances(
    X: Any, replicate: Any, candidates: list[Candidate]
) -> tuple[Any, Any]:
    """Make both instances indexable by row, and check that they can be paired."""
    kinds = {candidate.is_clusterer for candidate in candidates}
    if len(kinds) > 1 and replicate is None:
        raise ValueError(
            "Some of these estimators split the data in their own way, so their "
            "capacities are not on the clusterers' scale. Search them separately, or "
            "pass replicate=."
        )
    if all(hasattr(candidate.model, "agreement") for candidate in candidates):
        return X, replicate
    (X,), (replicate,) = (
        indexable(np.asarray(data) if _needs_conversion(data) else data)
        for data in (X, replicate)
    )
    n_rows = count_rows(X)
    if n_rows is None:
        raise ValueError(
            f"X must be an array, a table or a list; got {type(X).__name__}."
        )
    if n_rows < N_FOLDS:
        raise ValueError(
            f"X has {n_rows} sample(s), but the search needs at least {N_FOLDS}."
        )
    if replicate is None:
        return X, None
    if count_rows(replicate) != n_rows:
        raise ValueError(
            f"replicate must measure the same {n_rows} objects as X; got "
            f"{count_rows(replicate)} rows."
        )
    if (
        all(map(is_pandas_dataframe, (X, replicate)))
        and not X.index.equals(replicate.index)
        and set(X.index) == set(replicate.index)
    ):
        raise ValueError(
            "replicate holds X's rows in another order: pass replicate.loc[X.index]."
        )
    return X, replicate


def _needs_conversion(data: Any) -> bool:
    return hasattr(data, "__array__") and not hasattr(data, "shape")


def drop_failures(
    candidates: list[Candidate], results: list[list[CandidateResult]]
) -> list[list[CandidateResult]]:
    """Reset candidates that failed on any split, and return the others' results."""
    errors = {}
    for index, row in enumerate(results):
        if failures := [result.error for result in row if result.error is not None]:
            errors[index] = failures[0]
            row[:] = [CandidateResult() for _ in row]
    if len(errors) == len(results):
        errors[0].add_note("Every candidate of the search failed; this is the first.")
        raise errors[0]
    if errors:
        index, error = next(iter(errors.items()))
        warnings.warn(
            f"{len(errors)} of {len(results)} candidates failed and were skipped. The "
            f"first was {candidates[index].params}: {type(error).__name__}: {error}",
            FitFailedWarning,
            stacklevel=5,
        )
    return [row for index, row in enumerate(results) if index not in errors]
