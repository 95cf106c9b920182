"""Fitting and scoring of candidates on one split. Worker processes run this module."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context
from sklearn.base import clone
from sklearn.utils import _safe_indexing, indexable

from .._utils.pipeline import clone_with_defaults
from ._candidates import get_declared_size, is_low_rank, is_pairwise
from ._formula import Agreement
from ._initialization import Initializer
from ._potentials import (
    clip_potentials,
    compare_potentials,
    compute_potentials,
    make_hard_potentials,
)
from ._rank import make_rank_scorer

N_FOLDS = 5
# Bounds the time of a search over clusterers that have `predict`: 10,000 per fit.
_MAX_SAMPLED_ROWS = 12_500
# Bounds the size of the potentials; a cluster of 0.2% of the rows still has 10.
_MAX_SCORED_ROWS = 5_000
# The offsets of log(beta) from its optimum at which `curves_` is evaluated.
_CURVE_LOG_OFFSETS = np.linspace(-4, 4, 25)

# An estimator and the keyword arguments of its `fit`.
type Step = tuple[Any, dict[str, Any]]


@dataclass
class CandidateResult:
    """Fit result of one candidate on one split."""

    size: float = np.nan
    capacity: float = np.nan
    beta: float = np.nan
    penalty: float = 0.0
    curve: NDArray = field(
        default_factory=lambda: np.full((2, _CURVE_LOG_OFFSETS.size), np.nan)
    )
    error: Exception | None = None
    # Without a replicate, a clusterer is scored after all splits have been fitted.
    potentials: NDArray | None = None  # Of the scored rows; NaN for a row without any.
    features: Any = None  # The scored rows as the clusterer represents them.

    def record_agreement(self, agreement: Agreement, with_curve: bool) -> None:
        """Store the capacity, its beta and optionally the information around it."""
        self.capacity, self.beta = agreement.maximize()
        if with_curve:
            betas = (self.beta or 1 / agreement.scale) * np.exp(_CURVE_LOG_OFFSETS)
            self.curve = np.array([betas, [agreement.information(b) for b in betas]])


class Split(NamedTuple):
    """One fold of a shuffle of the rows, stored as seeds."""

    number: int
    estimator_seed: int
    search_seed: int


def count_rows(data: Any) -> int | None:
    """Return the length of an array, table or list, and None for anything else."""
    if hasattr(data, "shape"):
        return data.shape[0] if len(data.shape) else None
    return len(data) if isinstance(data, list | tuple) else None


def fit_preprocessing(steps: list[Step], X: Any) -> Any:
    """Fit the transformers in place and return their output, as a Pipeline does."""
    for transformer, params in steps:
        if hasattr(transformer, "fit_transform"):
            X = transformer.fit_transform(X, None, **params)
        else:
            X = transformer.fit(X, None, **params).transform(X)
    return X


def fit_and_score_candidates(
    X: Any,
    replicate: Any,
    preprocessing: list[Step],
    models: list[Step],
    split: Split,
    config: dict[str, Any],
) -> list[CandidateResult]:
    """Evaluate `models`, which share their class and `preprocessing`, on one split."""
    results = []
    with config_context(**config), TemporaryDirectory() as cache_directory:
        evaluator = _SplitEvaluator(X, replicate, preprocessing, models, split)
        for model, params in models:
            model = clone_with_defaults(model, random_state=split.estimator_seed)
            if hasattr(model, "memory"):
                # One seed and one cache: the model trains once for all sizes.
                model = clone_with_defaults(model, memory=cache_directory)
            try:
                results.append(evaluator.evaluate(model, params))
            except Exception as error:
                results.append(CandidateResult(error=error))
    return results


class _SplitEvaluator:
    """One split, with a cache of the computations that its candidates share."""

    def __init__(
        self,
        X: Any,
        replicate: Any,
        preprocessing: list[Step],
        models: list[Step],
        split: Split,
    ) -> None:
        self.inputs = [X] if replicate is None else [X, replicate]
        self.preprocessing, self.split = preprocessing, split
        self.sizes = [get_declared_size(model) or 1 for model, _ in models]
        self.cache: dict[Hashable, Any] = {}
        self.n_rows = count_rows(X) or 0
        # A model without `predict`, such as DBSCAN, depends on the density of the rows.
        self.is_sampled = (
            self.n_rows > _MAX_SAMPLED_ROWS
            and all(
                hasattr(model, "predict")
                and not hasattr(model, "agreement")
                and not is_pairwise(model)
                for model, _ in models
            )
            and not any(is_pairwise(step) for step, _ in preprocessing)
        )
        order = np.random.default_rng(split.search_seed).permutation(self.n_rows)
        self.rows = np.sort(order[: _MAX_SAMPLED_ROWS if self.is_sampled else None])
        # These three are indices into `self.rows`.
        self.scored = np.searchsorted(self.rows, np.sort(order[:_MAX_SCORED_ROWS]))
        shuffle_index, fold = divmod(split.number, N_FOLDS)
        rng = np.random.default_rng([split.search_seed, shuffle_index + 1])
        is_test = rng.permutation(len(self.rows)) % N_FOLDS == fold
        self.train, self.test = np.flatnonzero(~is_test), np.flatnonzero(is_test)

    @cached_property
    def instances(self) -> list[Any]:
        """X and any replicate, after the preprocessing that is fitted on X.

        It is fitted on the held-out rows too: there are no labels to leak, and an
        encoder would reject a category that occurs only in those rows.
        """
        steps = [
            (
                clone_with_defaults(step, random_state=self.split.estimator_seed),
                self._slice_params(params, self.rows),
            )
            for step, params in self.preprocessing
        ]
        X, *others = (
            _safe_indexing(data, self.rows) if self.is_sampled else data
            for data in self.inputs
        )
        X = fit_preprocessing(steps, X)
        for step, _ in steps:
            others = [step.transform(data) for data in others]
        return [X, *others]

    def evaluate(self, model: Any, params: dict[str, Any]) -> CandidateResult:
        if hasattr(model, "agreement"):
            X, replicate = [*self.instances, None][:2]
            seed = self.split.estimator_seed
            agreement = model.agreement(X, replicate, random_state=seed, **params)
        elif is_low_rank(model):
            agreement = self._compute_rank_agreement(model, params)
        else:
            return self._evaluate_clusterer(model, params)
        result = CandidateResult(agreement.size)
        result.record_agreement(agreement, with_curve=self.split.number == 0)
        return result

    def _slice_params(self, params: dict[str, Any], rows: NDArray) -> dict[str, Any]:
        """Slice the parameters that have one entry per row, as GridSearchCV does."""
        sliced = dict(params)
        for name, value in params.items():
            if count_rows(value) == self.n_rows:
                sliced[name] = _safe_indexing(value, rows)
            elif count_rows(value) == len(rows):
                raise ValueError(
                    f"{name} has {len(rows)} rows, but X has {self.n_rows}."
                )
        return sliced

    def _get_cached(self, key: Hashable, compute: Callable[[], Any]) -> Any:
        if key not in self.cache:
            self.cache[key] = compute()
        return self.cache[key]

    def _get_rows(self, subset: str, pairwise: bool = False) -> list[Any]:
        """Return the "train", "test" or "scored" rows of each instance."""

        def take_rows(data: Any) -> Any:
            data = _safe_indexing(indexable(data)[0], getattr(self, subset))
            if pairwise and data.shape[1] != self.n_rows:
                raise ValueError(
                    f"A precomputed matrix must be square; got {data.shape[1]} "
                    f"columns for {self.n_rows} rows."
                )
            return _safe_indexing(data, self.train, axis=1) if pairwise else data

        return self._get_cached(
            (subset, pairwise), lambda: [*map(take_rows, self.instances)]
        )

    def _compute_rank_agreement(self, model: Any, params: dict[str, Any]) -> Agreement:
        if self.n_rows < 2 * N_FOLDS:
            raise ValueError(
                f"X has {self.n_rows} samples; a rank needs at least {2 * N_FOLDS}."
            )
        if len(shapes := [np.shape(data) for data in self.inputs]) != shapes.count(
            shapes[0]
        ):
            raise ValueError(
                f"For a rank, replicate must have X's shape; got {shapes}."
            )
        train = self._get_rows("train")[0]
        rank, max_rank = get_declared_size(model), min(np.shape(train))
        if rank and 0 < rank <= max_rank:
            # Singular vectors are nested, so one fit serves every rank.
            model.set_params(n_components=max(s for s in self.sizes if s <= max_rank))
        params = self._slice_params(params, self.train)
        compute_agreement = self._get_cached(
            str(model.get_params()),
            lambda: make_rank_scorer(
                model.fit(train, **params), train, *self._get_rows("test")
            ),
        )
        return compute_agreement(rank)

    def _evaluate_clusterer(
        self, model: Any, params: dict[str, Any]
    ) -> CandidateResult:
        pairwise = is_pairwise(model)
        initializers = self._get_cached(
            ("initializers", pairwise),
            lambda: [
                Initializer(train, max(self.sizes), self.split.estimator_seed)
                for train in self._get_rows("train", pairwise)
            ],
        )
        params = self._slice_params(params, self.rows[self.train])
        tables, has_potentials = [], np.ones(len(self.scored), dtype=bool)
        for initializer, scored in zip(
            initializers, self._get_rows("scored", pairwise), strict=True
        ):
            fitted = initializer.fit_model(clone(model), params)
            potentials = compute_potentials(fitted, scored)
            if potentials is None:
                has_potentials = np.isin(self.scored, self.train)
                labels = np.asarray(fitted.labels_)[np.isin(self.train, self.scored)]
                potentials = make_hard_potentials(labels)
            tables.append(potentials)
        result = CandidateResult(
            get_declared_size(model) or float(np.mean([t.shape[1] for t in tables]))
        )
        if len(tables) == 2:
            result.record_agreement(compare_potentials(*tables), self.split.number == 0)
            return result
        result.potentials = np.full((len(self.scored), tables[0].shape[1]), np.nan)
        result.potentials[has_potentials] = clip_potentials(tables[0])
        if self.split.number == 0:
            is_autoencoder = hasattr(fitted, "inverse_transform")
            result.features = fitted.transform(scored) if is_autoencoder else scored
        return result
