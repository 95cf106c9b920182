"""Encode a column of labels as integer codes."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from .columns import (
    MISSING_NUMBER_TEXT,
    MISSING_TEXT,
    factorize,
    has_categorical_dtype,
    parse_date,
    parse_number,
)

UNKNOWN = -1


def encode_categories(
    column: Any,
    *,
    name: str,
    categories: Sequence[Any] | None = None,
    extend: bool = False,
    keep_minus_one: bool = False,
    allow_signs: bool = True,
) -> tuple[np.ndarray, list[Any]]:
    """Return the code of each row, `UNKNOWN` where it is missing, and the categories.

    Categories are numbered by first appearance, so the codes do not depend on their
    spelling. Given the `categories` of an earlier call, any other value is unknown,
    or is appended if `extend` is true. The value -1 is unknown unless `keep_minus_one`
    is true, the dtype is categorical, or the only other value is 1 and `allow_signs`
    is true. Error messages refer to the column as `name`.
    """
    values, inverse = factorize(column, name)
    keys = [_get_category_key(value) for value in values]
    fitted = list(() if categories is None else categories)
    code_of = {_get_category_key(value): code for code, value in enumerate(fitted)}
    unseen = {
        key: value
        for key, value in zip(keys, values, strict=True)
        if key not in code_of and value is not None
    }
    new = [value for value in unseen.values() if str(value).strip() not in MISSING_TEXT]
    if not has_categorical_dtype(column):
        new = _drop_ambiguous_missing_text(new, fitted, name)
        is_signs = allow_signs and not fitted and set(new) == {-1, 1}
        if not (keep_minus_one or is_signs):
            new = _drop_minus_one(new, fitted, name)
        _check_not_fractional(new, name)
        _check_category_spelling(new, fitted, name)
    if categories is None or extend:
        code_of |= {
            _get_category_key(value): code
            for code, value in enumerate(new, len(fitted))
        }
        fitted += new
    codes = np.array([code_of.get(key, UNKNOWN) for key in keys], dtype=np.intp)
    return codes[inverse], fitted


def _get_category_key(value: Any) -> Any:
    """Return `value`, or for a date in any ISO format, its nanoseconds since 1970."""
    nanoseconds = parse_date(value)
    return value if nanoseconds is None else nanoseconds


def _drop_ambiguous_missing_text(new: list, fitted: list, name: str) -> list:
    """Drop markers such as "NA" among numbers; reject "None" among words."""
    present = [value for value in new if str(value).strip() not in MISSING_NUMBER_TEXT]
    if len(present) == len(new):
        return new
    with suppress(ValueError):
        if [parse_number(value) for value in (*fitted, *present)]:
            return present
    if "None" in new:
        raise ValueError(
            f"{name} holds the text 'None', which may be a category or a missing value "
            "that was cast to text. Replace it with None if it is missing; otherwise "
            "rename it or use a categorical dtype."
        )
    return new


def _drop_minus_one(new: list, fitted: list, name: str) -> list:
    new = [value for value in new if value != -1]
    texts = {normalize_category(value) for value in new if isinstance(value, str)}
    if "-1" in texts and {*map(normalize_category, new + fitted)} != {"-1", "1"}:
        raise ValueError(
            f"{name} holds -1 as text, so it may be a category or mean unknown. Make "
            "the column numeric (pandas.to_numeric), or give it a categorical dtype."
        )
    return new


def _check_not_fractional(values: list, name: str) -> None:
    for value in values:
        if isinstance(value, float):
            raise ValueError(
                f"{name} holds the fractional value {value}, which is not a category. "
                "Bin the column first (KBinsDiscretizer), or use a categorical dtype."
            )


def normalize_category(value: Any) -> str:
    """Normalize case, whitespace, Unicode form and a trailing ".0" of `value`."""
    text = " ".join(unicodedata.normalize("NFKC", str(value)).casefold().split())
    return re.sub(r"^(-?\d+)\.0+$", r"\1", text) if text.endswith("0") else text


def _check_category_spelling(new: list, fitted: list, name: str) -> None:
    if not new:
        return
    spellings = defaultdict(list)
    for value in (*fitted, *new):
        spellings[normalize_category(value)].append(value)
    new_values = set(new)
    conflicts = [
        group for group in spellings.values() if group[1:] and group[-1] in new_values
    ]
    if conflicts:
        raise ValueError(
            f"{name} has categories that differ only in letter case, surrounding "
            f"spaces or format: {', '.join(map(str, conflicts[:10]))}. Spell each one "
            "way, or use a categorical dtype if they really differ."
        )
