import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.exceptions import FitFailedWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

RANKS = {"n_components": range(1, 10)}


def make_low_rank(strengths, seed=0, noise=1.0, shape=(300, 40)):
    """Return two noisy measurements of one low-rank matrix."""
    rng = np.random.default_rng(seed)
    axes = np.linalg.qr(rng.normal(size=(shape[1], len(strengths))))[0]
    signal = rng.normal(size=(shape[0], len(strengths))) * strengths @ axes.T
    return signal + noise * rng.normal(size=(2, *shape))


@pytest.mark.parametrize("model", [PCA(), TruncatedSVD()], ids=str)
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("seed", range(3))
def test_boolean_rank(make_selector, model, container, seed):
    rng = np.random.default_rng(seed)
    clean = (rng.random((300, 5)) < 0.3) @ (rng.random((5, 100)) < 0.3)
    X = np.where(rng.random(clean.shape) < 0.4, rng.random(clean.shape) < 0.5, clean)
    search = make_selector(model, RANKS, n_splits=5).fit(container(X))
    assert search.best_params_ == {"n_components": 5}
    denoised = search.inverse_transform(search.transform(container(X))) > 0.5
    assert np.mean(denoised != clean) < np.mean(clean != X) / 3


@settings(max_examples=8)
@given(
    strengths=st.sampled_from([(4,), (4, 4, 4), (1000, 30, 3)]),
    noise=st.sampled_from([0, 1]),
    scale=st.sampled_from([1e-20, 1, 1e20]),
    seed=st.integers(0, 100),
)
def test_weak_components_beside_strong_ones(
    make_selector, strengths, noise, scale, seed
):
    X = make_low_rank(strengths, seed, noise)[0] * scale
    search = make_selector(PCA(), RANKS, n_splits=5).fit(X)
    assert search.best_params_ == {"n_components": len(strengths)}


@pytest.mark.parametrize("model", [PCA(), TruncatedSVD()], ids=str)
@pytest.mark.parametrize(
    "kind",
    [
        "gaussian",
        "bits",
        "unequal bits",
        "wide bits",
        "unequal columns",
        "wide",
        "constant",
    ],
)
def test_pure_noise_warns(make_selector, model, kind):
    rng = np.random.default_rng(0)
    X = {
        "gaussian": rng.normal(size=(200, 30)),
        "bits": rng.random((200, 30)) < 0.3,
        "unequal bits": rng.random((200, 30)) < np.linspace(0.02, 0.9, 30),
        "wide bits": rng.random((50, 400)) < 0.5,
        "unequal columns": rng.normal(size=(200, 30)) * np.geomspace(1, 30, 30),
        "wide": rng.normal(size=(50, 400)),
        "constant": np.ones((50, 20)),
    }[kind]
    # On constant data, scikit-learn divides by the total variance.
    with np.errstate(all="ignore"), pytest.warns(UserWarning, match="no structure"):
        make_selector(model, RANKS, n_splits=5, refit=False).fit(X)


def test_replicates(make_selector):
    X, replicate = make_low_rank((6, 4, 3))
    search = make_selector(PCA(), RANKS, n_splits=5).fit(X, replicate=replicate)
    assert search.best_params_ == {"n_components": 3}


def test_capacity_is_independent_of_grid(make_selector):
    X = make_low_rank((6, 4, 3))[0]
    model = make_pipeline(StandardScaler(), PCA(2))
    sweep = make_selector(model, {"pca__n_components": range(1, 8)}).fit(X)
    assert_allclose(
        sweep.cv_results_["mean_capacity"][1],
        make_selector(model).fit(X).best_capacity_,
    )


def test_infeasible_and_fractional_n_components(make_selector):
    X = make_low_rank((20, 20, 20))[0]
    with pytest.warns(FitFailedWarning, match="1 of 4"):
        search = make_selector(PCA(), {"n_components": [1, 0.9, 6, 41]}).fit(X)
    assert search.best_params_ == {"n_components": 0.9}
    assert search.cv_results_["size"][search.best_index_] == 3


@pytest.mark.parametrize("model", [PCA(), TruncatedSVD()], ids=str)
@pytest.mark.parametrize("with_replicate", [False, True])
@pytest.mark.parametrize("noise_share", [0, 0.05, 0.2])
def test_boolean_rank_at_low_noise(make_selector, model, with_replicate, noise_share):
    rng = np.random.default_rng(0)
    clean = (rng.random((300, 5)) < 0.3) @ (rng.random((5, 100)) < 0.3)
    assert np.linalg.matrix_rank(clean) > 20
    is_noise, coin_flips = rng.random((2, 2, *clean.shape))
    X, replicate = np.where(is_noise < noise_share, coin_flips < 0.5, clean)
    search = make_selector(model, RANKS, n_splits=5)
    search.fit(X, replicate=replicate if with_replicate else None)
    assert search.best_params_ == {"n_components": 5}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exact_rank_of_nearly_full_rank_matrix(make_selector, dtype):
    X = np.random.default_rng(0).normal(size=(400, 5))
    X = np.c_[X, X.sum(axis=1), X[:, 0] - X[:, 1]].astype(dtype)
    search = make_selector(PCA(), {"n_components": range(1, 8)}).fit(X)
    assert search.best_params_ == {"n_components": 5}
