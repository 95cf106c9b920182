import itertools
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import skops.io
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer

from sklearn_evitram import ApproximationCapacitySelector, MultiAssignmentClustering
from sklearn_evitram.models.roles import _permissions, _search
from sklearn_evitram.models.roles._cover import Cover, assign_roles
from sklearn_evitram.models.roles._model import RoleModel


def make_planted_matrix(noise=0.0, n_users=300, n_roles=4, per_user=2, seed=0):
    """Return a noisy matrix, the clean one and the roles."""
    rng = np.random.default_rng(seed)
    roles = rng.random((n_roles, 60)) < 0.25
    clean = roles[rng.integers(n_roles, size=(n_users, per_user))].any(axis=1)
    random_entries = rng.random(clean.shape) < 0.5
    return (
        np.where(rng.random(clean.shape) < noise, random_entries, clean),
        clean,
        roles,
    )


def fit_model(X, n_roles=4, **params):
    return MultiAssignmentClustering(n_roles, random_state=0, **params).fit(X)


def to_row_set(rows):
    return set(map(tuple, rows))


def assert_distinct_roles(model):
    is_used = model.components_.any(axis=1)
    assert len(to_row_set(model.components_[is_used])) == is_used.sum()
    assert not model.assignments_[:, ~is_used].any()


@pytest.fixture(scope="module")
def model():
    return fit_model(make_planted_matrix(0.1)[0])


@pytest.mark.parametrize("noise", [0.0, 0.3])
@pytest.mark.parametrize("seed", range(3))
def test_planted_roles_and_noise_are_recovered(noise, seed):
    X, clean, roles = make_planted_matrix(noise, seed=seed)
    model = fit_model(X)
    assert to_row_set(model.components_) == to_row_set(roles)
    assert np.mean(model.inverse_transform(model.assignments_) != clean) < 0.01
    assert_allclose([model.missing_rate_, model.extra_rate_], noise / 2, atol=0.015)
    assert_array_equal(model.assignments_, model.transform(X))


def test_transform_finds_unseen_role_set(model):
    assert model.assignments_.sum(axis=1).max() == 2
    assert model.transform(make_planted_matrix()[2].any(axis=0)[None]).all()


@pytest.mark.parametrize("limit", [1, 2])
def test_max_roles_per_user(limit):
    X, _, _ = make_planted_matrix(0.05, n_roles=5, per_user=3)
    model = fit_model(X, 5, max_roles_per_user=limit)
    assert model.assignments_.sum(axis=1).max() == limit
    assert model.transform(np.ones((1, 60))).sum() == limit


def test_single_assignment_has_one_role_per_combination():
    X, clean, _ = make_planted_matrix(0.1, n_roles=3)
    assert to_row_set(fit_model(X, 6, max_roles_per_user=1).components_) == to_row_set(
        clean
    )


def test_score_matches_enumeration(model):
    X = make_planted_matrix(0.1, n_users=20)[0]
    fitted = RoleModel(**model._parameters)
    listed = dict(zip(map(tuple, fitted.sets), fitted.set_shares, strict=True))
    total = 0
    for roles in itertools.product([False, True], repeat=4):
        granted = 1 - np.prod(1 - fitted.grants[list(roles)], axis=0)[model._groups]
        proba = granted * (1 - model.missing_rate_) + (1 - granted) * model.extra_rate_
        drawn = np.where(roles, fitted.role_shares, 1 - fitted.role_shares).prod()
        prior = (1 - fitted.novelty) * listed.get(roles, 0) + fitted.novelty * drawn
        total += prior * np.where(X, proba, 1 - proba).prod(axis=1)
    assert model.score(X) == pytest.approx(np.log(total).mean(), abs=1e-3)


def test_predict_permissions_fills_only_unknown_entries():
    X, clean, _ = make_planted_matrix(0.02, n_users=400)
    model, X, clean = fit_model(X[:300]), X[300:], clean[300:]
    known = np.random.default_rng(0).random(X.shape) < 0.3
    partial = np.where(known, X, np.nan)
    predicted = model.predict_permissions(partial)
    assert_array_equal(predicted[known], X[known])
    assert np.mean((predicted != clean)[~known]) < 0.02
    assert_array_equal(model.permission_proba(partial) > 0.5, predicted)


def test_all_unknown_row_gets_base_rates(model):
    proba = model.permission_proba(np.full((1, 60), np.nan))
    assert_allclose(proba[0], make_planted_matrix(0.1)[0].mean(axis=0), atol=0.06)


def test_one_known_entry_decides_identical_but_not_unused_columns():
    X = np.zeros((40, 7))
    X[:, :3], X[0, 3:5] = 1, 1
    query = [[1, 1, 1, 1, np.nan, 1, np.nan]]
    assert fit_model(X, 1).predict_permissions(query)[0, [4, 6]].tolist() == [
        True,
        False,
    ]


