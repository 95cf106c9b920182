"""The public calls of the clusterer; see `calls.py`."""

import subprocess
import sys
from functools import cache, partial
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import silhouette_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_evitram import EvidenceTransferClusterer

from .baselines import cluster_concat

MODEL = EvidenceTransferClusterer(12, random_state=0)
KERNEL = "Nystroem and ridge"


def make_rows(n_rows, width=100):
    rng = np.random.default_rng(0)
    centers = 0.4 * rng.standard_normal((12, width), np.float32)
    y = rng.integers(12, size=n_rows)
    X = rng.standard_normal((n_rows, width), np.float32)
    X += centers[y]
    return X, y % 4, f"{n_rows:,} x {width}"


@cache
def fit_models():
    """Return the clusterer, and a classifier of the same size as a baseline."""
    X, evidence, _ = make_rows(3000)
    model = clone(MODEL).fit(X, evidence=evidence)
    kernel = Nystroem(n_components=450, random_state=0)
    return model, make_pipeline(PCA(64), kernel, RidgeClassifier()).fit(
        X, model.labels_
    )


def importing(scale):
    ours, theirs = (
        partial(subprocess.run, [sys.executable, "-c", f"import {name}"], check=True)
        for name in ("sklearn_evitram", "sklearn.cluster")
    )
    return "", ours, "import sklearn.cluster", theirs


def fit(scale):
    X, evidence, size = make_rows(3000 * scale)
    ours = partial(clone(MODEL).fit, X, evidence=evidence)
    return size, ours, "concat", partial(cluster_concat, X, evidence[:, None], 12, 0)


def fit_in_pipeline(scale):
    X, evidence, size = make_rows(1000 * scale)
    pipeline = make_pipeline(StandardScaler(), MODEL)
    ours = partial(pipeline.fit, X, evidencetransferclusterer__evidence=evidence)
    return size, ours, "the bare fit", partial(clone(MODEL).fit, X, evidence=evidence)


def search_over_k(scale):
    X, evidence, size = make_rows(600 * scale)

    def search(is_cached):
        with TemporaryDirectory() as directory:
            model = clone(MODEL).set_params(memory=directory if is_cached else None)
            grid = GridSearchCV(model, {"n_clusters": [8, 12, 16]}, cv=2, refit=False)
            grid.fit(X, evidence=evidence)

    return size, partial(search, True), "without memory", partial(search, False)


def predict(scale, *, n_rows, with_evidence=False):
    (model, baseline), (X, evidence, size) = fit_models(), make_rows(n_rows * scale)
    ours = partial(model.predict, X, evidence=evidence if with_evidence else None)
    return size, ours, KERNEL, partial(baseline.predict, X)


def predict_proba(scale):
    (model, baseline), (X, _, size) = fit_models(), make_rows(10_000 * scale)
    theirs = partial(baseline.decision_function, X)
    return size, partial(model.predict_proba, X), KERNEL, theirs


def transform(scale):
    (model, baseline), (X, _, size) = fit_models(), make_rows(10_000 * scale)
    return size, partial(model.transform, X), "PCA", partial(baseline[0].transform, X)


def inverse_transform(scale):
    (model, baseline), (X, _, size) = fit_models(), make_rows(10_000 * scale)
    ours = partial(model.inverse_transform, X[:, :32])
    return size, ours, "PCA", partial(baseline[0].inverse_transform, X[:, :64])


def score(scale):
    (model, _), (X, evidence, size) = fit_models(), make_rows(2000 * scale)
    ours = partial(model.score, X, evidence=evidence)
    return (
        size,
        ours,
        "silhouette_score",
        partial(silhouette_score, X, model.predict(X)),
    )


CALLS = {
    "import": importing,
    "fit": fit,
    "fit, in a Pipeline": fit_in_pipeline,
    "GridSearchCV over k": search_over_k,
    "predict, few rows": partial(predict, n_rows=1),
    "predict, few rows with evidence": partial(predict, n_rows=1, with_evidence=True),
    "predict": partial(predict, n_rows=100_000),
    "predict_proba": predict_proba,
    "transform": transform,
    "inverse_transform": inverse_transform,
    "score": score,
}
