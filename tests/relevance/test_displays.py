"""The trade-off curve and the three displays."""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler
from skorch.callbacks import Callback

from sklearn_evitram import EvidenceTransferClusterer, RelevanceScorer
from sklearn_evitram.plotting import (
    FeatureRelevanceDisplay,
    LatentSpaceDisplay,
    TradeoffDisplay,
)
from sklearn_evitram.relevance import tradeoff_curve

X, Y = (table[:800] for table in load_digits(return_X_y=True))
EVIDENCE = Y % 3
SCORER = RelevanceScorer("f_test")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def pipeline():
    clusterer = EvidenceTransferClusterer(
        10, latent_dim=4, max_steps=150, random_state=0
    )
    return make_pipeline(MaxAbsScaler(), clusterer).fit(
        X, evidencetransferclusterer__evidence=EVIDENCE
    )


@pytest.fixture(scope="module")
def curve(pipeline):
    return tradeoff_curve(
        pipeline,
        X,
        evidence=pd.Series(EVIDENCE),
        evidence_weights=[10, 0, 1],
        scorer=SCORER,
        random_state=0,
    )


def test_tradeoff_curve_increases_with_weight(curve):
    assert curve.relevance[0] > curve.relevance[2] > curve.relevance[1]
    assert 1 > curve.reconstruction_error[0] > curve.reconstruction_error[1] > 0
    weighted, baseline, _ = curve.histories
    assert_array_equal(baseline["step"], [50, 100, 150])
    assert_array_equal(weighted["relevance"][:3], baseline["relevance"])
    assert set(weighted["phase"][3:]) == {"transfer"}


def test_tradeoff_curve_matches_separate_fit(pipeline, curve):
    train, test = train_test_split(np.arange(len(X)), random_state=0)
    model = clone(pipeline)
    # With any callback, the optimizer updates tensor by tensor, and rounds differently.
    model[-1].set_params(net_params={"callbacks": [Callback()]})
    model.fit(X[train], evidencetransferclusterer__evidence=EVIDENCE[train])
    expected = SCORER(model, X[test], EVIDENCE[test])
    assert curve.relevance[2] == pytest.approx(expected, rel=1e-3)
    assert pipeline[-1].net_params is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"evidence_weights": []}, "evidence_weights"),
        ({"evidence_weights": [1, -1]}, "evidence_weights"),
        ({"evidence": None}, "needs evidence"),
        ({"evidence": np.append(EVIDENCE, 0), "y": Y}, "801 rows"),
        ({"estimator": PCA()}, "EvidenceTransferClusterer"),
    ],
)
def test_tradeoff_curve_invalid_input(pipeline, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tradeoff_curve(
            **{"estimator": pipeline, "X": X, "evidence": EVIDENCE} | arguments
        )


def test_tradeoff_curve_mixed_table():
    values = np.random.default_rng(0).normal(9 * EVIDENCE[:200])
    table = pd.DataFrame({"a": values, "b": np.array(list("xyz"))[EVIDENCE[:200]]})
    table.loc[0, "a"] = np.nan
    model = EvidenceTransferClusterer(3, latent_dim=2, max_steps=50, random_state=0)
    curve = tradeoff_curve(
        model, table, evidence=EVIDENCE[:200], evidence_weights=[1], random_state=0
    )
    assert curve.relevance[0] > 0.5


def test_tradeoff_display_sorts_weights(curve):
    _, axes = plt.subplots(1, 3)
    display = TradeoffDisplay(curve).plot(axes)
    assert_array_equal(display.line_.get_ydata(), curve.relevance[[1, 2, 0]])
    assert display.line_.axes is axes[2]
    with pytest.raises(ValueError, match="3 axes"):
        display.plot(axes[0])


def test_feature_relevance_display_bars(pipeline):
    display = FeatureRelevanceDisplay.from_estimator(
        pipeline, X, evidence=EVIDENCE, scorer=SCORER
    )
    baseline = pipeline[-1].baseline_transform(pipeline[0].transform(X))
    before = clone(SCORER).fit(baseline, EVIDENCE).scores_
    after = clone(SCORER).fit(pipeline.transform(X), EVIDENCE).scores_
    for bars, scores in zip(display.bars_, [before, after], strict=True):
        assert_allclose(bars.datavalues, scores[np.argsort(-before)])
    assert "F value" in display.ax_.get_ylabel()
    with pytest.raises(ValueError, match="y or evidence"):
        FeatureRelevanceDisplay.from_estimator(pipeline, X)


def test_latent_space_display_preserves_distances(pipeline):
    display = LatentSpaceDisplay.from_estimator(pipeline, X, reducer=PCA(2))
    expected = PCA(2).fit_transform(pipeline.transform(X))
    assert_allclose(
        pdist(display.scatters_[1].get_offsets()), pdist(expected), atol=1e-6
    )
    assert_array_equal(display.labels, pipeline.predict(X))
    with pytest.raises(ValueError, match="2 features"):
        LatentSpaceDisplay.from_estimator(pipeline, X, reducer=PCA(3))


def test_latent_space_display_one_feature():
    model = EvidenceTransferClusterer(2, latent_dim=1, max_steps=2).fit(X[:50])
    display = LatentSpaceDisplay.from_estimator(model, X[:50], Y[:50])
    assert_allclose(display.points_before[:, :1], model.transform(X[:50]))


def get_legend_texts(labels):
    points = np.zeros((len(labels), 2))
    display = LatentSpaceDisplay(points, points, labels).plot()
    display.figure_.canvas.draw()
    return [text.get_text() for text in display.axes_[1].get_legend().get_texts()]


def test_legend_disables_mathtext():
    assert get_legend_texts([r"$\oops$", "_a", None]) == [r"$\oops$", "_a", "(unknown)"]


def test_legend_wraps_long_labels():
    label = "online_security = No internet service"
    assert get_legend_texts([label])[0].split() == label.split()


def test_many_labels_are_written_on_map():
    points = np.random.default_rng(0).random((301, 2))
    display = LatentSpaceDisplay(points, points, [*range(300), 299]).plot()
    positions = {t.get_text(): t.get_position() for t in display.axes_[0].texts}
    assert list(positions) == [*map(str, range(199)), "299"]
    assert_allclose(positions["7"], points[7])


def test_missing_matplotlib_error(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "matplotlib.pyplot", None)
        with pytest.raises(ImportError, match='"plot" extra'):
            FeatureRelevanceDisplay([1], [1]).plot()
