import io
import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
import skops.io
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_evitram import EvidenceTransferClusterer, describe_clusters
from sklearn_evitram.plotting import ClusterDescriptionDisplay
from sklearn_evitram.transfer.reporting import _description

SEGMENTS = np.arange(300) % 3


def make_model(n_clusters=3, **params):
    return EvidenceTransferClusterer(n_clusters, max_steps=30, random_state=0, **params)


def make_table():
    """Each segment differs from the others in two columns."""
    rng = np.random.default_rng(0)
    days = rng.normal(400 * (SEGMENTS == 2), 50).round()
    table = pd.DataFrame(
        {
            "id": np.arange(300),
            "noise": rng.normal(0, 1e6, 300),
            "region": rng.choice(["north", "south", "$west^$"], 300),
            "income": rng.normal(50_000 + 16_000 * (SEGMENTS == 0), 2000),
            "plan": np.where(SEGMENTS == 0, "max", "basic"),
            "age": rng.normal(50 - 24 * (SEGMENTS == 1), 3),
            "is_student": SEGMENTS == 1,
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"),
            "visits": rng.normal(10 + 8 * (SEGMENTS == 2)),
        }
    )
    table.loc[::11, "age"] = np.nan
    return table


@pytest.fixture(scope="module")
def model():
    evidence = pd.DataFrame({"tier": SEGMENTS == 0, "score": SEGMENTS + 0.5})
    return make_model().fit(make_table(), evidence=evidence)


def test_fit_on_mixed_table(model):
    table = make_table()
    assert adjusted_rand_score(SEGMENTS, model.labels_) == 1
    report = pd.DataFrame(model.column_report_).set_index("column")
    assert list(report.index) == list(table.columns)
    assert report.loc["id", "encoding"] == "ignored"
    assert report.loc["age", "missing_fraction"] == pytest.approx(28 / 300)
    new = table.assign(region="east", income=None)
    assert_array_equal(model.predict(new), model.labels_)
    decoded = model.inverse_transform(model.transform(table))
    assert list(decoded.columns) == list(table.columns)
    assert_array_equal(decoded["plan"], table["plan"])
    with pytest.raises(ValueError, match="same order"):
        model.predict(table.iloc[:, ::-1])


def test_saved_model_reads_mixed_table(model):
    saved = skops.io.dumps(model)
    types = skops.io.get_untrusted_types(data=saved)
    assert not [name for name in types if "._" in name]
    expected = model.describe_clusters(make_table())
    for loaded in (
        skops.io.loads(saved, trusted=types),
        pickle.loads(pickle.dumps(model)),
    ):
        assert loaded.describe_clusters(make_table()) == expected


def test_empty_rows_do_not_change_fit():
    text = make_table().to_csv(index=False)
    header, rows = text.split("\n", 1)
    padded = pd.read_csv(io.StringIO(header + "\n,,,,,,,," * 60 + "\n" + rows))
    expected = make_model(4).fit_predict(pd.read_csv(io.StringIO(text)))
    model = make_model(4).fit(padded)
    assert_array_equal(model.labels_[60:], expected)
    assert_array_equal(model.labels_, model.predict(padded))


@pytest.mark.parametrize("is_complete_at_fit", [True, False])
@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame, torch.tensor])
def test_missing_numbers(convert, is_complete_at_fit):
    X, y = make_blobs(300, 8, centers=3, center_box=(100, 130), random_state=0)
    incomplete = np.where(np.random.default_rng(0).random(X.shape) < 0.2, np.nan, X)
    model = make_model().fit(convert(X if is_complete_at_fit else incomplete))
    assert adjusted_rand_score(y, model.predict(convert(incomplete))) == 1
    latent = model.transform(X)
    assert (
        np.std(model.transform(convert(incomplete)) - latent)
        < 0.1 * latent.std(0).mean()
    )
    assert_array_equal(model.predict(sparse.csr_array(X)), model.labels_)
    with pytest.raises(ValueError, match="infinity"):
        model.predict(convert(X * np.inf))


@pytest.mark.parametrize(
    "convert", [pd.DataFrame, lambda t: pl.DataFrame(t.to_dict("list"))]
)
def test_planted_columns_rank_first(model, convert):
    table = make_table()
    description = pd.DataFrame(model.describe_clusters(convert(table)))
    planted = [{"income", "plan"}, {"age", "is_student"}, {"joined", "visits"}]
    phrases = ["plan = max, high income", "is_student = True, low age", "late joined"]
    for segment, cluster in enumerate(model.labels_[:3]):
        row = description.loc[cluster]
        assert row["size"] == 100
        assert set(row["features"][:2]) == planted[segment]
        assert phrases[segment] in row["summary"]
        assert row["evidence"] == {"tier": {segment == 0: 1}, "score": segment + 0.5}
        assert_array_equal(SEGMENTS[row["typical_rows"]], [segment] * 3)
        assert table.iloc[row["typical_rows"]].notna().all(axis=None)


