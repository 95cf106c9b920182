import numpy as np
import pytest
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.datasets import load_breast_cancer, make_blobs, make_circles
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

from sklearn_evitram import ApproximationCapacitySelector
from sklearn_evitram.capacity import has_structure


def draw_one_hot(rng, column_count):
    return np.hstack(np.eye(3)[rng.integers(3, size=(column_count, 400))])


def draw_documents(rng, topic_count):
    topics = rng.dirichlet(np.full(400, 0.3), topic_count)
    return sparse.csr_array(rng.multinomial(10, topics[np.arange(400) % topic_count]))


NOISE = {
    "correlated": lambda rng: rng.normal(size=(400, 5)) @ rng.normal(size=(5, 5)),
    "30 dimensions": lambda rng: rng.normal(size=(400, 30)),
    "uniform": lambda rng: rng.random((400, 2)),
    "correlated and skewed": lambda rng: rng.lognormal(
        rng.normal(size=(400, 1)) * [0.4, 0.4, 0.4], 0.4
    ),
    "heavy tails": lambda rng: rng.standard_t(3, (400, 4)),
    "one-hot": lambda rng: draw_one_hot(rng, 3),
    "mixed": lambda rng: np.c_[draw_one_hot(rng, 2), rng.normal(size=(400, 2))],
    "copied rows": lambda rng: rng.normal(size=(100, 3)).repeat(4, axis=0),
    "documents": lambda rng: draw_documents(rng, 1),
    "constant": lambda _: np.ones((20, 2)),
}
STRUCTURE = {
    "touching blobs": lambda _: make_blobs(3000, random_state=0)[0],
    "breast cancer": lambda _: scale(load_breast_cancer().data),
    "tiny clusters": lambda rng: rng.normal(30 * np.eye(10)[np.arange(60) % 10]),
    "two equal clusters": lambda rng: rng.normal(np.outer(np.arange(200) % 2, [6, 0])),
    "rare cluster": lambda rng: rng.normal(np.outer(np.arange(500) < 15, [9, 0])),
    "circles": lambda _: make_circles(400, noise=0.04, factor=0.5, random_state=0)[0],
    "one category": lambda rng: draw_one_hot(rng, 1),
    "dependent flags": lambda rng: (
        rng.random((300, 4)) < rng.choice([0.2, 0.8], (300, 1))
    ),
    "documents": lambda rng: draw_documents(rng, 3),
}


@pytest.mark.parametrize("name", NOISE)
def test_noise_has_no_structure(name):
    results = [
        has_structure(NOISE[name](np.random.default_rng(s)), s) for s in range(5)
    ]
    # The test errs on about 3% of samples.
    assert sum(results) <= 1


@pytest.mark.parametrize("name", STRUCTURE)
def test_clusters_have_structure(name):
    for seed in range(3):
        assert has_structure(STRUCTURE[name](np.random.default_rng(seed)), seed)


@pytest.mark.filterwarnings("ignore:The data holds about")
def test_selector_splits_classes_without_a_valley():
    X, y = load_breast_cancer(return_X_y=True)
    grid = {"n_clusters": range(1, 7)}
    selector = ApproximationCapacitySelector(KMeans(), grid, random_state=0)
    assert adjusted_rand_score(y, selector.fit_predict(scale(X))) > 0.3
