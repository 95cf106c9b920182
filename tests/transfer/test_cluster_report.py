"""`ClusterReport` and its map."""

import io
import re

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.cluster import DBSCAN
from sklearn.datasets import load_digits, make_blobs
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from sklearn_evitram import ClusterReport, EvidenceTransferClusterer
from sklearn_evitram._utils.cluster_map import assign_colors, compute_map

X, y = make_blobs([150, 100, 50], 4, random_state=0)
MARKUP = "</script><img src=\"x\" onerror='f()'> & \u00e9\u8d26"


def make_model(n_clusters=3, **params):
    return EvidenceTransferClusterer(n_clusters, max_steps=30, random_state=0, **params)


def parse_page(report):
    return BeautifulSoup(report.html(), "html.parser")


@pytest.fixture(scope="module")
def model():
    evidence = pd.DataFrame({MARKUP: np.where(y == 0, MARKUP, "b"), "id": X[:, 0] % 1})
    return make_model().fit(X, evidence=evidence)


def test_page_shows_clusters_and_evidence(model):
    report = ClusterReport(model, X)
    page, description = parse_page(report), model.describe_clusters(X)
    assert report.description == description
    items = page.select("details")
    assert [item["data-size"] for item in items] == ["150", "100", "50"]
    for item in items:
        cluster = int(item["data-cluster"])
        assert item.select_one(".name").text == description["summary"][cluster]
        stability = model.cluster_stability_[cluster]
        assert item.summary.select(".meter")[1].text == f"{stability:.2f}"
        path = page.select_one(f'path[data-cluster="{cluster}"]')
        assert path["d"].count("M") == description["size"][cluster]
        row, column = description["typical_rows"][cluster][0], item.select("td")[0].text
        cells = item.select("table")[1].select("td")
        assert int(cells[0].text) == row
        assert float(cells[1].text) == pytest.approx(X[row, int(column[1:])], rel=0.01)
    for reason in model.evidence_report_["reason"]:
        assert reason in page.select_one(".sources").text


def test_labels_are_shown_in_list():
    names = np.array(["known", None, None])[y]
    model = make_model(evidence_roles={0: "label"}).fit(X, evidence=names)
    tags = parse_page(ClusterReport(model, X)).select(".name > *")
    assert [tag.text for tag in tags] == ["known", "new", "new"]


def test_outcome_is_shown_in_list():
    outcome = pd.Series(
        np.where(np.arange(300) % (y + 3) == 0, "yes", "no"), name="left"
    )
    model = make_model(evidence_roles={"left": "outcome"}).fit(X, evidence=outcome)
    for item in parse_page(ClusterReport(model, X)).select("details"):
        rate = np.mean(outcome[model.labels_ == int(item["data-cluster"])] == "yes")
        name, shown = item.select_one(".outcome").text.split(": ")
        assert name == "left = yes"
        assert float(shown[:-1]) == pytest.approx(100 * rate, abs=0.51)


@pytest.mark.parametrize(
    "by", [[MARKUP] * 300, pd.DataFrame({MARKUP: np.where(y, MARKUP, "a")})]
)
def test_user_text_stays_text(model, by):
    report = ClusterReport(model, X, by=by, title=MARKUP)
    page = parse_page(report)
    assert page.h1.text == page.title.text == MARKUP
    assert MARKUP in page.select_one(".body").text
    assert len(page.select("script")) == 1
    assert not page.select("img, link, [src], [href], [onerror]")
    assert not re.search(r"https?:|url\(|@import", report.html())
    (frame,) = BeautifulSoup(report._repr_html_(), "html.parser")
    assert frame["srcdoc"] == report.html()


def test_write_html(model, tmp_path):
    report, buffer = ClusterReport(model, X, title="\u8d26"), io.StringIO()
    report.write_html(tmp_path / "clusters.html")
    report.write_html(buffer)
    assert (
        (tmp_path / "clusters.html").read_text() == buffer.getvalue() == report.html()
    )


def test_page_size_is_bounded(model):
    rows = np.arange(30_000) % 300
    texts = [f"topic{label} " + "long word " * 500 for label in y]
    report = ClusterReport(model, X[rows], by=np.array(texts, object)[rows])
    assert sum(report.description["size"]) == 30_000
    assert "evidence are those of the training rows" in report.html()
    assert len(report.html()) < 100_000


@pytest.mark.parametrize(
    ("params", "data"),
    [
        ({"n_clusters": 1}, X),
        ({}, X[:, :1]),
        ({}, sparse.csr_array(X)),
        ({"n_clusters": "auto", "assign_labels": DBSCAN(0.3)}, X),
        ({}, pd.DataFrame({"x": X[:, 0], "day": pd.to_datetime(y, unit="D")})),
    ],
)
def test_every_row_is_on_map(params, data):
    model = make_model(**params).fit(data)
    for count in (300, 2, 1):
        page = parse_page(ClusterReport(model, data[:count]))
        assert sum(path["d"].count("M") for path in page.select("path")) == count
        assert len(page.select("details")) == model.n_clusters_


def test_report_of_pipeline():
    texts = 10 * ["late parcel", "lost parcel", "wrong password", "new password"]
    pipeline = make_pipeline(TfidfVectorizer(), make_model(2)).fit(texts)
    page = parse_page(ClusterReport(pipeline, texts, by=texts))
    assert {quote.text for quote in page.select("blockquote")} == set(texts)


def test_map_separates_digits_without_labels():
    images, digits = load_digits(return_X_y=True)
    points = compute_map(images)
    assert cross_val_score(KNeighborsClassifier(), points, digits).mean() > 0.92
    assert_array_equal(compute_map(images), points)


def test_map_spreads_equal_rows():
    points = compute_map(np.eye(3)[y], y)
    assert pdist(points).min() > np.ptp(points) / 500


def test_adjacent_clusters_have_different_colors():
    anchors = np.indices((12, 12)).reshape(2, -1).T.astype(float)
    colors = np.array(assign_colors(anchors))
    assert min(pdist(anchors[colors == color]).min() for color in set(colors)) > 2
