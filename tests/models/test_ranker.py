import io
import itertools
import math
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import skops.io
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logsumexp, softmax
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import estimator_checks

from sklearn_evitram import ApproximateRanker, ApproximationCapacitySelector
from sklearn_evitram.capacity import Agreement
from sklearn_evitram.models.ranking._orders import compute_order_agreement
from sklearn_evitram.models.ranking._strengths import fit_strengths

GAMES = 5 * [("Ada", "Bo"), ("Bo", "Cy"), ("Ada", "Cy"), ("Cy", "Di")] + [("Cy", "Bo")]
NAMES = ["Ada", "Bo", "Cy", "Di"]
WINS = np.array([[0, 5, 5, 0], [0, 0, 5, 0], [0, 1, 0, 5], [0, 0, 0, 0]])
TABLE = pd.DataFrame(GAMES, columns=["winner", "loser"])


def fit_ranker(X, y=None, **params):
    return ApproximateRanker(random_state=0, **params).fit(X, y)


def make_round_robin(n_items, n_rounds, upsets, seed=0):
    """Return a matrix of wins, in which item 0 is the best."""
    games = np.triu(np.full((n_items, n_items), n_rounds), 1)
    lost = np.random.default_rng(seed).binomial(games, upsets)
    return games - lost + lost.T


def enumerate_orders(wins):
    """Return each order's positions of the items, and its contradictions."""
    positions = np.array(list(itertools.permutations(range(wins.shape[-1]))))
    is_behind = positions[:, :, None] > positions[:, None, :]
    return positions, np.einsum("oij,...ij->...o", is_behind, wins)


@pytest.fixture(scope="module")
def ranker():
    return fit_ranker(GAMES)


@pytest.mark.parametrize("upsets", [0.1, 0.3])
def test_positions_match_enumeration(upsets):
    wins = make_round_robin(6, 4, upsets)
    ranker = fit_ranker(wins, cost="disagreements")
    positions, costs = enumerate_orders(wins)
    exact = np.tensordot(softmax(-ranker.beta_ * costs), np.eye(6)[positions], 1)
    assert_allclose(ranker.position_proba_, exact, atol=0.02)


@pytest.mark.parametrize("upsets", [0.05, 0.25])
def test_capacity_matches_enumeration(upsets):
    wins = make_round_robin(6, 4, upsets)
    first = np.random.default_rng(0).binomial(wins, 0.5, (128, 6, 6))
    halves = np.stack([first, wins - first])
    one, other = enumerate_orders(halves)[1]

    def information(beta):
        both, *apart = (logsumexp(-beta * c, axis=1) for c in (one + other, one, other))
        return np.mean(math.log(720) + both - sum(apart)) / (6 * math.log(2))

    margins = halves - halves.swapaxes(2, 3)
    sampled = compute_order_agreement(*margins, np.random.RandomState(0)).maximize()
    exact = Agreement(information).maximize()
    assert sampled.capacity == pytest.approx(exact.capacity, abs=0.03)
    assert information(sampled.beta) == pytest.approx(exact.capacity, abs=0.01)


def test_noise_lowers_capacity_and_widens_positions():
    rankers = [fit_ranker(make_round_robin(15, 4, upsets)) for upsets in (0, 0.15, 0.3)]
    assert np.all(np.diff([each.capacity_ for each in rankers]) < 0)
    assert np.all(np.diff([each.position_proba_.max(1).mean() for each in rankers]) < 0)
    assert_array_equal(rankers[0].order_, np.arange(15))


def test_zero_capacity_warns_and_gives_uniform_positions():
    with pytest.warns(UserWarning, match="share no information"):
        ranker = fit_ranker([("b", "a")])
    assert ranker.order_.tolist() == ["b", "a"]
    assert_allclose(ranker.position_proba_, 0.5)


@pytest.mark.parametrize("cost", ["strengths", "disagreements"])
def test_auto_cost_matches_noise_model_and_is_calibrated(cost):
    rng = np.random.default_rng(0)
    pairs = rng.integers(30, size=(6_000, 2))
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    gaps = (pairs[:, 1] - pairs[:, 0]) / 8
    chance = expit(gaps) if cost == "strengths" else np.where(gaps > 0, 0.85, 0.15)
    ranker = fit_ranker(pairs, rng.random(len(pairs)) < chance)
    assert ranker.cost_ == cost
    assert np.abs(ranker.predict_proba(pairs)[:, 1] - chance).mean() < 0.04


