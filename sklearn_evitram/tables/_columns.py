"""Infer the kind of each column of a table, and read its values as numbers."""

import re
from collections import Counter
from contextlib import suppress
from itertools import product
from typing import Any, TypedDict

import narwhals as nw
import numpy as np

from .._utils.categories import normalize_category
from .._utils.columns import (
    MISSING_NUMBER_TEXT,
    MISSING_TEXT,
    check_delimiter,
    factorize,
    has_categorical_dtype,
    parse_date,
    parse_number,
)

# Bounds the one-hot width; a less frequent category has almost no variance.
MAX_CATEGORY_COUNT = 64
# A column whose encoded categories cover fewer of its rows is noise for the others.
MIN_CATEGORY_COVERAGE = 0.25
# In fewer rows, all values of a measurement can be distinct and consecutive by chance.
MIN_IDENTIFIER_ROW_COUNT = 20
# Row numbers stay identifiers when a few rows are repeated.
MIN_IDENTIFIER_DISTINCT_FRACTION = 0.97
# Such as 998 for "refused" and 999 for "unknown", at each end of a column's range.
MAX_PLACEHOLDER_COUNT = 2
# With fewer values a column may be a list of tiers, such as 10, 20 and 100. A gap
# before a placeholder must then be this multiple of their range.
MIN_MEASUREMENT_VALUE_COUNT = 10
# Text is a misformatted quantity if this fraction of its distinct values look like one,
MIN_FORMATTED_FRACTION = 0.8
# and if it has more distinct values than a rating scale such as "1", ..., "5+".
MIN_FORMATTED_VALUE_COUNT = 10

QUANTITY_KINDS = ("numeric", "datetime", "duration")
USED_KINDS = (*QUANTITY_KINDS, "boolean", "categorical")

_BOOLEAN_TEXT = {"true": 1.0, "false": 0.0}
_IDENTIFIER_NAME = re.compile(r"(?i:(^|[\W_])id$|^unnamed: 0$|^index$)|[a-z]I[dD]$")
# With a currency, a separator or a unit; "12A" is a code.
_NUMBER_FORMAT = re.compile(
    r"[-+\u2212($€£¥\s]*\d[\d\s.,'\u2019]*"
    r"([-)%$€£¥\s]*|([.,]\d+|\s)[^\d\s]{1,5})"
)
_DATE_FORMAT = re.compile(
    r"(?i)(\d{1,4}[-/. ](\d\d?|[a-z]{3,9})[-/. ]|[a-z]{3,9}\.? \d\d?, )\d{2,4}([ T].*)?"
)


class Column(TypedDict):
    """How one column of a table is read."""

    name: Any
    kind: str
    missing_fraction: float
    # The encoded categories, or the value of a constant column.
    categories: list[Any]
    # Whether categories that differ only in case or whitespace are distinct.
    is_case_sensitive: bool
    # Whether `categories` are in their declared order, and are encoded by rank.
    is_ordered: bool
    # The numbers that are read as missing.
    placeholders: list[float]


def infer_column(name: Any, values: Any, n_samples: int) -> Column:
    """Infer how to read a column of `n_samples` rows from the sample `values`."""
    column = Column(
        name=name,
        kind="categorical",
        missing_fraction=0.0,
        categories=[],
        is_case_sensitive=False,
        is_ordered=False,
        placeholders=[],
    )
    is_declared = has_categorical_dtype(values)
    column["kind"] = "categorical" if is_declared else _infer_kind(column, values)
    if column["kind"] == "categorical":
        _infer_categories(column, values, n_samples)
        return column
    numbers = read_column(column, values)
    known = numbers[~np.isnan(numbers)]
    column["missing_fraction"] = 1 - len(known) / len(numbers)
    if not len(known):
        column["kind"] = "empty"
    elif known.min() == known.max():
        column["categories"] = format_values(column, known[:1]).astype(object).tolist()
        column["kind"] = "constant"
    elif column["kind"] == "numeric" and is_identifier(name, known, n_samples):
        column["kind"] = "identifier"
    elif column["kind"] == "numeric":
        column["placeholders"] = _find_placeholders(known)
        column["missing_fraction"] += np.isin(numbers, column["placeholders"]).mean()
    return column


def _find_placeholders(known: np.ndarray) -> list[float]:
    """Return repeated extreme values that are further from the rest than its range.

    They must be a minority, and nonzero: amounts are often exactly 0.
    """
    values, counts = np.unique_counts(known)
    is_candidate = (counts > 1) & (values != 0)
    end_counts = range(MAX_PLACEHOLDER_COUNT, -1, -1)
    for start, high_count in product(end_counts, end_counts):
        stop = len(values) - high_count
        outer = [*range(start), *range(stop, len(values))]
        if stop - start < 2 or not is_candidate[outer].all():
            continue
        low, high = values[start], values[stop - 1]
        gaps = np.maximum(low - values[outer], values[outer] - high)
        is_measurement = stop - start >= MIN_MEASUREMENT_VALUE_COUNT
        min_gap = (high - low) * (1 if is_measurement else MIN_MEASUREMENT_VALUE_COUNT)
        if (gaps > min_gap).all() and 2 * counts[outer].sum() < len(known):
            return values[outer].tolist()
    return []


