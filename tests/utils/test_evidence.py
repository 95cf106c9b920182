import datetime
import io
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

from sklearn_evitram._persistence import _migrate_source
from sklearn_evitram._utils.categories import encode_categories
from sklearn_evitram._utils.evidence import encode_sources, fit_sources

ONE_HOT = [[1, 0], [0, 1], [0, 0], [1, 0]]


def fit_dense_tables(evidence, X=None, n_rows=4, soft=None):
    return [t.toarray() for t in fit_sources(evidence, X, n_rows, soft)[1]]


@pytest.mark.parametrize(
    "evidence",
    [
        [5, 2, -1, 5],
        [1, -1, None, 1],
        ["b", "a", "", "b"],
        ["b", "a", np.nan, "b"],
        ["b", "a", "  ", "b"],
        [True, False, None, True],
        np.array([2.0, 0.0, np.nan, 2.0]),
        np.array([[5], [2], [-1], [5]]),
        pd.Series([2**60 + 1, 2**60, pd.NA, 2**60 + 1], dtype="Int64"),
        pd.Series(["b", "a", pd.NA, "b"], dtype="string"),
        pd.Series(["b", "B", None, "b"], dtype="category"),
        pd.Categorical(["b", "B", None, "b"]),
        pd.Series(pd.to_datetime(["2020-01-02", "2020-01-01", None, "2020-01-02"])),
        pd.DataFrame({"a": [True, False, pd.NA, True]}, dtype="boolean"),
        np.ma.masked_array([5, 2, 5, 5], [0, 0, 1, 0]),
        np.ma.masked_array([["b"], ["a"], ["c"], ["b"]], [0, 0, 1, 0]),
        list(np.ma.masked_array([5, 2, 5, 5], [0, 0, 1, 0])),
        np.array([2.0, 0.0, np.nan, 2.0]).astype(str),
        np.array([2, 0, None, 2]).astype(str),
        np.array(["b", "a", pd.NA, "b"]).astype(str),
        pd.Series(["b", "a", "nan", "b"], dtype="category"),
        np.array(["2020-01-02", "2020-01-01", "NaT", "2020-01-02"], "M8[ns]"),
        pd.array([2**60 + 1, 2**60, None, 2**60 + 1]),
        ["1.1", "1.10", None, "1.1"],
        pd.Series([(1, 2), (2, 1), None, (1, 2)]),
        pl.Series(["b", "a", None, "b"]),
        pl.DataFrame({"a": [7, 3, None, 7]}),
        pl.Series(["b", "B", None, "b"], dtype=pl.Categorical),
    ],
)
def test_fit_sources_container_invariance(evidence):
    (source,), (table,) = fit_sources(evidence, None, 4)
    assert_array_equal(table.toarray(), ONE_HOT)
    assert source["n_known"] == 3


@pytest.mark.parametrize(
    ("evidence", "message"),
    [
        (["a", "b", "None", "a"], "evidence.*'None'.*cast to text"),
        ([np.inf, 1, 2, 3], "value inf"),
        ({"a": [0, 1, 0, 1]}, "not a dict or list of sources"),
        ([np.arange(4), np.arange(4)], "not a dict or list of sources"),
        ([np.arange(4)] * 4, "not a dict or list of sources"),
        ([0, 1, 0], "3 rows but X has 4"),
        (np.zeros((2, 4)), "2 rows but X has 4"),
        (np.zeros((4, 1, 1)), "1-D or 2-D"),
        ("column", "1-D or 2-D"),
        (["Red", "red ", "blue", "blue"], r"\['Red', 'red '\]"),
        (["caf\u00e9", "cafe\u0301", "a", "a"], "differ only in"),
        ([1, "1", 2, 2], "differ only in"),
        (pd.Series([0, 1, 0, 1], index=[3, 2, 1, 0]), r"evidence.loc\[X.index\]"),
    ],
)
def test_fit_sources_invalid_evidence(evidence, message):
    with pytest.raises(ValueError, match=message):
        fit_dense_tables(evidence, pd.DataFrame({"x": range(4)}))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_encode_sources_matches_columns_by_name(frame):
    sources, _ = fit_sources(frame({"a": ["x", "y"], "b": [1, 2]}), None, 2)
    a, b = encode_sources(frame({"b": [2, 9], "a": ["x", "x"]}), None, 2, sources)
    assert_array_equal(a.toarray(), [[1, 0], [1, 0]])
    assert_array_equal(b.toarray(), [[0, 1], [0, 0]])
    with pytest.raises(ValueError, match=r"fit saw \['a', 'b'\]"):
        encode_sources(frame({"a": ["x", "y"], "c": [1, 2]}), None, 2, sources)


def test_soft_source_probabilities():
    evidence = pd.DataFrame(
        {
            "p": [0.2, np.nan],
            "q": [0.6, np.nan],
            "kind": ["a", "b"],
            "s": [-1.0, 3.0],
            "t": [2.0, 0.0],
            "single": [0.3, 1.0],
        }
    )
    soft = {"model": ["p", "q"], "scores": ["s", "t"], "one": "single"}
    model, _, scores, one = fit_dense_tables(evidence, n_rows=2, soft=soft)
    assert_allclose(model, [[0.25, 0.75], [0, 0]])
    assert_allclose(scores, softmax([[-1, 2], [3, 0]], axis=1), rtol=1e-6)
    assert_allclose(one, [[0.7, 0.3], [0, 1]])