def describe_by(model, by, **params):
    """Return the description with one row per segment, in the segments' order."""
    description = pd.DataFrame(model.describe_clusters(make_table(), by=by, **params))
    return description.loc[model.labels_[:3]].reset_index(drop=True)


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame, sparse.csr_array])
def test_effect_sizes_match_closed_form(model, convert):
    X = np.random.default_rng(0).normal(size=(300, 4)) + SEGMENTS[:, None]
    if convert is not sparse.csr_array:
        X[::7, 1] = np.nan
        X += 1.7e9
    actual = describe_by(model, convert(X), feature_names=list("abcd")).loc[2]
    inside, outside = X[SEGMENTS == 2], X[SEGMENTS != 2]
    spread = np.sqrt((np.nanvar(inside, 0) + np.nanvar(outside, 0)) / 2)
    expected = (np.nanmean(inside, 0) - np.nanmean(outside, 0)) / spread
    assert actual["features"] == ["abcd"[i] for i in np.argsort(-expected)]
    assert_allclose(actual["effect_sizes"], np.sort(expected)[::-1], rtol=1e-4)


def test_single_cluster_has_no_effects():
    model = make_model(1).fit(make_table())
    description = model.describe_clusters(make_table(), max_features=9)
    assert_array_equal(description["effect_sizes"], [[0] * 8])
    assert pd.isna(description["other_means"][0]).all()
    texts = ["late parcel", "lost parcel", "parcel"] * 100
    assert model.describe_clusters(make_table(), by=texts)["features"][0][0] == "parcel"


def test_single_row_has_no_features(model):
    description = model.describe_clusters(make_table()[1:2])
    assert description["size"][model.labels_[1]] == 1
    assert description["features"] == [[], [], []]


def test_redundant_columns_are_skipped(model):
    rng = np.random.default_rng(0)
    height, has_phone = rng.normal(9 * (SEGMENTS == 0)), SEGMENTS != 0
    by = pd.DataFrame(
        {f"height_{i}": height * 2**i + rng.normal(0, 0.1, 300) for i in range(9)}
        | {f"option_{i}": np.where(has_phone, "on", "no phone") for i in range(9)}
        | {"age": rng.normal(1.0 * (SEGMENTS == 0))}
    )
    row = describe_by(model, by, max_features=3).loc[0]
    assert [name.split("_")[0] for name in row["features"]] == [
        "option",
        "height",
        "age",
    ]
    assert row["summary"].endswith("high age")


