"""The conversions of `prepare_data`, on small files in the sources' formats."""

import gzip
import io
import json
import tarfile
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.utils import Bunch

from benchmarks import suite
from benchmarks.data import download, natural_sets, suite_sets, tables
from benchmarks.prepare_data import prepare_sets

PENGUINS = b"""species,island,bill_length_mm,body_mass_g,sex,year
Gentoo,Biscoe,50,5000,male,2008
Adelie,Dream,NA,NA,NA,2007
Adelie,Dream,40,3000,NA,2007
"""


@pytest.fixture(autouse=True)
def remote_files(tmp_path, monkeypatch):
    """Replace the network with a dict from the end of a URL to its content."""
    files = {}

    def open_url(url, timeout):
        for suffix, content in files.items():
            if url.endswith(suffix):
                return io.BytesIO(content)
        raise OSError(f"not found: {url}")

    def embed_texts(texts):
        return np.array([[len(text)] for text in texts])

    monkeypatch.setenv("SCIKIT_LEARN_DATA", str(tmp_path / "cache"))
    monkeypatch.setattr(download, "urlopen", open_url)
    monkeypatch.setattr(natural_sets, "embed_texts", embed_texts)
    monkeypatch.setattr(suite_sets, "embed_texts", embed_texts)
    return files


def build_problem(name, data_dir):
    assert prepare_sets(data_dir, [name]) == []
    return suite.load(name, data_dir)


def mock_openml(monkeypatch, X, y):
    result = np.array(X), np.array(y, dtype=object)
    monkeypatch.setattr(suite_sets, "fetch_openml", lambda *args, **kwargs: result)


def test_usps(tmp_path, monkeypatch):
    mock_openml(monkeypatch, [[-1.0], [0], [1]], ["10", "1", "5"])
    problem = build_problem("usps", tmp_path)
    assert_array_equal(problem.X.ravel(), [0, 0.5, 1])
    assert_array_equal(problem.y, [9, 0, 4])
    assert_array_equal(problem.sources, [[0, 1], [0, 0], [1, 0]])


def test_mice_protein(tmp_path, monkeypatch):
    mock_openml(monkeypatch, [[1], [np.nan], [3]], ["t-CS-m", "c-SC-m", "c-CS-s"])
    problem = build_problem("mice_protein", tmp_path)
    assert_array_equal(problem.X.ravel(), [-1, 0, 1])
    assert_array_equal(
        problem.evidence[["genotype", "treatment", "behavior"]], np.eye(3)[[0, 2, 1]]
    )


def test_cifar10(tmp_path, monkeypatch):
    mock_openml(monkeypatch, [np.repeat([1, 2, 3], 1024)] * 2, ["0", "3"])
    monkeypatch.setattr(suite_sets, "embed_images", lambda X: X.mean(axis=(2, 3)))
    problem = build_problem("cifar10", tmp_path)
    assert_array_equal(problem.X, [[1, 2, 3]] * 2)
    assert problem.source_names == ["real3", "real4", "real5"]


def test_newsgroups(tmp_path, monkeypatch):
    posts = Bunch(data=["a", "bb", "ccc"], target=np.array([1, 5, 7]))
    monkeypatch.setattr(suite_sets, "fetch_20newsgroups", lambda **kwargs: posts)
    assert_array_equal(build_problem("newsgroups", tmp_path).coarse.ravel(), [0, 0, 1])


def test_reuters_keeps_single_topic_stories(tmp_path, monkeypatch):
    topics = np.eye(11)[[1, 10, 0, 2]]
    topics[3, 3] = 1
    stories = Bunch(
        data=sparse.csr_array([[3.0, 4], [0, 2], [1, 1], [1, 1]]),
        target=sparse.csr_array(topics),
        target_names=np.array(["CCAT", *suite_sets.RCV1_TOPICS]),
    )
    monkeypatch.setattr(suite_sets, "fetch_rcv1", lambda: stories)
    problem = build_problem("reuters", tmp_path)
    assert_allclose(problem.X, [[0.8, 0.6], [1, 0]], atol=1e-3)
    assert_array_equal(problem.y, [0, 9])