def test_many_known_entries_decide_unused_columns():
    X = np.pad(np.ones((40, 3)), ((0, 0), (0, 12)))
    assert fit_model(X, 1).predict_permissions([[1] * 14 + [np.nan]]).all()


def make_structured_roles(kind, rng):
    if kind == "chain":
        return np.repeat(np.tri(8, dtype=bool), rng.integers(1, 6, 8), axis=1)
    if kind == "tree":
        ancestors = np.eye(10, dtype=bool)
        for role in range(1, 10):
            ancestors[role] |= ancestors[rng.integers(role)]
        return np.repeat(ancestors, 4, axis=1)
    if kind == "shared":
        return (rng.random((6, 80)) < 0.15) | (np.arange(80) < 30)
    return rng.random((8, 60)) < 0.5


@pytest.mark.parametrize("kind", ["chain", "tree", "shared", "dense"])
@pytest.mark.parametrize("seed", range(3))
def test_nested_and_overlapping_roles_are_recovered(kind, seed):
    rng = np.random.default_rng(seed)
    roles = make_structured_roles(kind, rng)
    pairs = roles[rng.integers(len(roles), size=(200, 2))].any(axis=1)
    X = np.vstack([np.repeat(roles, 12, axis=0), pairs])
    model = fit_model(X, len(roles))
    assert to_row_set(model.components_) == to_row_set(roles)
    assert_array_equal(model.inverse_transform(model.assignments_), X)
    model = fit_model(X ^ (rng.random(X.shape) < 0.02), len(roles))
    assert np.mean(model.inverse_transform(model.transform(X)) != X) < 0.01


@pytest.mark.parametrize("noise", [0, 0.05, 0.3])
@pytest.mark.parametrize("limit", [None, 1, 2])
def test_surplus_roles_are_not_duplicates(noise, limit):
    X = make_planted_matrix(noise, n_users=100, n_roles=2)[0]
    assert_distinct_roles(fit_model(X, 10, max_roles_per_user=limit))


def test_predict_roles_assigns_new_users_like_fitted_ones():
    X, clean, _ = make_planted_matrix(0.05, n_users=400)
    model = fit_model(X[:300]).set_output(transform="pandas")
    assert_array_equal(model.predict_roles(X[:300]), model.assignments_, strict=True)
    assert_array_equal(
        model.inverse_transform(model.predict_roles(X[300:])), clean[300:]
    )
    assert_array_equal(model.role_proba(X[300:]) > 0.5, model.predict_roles(X[300:]))
    proba = model.role_proba(np.full((1, 60), np.nan))
    assert_allclose(proba[0], model.assignments_.mean(axis=0), atol=0.01)


def test_assign_roles_reaches_local_optimum():
    rng = np.random.default_rng(0)
    roles, start = rng.random((6, 30)) < 0.3, rng.random((50, 6)) < 0.5
    margins, prices = rng.normal(size=(50, 30)).astype(np.float32), rng.random(6)

    def compute_objective(sets):
        return (margins * (sets @ roles)).sum(axis=1) - sets @ prices

    sets = assign_roles(Cover(roles, start), margins, 7, prices).sets
    assert np.all(compute_objective(sets) >= compute_objective(start))
    for move in np.eye(6, dtype=bool):
        assert np.all(compute_objective(sets ^ move) <= compute_objective(sets) + 1e-5)


def test_unknown_entries_in_fit_are_not_read_as_absent():
    X, _, roles = make_planted_matrix()
    hidden = np.random.default_rng(0).random(X.shape) < 0.6
    assert to_row_set(fit_model(np.where(hidden, np.nan, X)).components_) == to_row_set(
        roles
    )


def test_find_exceptions_names_flipped_entries(monkeypatch):
    monkeypatch.setattr(_permissions, "_CHUNK_CELLS", 3_000)
    X = pd.DataFrame(make_planted_matrix()[1]).rename(
        index="u{}".format, columns="p{}".format
    )
    flips = {("u3", "p7"), ("u200", "p0"), ("u299", "p59")}
    for entry in flips:
        X.loc[entry] = not X.loc[entry]
    found = pd.DataFrame(fit_model(X).find_exceptions(X))
    assert set(zip(found.user, found.permission, strict=True)) == flips
    assert found.held.tolist() == [X.loc[u, p] for u, p, _, _ in found.values]
    assert found.probability.is_monotonic_increasing
    assert found.probability.max() < 0.1