def is_identifier(name: Any, numbers: np.ndarray, n_samples: int) -> bool:
    """Return whether integers are row numbers, or are many and named as an ID."""
    if len(numbers) < MIN_IDENTIFIER_ROW_COUNT or (numbers % 1).any():
        return False
    distinct_count = len(np.unique(numbers))
    if _IDENTIFIER_NAME.search(str(name)):
        return distinct_count >= MIN_IDENTIFIER_ROW_COUNT
    # Filtering a table leaves gaps in its row numbers.
    is_dense = bool(np.ptp(numbers) < 2 * n_samples)
    return is_dense and distinct_count >= MIN_IDENTIFIER_DISTINCT_FRACTION * len(
        numbers
    )


def _get_label(column: Column) -> str:
    return f"Column {column['name']!r} of X"


def _factorize_column(column: Column, values: Any) -> tuple[list[Any], np.ndarray]:
    try:
        return factorize(values, _get_label(column))
    except ValueError as error:
        raise TypeError(
            f"{_get_label(column)} holds a collection, but each cell of the argument "
            "must be a string, a number or a date. Encode the column first, or pass "
            "tags as evidence."
        ) from error


def _has_numeric_dtype(values: Any) -> bool:
    if isinstance(values, nw.Series):
        return values.dtype.is_numeric()
    return isinstance(values, np.ndarray) and values.dtype.kind in "iuf"


def _infer_kind(column: Column, values: Any) -> str:
    if _has_numeric_dtype(values):
        return "numeric"
    if isinstance(values, nw.Series) and values.dtype == nw.Duration:
        return "duration"
    distinct, _ = _factorize_column(column, values)
    texts = [str(value).strip() for value in distinct if value is not None]
    texts = [text for text in texts if text not in MISSING_NUMBER_TEXT]
    if texts and all(text.casefold() in _BOOLEAN_TEXT for text in texts):
        return "boolean"
    if texts and all(parse_date(text) is not None for text in texts):
        return "datetime"
    with suppress(ValueError):
        for text in texts:
            parse_number(text)
        return "numeric"
    check_delimiter(column["name"], texts, _get_label(column))
    _check_not_formatted(column, texts)
    return "categorical"


def _check_not_formatted(column: Column, texts: list[str]) -> None:
    """Raise if `texts` are dates or numbers in a format that is ambiguous or mixed."""
    if len(texts) < MIN_FORMATTED_VALUE_COUNT:
        return
    for kind, pattern, fix in [
        ("datetime", _DATE_FORMAT, "pandas.to_datetime(..., format=...)"),
        ("numeric", _NUMBER_FORMAT, "read_csv's decimal, thousands or na_values"),
    ]:
        match_count = sum(bool(pattern.fullmatch(text)) for text in texts)
        if match_count < MIN_FORMATTED_FRACTION * len(texts):
            continue
        try:
            read_column({**column, "kind": kind}, texts)
        except ValueError as error:
            raise ValueError(
                f"{error} Convert the column with {fix}, or give it a categorical "
                "dtype if it holds codes."
            ) from None


def _get_key(column: Column, value: Any) -> str | None:
    """Return the text by which a category is matched, or None for a missing value."""
    if value is None or str(value).strip() in MISSING_TEXT:
        return None
    return str(value) if column["is_case_sensitive"] else normalize_category(value)


def _infer_categories(column: Column, values: Any, n_samples: int) -> None:
    distinct, inverse = _factorize_column(column, values)
    if has_categorical_dtype(values):
        normalized = set(map(normalize_category, distinct))
        column["is_case_sensitive"] = len(normalized) < len(distinct)
    counts: Counter[str | None] = Counter()
    spelling_of: dict[str | None, Any] = {}
    value_counts = np.bincount(inverse)
    for index in np.argsort(-value_counts, kind="stable"):
        key = _get_key(column, distinct[index])
        counts[key] += int(value_counts[index])
        spelling_of.setdefault(key, distinct[index])
    column["missing_fraction"] = counts.pop(None, 0) / len(inverse)
    if len(counts) > 1 and (order := _get_category_order(values)):
        column["categories"], column["is_ordered"] = order, True
        return
    if (
        _IDENTIFIER_NAME.search(str(column["name"]))
        and len(counts) > MAX_CATEGORY_COUNT
    ):
        column["kind"] = "identifier"
        return
    repeated = {key: n for key, n in counts.most_common(MAX_CATEGORY_COUNT) if n > 1}
    if (
        len(counts) > 1
        and sum(repeated.values()) < MIN_CATEGORY_COVERAGE * counts.total()
    ):
        # Names and codes have up to three words.
        if np.median([len(str(key).split()) for key in counts]) > 3:
            column["kind"] = "free text"
        else:
            # Estimates how many other rows of the whole table share a row's value.
            pair_count = sum(count * (count - 1) for count in counts.values())
            is_unique = pair_count * n_samples / len(inverse) < counts.total()
            column["kind"] = "identifier" if is_unique else "high cardinality"
        return
    if len(counts) < 2:
        column["kind"] = "constant" if counts else "empty"
        repeated = counts
    # In order of first appearance, which does not depend on the spelling.
    keys = dict.fromkeys(_get_key(column, value) for value in distinct)
    column["categories"] = [spelling_of[key] for key in keys if key in repeated]