def test_equal_summaries_name_their_difference():
    X, y = make_blobs([40, 40, 300], centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    model, rng = make_model().fit(X), np.random.default_rng(0)
    by = pd.DataFrame({name: rng.normal(9.0 * (y < 2)) for name in "abc"})
    by["tenure"] = rng.normal(np.array([-1, 1, 0])[y])
    first, second = (model.labels_[y == group][0] for group in (0, 1))
    summaries = model.describe_clusters(X, by=by)["summary"]
    assert summaries[first].endswith(f"lower tenure than cluster {second}")
    assert summaries[second].endswith(f"higher tenure than cluster {first}")
    for by in (np.ones(380), ["hello"] * 380, y == 2):
        assert len(set(model.describe_clusters(X, by=by)["summary"])) == 3


def make_texts():
    rng = np.random.default_rng(0)
    topics = ["Credit score", "the phone bill", "\u8d26\u5355"]
    openings = ["What is my", "Please check", "I can\u2019t see", "Hello, about"]
    return [f"{rng.choice(openings)} {topics[segment]}?" for segment in SEGMENTS]


@pytest.mark.parametrize("convert", [list, tuple, np.array, pd.Series, pl.Series])
def test_texts_give_phrases_and_examples(model, convert):
    texts = make_texts()
    texts[:30] = [None] * 30
    description = describe_by(model, convert(texts))
    assert description["features"].str[0].tolist() == [
        "credit score",
        "phone bill",
        "\u8d26\u5355",
    ]
    assert description["summary"][0].count("credit") == 1
    for examples, rows in description[["examples", "typical_rows"]].to_numpy():
        assert examples == [texts[row] for row in rows]
        assert len(set(examples) - {None}) == 3


def test_by_one_column(model):
    plans = make_table()["plan"]
    for by in (plans.astype("category"), plans.to_frame()):
        assert describe_by(model, by)["summary"][0] == "plan = max"
    assert describe_by(model, make_table()["visits"])["summary"][2] == "high visits"
    texts = [f"{text} Ticket {row}" for row, text in enumerate(make_texts())]
    description = describe_by(model, pd.DataFrame({"text": texts}))
    assert description["features"][0][0] == "credit score"


@pytest.mark.parametrize(
    ("by", "error", "message"),
    [
        ("plan", TypeError, "one entry per row; got str"),
        ({"plan": SEGMENTS}, TypeError, "got dict"),
        (np.full((300, 2), np.inf), ValueError, "'x0' contains infinity"),
        (["a"] * 5, ValueError, "by has 5 rows, but X has 300"),
        ([""] * 300, ValueError, "nothing to describe"),
        (make_table()["plan"][::-1], ValueError, "another order"),
    ],
)
def test_invalid_by(model, by, error, message):
    with pytest.raises(error, match=message):
        model.describe_clusters(make_table(), by=by)


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame, torch.tensor])
def test_sample_estimates_exact_description(monkeypatch, convert):
    X, _ = make_blobs([3000, 900, 40], 4, random_state=0)
    model = make_model().fit(convert(X))
    expected = model.describe_clusters(convert(X))
    monkeypatch.setattr(_description, "MAX_ROW_COUNT", 1000)
    actual = model.describe_clusters(convert(X))
    assert actual["size"] == expected["size"]
    for key in ("means", "other_means"):
        assert_allclose(np.sort(actual[key]), np.sort(expected[key]), atol=0.2)
    assert_array_equal(model.labels_[actual["typical_rows"]].T, [[0, 1, 2]] * 3)


def test_training_rows_are_described_by_labels():
    X, y = make_blobs([150, 50, 100], centers=[[0, 0], [2, 0], [9, 9]], random_state=0)
    model = make_model(evidence_roles={0: "label"}).fit(X, evidence=y)
    sizes = np.bincount(model.labels_).tolist()
    assert model.describe_clusters(X)["size"] == sizes
    predicted = np.bincount(model.predict(X)).tolist()
    assert model.describe_clusters(X[::-1])["size"] == predicted != sizes
    assert sorted(model.describe_clusters(X[y == 2])["size"]) == [0, 0, 100]


@pytest.mark.parametrize("middle_steps", [[], [TruncatedSVD(4, random_state=0)]])
def test_pipeline_uses_vectorizer_terms(middle_steps):
    rng, topics = np.random.default_rng(0), ["parcel", "refund", "login"]
    words = ["please", "today", "urgent", "thanks"]
    texts = [f"{topics[i]} {topics[i]} {rng.choice(words)}" for i in SEGMENTS]
    pipeline = make_pipeline(TfidfVectorizer(), *middle_steps, make_model()).fit(texts)
    features = describe_clusters(pipeline, texts)["features"]
    assert [features[label][0] for label in pipeline[-1].labels_[:3]] == topics


def test_pipeline_uses_original_units():
    table = make_table()[["income", "visits"]]
    pipeline = make_pipeline(StandardScaler(), make_model()).fit(table)
    row = pd.DataFrame(describe_clusters(pipeline, table)).loc[pipeline[-1].labels_[0]]
    assert row["features"][0] == "income"
    assert row["means"][0] == pytest.approx(table["income"][::3].mean())


def test_describe_clusters_validation(model):
    with pytest.raises(ValueError, match="2 names, but X has 9"):
        model.describe_clusters(make_table(), feature_names=["a", "b"])
    with pytest.raises(TypeError, match="got KMeans"):
        describe_clusters(KMeans(1).fit([[0]]), [[0]])


def test_display_shows_description(model):
    table = make_table()
    display = ClusterDescriptionDisplay.from_estimator(model, table, max_features=8)
    display.figure_.canvas.draw()
    assert_allclose(display.im_.get_array(), display.description["effect_sizes"])
    assert display.text_[model.labels_[0]][0].get_text() == "plan = max\n100% vs. 0%"
    plt.close(display.figure_)


def test_display_wraps_long_labels(model):
    values = np.where(SEGMENTS == 0, "No internet service", "Yes")
    by = pd.DataFrame({"online_security": values})
    display = ClusterDescriptionDisplay.from_estimator(model, make_table(), by=by)
    expected = "online_security\n= No internet service\n100% vs. 0%"
    assert display.text_[model.labels_[0]][0].get_text() == expected
    plt.close(display.figure_)
