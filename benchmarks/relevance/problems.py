"""Data whose mutual information with its classes is known."""

import numpy as np
from scipy.special import log_softmax


def make_gaussian_mixture(n_samples, n_classes, n_features, spread, seed, *, skew=1.0):
    """Return X, y, each feature's information and the joint information, in nats.

    Class c is `skew**c` times as common as class 0. The information is the mean log
    ratio of the exact posterior to the prior over 100,000 fresh rows.
    """
    rng = np.random.default_rng(seed)
    centers = spread * rng.normal(size=(n_classes, n_features))
    prior = skew ** np.arange(n_classes)
    prior /= prior.sum()

    def draw_rows(n):
        y = rng.choice(n_classes, n, p=prior)
        return centers[y] + rng.normal(size=(n, n_features)), y

    X, y = draw_rows(100_000)

    def compute_information(columns):
        means = centers[:, columns]
        logits = X[:, columns] @ means.T - (means**2).sum(1) / 2 + np.log(prior)
        return np.mean(log_softmax(logits, 1)[np.arange(len(y)), y] - np.log(prior)[y])

    per_feature = np.array([compute_information([j]) for j in range(n_features)])
    return *draw_rows(n_samples), per_feature, compute_information(slice(None))


def make_xor(n_samples, n_features, seed):
    """Return data whose class is the product of the first two features' signs."""
    X = np.random.default_rng(seed).normal(size=(n_samples, n_features))
    y = (X[:, 0] * X[:, 1] > 0).astype(int)
    return X, y, np.zeros(n_features), np.log(2)


def make_noise(n_samples, n_classes, n_features, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_samples, n_features))
    return X, rng.integers(n_classes, size=n_samples), np.zeros(n_features), 0.0