def _get_category_order(values: Any) -> list[Any]:
    """Return the categories of a Series with an ordered dtype, and otherwise []."""
    # narwhals gives the dtype Enum to an ordered pandas categorical too.
    if not (isinstance(values, nw.Series) and isinstance(values.dtype, nw.Enum)):
        return []
    order, _ = factorize(values.dtype.categories, "categories")
    # Every polars Enum is ordered; an alphabetical one only lists the allowed values.
    return [] if values.implementation.is_polars() and order == sorted(order) else order


def _match_categories(column: Column, distinct: list[Any]) -> list[float]:
    """Return the code of each value, -1 if it is unseen, and NaN if it is missing."""
    keys = [_get_key(column, value) for value in column["categories"]]
    code_of = {None: np.nan} | {key: code for code, key in enumerate(keys)}
    codes = [code_of.get(_get_key(column, value), -1) for value in distinct]
    # read_csv parses the code "01" as 1 in a file whose codes all look like numbers.
    numbers = np.array([_parse_code(value) for value in column["categories"]])
    for index, value in enumerate(distinct):
        if codes[index] != -1 and isinstance(value, str):
            continue
        matches = np.flatnonzero(numbers == _parse_code(value))
        if len(matches) == 1 and codes[index] == -1:
            codes[index] = matches[0]
        elif len(matches) > 1 and value not in column["categories"]:
            candidates = [column["categories"][match] for match in matches]
            raise ValueError(
                f"{_get_label(column)} holds {value!r}, which could be any of the "
                f"categories {candidates}. Read the column as text."
            )
    return codes


def _parse_code(value: Any) -> float:
    with suppress(ValueError):
        # Beyond this limit, float64 does not distinguish consecutive integers.
        if abs(number := parse_number(value)) < 2**53:
            return number
    return np.nan


def read_column(column: Column, values: Any) -> np.ndarray:
    """Return `values` as float64, with NaN where they are missing.

    Dates and durations are in seconds. A category is its index in the column's
    categories, or -1 if it is not among them; an unseen ordered category is missing.
    """
    kind, is_series = column["kind"], isinstance(values, nw.Series)
    if kind == "numeric" and _has_numeric_dtype(values):
        numbers = np.asarray(values.cast(nw.Float64) if is_series else values, float)
    elif is_series and kind == "datetime" and values.dtype in (nw.Date, nw.Datetime):
        numbers = values.dt.timestamp("us").cast(nw.Float64).to_numpy() / 1e6
    elif is_series and kind == "duration" and values.dtype == nw.Duration:
        numbers = values.to_numpy() / np.timedelta64(1, "s")
    else:
        distinct, inverse = _factorize_column(column, values)
        if kind == "categorical":
            parsed = _match_categories(column, distinct)
        else:
            parsed = [_parse_value(column, value) for value in distinct]
        numbers = np.array(parsed, dtype=np.float64)[inverse]
    if np.isinf(numbers).any():
        raise ValueError(
            f"{_get_label(column)} contains infinity. Use NaN for a missing value."
        )
    if missing_values := [-1] if column["is_ordered"] else column["placeholders"]:
        return np.where(np.isin(numbers, missing_values), np.nan, numbers)
    return numbers


def _parse_value(column: Column, value: Any) -> float:
    is_date = column["kind"] == "datetime"
    if is_date and (nanoseconds := parse_date(value)) is not None:
        return nanoseconds / 1e9
    with suppress(ValueError):
        number = _BOOLEAN_TEXT.get(str(value).strip().casefold())
        number = parse_number(value) if number is None else number
        if not is_date or np.isnan(number):
            return number
    expected = "an ISO 8601 date" if is_date else "a plain number"
    raise ValueError(
        f"{_get_label(column)} has {column['kind']} values, but {value!r} is not "
        f"{expected}."
    )


def format_values(column: Column, numbers: np.ndarray) -> np.ndarray:
    """Invert `read_column`, for `numbers` without NaN."""
    match column["kind"]:
        case "categorical":
            categories = column["categories"]
            if column["is_ordered"]:
                numbers = numbers.round().clip(0, len(categories) - 1)
            # The index -1 selects None.
            return np.array([*categories, None], object)[numbers.astype(int)]
        case "boolean":
            return numbers > 0.5
        case "datetime":
            return (numbers * 1e6).round().astype("datetime64[us]")
        case "duration":
            return (numbers * 1e6).round().astype("timedelta64[us]")
    return numbers
