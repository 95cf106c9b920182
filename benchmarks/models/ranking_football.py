"""Rank teams on the first half of each season, and predict the second half."""

import warnings

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import LinearConstraint, milp
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from sklearn_evitram import ApproximateRanker

from ..common import Results, make_parser


def fit_bradley_terry(pairs, results, n_items):
    """Return strengths with a Gaussian prior; a draw is half a win for each side."""
    rows = np.repeat(np.arange(len(pairs)), 2)
    signs = np.tile([1.0, -1.0], len(pairs))
    design = sparse.csr_array((signs, (rows, pairs.ravel())), (len(pairs), n_items))
    weights = np.concatenate([results, 1 - results])
    kept = np.flatnonzero(weights)
    both_ways = sparse.vstack([design, -design], "csr")[kept]
    # The model has no intercept, so flipping every other row changes nothing.
    flips = np.where(np.arange(len(kept)) % 2, 1.0, -1.0)
    model = LogisticRegression(fit_intercept=False, max_iter=1000)
    return model.fit(both_ways * flips[:, None], flips, weights[kept]).coef_[0]


def minimize_disagreements(pairs, results, n_items, rng):
    """Solve for an order that contradicts the fewest results, as a 0-1 program."""
    margins = np.zeros((n_items, n_items))
    np.add.at(margins, tuple(pairs.T), 2 * results - 1)
    upper = np.triu_indices(n_items, 1)
    variable = np.zeros((n_items, n_items), int)
    variable[upper] = np.arange(len(upper[0]))
    a, b, c = np.indices((n_items,) * 3).reshape(3, -1)
    a, b, c = (items[(a < b) & (b < c)] for items in (a, b, c))
    columns = np.column_stack([variable[a, b], variable[b, c], variable[a, c]])
    rows = np.repeat(np.arange(len(a)), 3)
    triangles = sparse.csr_array((np.tile([1, 1, -1], len(a)), (rows, columns.ravel())))
    # A faint random order breaks the many ties between optimal orders.
    jitter = rng.random(n_items) / n_items**2
    gains = (margins - margins.T + jitter[:, None] - jitter)[upper]
    solution = milp(
        -gains,
        integrality=1,
        bounds=(0, 1),
        constraints=LinearConstraint(triangles, 0, 1),
        options={"mip_rel_gap": 1e-3},
    )
    ahead = np.zeros((n_items, n_items))
    ahead[upper] = solution.x.round()
    return (ahead + np.tril(1 - ahead.T, -1)).sum(axis=1)


def compute_table_points(pairs, results, goals, n_items):
    """Return points a match, three for a win, with goal difference to break ties."""
    points = np.column_stack([results, 1 - results]).ravel()
    points = np.where(points == 1, 3, 2 * points)
    points += 1e-4 * np.column_stack([goals, -goals]).ravel()
    return np.bincount(pairs.ravel(), points, n_items) / np.bincount(pairs.ravel())


def run_trial(season):
    season = season.sort_values("date", kind="stable")
    teams, pairs = np.unique(season[["home", "away"]], return_inverse=True)
    pairs = pairs.reshape(-1, 2)
    goals = (season.home_goals - season.away_goals).to_numpy()
    results = (np.sign(goals) + 1) / 2
    is_past = np.arange(len(pairs)) < len(pairs) // 2
    past = pairs[is_past], results[is_past]
    is_test = ~is_past & (goals != 0)
    (home, away), home_won = pairs[is_test].T, results[is_test]

    with warnings.catch_warnings(action="ignore", category=UserWarning):
        ranker = ApproximateRanker(random_state=0).fit(*past)
        counting = ApproximateRanker(cost="disagreements", random_state=0).fit(*past)
    rng = np.random.default_rng(0)
    strengths = {
        "ApproximateRanker": -ranker.ranking_,
        "cost=disagreements": -counting.ranking_,
        "points table": compute_table_points(*past, goals[is_past], len(teams)),
        "fewest disagreements": minimize_disagreements(*past, len(teams), rng),
        "Bradley-Terry": fit_bradley_terry(*past, len(teams)),
    }
    fitted = strengths["Bradley-Terry"]
    probabilities = {
        "ApproximateRanker": ranker.predict_proba(pairs[is_test])[:, 1],
        "cost=disagreements": counting.predict_proba(pairs[is_test])[:, 1],
        "Bradley-Terry": expit(fitted[home] - fitted[away]),
    }
    row = {
        "bits": ranker.capacity_,
        "bits, cost=disagreements": counting.capacity_,
        "chose strengths": float(ranker.cost_ == "strengths"),
    }
    for name, strength in strengths.items():
        called = (np.sign(strength[home] - strength[away]) + 1) / 2
        row[f"accuracy: {name}"] = 1 - np.abs(called - home_won).mean()
    for name, proba in probabilities.items():
        row[f"log loss: {name}"] = -np.log(np.abs(1 - home_won - proba)).mean()
    return row


def main():
    args = make_parser(__doc__).parse_args()
    results = Results("ranking_football", fresh=args.fresh)
    matches = pd.read_csv(args.data_dir / "football.csv.xz")
    for (league, year), season in matches.groupby(["league", "season"]):
        if not results.has(league=league, season=year):
            results.add(league=league, season=year, **run_trial(season))
    table = results.to_frame().drop(columns=["league", "season"])
    print(table.agg(["mean", "std"]).T.round(4).to_string())
    for name in ("accuracy", "log loss"):
        scores = table.filter(like=name)
        leads = scores.rsub(scores.iloc[:, 0], axis=0).iloc[:, 1:]
        summary = {"ours minus": leads.mean(), "standard error": leads.sem()}
        summary |= {"higher": (leads > 0).sum(), "lower": (leads < 0).sum()}
        print(pd.DataFrame(summary).round(4).to_string())
