"""The learners of the label model, against scikit-learn and brute force."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.kernel_ridge import KernelRidge
from sklearn.tree import ExtraTreeClassifier

from sklearn_evitram.transfer.labeling import _forest, _ridge
from sklearn_evitram.transfer.labeling._stacking import compute_weights
from sklearn_evitram.transfer.labeling._support import (
    REJECTION_RATES,
    find_unsupported_rows,
    fit_support,
)

KERNELS = {
    "linear": lambda X: X @ X.T,
    "gaussian": lambda X: np.exp(-cdist(X, X, "sqeuclidean") / 2),
    "laplace": lambda X: np.exp(
        -np.sqrt(cdist(X, X, "sqeuclidean") + _ridge.MIN_SQUARED_DISTANCE) / 2
    ),
}


@pytest.mark.parametrize("width", [4, 40])
@pytest.mark.parametrize("kernel", KERNELS)
def test_ridge_matches_refitted_kernel_ridge(kernel, width, monkeypatch):
    monkeypatch.setattr(_ridge, "PENALTIES", [0.1])
    rng = np.random.default_rng(0)
    X, targets = rng.normal(size=(20, width)) / width**0.5, rng.normal(size=(20, 3))
    matrix = None if kernel == "linear" else np.eye(width)
    solver = _ridge.RidgeSolver(kernel, matrix, X, targets, np.arange(20), np.sum)
    gram = KERNELS[kernel](X) + 1

    def predict_excluded(excluded):
        rows = np.delete(np.arange(20), excluded)
        model = KernelRidge(0.1 * gram.diagonal().mean(), kernel="precomputed")
        model.fit(gram[np.ix_(rows, rows)], targets[rows])
        return model.predict(gram[np.ix_(excluded, rows)])

    expected = np.vstack([predict_excluded([row]) for row in range(20)])
    assert_allclose(solver.held_out_scores, expected, atol=2e-3)
    fold = np.array([2, 3, 11])
    design = _ridge.compute_design(solver.ridge, X[fold])
    actual = _ridge.apply_coefficients(design, solver.compute_coefficients(fold))
    assert_allclose(actual, predict_excluded(fold), atol=2e-3)


def test_forest_matches_its_trees(monkeypatch):
    trees = []

    def make_tree(**params):
        trees.append(ExtraTreeClassifier(**params))
        return trees[-1]

    monkeypatch.setattr(_forest, "ExtraTreeClassifier", make_tree)
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 5)), rng.integers(3, size=200)
    forest, out_of_bag = _forest.fit_forest(X[:200], y, 0)
    expected = np.mean([np.eye(3)[tree.predict(X)] for tree in trees], axis=0)
    assert_array_equal(_forest.predict_forest(forest, X, 3), expected)
    # The labels are random, so only a tree that saw a row can predict it.
    assert np.mean(expected[:200].argmax(axis=1) == y) > 0.95
    assert np.mean(out_of_bag.argmax(axis=1) == y) < 0.45


def test_weights_recover_mixture():
    labels = (np.arange(1000) < 200).astype(int)
    learners = [np.tile(row, (1000, 1)) for row in np.eye(2)]
    assert_allclose(compute_weights(learners, labels), [0.8, 0.2], atol=0.005)


def test_support_limit_holds_on_new_rows():
    """Each class has few rows for its dimension, so a training row is too close."""
    rng = np.random.default_rng(0)
    y = np.arange(8000) % 20
    X = rng.normal(size=(20, 16))[y] + rng.normal(size=(8000, 16))
    support = fit_support(X[:1000], y[:1000], 20)
    is_unsupported = find_unsupported_rows(support, X[1000:], y[1000:])
    assert is_unsupported.mean() == pytest.approx(REJECTION_RATES[0], abs=0.015)