def test_order_accounts_for_opponent_strength():
    # "under" wins less often than "over", but only ever meets the best.
    games = [("top", "under"), ("under", "top"), ("top", "over"), ("top", "over")]
    ranker = fit_ranker(8 * (games + 6 * [("over", "last")]))
    assert ranker.order_[2:].tolist() == ["over", "last"]


@pytest.mark.filterwarnings("ignore:Halves of the comparisons")
@pytest.mark.parametrize("cost", ["auto", "strengths", "disagreements"])
@pytest.mark.parametrize("n_items", [3, 40])
@pytest.mark.parametrize("max_count", [1, 40])
def test_chain_is_ordered_exactly(cost, n_items, max_count):
    rng = np.random.default_rng(0)
    positions = rng.permutation(n_items)
    wins = np.diag(rng.integers(1, max_count + 1, n_items - 1), 1)
    ranker = fit_ranker(wins[positions][:, positions], cost=cost)
    assert_array_equal(ranker.ranking_ - 1, positions)


@pytest.mark.parametrize("cost", ["auto", "strengths", "disagreements"])
@pytest.mark.parametrize("weak_win_count", [0, 20, 500])
def test_wins_over_weakest_item_keep_undefeated_item_first(cost, weak_win_count):
    wins = np.pad(make_round_robin(5, 8, 0), (0, 1))
    wins[5, [0, 4]] = 4, weak_win_count
    assert fit_ranker(wins, cost=cost).order_[0] == 5


def make_uneven_schedule(rng, n_items=7):
    counts = rng.choice([0, 0, 0, 1, 2, 20], (n_items, n_items))
    return counts * (1 - np.eye(n_items, dtype=int)) + np.eye(n_items, k=1, dtype=int)


@pytest.mark.filterwarnings("ignore:Halves of the comparisons")
@pytest.mark.parametrize("seed", range(10))
def test_additional_wins_never_lower_rank(seed):
    rng = np.random.default_rng(seed)
    wins = make_uneven_schedule(rng)
    before = fit_ranker(wins, cost="strengths").ranking_
    winner, loser = rng.choice(np.argwhere(wins + wins.T))
    wins[winner, loser] += rng.choice([1, 50])
    after = fit_ranker(wins, cost="strengths").ranking_
    assert after[winner] <= before[winner]
    assert after[loser] >= before[loser]


@pytest.mark.filterwarnings("ignore:Halves of the comparisons")
@pytest.mark.parametrize("cost", ["strengths", "disagreements"])
@pytest.mark.parametrize(
    "wins",
    [
        make_uneven_schedule(np.random.default_rng(0)),
        make_round_robin(12, 2, 0.3),
        1 - np.eye(4),
    ],
)
def test_predict_proba_agrees_with_order(cost, wins):
    ranker = fit_ranker(wins, cost=cost)
    pairs = np.argwhere(1 - np.eye(len(wins)))
    proba = ranker.predict_proba(pairs)
    assert_array_equal(proba[:, 1] > 0.5, ranker.predict(pairs))
    assert_allclose(proba[:, ::-1], ranker.predict_proba(pairs[:, ::-1]), atol=1e-6)


@pytest.mark.parametrize("precision", [1, 0.01])
def test_strengths_match_generic_optimizer(precision):
    wins = make_uneven_schedule(np.random.default_rng(0))
    expected = minimize(
        lambda s: precision * s @ s / 2 - np.sum(wins * log_expit(s[:, None] - s)),
        np.zeros(len(wins)),
    ).x
    assert_allclose(
        fit_strengths(sparse.csr_array(wins), precision), expected, atol=1e-3
    )


def test_strength_positions_cover_true_order():
    rng = np.random.default_rng(0)
    strengths = -np.sort(rng.normal(size=100))
    ranker = fit_ranker(
        make_round_robin(100, 1, expit(strengths - strengths[:, None])),
        cost="strengths",
    )
    quantiles = (
        np.tril(ranker.position_proba_).sum(axis=1)
        - ranker.position_proba_.diagonal() / 2
    )
    assert np.mean(np.abs(quantiles - 0.5) < 0.4) == pytest.approx(0.8, abs=0.1)


