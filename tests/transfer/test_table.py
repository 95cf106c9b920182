import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn import config_context
from sklearn.datasets import load_digits, make_blobs
from sklearn.preprocessing import scale

from sklearn_evitram.tables._encoder import (
    build_column_report,
    decode_table,
    encode_table,
    fit_table_encoder,
)
from sklearn_evitram.tables._scaling import CATEGORY_DISTANCE

ROW_COUNT = 120


def make_customers():
    rng = np.random.default_rng(0)
    segment = np.arange(ROW_COUNT) % 3
    return pd.DataFrame(
        {
            "income": rng.normal(30_000 + 20_000 * segment, 2000).round(2),
            "age": rng.integers(20, 30, ROW_COUNT) + 15 * segment,
            "plan": np.array(["basic", "plus", "max"])[segment],
            "is_active": segment > 0,
            "joined": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(rng.integers(900, size=ROW_COUNT), "D"),
        }
    )


def to_polars(table):
    return pl.DataFrame(table.to_dict("list"))


def fit_encode(X):
    return encode_table(fit_table_encoder(X, 0), X)[0]


@pytest.mark.parametrize("convert", [np.asarray, np.float32, sparse.csr_array])
def test_numeric_array_needs_no_encoder(convert):
    assert fit_table_encoder(convert(load_digits().data[:50]), 0) is None


def test_mixed_table_distances_match_scaled_one_hot_columns():
    table = make_customers()
    quantities = table[["income", "age"]].assign(joined=table["joined"].astype(int))
    indicators = pd.get_dummies(table[["plan", "is_active"]].astype(str))
    expected = np.c_[scale(quantities), indicators * CATEGORY_DISTANCE / np.sqrt(2)]
    weight = fit_table_encoder(table, 0)["scaling"]["column_weights"][-1]
    assert 0.5 <= weight < 0.7
    expected[:, 2] *= weight
    # Ties widen a quantity's scale by the chance that two rows differ.
    for index, name in enumerate(quantities):
        shares = table[name].value_counts(normalize=True)
        expected[:, index] *= np.sqrt(1 - shares @ shares)
    assert_allclose(pdist(fit_encode(table)), pdist(expected), atol=1e-5)


@pytest.mark.parametrize(
    "convert",
    [
        to_polars,
        lambda table: table.to_numpy(),
        lambda table: table.astype(str),
        lambda table: table.convert_dtypes(),
        lambda table: table.astype({"plan": "category"}),
        lambda table: table.assign(joined=table["joined"].dt.tz_localize("UTC")),
        lambda table: table.assign(joined=table["joined"].dt.date),
        lambda table: pl.read_csv(table.to_csv(index=False).encode()),
    ],
)
def test_encoding_is_container_invariant(convert):
    table = make_customers()
    table.loc[3, ["income", "plan", "joined"]] = None
    if convert is to_polars:
        table = table.dropna()
    expected = fit_encode(table)
    assert_allclose(fit_encode(convert(table)), expected, atol=1e-5)
    state = fit_table_encoder(table, 0)
    assert_allclose(encode_table(state, convert(table))[0], expected, atol=1e-5)


def test_encoding_ignores_transform_output_setting():
    expected = fit_encode(make_customers())
    with config_context(transform_output="polars"):
        assert_array_equal(fit_encode(make_customers()), expected)


def test_uninformative_columns_are_ignored():
    table, rows = make_customers(), np.arange(ROW_COUNT)
    extra = table.assign(
        row=rows + 1000,
        customer_id=rows**3,
        email=[f"user{row}@example.com" for row in rows],
        note=[f"called about invoice number {row}" for row in rows],
        country="NZ",
        unused=None,
    )
    state = fit_table_encoder(extra, 0)
    assert_array_equal(encode_table(state, extra)[0], fit_encode(table))
    report = build_column_report(state, extra.columns)
    assert report["kind"] == [
        *["numeric", "numeric", "categorical", "boolean", "datetime"],
        *["identifier"] * 3,
        *["free text", "constant", "empty"],
    ]
    assert report["encoding"][5:] == ["ignored"] * 6


def test_independent_categories_get_low_weight():
    rng = np.random.default_rng(0)
    segment = rng.integers(2, size=2000)
    table = pd.DataFrame(
        {
            "size": rng.normal(4 * segment),
            "region": rng.choice(["north", "south", "west"], 2000),
            "plan": np.where(segment, "plus", "basic"),
        }
    )
    for X, expected in [(table, [1, 0.04, 1]), (table[["size", "region"]], [1, 1])]:
        report = build_column_report(fit_table_encoder(X, 0), X.columns)
        assert_allclose(report["weight"], expected, atol=0.05)


@pytest.mark.parametrize(("count", "distance"), [(1, 0.4), (8, 0.8), (30, 2**0.5)])
def test_category_distance_grows_with_column_count(count, distance):
    rng = np.random.default_rng(0)
    codes = np.tile(np.arange(300)[:, None] % 3, count)
    codes[3:] = np.where(rng.random((297, count)) < 0.2, 0, codes[3:])
    table = pd.DataFrame(codes).astype("category")
    assert_allclose(pdist(fit_encode(table)[:3]), distance * count**0.5, rtol=1e-4)


