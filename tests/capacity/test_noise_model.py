"""The mixture, the valley test and the row pairs, against oracles."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal
from sklearn.datasets import make_circles
from sklearn.metrics import adjusted_rand_score

from sklearn_evitram.capacity._basins import (
    compute_valley_z_score,
    fit_noise_model,
)
from sklearn_evitram.capacity._instances import draw_row_pairs
from sklearn_evitram.capacity._mixture import MixtureData


@pytest.mark.parametrize("covariance_type", ["spherical", "tied", "full"])
def test_posterior_matches_scipy(covariance_type):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(100, 3)) @ rng.normal(size=(3, 3))
    data = MixtureData(points)
    mixture = data.run_em(rng.dirichlet([0.2] * 2, 100).T, covariance_type, 5)
    log_joint = [
        np.log(count / 100) + multivariate_normal(mean, covariance).logpdf(points)
        for count, mean, covariance in zip(
            mixture.counts, mixture.means, mixture.covariances, strict=True
        )
    ]
    responsibilities, log_densities = data.compute_posterior(mixture)
    assert_allclose(responsibilities, softmax(log_joint, axis=0), atol=1e-12)
    assert_allclose(
        log_densities - 1.5 * np.log(2 * np.pi), logsumexp(log_joint, axis=0)
    )


def test_valley_z_score():
    rng = np.random.default_rng(0)
    first, second = rng.random((2, 500, 2))
    assert compute_valley_z_score(first, second + np.array([1, 0]), 0.8) < 0
    assert compute_valley_z_score(first, second + np.array([1.5, 0]), 0.8) > 5


def test_rings_are_two_basins():
    X, y = make_circles(600, noise=0.05, factor=0.5, random_state=1)
    assert (
        adjusted_rand_score(y, fit_noise_model(X, 5, [], 0).basins.argmax(axis=1)) == 1
    )


def test_proposal_reveals_clusters_that_no_principal_axis_shows():
    rng = np.random.default_rng(0)
    y = np.arange(400) % 2
    X = np.c_[rng.normal(8 * y), rng.normal(size=(400, 19))]
    X = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)[0]
    assert (
        adjusted_rand_score(y, fit_noise_model(X, 2, [y], 0).basins.argmax(axis=1))
        > 0.95
    )


def test_row_pairs_share_a_basin_and_skip_outliers():
    basins = np.r_[np.arange(30) % 3, 3]
    rows, partners = draw_row_pairs(np.eye(4)[basins, :3], np.random.default_rng(0))
    assert_array_equal(np.sort(rows), np.arange(30))
    assert_array_equal(np.sort(partners), np.arange(30))
    assert_array_equal(basins[rows], basins[partners])
    assert (rows != partners).all()