@pytest.mark.parametrize("expected", ["strengths", "disagreements"])
def test_selector_and_fit_choose_same_cost(expected):
    gaps = (np.arange(20)[:, None] - np.arange(20)) / 8
    wins = make_round_robin(20, 4, expit(gaps) if expected == "strengths" else 0.15)
    grid = {"cost": ["strengths", "disagreements"]}
    selector = ApproximationCapacitySelector(
        ApproximateRanker(), grid, n_splits=2, random_state=0
    )
    ranker = fit_ranker(wins)
    assert selector.fit(wins).best_params_["cost"] == ranker.cost_ == expected
    assert ranker.agreement(wins, random_state=0).maximize() == (
        ranker.capacity_,
        ranker.beta_,
    )


@pytest.mark.parametrize("cost", ["strengths", "disagreements"])
def test_agreement_matches_replicate_items_by_name(cost):
    ranker, wins = ApproximateRanker(cost=cost), make_round_robin(4, 9, 0)
    reordered = pd.DataFrame(wins, NAMES, NAMES).iloc[::-1, ::-1]
    assert ranker.agreement(GAMES, reordered, random_state=0).maximize().capacity > 1
    assert ranker.agreement(wins, wins.T, random_state=0).maximize().capacity == 0
    with pytest.raises(ValueError, match=r"same items.*'Di'"):
        ranker.agreement(GAMES, GAMES[:3])


@pytest.mark.parametrize(
    "X",
    [
        np.array(GAMES),
        pl.from_dict(TABLE.to_dict("list")),
        TABLE.astype("category"),
        TABLE.assign(day=1)[["day", "loser", "winner"]].rename(columns=str.title),
        pd.DataFrame(WINS, NAMES, NAMES),
        pd.DataFrame(WINS, NAMES, NAMES).iloc[:, ::-1].replace(0, np.nan),
        pd.crosstab(TABLE.winner, TABLE.loser),
        pl.DataFrame(WINS, NAMES),
    ],
)
def test_named_layouts_are_equivalent(X, ranker):
    other = fit_ranker(X)
    assert other.order_.tolist() == NAMES
    assert_array_equal(other.position_proba_, ranker.position_proba_)


@pytest.mark.parametrize(
    "X",
    [
        WINS.tolist(),
        WINS.astype(np.float32),
        sparse.coo_array(WINS),
        np.searchsorted(NAMES, GAMES),
        pd.DataFrame(np.searchsorted(NAMES, GAMES)),
        pd.read_csv(io.StringIO(pd.DataFrame(WINS).to_csv()), index_col=0),
    ],
)
def test_numbered_layouts_are_equivalent(X, ranker):
    other = fit_ranker(X)
    assert other.order_.tolist() == [0, 1, 2, 3]
    assert_array_equal(other.position_proba_, ranker.position_proba_)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_categorical_columns_keep_names_that_differ_in_case(library):
    table = TABLE.replace("Di", "ada")
    if library == "pandas":
        table = table.astype("category")
    else:
        table = pl.from_dict(table.to_dict("list")).cast(pl.Categorical)
    ranker = fit_ranker(table)
    assert ranker.order_.tolist() == ["Ada", "Bo", "Cy", "ada"]
    assert ranker.predict([("Ada", "ada")]) == 1


def test_zero_result_swaps_winner(ranker):
    other = fit_ranker(np.array(GAMES)[:, ::-1], np.zeros(len(GAMES)))
    assert_array_equal(other.position_proba_, ranker.position_proba_)


def test_draws_in_table_and_matrix_are_equivalent():
    points = WINS.astype(float)
    points[0, 3] = points[3, 0] = 0.5
    table = fit_ranker([*GAMES, ("Ada", "Di")], [1] * len(GAMES) + [0.5])
    assert_array_equal(table.position_proba_, fit_ranker(points).position_proba_)


