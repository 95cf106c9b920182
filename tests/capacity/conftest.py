import pytest
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs

from sklearn_evitram import ApproximationCapacitySelector


@pytest.fixture(scope="session")
def blobs():
    """Three clear clusters, read-only."""
    X, y = make_blobs(180, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    X.flags.writeable = False
    return X, y


@pytest.fixture(scope="session")
def make_selector():
    """Make a quick, seeded selector; by default over k-means with k = 1 to 5."""

    def make(estimator=None, grid=None, **options):
        if estimator is None:
            estimator, grid = KMeans(), grid or {"n_clusters": range(1, 6)}
        options = {"n_splits": 2, "random_state": 0, **options}
        return ApproximationCapacitySelector(estimator, grid, **options)

    return make
