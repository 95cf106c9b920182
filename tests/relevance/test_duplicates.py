"""Copied rows are scored once, and chance repeats of discrete rows are retained."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_iris
from sklearn.feature_selection import f_classif

from sklearn_evitram import RelevanceScorer
from sklearn_evitram.relevance._duplicates import mask_copied_rows

Y = np.repeat([0, 1], [900, 100])
ROWS = {
    "oversampled": np.r_[
        np.arange(1000), np.random.default_rng(0).integers(900, 1000, 800)
    ],
    "tripled": np.tile(np.arange(1000), 3),
    "one row copied": np.r_[np.arange(1000), [950] * 50],
}
NOISE = {
    "one column": lambda rng: rng.normal(size=(1000, 1)),
    "float32": lambda rng: rng.normal(size=(1000, 3)).astype(np.float32),
    "rounded": lambda rng: rng.normal(size=(1000, 6)).round(1),
    "binary": lambda rng: rng.integers(2, size=(1000, 40)),
    "mixed": lambda rng: np.c_[rng.integers(2, size=1000), rng.normal(size=1000)],
    "sparse": lambda rng: sparse.csc_array(rng.poisson(0.1, size=(1000, 150))),
}
DISCRETE = {
    "one binary column": lambda rng, y: (y ^ (rng.random(len(y)) < 0.1))[:, None],
    "class centers": lambda rng, y: rng.normal(size=(2, 5))[y],
    "disjoint integers": lambda rng, y: (rng.integers(50, size=len(y)) + 50 * y)[
        :, None
    ],
    "one-hot": lambda rng, y: np.eye(100)[rng.integers(50, size=len(y)) + 50 * y],
    "correlated bits": lambda rng, y: y[:, None] ^ (rng.random((len(y), 30)) < 0.02),
    "counts": lambda rng, y: rng.poisson(1 + y[:, None], size=(len(y), 6)),
    "rounded 1-D": lambda rng, y: rng.normal(y).round(3)[:, None],
    "rounded 2-D": lambda rng, y: rng.normal(3 * y, size=(2, len(y))).T.round(1),
    "zero-inflated": lambda rng, y: (rng.random(len(y)) * y)[:, None],
    "repeated column": lambda rng, y: np.tile(rng.integers(50, size=(len(y), 1)), 4),
}


def compute_scores(X, y, method):
    return RelevanceScorer(method, random_state=0).fit(X, y).scores_


@pytest.mark.parametrize("method", ["mutual_info", "f_test"])
@pytest.mark.parametrize("sampling", ROWS)
@pytest.mark.parametrize("kind", NOISE)
def test_copied_rows_do_not_change_scores(kind, sampling, method):
    X, rows = NOISE[kind](np.random.default_rng(0)), ROWS[sampling]
    assert_allclose(
        compute_scores(X[rows], Y[rows], method), compute_scores(X, Y, method)
    )


@pytest.mark.parametrize("sampling", ["oversampled", "tripled"])
def test_neural_bound_on_copied_noise(sampling):
    X, rows = np.random.default_rng(0).normal(size=(1000, 8)), ROWS[sampling]
    scorer = RelevanceScorer("neural", random_state=0).fit(X[rows], Y[rows])
    assert scorer.joint_relevance_ < 0.01


def test_copied_rows_do_not_change_mrmr_ranking():
    X = np.random.default_rng(0).normal(Y[:, None], size=(1000, 8))
    rows = ROWS["oversampled"]
    scorer = RelevanceScorer(penalize_redundancy=True, random_state=0)
    assert_array_equal(scorer.fit(X[rows], Y[rows]).ranking_, scorer.fit(X, Y).ranking_)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kind", DISCRETE)
@pytest.mark.parametrize("seed", range(3))
def test_chance_repeats_are_retained(kind, container, seed):
    X = container(DISCRETE[kind](np.random.default_rng(seed), Y))
    assert_array_equal(mask_copied_rows(X, Y), Y)


def test_point_mass_is_scaled_by_replication_factor():
    X = np.random.default_rng(0).random((1000, 1)) * (np.arange(1000) % 2)[:, None]
    rows = ROWS["tripled"]
    classes = mask_copied_rows(X[rows], Y[rows])
    assert_array_equal(classes, np.r_[Y, [-1] * 2000])


def test_isolated_repeat_is_retained():
    X, y = load_iris(return_X_y=True)
    assert len(np.unique(X, axis=0)) == len(X) - 1
    assert_allclose(compute_scores(X, y, "f_test"), f_classif(X, y)[0])