def test_predictions_and_score(ranker):
    pairs = [("Ada", "Di"), ("Cy", "Ada"), ("Bo", "Di")]
    assert ranker.predict(pairs).tolist() == [1, 0, 1]
    assert ranker.predict_proba(pairs).argmax(axis=1).tolist() == [1, 0, 1]
    assert ranker.score(pairs, [1, 1, 0.5]) == 0.5
    assert ranker.score(pairs, sample_weight=[1, 2, 5]) == 0.75
    with pytest.raises(ValueError, match="Row 0 of X holds 'Ed': not an item"):
        ranker.predict([("Ada", "Ed")])


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ([*GAMES, ("Bo", "Bo")], None, "Row 21 of X compares 'Bo' with itself"),
        (WINS + np.diag([0, 0, 1, 0]), None, "compares 2 with itself"),
        ([*GAMES, ("Ed", "Flo")], None, r"2 groups.*\['Ed', 'Flo'\]"),
        ([*GAMES, ("ada ", "Bo")], None, "letter case"),
        ([*GAMES, ("Ada", np.nan)], None, "Row 21 .* no name"),
        ([*GAMES, ("", "Bo")], None, "Row 21 .* no name"),
        ([[0, 1], [2, 0]], None, "Set layout"),
        (TABLE.set_axis(["a", "b"], axis=1).assign(c=1), None, "winner and loser"),
        (WINS - WINS.T, None, "must count the wins"),
        (WINS / 7, None, "must count the wins"),
        (np.random.default_rng(0).random((5, 2)), None, "fractional"),
        (GAMES, [2] * 21, "row 0 holds 2"),
        (GAMES, [1], "inconsistent numbers"),
        (WINS, [1] * 4, "X is a matrix"),
        ([], None, "shape"),
        (sparse.eye_array(10**6, k=1), None, "1,000,000 items; the limit"),
        (np.arange(20_000).reshape(-1, 2), None, "20,000 items; the limit"),
    ],
)
def test_invalid_input_raises_and_preserves_fitted_state(X, y, message, ranker):
    before = pickle.dumps(ranker)
    with pytest.raises(ValueError, match=message):
        ranker.fit(X, y)
    assert pickle.dumps(ranker) == before


def test_layout_disambiguates_two_by_two_array():
    assert fit_ranker([[0, 1], [9, 0]], layout="matrix").order_.tolist() == [1, 0]


@pytest.mark.filterwarnings("ignore:Halves of the comparisons")
@settings(max_examples=15)
@given(
    st.lists(st.tuples(st.integers(0, 9), st.sampled_from([0, 0.5, 1])), min_size=1),
    st.sampled_from([1, 3, 20_000]),
)
def test_tree_schedules_give_valid_probabilities(edges, n_repeats):
    points = np.zeros((len(edges) + 1,) * 2)
    for item, (parent, result) in enumerate(edges, start=1):
        points[item, parent % item], points[parent % item, item] = result, 1 - result
    ranker = fit_ranker(n_repeats * points, layout="matrix")
    assert_allclose(ranker.position_proba_.sum(axis=1), 1)
    assert_allclose(ranker.position_proba_.sum(axis=0), 1, atol=0.01)
    assert 0 <= ranker.capacity_ <= np.log2(ranker.ranking_).mean() + 1e-9
    assert np.all(ranker.predict_proba([(0, 1)]) > 0)


def test_clone_saving_pipeline_and_search(ranker):
    trusted = ["sklearn_evitram.ApproximateRanker"]
    pipeline = make_pipeline(FunctionTransformer(np.array), clone(ranker)).fit(GAMES)
    saved = skops.io.loads(skops.io.dumps(ranker), trusted=trusted)
    for other in (pipeline, saved, pickle.loads(pickle.dumps(ranker))):
        assert_array_equal(other.predict_proba(GAMES), ranker.predict_proba(GAMES))
    grid = {"cost": ["strengths", "disagreements"]}
    assert GridSearchCV(ranker, grid, cv=2).fit(TABLE).best_score_ > 0.9


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_parameters_default_constructible,
        estimator_checks.check_no_attributes_set_in_init,
        estimator_checks.check_get_params_invariance,
        estimator_checks.check_set_params,
        estimator_checks.check_estimators_unfitted,
    ],
)
def test_estimator_checks_without_features(check):
    check("ApproximateRanker", ApproximateRanker())
