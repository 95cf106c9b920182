"""The roles "label", "must_link" and "cannot_link"."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn import config_context
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_evitram._utils.evidence import fit_sources
from sklearn_evitram.metrics import clustering_accuracy
from sklearn_evitram.transfer.evidence._constraints import (
    build_constraints,
    enforce_constraints,
)
from sklearn_evitram.transfer.fit import _context

ROLES = {role: role for role in ("label", "must_link", "cannot_link")}


def make_constraints(y, seed=0):
    """Return labels of half of the classes, and random pairs for the two link roles."""
    rng = np.random.default_rng(seed)
    is_labeled = (y < (y.max() + 1) // 2) & (rng.random(len(y)) < 0.1)
    evidence = {"label": np.where(is_labeled, y, -1)}
    for role in ("must_link", "cannot_link"):
        pairs = rng.permutation(len(y))[: len(y) // 2 * 2].reshape(-1, 2)
        pairs = pairs[(y[pairs[:, 0]] == y[pairs[:, 1]]) == (role == "must_link")]
        evidence[role] = np.full(len(y), -1)
        evidence[role][pairs] = np.arange(len(pairs))[:, None]
    return pd.DataFrame(evidence)


def assert_satisfied(evidence, labels):
    for role, values in evidence.items():
        groups = pd.Series(labels)[values.to_numpy() >= 0].groupby(
            values.to_numpy()[values >= 0]
        )
        assert (
            groups.nunique() == (groups.size() if role == "cannot_link" else 1)
        ).all()
        assert role != "label" or groups.first().is_unique


@pytest.mark.parametrize("assign_labels", ["graph", "kmeans"])
def test_combined_roles_hold_in_fit_and_predict(make_model, digits, assign_labels):
    evidence = make_constraints(digits.y)
    train, test = evidence[:1400], evidence[1400:]
    model = make_model(n_clusters=10, evidence_roles=ROLES, assign_labels=assign_labels)
    model.fit(digits.X[:1400], evidence=train)
    assert_satisfied(train, model.labels_)
    assert_array_equal(model.predict(digits.X[:1400], evidence=train), model.labels_)
    labels = model.predict(digits.X[1400:], evidence=test)
    assert_satisfied(test, labels)
    assert_satisfied(evidence[["label"]], np.r_[model.labels_, labels])
    assert_array_equal(
        model.predict_proba(digits.X[1400:], evidence=test).argmax(1), labels
    )
    assert model.evidence_report_["role"] == list(ROLES)


def test_constraints_hold_outside_graph_sample(make_model, grid, monkeypatch):
    monkeypatch.setattr(_context, "MAX_GRAPH_ROW_COUNT", 100)
    evidence = make_constraints(grid.y)
    assert_satisfied(
        evidence,
        make_model(evidence_roles=ROLES).fit_predict(grid.X, evidence=evidence),
    )


def test_few_labels_raise_accuracy_and_leave_other_classes(make_model, digits):
    is_labeled = np.isin(digits.y, [1, 3, 8, 9]) & (np.arange(len(digits.y)) % 5 == 0)
    model = make_model(n_clusters=10, max_steps="auto", evidence_roles={0: "label"})
    labels = model.fit_predict(digits.X, evidence=np.where(is_labeled, digits.y, -1))
    assert clustering_accuracy(digits.y, labels) > 0.96


@pytest.mark.parametrize("role", ["must_link", "cannot_link"])
def test_links_change_partition_of_unconstrained_rows(make_model, role):
    rng = np.random.default_rng(0)
    corners = rng.integers(2, size=(400, 2))
    X, y = rng.normal(corners * [7, 10]), corners[:, 0]
    evidence = make_constraints(y)[role].where(np.arange(400) < 300, -1)
    model = make_model(n_clusters=2, evidence_roles={0: role}).fit(X, evidence=evidence)
    assert clustering_accuracy(y, model.baseline_labels_) < 0.7
    assert clustering_accuracy(y, model.predict(X)) > 0.98


def test_cannot_link_separates_identical_rows(make_model, make_clusters):
    X, _ = make_clusters([20, 20])
    X[1] = X[0]
    model = make_model(n_clusters=2, evidence_roles={0: "cannot_link"})
    labels = model.fit_predict(X, evidence=["pair"] * 2 + [None] * 38)
    assert labels[0] != labels[1]


@pytest.mark.parametrize("role", ["must_link", "cannot_link"])
def test_link_values_first_seen_at_predict_are_enforced(
    make_model, make_clusters, role
):
    X, _ = make_clusters([20, 20])
    model = make_model(n_clusters=2, evidence_roles={0: role})
    model.fit(X, evidence=["old"] + [None] * 39)
    rows = [0, 39] if role == "must_link" else [0, 1]
    first, second = model.predict(X[rows], evidence=["new", "new"])
    assert (first == second) == (role == "must_link")


def test_auto_cluster_count_is_at_least_label_count(make_model, make_clusters):
    X, _ = make_clusters([200])
    evidence = np.r_[0, 1, 2, 3, 4, np.full(195, -1)]
    model = make_model(n_clusters="auto", evidence_roles={0: "label"})
    assert len(set(model.fit_predict(X, evidence=evidence)[:5])) == 5


@pytest.mark.parametrize(
    ("evidence", "message"),
    [
        ({"label": [0, 1, 2, 3, 4, 4]}, "5 labels, more than n_clusters=4"),
        ({"cannot_link": list("aaaaab")}, "5 rows with the cannot_link value of row 0"),
        (
            {"label": [0, 0, 1, 1, 2, 2], "must_link": [0, 1, 1, 2, 3, 4]},
            "rows 0 and 2",
        ),
        (
            {"must_link": [0, 1, 2, 3, 4, 3], "cannot_link": [0, 1, 2, 5, 4, 5]},
            "rows 3 and 5",
        ),
    ],
)
def test_infeasible_constraints_raise(make_model, evidence, message):
    model = make_model(evidence_roles={role: role for role in evidence})
    with pytest.raises(ValueError, match=message):
        model.fit(np.eye(6), evidence=pd.DataFrame(evidence))


@pytest.mark.parametrize("seed", range(5))
def test_enforce_constraints_matches_brute_force(seed):
    logits = np.random.default_rng(seed).normal(size=(3, 4))
    sources, tables = fit_sources([7, 7, 7], None, 3, roles={0: "cannot_link"})
    constraints = build_constraints(sources, tables, 4)
    labels = enforce_constraints(constraints, logits, np.full(3, -1)).argmax(axis=1)
    expected = max(permutations(range(4), 3), key=lambda c: logits[range(3), c].sum())
    assert_array_equal(labels, expected)


def test_roles_in_search_over_pipeline(make_model, grid):
    evidence = make_constraints(grid.y).assign(batch=np.arange(320) % 2)
    model = make_model(evidence_roles=ROLES | {"batch": "nuisance"})
    search = GridSearchCV(
        make_pipeline(StandardScaler(), model),
        {"evidencetransferclusterer__latent_dim": [4]},
        cv=KFold(2, shuffle=True, random_state=0),
        error_score="raise",
    )
    with config_context(enable_metadata_routing=True):
        search.fit(grid.X, evidence=evidence)
    assert np.isfinite(search.best_score_)
    assert_satisfied(evidence[list(ROLES)], search.best_estimator_[-1].labels_)


@pytest.mark.parametrize("n_clusters", [3, "auto"])
@pytest.mark.parametrize(
    "role", ["group", "outcome", "label", "must_link", "cannot_link", "nuisance"]
)
def test_every_role_works_with_pilot_sample(
    make_model, make_clusters, role, n_clusters
):
    X, y = make_clusters([1100] * 3, distance=12)
    evidence = np.full(len(y), -1)
    if role == "nuisance":
        evidence = np.arange(len(y)) % 2
    for label in range(3 * (role != "nuisance")):
        rows = np.flatnonzero(y == label)[:40]
        evidence[rows] = np.arange(40) if role == "cannot_link" else label
    model = make_model(n_clusters=n_clusters, evidence_roles={0: role})
    assert clustering_accuracy(y, model.fit_predict(X, evidence=evidence)) > 0.99