@pytest.mark.parametrize(
    "convert",
    [
        np.float32,
        np.uint8,
        np.ndarray.tolist,
        sparse.csc_matrix,
        sparse.coo_array,
        lambda X: pd.DataFrame(X).astype("boolean"),
        lambda X: pd.DataFrame(X).astype(pd.SparseDtype(float, 0)),
        pl.DataFrame,
    ],
)
def test_containers_are_equivalent(convert):
    X = make_planted_matrix(0.02, n_users=80)[0]
    assert_array_equal(fit_model(convert(X)).assignments_, fit_model(X).assignments_)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([[0, 1], [2, 0]], "binary.*Row 1, column 0 holds 2"),
        (sparse.csr_array([[0, -1.0], [1, 0]]), "binary.*Row 0, column 1 holds -1"),
        (pd.DataFrame({"id": [7, 8], "mail": [1, 0]}), "column 'id' holds 7"),
        (pd.DataFrame({"user": ["a", "b"], "mail": [1, 0]}), "'user' holds text"),
        ([[1, np.nan], [np.nan, 1]], "fillna"),
        (pd.DataFrame(index=["ada;1;0"]), "separator"),
        ([[1, np.inf], [0, 1]], "infinity"),
    ],
)
def test_invalid_input_raises_and_preserves_fitted_state(X, message):
    model = fit_model(np.eye(3), 3)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.fit(X)
    assert pickle.dumps(model) == before


def test_binarize_reads_counts():
    X = make_planted_matrix(n_users=80)[0]
    assert_array_equal(
        fit_model(5 * X + 1, binarize=2).components_, fit_model(X).components_
    )


@settings(deadline=None)
@given(
    arrays(
        float,
        array_shapes(min_dims=2, max_dims=2, max_side=9),
        elements=st.sampled_from([0, 1, np.nan]),
    ),
    st.integers(1, 12),
    st.sampled_from([None, 1, 2]),
)
def test_small_matrices_give_finite_outputs_and_distinct_roles(X, n_roles, limit):
    model = fit_model(X, n_roles, max_roles_per_user=limit, binarize=0)
    proba = model.permission_proba(X)
    assert np.all((proba >= 0) & (proba <= 1))
    assert model.components_.shape == (n_roles, X.shape[1])
    assert np.isfinite(model.score(X))
    assert np.all(model.find_exceptions(X)["probability"] <= 0.5)
    assert_distinct_roles(model)


def test_rare_role_is_found():
    X = np.repeat(np.kron(np.eye(3), np.ones(6)), [150, 147, 3], axis=0)
    assert to_row_set(fit_model(X, 3).components_) == to_row_set(X)


def test_sampled_users_give_the_same_roles(monkeypatch):
    monkeypatch.setattr(_permissions, "MAX_CELLS", 24_000)
    monkeypatch.setattr(_permissions, "MIN_USERS", 100)
    monkeypatch.setattr(_search, "_ROUND_SAMPLE", (1, 150))
    X, _, roles = make_planted_matrix(0.1, n_users=1_000)
    model = fit_model(X)
    assert to_row_set(model.components_) == to_row_set(roles)
    assert len(model.assignments_) == 1_000


def test_wide_matrix_raises_before_densifying():
    X = sparse.eye_array(20_000, format="csr")
    tracemalloc.start()
    with pytest.raises(ValueError, match="the limit is 10,000"):
        fit_model(X)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 20e6


def test_selector_finds_role_count():
    selector = ApproximationCapacitySelector(
        MultiAssignmentClustering(),
        {"n_roles": [2, 3, 4, 6]},
        n_splits=2,
        random_state=0,
    )
    assert selector.fit(make_planted_matrix(0.1)[0]).best_params_ == {"n_roles": 4}


def test_capacity_is_group_entropy_and_zero_on_noise():
    clean = np.tile(np.kron(np.eye(4), np.ones(20)), (100, 1))
    noise = np.random.default_rng(0).random((400, 60)) < 0.3
    for X, n_roles, bits in [(clean, 4, 2), (noise, 1, 0), (noise, 4, 0)]:
        agreement = MultiAssignmentClustering(n_roles).agreement(X, random_state=0)
        assert agreement.maximize().capacity == pytest.approx(bits, abs=0.06)


def test_agreement_requires_same_users_in_replicate():
    X, clean, _ = make_planted_matrix(0.1)
    model = MultiAssignmentClustering(4)
    assert model.agreement(X, clean, random_state=0).maximize().capacity > 3
    assert model.agreement(X, clean[::-1], random_state=0).maximize().capacity < 0.1
    with pytest.raises(ValueError, match="same users"):
        model.agreement(X, clean[:9])


def test_pipeline_search_and_feature_names():
    pipeline = make_pipeline(Binarizer(), MultiAssignmentClustering(random_state=0))
    grid = {"multiassignmentclustering__n_roles": [2, 4]}
    X = 3.0 * make_planted_matrix(0.05)[0]
    search = GridSearchCV(pipeline.set_output(transform="pandas"), grid, cv=2).fit(X)
    assert search.transform(X).columns[-1] == "multiassignmentclustering3"


def test_skops_round_trip(model):
    trusted = ["sklearn_evitram.MultiAssignmentClustering"]
    loaded = skops.io.loads(skops.io.dumps(model), trusted=trusted)
    assert loaded.score(make_planted_matrix()[0]) == model.score(
        make_planted_matrix()[0]
    )
