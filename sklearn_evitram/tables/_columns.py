"""Infer the kind of each column of a table, and read its values as numbers."""

import re
from collections import Counter
from contextlib import suppress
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


def infer_column(name: Any, values: Any, n_samples: int) -> Column:
    """Infer how to read a column of `n_samples` rows from the sample `values`."""
    column = Column(
        name=name,
        kind="categorical",
        missing_fraction=0.0,
        categories=[],
        is_case_sensitive=False,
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
    return column


def is_identifier(name: Any, numbers: np.ndarray, n_samples: int) -> bool:
    """Return whether distinct integers are row numbers, or are named as an ID."""
    if len(numbers) < MIN_IDENTIFIER_ROW_COUNT or (numbers % 1).any():
        return False
    # Filtering a table leaves gaps in its row numbers.
    is_dense = np.ptp(numbers) < 2 * n_samples
    is_candidate = is_dense or bool(_IDENTIFIER_NAME.search(str(name)))
    return is_candidate and len(np.unique(numbers)) == len(numbers)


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


def _infer_kind(column: Column, values: Any) -> str:
    if isinstance(values, nw.Series) and values.dtype.is_numeric():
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


def read_column(column: Column, values: Any) -> np.ndarray:
    """Return `values` as float64, with NaN where they are missing.

    Dates and durations are in seconds. A category is its index in the column's
    categories, or -1 if it is not among them.
    """
    kind, is_series = column["kind"], isinstance(values, nw.Series)
    if is_series and kind == "numeric" and values.dtype.is_numeric():
        numbers = values.cast(nw.Float64).to_numpy()
    elif is_series and kind == "datetime" and values.dtype in (nw.Date, nw.Datetime):
        numbers = values.dt.timestamp("us").cast(nw.Float64).to_numpy() / 1e6
    elif is_series and kind == "duration" and values.dtype == nw.Duration:
        numbers = values.to_numpy() / np.timedelta64(1, "s")
    else:
        distinct, inverse = _factorize_column(column, values)
        if kind == "categorical":
            keys = (_get_key(column, value) for value in column["categories"])
            code_of = {None: np.nan} | {key: code for code, key in enumerate(keys)}
            parsed = [code_of.get(_get_key(column, value), -1) for value in distinct]
        else:
            parsed = [_parse_value(column, value) for value in distinct]
        numbers = np.array(parsed, dtype=np.float64)[inverse]
    if np.isinf(numbers).any():
        raise ValueError(
            f"{_get_label(column)} contains infinity. Use NaN for a missing value."
        )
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
            # The index -1 selects None.
            return np.array([*column["categories"], None], object)[numbers.astype(int)]
        case "boolean":
            return numbers > 0.5
        case "datetime":
            return (numbers * 1e6).round().astype("datetime64[us]")
        case "duration":
            return (numbers * 1e6).round().astype("timedelta64[us]")
    return numbers