@pytest.mark.parametrize(
    ("soft", "message"),
    [(["p", "z"], "names the column 'z'"), (["p", "q"], "partly missing in row 1")],
)
def test_soft_source_validation(soft, message):
    evidence = pd.DataFrame({"p": [0.2, 0.1], "q": [0.8, np.nan]})
    with pytest.raises(ValueError, match=message):
        fit_dense_tables(evidence, n_rows=2, soft=soft)


CLEAN = "shelf,code\ntoys,1\nbooks,2\n,\ntoys,1\n"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",\n", "N/A,#N/A\n"),
        CLEAN.replace(",\n", " , \n"),
        CLEAN.replace(",\n", " ,-1\n"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("1", "1.0", 1),
        CLEAN.replace("1", "01", 1),
        CLEAN + "\n\n",
    ],
)
def test_csv_variants_match_clean_file(text):
    evidence = pd.read_csv(io.BytesIO(text.encode()))
    assert_array_equal(fit_dense_tables(evidence), [ONE_HOT, ONE_HOT])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("toys", "Toys", 1), "letter case"),
        (CLEAN.replace("toys", "toys\u00a0", 1), "surrounding spaces"),
        (CLEAN.replace(",\n", ", \n").replace("1", "1.0", 1), "differ only in"),
        (CLEAN.replace(",\n", ", \n").replace("1", "-1"), "-1.*as text"),
        (CLEAN + ",\n", "5 rows but X has 4"),
        (CLEAN.replace(",", ";"), "sep=';'"),
        (CLEAN.replace(",", "\t").replace("\n\t\n", "\nx\t3\n"), r"sep='\\t'"),
    ],
)
def test_ambiguous_csv_raises(text, message):
    with pytest.raises(ValueError, match=message):
        fit_dense_tables(pd.read_csv(io.StringIO(text)))


def test_excel_matches_clean_file(tmp_path):
    pd.read_csv(io.StringIO(CLEAN)).to_excel(tmp_path / "e.xlsx", index=False)
    assert_array_equal(
        fit_dense_tables(pd.read_excel(tmp_path / "e.xlsx")), [ONE_HOT] * 2
    )


@pytest.mark.parametrize(("role", "width"), [("auto", 1000), ("must_link", 5000)])
def test_category_limit_depends_on_role(role, width):
    values = np.r_[np.arange(5000), np.full(50, 4999)]
    (source,), (table,) = fit_sources(values, None, len(values), roles={0: role})
    assert table.shape == (5050, width)
    assert 4999 in source["categories"]
    assert source["n_known"] == 5050


DATES = pd.Series(pd.to_datetime(["2020-01-02", "2020-01-01", None, "2020-01-02"]))
DATE_CONTAINERS = [
    DATES,
    DATES.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
    DATES.to_numpy("M8[ns]"),
    DATES.to_numpy("M8[D]"),
    list(DATES.to_numpy("M8[ns]")),
    pl.Series(DATES.to_numpy("M8[D]")),
    pl.Series(DATES.to_numpy("M8[ns]")),
    DATES.to_numpy("M8[s]").astype(str),
    [datetime.date(2020, 1, day) if day else None for day in (2, 1, 0, 2)],
]
DURATIONS = (DATES - pd.Timestamp("2019-12-31 23:59")).astype("m8[ns]")


@pytest.mark.parametrize(
    "containers",
    [
        DATE_CONTAINERS,
        [DURATIONS, DURATIONS.to_numpy(), pl.Series(DURATIONS.to_numpy())],
    ],
)
def test_encode_sources_matches_dates_across_containers(containers):
    for fitted in containers:
        sources, _ = fit_sources(fitted, None, 4)
        for evidence in containers:
            (table,) = encode_sources(evidence, None, 4, sources)
            assert_array_equal(table.toarray(), ONE_HOT)


def test_encode_categories_keep_minus_one():
    codes, categories = encode_categories([-1, 0, None], name="y", keep_minus_one=True)
    assert_array_equal(codes, [0, 1, -1])
    assert categories == [-1, 0]


@pytest.mark.parametrize("convert", [np.asarray, pl.Series, lambda v: v.astype(str)])
def test_continuous_source_interpolates_values(convert):
    values = np.random.default_rng(0).lognormal(size=200)
    values[:2] = np.nan, -1
    (source,), (table,) = fit_sources(convert(values), None, 200)
    assert (source["kind"], source["n_known"]) == ("continuous", 198)
    assert table.dtype == np.float32
    assert_allclose(table.sum(axis=1), np.arange(200) > 1, atol=1e-6)
    assert_allclose((table @ source["categories"])[2:], values[2:], rtol=1e-5)
    (table,) = encode_sources([1e6, -1, None], None, 3, [source])
    assert_allclose(table @ source["categories"], [np.nanmax(values), 0, 0])


