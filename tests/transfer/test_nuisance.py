"""The role "nuisance"."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier

from sklearn_evitram.nn import DenseAutoencoder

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


@pytest.mark.parametrize("new_classes", [range(4), [1, 2]])
def test_batch_first_seen_at_predict(make_model, new_classes):
    X, y, batch = make_batches([range(4), range(4), new_classes], shift=20)
    X[batch == 2, :4] += [5, -4, 0, 3] if len(new_classes) == 4 else 0
    model = make_model(evidence_roles=ROLES).fit(X[:400], evidence=batch[:400])
    labels = model.predict(X[400:], evidence=batch[400:])
    assert adjusted_rand_score(y, np.r_[model.labels_, labels]) > 0.98
    assert_array_equal(model.predict(X[:1], evidence=[9]), model.labels_[:1])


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
    assert adjusted_rand_score(y, model.baseline_labels_) < 0.5
    assert adjusted_rand_score(y, model.labels_) > 0.98


def test_two_nuisances_combine_with_coarse_source(make_model):
    X, y, batch = make_batches([range(4)] * 2, shift=15)
    site = np.random.default_rng(1).integers(2, size=len(y))
    X[:, -1] += 20 * site
    evidence = pd.DataFrame({"batch": batch, "site": site, "coarse": y % 2})
    evidence.loc[::7, "batch"] = -1
    model = make_model(evidence_roles={"batch": "nuisance", "site": "nuisance"})
    assert adjusted_rand_score(y, model.fit_predict(X, evidence=evidence)) == 1
    assert model.evidence_report_["kept"] == [True, True, True]
