"""The three relevance methods behind one interface."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state, check_scalar

from .._utils.categories import UNKNOWN
from .._utils.validation import check_option
from ._duplicates import mask_copied_rows
from ._f_test import compute_f_statistic, compute_gaussian_information
from ._mutual_info import estimate_mutual_info
from ._neural import compute_neural_bounds
from ._redundancy import compute_mrmr_order
from ._targets import drop_singleton_classes

METHODS = ("mutual_info", "f_test", "neural")


@dataclass
class Measure:
    """A method with its settings. Scores against several targets are averaged."""

    method: str
    n_neighbors: int
    n_repeats: int
    seed: int
    n_jobs: int | None

    @classmethod
    def from_scorer(cls, scorer: Any) -> Self:
        """Validate the parameters of a RelevanceScorer, and draw its seed."""
        check_option(scorer.method, "method", METHODS)
        check_scalar(scorer.n_neighbors, "n_neighbors", Integral, min_val=1)
        check_scalar(scorer.n_repeats, "n_repeats", Integral, min_val=1)
        seed = check_random_state(scorer.random_state).randint(np.iinfo(np.int32).max)
        return cls(
            scorer.method, scorer.n_neighbors, scorer.n_repeats, seed, scorer.n_jobs
        )

    def score_features(
        self, X: Any, targets: list[np.ndarray]
    ) -> tuple[np.ndarray, float | None]:
        """Return the score of each column, and the joint score if there is one."""
        targets = _select_scored_rows(X, targets)
        if not targets:
            return np.zeros(X.shape[1]), 0.0 if self.method == "neural" else None
        if self.method == "neural":
            bounds = [compute_neural_bounds(X, codes, self.seed) for codes in targets]
            feature_bounds, joint_bounds = zip(*bounds, strict=True)
            return np.mean(feature_bounds, axis=0), float(np.mean(joint_bounds))
        is_f_test = self.method == "f_test"
        score = compute_f_statistic if is_f_test else self._estimate_information
        return np.mean([score(X, codes) for codes in targets], axis=0), None

    def score_overall(self, X: Any, targets: list[np.ndarray]) -> float:
        """Return the joint score if the method has one, and otherwise the mean."""
        scores, joint_score = self.score_features(X, targets)
        return float(scores.mean()) if joint_score is None else joint_score

    def order_by_mrmr(
        self, X: Any, targets: list[np.ndarray], scores: np.ndarray, n_selected: int
    ) -> np.ndarray:
        """Order the columns by `scores`, with a penalty on redundancy."""
        if not (targets := _select_scored_rows(X, targets)):
            return np.arange(X.shape[1])
        if self.method == "f_test":
            nats = [self._estimate_information(X, codes) for codes in targets]
            scores = np.mean(nats, axis=0)
        rows = np.flatnonzero(np.any(np.not_equal(targets, UNKNOWN), axis=0))
        estimate = replace(self, n_repeats=1)._estimate_information
        return compute_mrmr_order(X, rows, scores, n_selected, estimate, self.seed)

    def _estimate_information(self, X: Any, classes: np.ndarray) -> np.ndarray:
        if self.method == "f_test":
            return compute_gaussian_information(X, classes)
        return estimate_mutual_info(
            X,
            classes,
            n_neighbors=self.n_neighbors,
            n_repeats=self.n_repeats,
            seed=self.seed,
            n_jobs=self.n_jobs,
        )


def get_score_unit(scorer: Any) -> str:
    """Return the unit of the scores of a RelevanceScorer, or of the default one."""
    return "F value" if getattr(scorer, "method", None) == "f_test" else "nats"


def _select_scored_rows(X: Any, targets: list[np.ndarray]) -> list[np.ndarray]:
    """Mask copies and singleton classes, and drop targets left with one class."""
    masked = (drop_singleton_classes(mask_copied_rows(X, codes)) for codes in targets)
    return [codes for codes in masked if codes is not None]
