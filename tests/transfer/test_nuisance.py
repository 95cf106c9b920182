"""The role "nuisance"."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier

from sklearn_evitram._utils.arrays import make_indicator_matrix
from sklearn_evitram.nn import DenseAutoencoder
from sklearn_evitram.transfer.encoding import fit_nuisance_model

ROLES = {0: "nuisance"}


def make_batches(classes_by_batch, shift, seed=0):
    rng = np.random.default_rng(seed)
    batch = np.arange(len(classes_by_batch)).repeat(200)
    y = np.concatenate([rng.choice(classes, 200) for classes in classes_by_batch])
    return rng.normal(np.hstack([7 * np.eye(5)[y], shift * np.eye(5)[batch]])), y, batch


@pytest.mark.parametrize("module", [None, DenseAutoencoder])
def test_batch_is_removed_from_labels_and_transform(make_model, module):
    X, y, batch = make_batches([range(4)] * 2, shift=20)
    model = make_model(evidence_roles=ROLES, module=module).fit(X, evidence=batch)
    assert adjusted_rand_score(y, model.baseline_labels_) < 0.5
    assert adjusted_rand_score(y, model.labels_) == 1
    assert_array_equal(model.predict(X), model.labels_)
    before, after = (
        cross_val_score(KNeighborsClassifier(), encode(X), batch).mean()
        for encode in (model.baseline_transform, model.transform)
    )
    assert before == 1
    assert after < 0.6
    assert model.evidence_report_["influence"][0] > 0.3


@pytest.mark.parametrize("n_known", [1, 2])
@pytest.mark.parametrize("new_classes", [range(4), [1, 2], [0], [3]])
def test_batch_first_seen_at_predict(make_model, new_classes, n_known):
    X, y, batch = make_batches([range(4), range(4), new_classes], shift=20)
    if n_known == 1:
        X, batch[:400] = X - 20 * np.eye(10)[5 + batch] * (batch < 2)[:, None], 0
    X[batch == 2, :4] += [5, -4, 0, 3] if len(new_classes) == 4 else 0
    model = make_model(evidence_roles=ROLES).fit(X[:400], evidence=batch[:400])
    labels = model.predict(X[400:], evidence=batch[400:])
    assert adjusted_rand_score(y, np.r_[model.labels_, labels]) > 0.98
    assert_array_equal(model.predict(X[:1], evidence=[9]), model.labels_[:1])


def test_offset_outside_the_components_keeps_rows_typical(make_model):
    rng, y, batch = np.random.default_rng(0), np.arange(600) % 4, np.arange(600) // 400
    X = rng.normal(
        2 * rng.normal(size=(4, 200))[y] + batch[:, None] * rng.normal(0, 2, 200)
    )
    model = make_model(evidence_roles=ROLES).fit(X[:400], evidence=batch[:400])
    probabilities = model.predict_proba(X[400:], evidence=batch[400:])
    assert probabilities[np.arange(200), model.labels_[:200]].mean() > 0.9


def test_new_class_in_a_new_batch_stays_atypical(make_model):
    X, y, batch = make_batches([range(4), range(4), range(5)], shift=10)
    model = make_model(evidence_roles=ROLES).fit(X[:400], evidence=batch[:400])
    predictor = model._make_predictor(X[400:], batch[400:])
    scores, is_new = predictor.score_samples(), y[400:] == 4
    assert np.quantile(scores[is_new], 0.9) < np.quantile(scores[~is_new], 0.01)


@pytest.mark.parametrize(
    ("classes_by_batch", "shift"),
    [
        ([[0, 1, 2], [2, 3, 4]], 2),
        ([[0, 1], [2, 3]], 1),
        ([[0], [1], [2]], 0),
        ([[0, 1, 2, 3], [1, 2, 3, 4]], 8),
        ([[0, 1, 2], [0, 1, 2], [3]], 2),
    ],
)
def test_classes_that_differ_by_batch_stay_apart(make_model, classes_by_batch, shift):
    X, y, batch = make_batches(classes_by_batch, shift)
    model = make_model(n_clusters=y.max() + 1, evidence_roles=ROLES)
    assert adjusted_rand_score(y, model.fit_predict(X, evidence=batch)) > 0.98


def test_continuous_nuisance_is_removed(make_model, make_clusters):
    X, y = make_clusters([150] * 4, distance=8)
    depth = np.random.default_rng(1).random(len(y))
    X[:, -1] += 60 * depth
    model = make_model(evidence_roles=ROLES).fit(X, evidence=depth)
    before, after = (
        cross_val_score(KNeighborsClassifier(), encode(X), depth > 0.5).mean()
        for encode in (model.baseline_transform, model.transform)
    )
    assert before > 0.9 > 0.65 > after
    assert adjusted_rand_score(y, model.labels_) > 0.98
    assert model.evidence_report_["reason"] == ["removed"]


@pytest.mark.parametrize("curvature", [0, 4])
def test_strong_measurement_is_removed_also_from_X_alone(make_model, curvature):
    rng, y = np.random.default_rng(0), np.arange(600) % 2
    depth, X = rng.normal(size=600), rng.normal(size=(600, 5))
    X[:, :3] += np.c_[9 * y, 40 * depth, curvature * np.abs(depth)]
    model = make_model(n_clusters=2, evidence_roles=ROLES).fit(X, evidence=depth)
    assert adjusted_rand_score(y, model.labels_) > 0.97
    assert adjusted_rand_score(y, model.predict(X)) > 0.97


def test_measurement_that_depends_on_class_keeps_classes(make_model):
    rng, y = np.random.default_rng(0), np.arange(600) % 3
    depth, X = rng.normal(y, 0.5), rng.normal(size=(600, 5))
    X[:, :2] += np.c_[7 * y, 4 * depth]
    model = make_model(n_clusters=3, evidence_roles=ROLES).fit(X, evidence=depth)
    assert adjusted_rand_score(y, model.labels_) > 0.97


def test_effect_that_is_no_shift_is_not_reported_as_removed(make_model):
    X, _, batch = make_batches([range(4)] * 2, shift=0)
    X[batch == 1, 5:] *= 4
    model = make_model(evidence_roles=ROLES).fit(X, evidence=batch)
    assert model.evidence_report_["reason"] == ["partly removed: its levels differ"]


def test_pure_shift_gets_one_offset_per_level():
    X, _, batch = make_batches([range(4)] * 2, shift=5)
    table = make_indicator_matrix(batch)
    offsets = fit_nuisance_model(X, 0, table, np.full(len(X), -1), 0)["offsets"]
    expected = 5 * (np.eye(10)[6] - np.eye(10)[5])
    assert np.abs(offsets[1] - offsets[0] - expected).max() < 0.4


def test_class_specific_batch_effect_is_removed(make_model):
    X, y, batch = make_batches([range(4)] * 2, shift=5)
    X[(batch == 1) & (y == 0), -1] += 3
    latent = make_model(evidence_roles=ROLES).fit(X, evidence=batch).transform(X)
    scores = cross_val_score(KNeighborsClassifier(), latent[y == 0], batch[y == 0])
    assert scores.mean() < 0.75


@pytest.mark.parametrize("batch_sizes", [[300, 300], [60] * 8 + [300]])
def test_one_population_in_distant_batches_is_one_cluster(make_model, batch_sizes):
    rng, batch = (
        np.random.default_rng(0),
        np.arange(len(batch_sizes)).repeat(batch_sizes),
    )
    X = rng.normal(size=(len(batch), 20)) + 3.0 * (batch == batch.max())[:, None]
    model = make_model(n_clusters="auto", evidence_roles=ROLES).fit(X, evidence=batch)
    assert model.baseline_labels_.max() + 1 == 2
    assert model.n_clusters_ == 1


def test_labels_align_batches_that_the_data_cannot(make_model):
    # The shift is the distance between two classes, so X suggests the wrong pairs.
    rng, batch = np.random.default_rng(0), np.arange(2).repeat(200)
    y = rng.integers(2, size=400) + batch
    X = rng.normal(size=(400, 3))
    X[:, 0] += 10 * (y - batch)
    labels = np.where(np.arange(400) % 10 == 0, y, -1)
    model = make_model(n_clusters=3, evidence_roles={0: "nuisance", 1: "label"})
    assert (
        adjusted_rand_score(y, model.fit_predict(X, evidence=np.c_[batch, labels]))
        > 0.97
    )


def test_many_small_levels(make_model):
    X, y, _ = make_batches([range(4)] * 3, shift=0)
    model = make_model(evidence_roles=ROLES)
    labels = model.fit_predict(X, evidence=pd.Categorical(np.arange(600) // 8))
    assert adjusted_rand_score(y, labels) > 0.97


def test_two_nuisances_combine_with_coarse_source(make_model):
    X, y, batch = make_batches([range(4)] * 2, shift=15)
    site = np.random.default_rng(1).integers(2, size=len(y))
    X[:, -1] += 20 * site
    evidence = pd.DataFrame({"batch": batch, "site": site, "coarse": y % 2})
    evidence.loc[::7, "batch"] = -1
    model = make_model(evidence_roles={"batch": "nuisance", "site": "nuisance"})
    assert adjusted_rand_score(y, model.fit_predict(X, evidence=evidence)) == 1
    assert model.evidence_report_["kept"] == [True, True, True]
