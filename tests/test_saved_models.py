"""Saved models open whole: in a fresh process, and in every later release.

After raising FORMAT_VERSION, run this file to add that version's models.
"""

import lzma
import pickle
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs

import sklearn_evitram as evitram
from sklearn_evitram import _persistence
from sklearn_evitram.nn import DenseAutoencoder

SAVED = Path(__file__).parent / "saved_models"
X, Y = make_blobs(60, centers=9 * np.eye(3), random_state=0)
EVIDENCE = {"evidence": np.where(Y == 0, "first", "other")}
ESTIMATOR_NAMES = [n for n in evitram.__all__ if hasattr(getattr(evitram, n), "fit")]
GAMES = 5 * [("a", "b"), ("b", "c"), ("a", "c")]


def iter_cases():
    """Yield a name, a fitted model, and a call: method, rows and keywords."""
    small = {"latent_dim": 2, "max_steps": 20, "random_state": 0}
    for variant, params in {"": {}, "-kmeans": {"assign_labels": "kmeans"}}.items():
        model = evitram.EvidenceTransferClusterer(3, **small, **params)
        model.fit(X, **EVIDENCE)
        yield (
            f"EvidenceTransferClusterer{variant}",
            model,
            ("predict_proba", X, EVIDENCE),
        )
    roles = {"batch": "nuisance", "label": "label"}
    evidence = pd.DataFrame({"batch": np.arange(60) % 2, "label": np.where(Y, -1, 0)})
    table = pd.DataFrame(X + evidence[["batch"]].to_numpy(), columns=[*"abc"])
    table["kind"] = np.where(Y == 1, "second", "other")
    model = evitram.EvidenceTransferClusterer(evidence_roles=roles, **small)
    call = "predict_proba", table.to_numpy(), {"evidence": evidence.to_numpy()}
    yield "EvidenceTransferClusterer-roles", model.fit(call[1], evidence=evidence), call
    scorer = evitram.RelevanceScorer(random_state=0).fit(X, Y == 0)
    yield "RelevanceScorer", scorer, ("transform", X, {})
    grid = {"n_clusters": [2, 3, 4]}
    for model in [
        evitram.ApproximationCapacitySelector(KMeans(), grid, random_state=0),
        evitram.PairwiseClustering(3, random_state=0),
        evitram.NormalizedCut(3, random_state=0),
        evitram.CorrelationClustering(3, random_state=0),
        evitram.DeterministicAnnealing(3, random_state=0),
    ]:
        method = "predict" if hasattr(model, "predict") else "potentials"
        yield type(model).__name__, model.fit(X), (method, X, {})
    roles = evitram.MultiAssignmentClustering(3, random_state=0).fit(X > 4)
    yield "MultiAssignmentClustering", roles, ("transform", X > 4, {})
    ranker = evitram.ApproximateRanker(random_state=0).fit(GAMES)
    yield "ApproximateRanker", ranker, ("predict_proba", GAMES, {})


def call_model(model, call):
    method, rows, keywords = call
    return getattr(model, method)(rows, **keywords)


LOAD_ALL = """
import joblib, pickle, skops.io, sys
from pathlib import Path
directory, outputs = Path(sys.argv[1]), {}
for name, (method, rows, keywords) in joblib.load(directory / "calls").items():
    path = directory / f"{name}.skops"
    models = [
        pickle.loads((directory / f"{name}.pickle").read_bytes()),
        joblib.load(directory / f"{name}.joblib", mmap_mode="r"),
        skops.io.load(path, trusted=skops.io.get_untrusted_types(file=path)),
    ]
    outputs[name] = [getattr(model, method)(rows, **keywords) for model in models]
joblib.dump(outputs, directory / "outputs")
"""


def test_round_trips_in_new_process_name_public_types_only(tmp_path):
    custom = evitram.EvidenceTransferClusterer(3, module=DenseAutoencoder, max_steps=5)
    calls, expected = {}, {}
    for name, model, call in [
        *iter_cases(),
        ("module", custom.fit(X), ("transform", X, {})),
    ]:
        calls[name], expected[name] = call, call_model(model, call)
        (tmp_path / f"{name}.pickle").write_bytes(pickle.dumps(model))
        joblib.dump(model, tmp_path / f"{name}.joblib")
        skops.io.dump(model, tmp_path / f"{name}.skops")
        types = skops.io.get_untrusted_types(file=tmp_path / f"{name}.skops")
        assert not [each for each in types if each.startswith(("torch", "skorch"))]
        assert not [each for each in types if "evitram" in each and "._" in each]
    joblib.dump(calls, tmp_path / "calls")
    subprocess.run([sys.executable, "-c", LOAD_ALL, tmp_path], check=True)
    for name, outputs in joblib.load(tmp_path / "outputs").items():
        assert_array_equal(outputs, [expected[name]] * 3, err_msg=name)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize(
    "path", sorted(SAVED.glob("*/*.xz")), ids=lambda p: f"{p.parent.name}-{p.stem}"
)
def test_released_models_give_same_outputs(path):
    model, call, expected = pickle.loads(lzma.decompress(path.read_bytes()))
    assert_allclose(call_model(model, call), expected, atol=1e-6)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_format_1_clusterer_supports_new_methods_and_warm_start():
    path = SAVED / "v1" / "EvidenceTransferClusterer.xz"
    model = pickle.loads(lzma.decompress(path.read_bytes()))[0]
    assert model.score_samples(X).min() > model.score_samples(X + 50).max()
    expected = model.labels_
    assert_array_equal(model.set_params(warm_start=True).fit_predict(X), expected)


def test_every_estimator_has_a_model_of_every_format():
    for version in range(1, _persistence.FORMAT_VERSION + 1):
        saved = {path.stem for path in (SAVED / f"v{version}").iterdir()}
        assert saved >= set(ESTIMATOR_NAMES)


@pytest.mark.parametrize("name", ESTIMATOR_NAMES)
def test_newer_format_raises(name, monkeypatch):
    args = [KMeans()] if name == "ApproximationCapacitySelector" else []
    with monkeypatch.context() as patch:
        patch.setattr(_persistence, "FORMAT_VERSION", _persistence.FORMAT_VERSION + 1)
        saved = pickle.dumps(getattr(evitram, name)(*args))
    with pytest.raises(ValueError, match="Upgrade sklearn-evitram"):
        pickle.loads(saved)


if __name__ == "__main__":
    directory = SAVED / f"v{_persistence.FORMAT_VERSION}"
    directory.mkdir(parents=True, exist_ok=True)
    for name, model, call in iter_cases():
        if not (path := directory / f"{name}.xz").exists():
            saved = pickle.dumps((model, call, call_model(model, call)))
            path.write_bytes(lzma.compress(saved))