def test_continuous_source_keeps_minus_one_among_negative_values():
    assert_array_equal(fit_dense_tables([-2.5, -1, 0.5, 3]), [np.eye(4)])
    assert_array_equal(fit_dense_tables([0.5] * 4), [np.ones((4, 1))])


@pytest.mark.parametrize("row_count", [300, 3000, 100_000])
def test_integer_measurements_and_codes(row_count):
    rng = np.random.default_rng(0)
    codes = rng.choice(10**6, 100, replace=False)
    evidence = pd.DataFrame(
        {
            "depth": rng.lognormal(8, 0.6, row_count).round(),
            "price": 100 * rng.lognormal(7, 0.6, row_count).round(),
            "balance": rng.normal(300, 600, row_count).clip(0).round(),
            "claim": rng.lognormal(6, 1, row_count).clip(max=500).round(),
            "age": rng.normal(45, 12, row_count).round(),
            "batch": rng.integers(60, size=row_count),
            "barcode": rng.choice(codes, row_count),
            "product": codes[rng.zipf(1.5, row_count) % 100],
            "rank": rng.geometric(0.2, row_count).clip(max=40),
            "identifier": np.arange(row_count),
            "pair": np.arange(row_count) // 2,
        }
    )
    kinds = [s["kind"] for s in fit_sources(evidence, None, row_count)[0]]
    assert kinds == 5 * ["continuous"] + 6 * ["categorical"]
    sources, _ = fit_sources(evidence, None, row_count, roles={"depth": "must_link"})
    assert sources[0]["kind"] == "categorical"


TAGS = [["b", "a"], ["a"], [], ["c", "a", "c"]]


@pytest.mark.parametrize(
    "evidence",
    [
        TAGS,
        [set(cell) for cell in TAGS],
        [tuple(cell) for cell in TAGS],
        pd.Series([np.array(cell) for cell in TAGS]),
        pd.DataFrame({"tags": [["a", "b"], "a", np.nan, ["a", "c", None]]}),
        pl.DataFrame({"tags": TAGS}),
    ],
)
def test_multilabel_source(evidence):
    (source,), (table,) = fit_sources(evidence, None, 4)
    assert (source["kind"], source["categories"]) == ("multilabel", ["b", "a", "c"])
    expected = [[0.5, 0.5, 0], [0, 1, 0], [0, 0, 0], [0, 0.5, 0.5]]
    assert_array_equal(table.toarray(), expected)
    (table,) = encode_sources([["c", "unseen"]], None, 1, [source])
    assert_array_equal(table.toarray(), [[0, 0, 1]])


ROLE_TABLE = pd.DataFrame({"batch": ["x", "y"], "pair": [1, 1], "age": [0.5, 0.7]})


def test_roles_at_predict():
    roles = {"batch": "nuisance", 1: "must_link"}
    sources, _ = fit_sources(ROLE_TABLE, None, 2, roles=roles)
    assert [s["role"] for s in sources] == ["nuisance", "must_link", "auto"]
    evidence = pd.DataFrame({"batch": ["z", "y", None], "age": 0.5})
    for container in (evidence, evidence.to_numpy()):
        batch, pair, _ = encode_sources(container, None, 3, sources)
        assert_array_equal(batch.toarray(), [[0, 0, 1], [0, 1, 0], [0, 0, 0]])
        assert_array_equal(pair.toarray(), np.zeros((3, 1)))
    assert sources[0]["categories"] == ["x", "y"]


@pytest.mark.parametrize(
    ("roles", "error", "message"),
    [
        ("label", TypeError, "must be a dict"),
        ({"batch": "labels"}, ValueError, "must be one of.*got 'labels'"),
        ({"Batch": "label"}, ValueError, "names the column 'Batch'"),
        ({"age": "label"}, ValueError, "'age'.*continuous"),
        ({"batch": "label", 0: "nuisance"}, ValueError, "two roles"),
    ],
)
def test_role_validation(roles, error, message):
    with pytest.raises(error, match=message):
        fit_sources(ROLE_TABLE, None, 2, roles=roles)


@pytest.mark.parametrize(
    ("categories", "evidence", "expected"),
    [
        (["2020-01-02 00:00:00", "2020-01-01 00:00:00"], DATES, ONE_HOT),
        ([1577923200 * 10**9, 1577836800 * 10**9], DATES.to_numpy("M8[ns]"), ONE_HOT),
        (["1 days 00:01:00", "0 days 00:01:00"], DURATIONS, ONE_HOT),
        (["None", "nan"], ["None", "nan", None, "None"], ONE_HOT),
        (None, [0, 1, np.nan, 0], ONE_HOT),
    ],
)
def test_migrate_source(categories, evidence, expected):
    record = SimpleNamespace(
        name="a", columns=[0], categories=categories, holds_scores=False, n_known=3
    )
    (table,) = encode_sources(evidence, None, 4, [_migrate_source(record)])
    assert_array_equal(table.toarray(), expected)