def test_numeric_object_array_keeps_units():
    table = make_customers()[["income", "age"]]
    assert_array_equal(fit_encode(table.astype({"age": str}).to_numpy()), table)


def test_nullable_boolean_in_numeric_frame_is_imputed():
    table = pl.DataFrame({"size": [1.0, 1.0, 9.0], "flag": [True, None, False]})
    matrix = fit_encode(table)
    assert_allclose(matrix[1], matrix[0], atol=1e-6)


def test_table_without_usable_column_raises():
    table = pd.DataFrame({"text": [f"this is ticket {i} today" for i in range(30)]})
    with pytest.raises(ValueError, match=r"'text': 'free text'.*TfidfVectorizer"):
        fit_table_encoder(table, 0)


def test_outlier_does_not_set_scale():
    table = make_customers()
    table.loc[0, "income"] = 1e12
    assert fit_encode(table)[1:, 0].std() > 0.8


@pytest.mark.parametrize("convert", [pd.DataFrame, to_polars])
def test_decode_table_round_trip(convert):
    table = make_customers().assign(country="NZ")
    table["tenure"] = table["joined"].max() - table["joined"]
    X = convert(table)
    state = fit_table_encoder(X, 0)
    decoded = decode_table(state, encode_table(state, X)[0])
    assert type(decoded) is type(X)
    assert list(decoded.columns) == list(table.columns)
    for name in ("plan", "is_active", "country"):
        assert list(decoded[name]) == list(table[name])
    assert_allclose(decoded["income"], table["income"], rtol=1e-5)
    for name in ("joined", "tenure"):
        error = decoded[name].to_numpy() - table[name].to_numpy()
        assert abs(error).max() < np.timedelta64(1, "m")


def test_wide_encoding_is_projected():
    rng = np.random.default_rng(0)
    codes = rng.integers(60, size=900).astype(str)
    table = pd.DataFrame({name: np.char.add(name, codes) for name in "abcde"})
    state = fit_table_encoder(table, 0)
    matrix = encode_table(state, table)[0]
    assert matrix.shape == (900, 64)
    assert_array_equal(decode_table(state, matrix), table)


def test_unseen_category_and_missing_values_at_predict():
    table = make_customers()
    state = fit_table_encoder(table, 0)
    new = table[:3].assign(plan=["gold", None, " MAX"], income=[30_000, 50_000, None])
    matrix = encode_table(state, new)[0]
    assert_array_equal(matrix[0, -3:], 0)
    decoded = decode_table(state, matrix)
    assert list(decoded["plan"][1:]) == ["plus", "max"]
    assert abs(decoded["income"][2] - 70_000) < 4000


@pytest.mark.parametrize("offset", [0, 1.7e9])
@pytest.mark.parametrize("is_masked", [False, True])
def test_imputation_recovers_cluster_means(offset, is_masked):
    X = make_blobs(600, 12, centers=6, random_state=0)[0] + offset
    is_missing = np.random.default_rng(0).random(X.shape) < 0.1
    incomplete = np.where(is_missing, np.nan, X)
    matrix = fit_encode(np.ma.masked_array(X, is_missing) if is_masked else incomplete)
    assert np.isnan(incomplete).sum() == is_missing.sum()
    assert_array_equal(matrix[~is_missing], X[~is_missing])
    # The noise has standard deviation 1, and the column means have an error of 5.
    assert np.std((matrix - X)[is_missing]) < 1.2


def read_modified_csv(modify):
    return pd.read_csv(io.StringIO(modify(make_customers().to_csv(index=False))))


@pytest.mark.parametrize(
    "modify",
    [
        lambda text: text + ",,,,\n" * 40,
        lambda text: text.replace(",", " , "),
        lambda text: text.replace("plus", "Plus\u00a0", 7),
        lambda text: text.replace("True", "TRUE", 7),
    ],
)
def test_csv_variants_match_clean_file(modify):
    matrix = fit_encode(read_modified_csv(modify))
    assert_allclose(matrix[:ROW_COUNT], fit_encode(make_customers()), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "convert", "message"),
    [
        ("income", lambda values: values.map("{:,}".format), "'income'.*thousands"),
        ("income", lambda values: values.map("${}".format), "'income'.*plain number"),
        ("age", lambda values: values.map("{} years".format), "'age'.*plain number"),
        ("age", lambda values: values.where(values > 22, "unknown"), "'unknown'"),
        ("joined", lambda values: values.dt.strftime("%d/%m/%Y"), "to_datetime"),
        ("income", lambda values: values * np.inf, "'income'.*infinity"),
    ],
)
def test_ambiguous_column_raises(name, convert, message):
    table = make_customers()
    with pytest.raises(ValueError, match=message):
        fit_encode(table.assign(**{name: convert(table[name])}))


def test_wrong_delimiter_raises():
    with pytest.raises(ValueError, match="sep=';'"):
        fit_encode(read_modified_csv(lambda text: text.replace(",", ";")))
