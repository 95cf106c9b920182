"""The encoding of a DataFrame does not depend on how its values are written."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist
from sklearn.base import BaseEstimator
from sklearn.datasets import load_digits, load_wine
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score

from sklearn_evitram import EvidenceTransferClusterer
from sklearn_evitram.tables import (
    build_column_report,
    convert_input,
    decode_table,
    fit_input,
)

SEGMENTS = np.arange(300) % 3
LEVELS = ["low", "medium", "high"]


def encode_frame(X):
    return fit_input(BaseEstimator(), X, 0)[1]


def get_report(X):
    state, _ = fit_input(BaseEstimator(), X, 0)
    return pd.DataFrame(build_column_report(state, X.columns)).set_index("column")


def make_table(**columns):
    rng = np.random.default_rng(0)
    age, tenure = rng.normal(25 + 20 * SEGMENTS, 3), rng.normal(2 + 5 * SEGMENTS)
    return pd.DataFrame({"age": age, "tenure": tenure, **columns})


@pytest.mark.parametrize("load", [load_wine, load_digits])
def test_encoding_is_unit_invariant(load):
    X = load(as_frame=True).data[:300]
    rng = np.random.default_rng(0)
    factors, offsets = 10 ** rng.uniform(-3, 3, (2, X.shape[1]))
    assert_allclose(encode_frame(X * factors + offsets), encode_frame(X), atol=1e-4)


def test_pixel_frame_keeps_layout_and_distances():
    X = load_digits(as_frame=True).data[:300]
    matrix = encode_frame(X)
    assert matrix.shape == X.shape
    assert np.corrcoef(pdist(matrix), pdist(X))[0, 1] > 0.95


@pytest.mark.parametrize(("width", "row_step"), [(2, 1), (30, 1), (30, 4)])
def test_principal_components_keep_their_variances(width, row_step):
    components = PCA(width).fit_transform(load_digits().data)[::row_step]
    assert_array_equal(encode_frame(pd.DataFrame(components)), components)


def test_uncorrelated_columns_in_decreasing_units_are_scaled():
    X = np.random.default_rng(0).normal(size=(300, 3)) * [1000, 10, 1]
    assert_allclose(encode_frame(pd.DataFrame(X)).std(axis=0), 1, atol=0.01)


def test_skewed_amount_gets_logarithm_and_decodes():
    spend = np.random.default_rng(0).lognormal(3 + SEGMENTS, 0.5)
    table = make_table(spend=spend)
    state, matrix = fit_input(BaseEstimator(), table, 0)
    assert get_report(table)["encoding"].tolist()[1:] == ["standardized", "logarithm"]
    assert np.corrcoef(matrix[:, 2], np.log(spend))[0, 1] > 0.99
    assert_allclose(decode_table(state, matrix), table, rtol=1e-4, atol=1e-4)


def test_small_distant_cluster_is_not_skew():
    values = np.random.default_rng(0).normal(100 * (np.arange(300) < 12))
    assert get_report(make_table(size=values))["encoding"]["size"] == "standardized"


@pytest.mark.parametrize("placeholders", [[999], [-99], [998, 999], [-999, 9999]])
def test_placeholders_are_missing_values(placeholders):
    table, expected = make_table(), make_table()
    table.loc[:11, "age"], expected.loc[:11, "age"] = np.resize(placeholders, 12), None
    assert_array_equal(encode_frame(table), encode_frame(expected))
    report = get_report(table).loc["age"]
    assert f"{placeholders[0]} is missing" in report["encoding"]
    assert report["missing_fraction"] == pytest.approx(0.04)


@pytest.mark.parametrize(
    "values",
    [
        np.array([9, 19, 99])[SEGMENTS],
        np.where(SEGMENTS, np.linspace(100, 120, 300), 0),
        np.where(SEGMENTS, 999, np.linspace(1, 20, 300)),
    ],
    ids=["tiers", "zeros", "majority"],
)
def test_isolated_real_values_are_kept(values):
    assert get_report(make_table(price=values))["missing_fraction"]["price"] == 0


def test_ordered_categories_are_ranks():
    grades = np.array(LEVELS)[SEGMENTS]
    table = make_table(grade=pd.Categorical(grades, LEVELS, ordered=True))
    state, matrix = fit_input(BaseEstimator(), table, 0)
    assert_allclose(matrix, encode_frame(make_table(grade=SEGMENTS)))
    assert decode_table(state, matrix)["grade"].tolist() == grades.tolist()
    enum = pl.DataFrame(table.to_dict("list")).cast({"grade": pl.Enum(LEVELS)})
    assert_allclose(encode_frame(enum), matrix)


@pytest.mark.parametrize("is_discrete", [False, True])
def test_recoded_column_counts_once(is_discrete):
    values = np.random.default_rng(1).integers(4 if is_discrete else 10**6, size=300)
    table = make_table(first=values.astype(str) + "x" if is_discrete else values)
    recoded = table.assign(second=table["first"] * 2)
    assert_allclose(pdist(encode_frame(recoded)), pdist(encode_frame(table)), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("row", np.arange(300) % 297),
        ("customer_id", np.arange(300) // 5 * 1001),
        ("CustomerID", [f"C{row // 3}" for row in range(300)]),
    ],
)
def test_repeated_identifier_is_ignored(name, values):
    assert get_report(make_table(**{name: values}))["kind"][name] == "identifier"


def test_codes_that_read_csv_parsed_as_numbers_match():
    table, reader = (
        make_table(code=np.array(["01", "2.50", "A1"])[SEGMENTS]),
        BaseEstimator(),
    )
    state, matrix = fit_input(reader, table, 0)
    new = pd.read_csv(io.StringIO(table[SEGMENTS < 2].to_csv(index=False)))
    assert_allclose(convert_input(reader, state, new), matrix[SEGMENTS < 2])
    state, _ = fit_input(reader, table.replace("2.50", "001"), 0)
    with pytest.raises(ValueError, match=r"'code'.*\['01', '001'\]"):
        convert_input(reader, state, new)


@pytest.mark.parametrize("earlier_plans", [["a", "b"], ["a", "a"]])
def test_warm_start_learns_new_categories_and_keeps_cluster_ids(earlier_plans):
    y = np.arange(400) % 4
    amount = np.random.default_rng(0).normal(np.array([0, 10, 20, 20])[y])
    plan = np.array([*earlier_plans, "c", "d"])[y]
    table = pd.DataFrame({"amount": amount, "plan": plan})
    model = EvidenceTransferClusterer(2, warm_start=True, random_state=0)
    earlier = model.fit_predict(table[y < 2])
    labels = model.set_params(n_clusters=4).fit_predict(table)
    assert adjusted_rand_score(y, labels) == 1
    assert_array_equal(labels[y < 2], earlier)
