from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.datasets import load_digits

from sklearn_evitram import EvidenceTransferClusterer


@pytest.fixture
def make_model():
    return partial(
        EvidenceTransferClusterer, n_clusters=4, max_steps=30, random_state=0
    )


@pytest.fixture
def make_forced_model(make_model):
    return partial(make_model, screen_evidence=False)


@pytest.fixture(scope="session")
def grid():
    """Eight blobs at the corners of a box; the classes are the two short sides.

    Without evidence, four clusters follow the long side and miss the classes. Each side
    is crossed with the others, so it is used only with `screen_evidence=False`.
    """
    rng = np.random.default_rng(0)
    corners = rng.integers(2, size=(320, 3))
    X = np.column_stack([corners * [6, 7, 9], np.zeros(320)])
    X = X + rng.normal(scale=0.9, size=X.shape)
    y = 2 * corners[:, 0] + corners[:, 1]
    return SimpleNamespace(X=X, y=y, first=corners[:, 0], both=corners[:, :2])


@pytest.fixture(scope="session")
def digits():
    X, y = load_digits(return_X_y=True)
    return SimpleNamespace(X=X.astype(np.float32), y=y)


@pytest.fixture(scope="session")
def make_clusters():
    def make(sizes, n_features=10, distance=20, seed=0):
        """Return unit Gaussians of the given sizes, with equidistant centers."""
        y = np.repeat(np.arange(len(sizes)), sizes)
        centers = np.eye(len(sizes), n_features) * distance / 2**0.5
        return np.random.default_rng(seed).normal(centers[y]), y

    return make