def test_failed_set_is_reported_and_built_on_next_run(tmp_path, remote_files):
    remote_files["penguins.csv"] = PENGUINS
    assert prepare_sets(tmp_path, ["hwu64", "penguins"]) == ["hwu64"]
    with pytest.raises(SystemExit, match="only"):
        suite.load("hwu64", tmp_path)
    remote_files.clear()
    remote_files["seq.in"] = b"wake me\nno alarm\nrain\n"
    remote_files["label"] = b"alarm_set\nalarm_remove\nweather_query\n"
    assert prepare_sets(tmp_path, ["hwu64", "penguins", "penguins_table"]) == []
    assert_array_equal(suite.load("hwu64", tmp_path).sources.ravel(), [0, 0, 1])
    penguins = suite.load("penguins", tmp_path)
    assert_array_equal(penguins.X, [[1, 1], [-1, -1]])
    assert_array_equal(penguins.evidence["sex"], [0, -1])
    assert len(pd.read_csv(tmp_path / "penguins.csv.xz")) == 3


def test_anuran(tmp_path, remote_files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        text = "MFCCs_ 1,Family,Genus,Species,RecordID\n1,F,G,b,7\n0.5,F,G,a,3\n"
        archive.writestr("Frogs_MFCCs.csv", text)
    remote_files[".zip"] = buffer.getvalue()
    problem = build_problem("anuran", tmp_path)
    assert_array_equal(problem.X, [[1], [0.5]])
    assert_array_equal(problem.sources, [[0, 1], [0, 0]])


def test_clinc150(tmp_path, remote_files):
    splits = {
        "train": [["x", "yes"]],
        "val": [],
        "test": [["ok", "yes"]] * 20 + [["fee", "apr"]],
        "oos_test": [["?", "oos"]],
    }
    remote_files["data_full.json"] = json.dumps(splits).encode()
    remote_files["domains.json"] = b'{"meta": ["yes"], "cards": ["apr"]}'
    problem = build_problem("clinc150", tmp_path)
    assert_array_equal(problem.X.ravel(), [2] * 15 + [3])
    assert_array_equal(problem.sources.ravel(), [1] * 15 + [0])


def test_reuters21578(tmp_path, remote_files, monkeypatch):
    sgml = "".join(
        f'<REUTERS TOPICS="YES"><DATE>1</DATE><TOPICS>{topics}</TOPICS>\n'
        f"<PLACES>{places}</PLACES><ORGS></ORGS><TEXT><TITLE>&lt;ACME></TITLE>"
        f"<DATELINE>x</DATELINE><BODY>café\n{word}</BODY></TEXT></REUTERS>\n"
        for topics, places, word in [
            ("<D>earn</D>", "<D>uk</D>", "profit"),
            ("<D>acq</D>", "", "merger"),
            ("<D>acq</D><D>earn</D>", "<D>uk</D>", "stake"),
        ]
    ).encode("latin-1")
    buffer, member = io.BytesIO(), tarfile.TarInfo("reut2-000.sgm")
    member.size = len(sgml)
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        archive.addfile(member, io.BytesIO(sgml))
    remote_files[".tar.gz"] = buffer.getvalue()
    monkeypatch.setattr(natural_sets, "REUTERS_COMPONENT_COUNT", 2)
    assert_array_equal(build_problem("reuters21578", tmp_path).sources, [[0], [-1]])
    prepare_sets(tmp_path, ["reuters21578_table"])
    story = pd.read_json(tmp_path / "reuters21578.jsonl.xz", lines=True).iloc[2]
    assert story.tolist() == ["<ACME>", "café\nstake", ["acq", "earn"], ["uk"], []]


@pytest.mark.parametrize(
    "dates", [("01/02/00", "07/08/99"), ("2000-02-01", "1999-08-07")]
)
def test_football_keeps_complete_seasons(dates, remote_files, monkeypatch):
    header = "Date,HomeTeam,AwayTeam,FTHG,FTAG,FTR\n"
    first, second = f"{dates[0]},A,B,3,1,H\n", f"{dates[1]},B,A,0,0,D\n"
    remote_files["season-9900.csv"] = (header + first + second).encode()
    remote_files["season-0001.csv"] = (header + first).encode()
    monkeypatch.setattr(tables, "LEAGUES", ["serie-a"])
    monkeypatch.setattr(tables, "SEASON_START_YEARS", [1999, 2000])
    assert tables.build_football_table().to_csv(index=False).splitlines() == [
        "league,season,date,home,away,home_goals,away_goals",
        "serie-a,1999-00,1999-08-07,B,A,0,0",
        "serie-a,1999-00,2000-02-01,A,B,3,1",
    ]


def test_clustering_battery(remote_files):
    remote_files[".data.gz"] = gzip.compress(b"1 2\n3 4\n")
    remote_files[".labels0.gz"] = gzip.compress(b"0\n1\n")
    arrays = tables.build_clustering_battery()
    assert len(arrays) == 2 * 73
    assert_array_equal(arrays["uci_wine/y"], [-1, 0])
