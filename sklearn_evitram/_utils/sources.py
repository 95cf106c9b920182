"""Encode one source of evidence as a distribution over categories for each row.

A table is a float32 CSR array. A known row sums to 1, and an unknown row is empty.
"""

from typing import Any, Literal, NotRequired, TypedDict

import numpy as np
from scipy import sparse
from scipy.interpolate import BSpline
from scipy.special import softmax

from .arrays import make_indicator_matrix
from .categories import encode_categories
from .columns import check_delimiter, has_categorical_dtype, to_array, to_floats

LINK_ROLES = ("must_link", "cannot_link")
# Bounds the width of a table under the role "auto", where rare categories add little.
MAX_CATEGORY_COUNT = 1000
# Enough to follow a curved effect, with many rows per knot even in a small table.
KNOT_COUNT = 6
# With fewer distinct integers, one category per value loses little.
MIN_MEASUREMENT_VALUE_COUNT = 32
# A measurement's minimum fraction of values that occur once, and of unused range.
MIN_MEASUREMENT_SPARSITY = 0.1

type Kind = Literal["categorical", "soft", "continuous", "multilabel"]


class Source(TypedDict):
    """The fitted encoding of one source."""

    name: str
    role: str
    kind: Kind
    columns: list[Any]
    # One entry per column of the table: a category, a tag, a knot or a column name.
    categories: list[Any]
    n_known: int
    holds_scores: NotRequired[bool]


def get_known_mask(table: sparse.csr_array) -> np.ndarray:
    """Return whether each row of a source's table is known."""
    return np.diff(table.indptr) > 0


def fit_source(
    name: str, role: str, columns: dict[Any, Any], *, is_soft: bool
) -> tuple[Source, sparse.csr_array]:
    """Infer the kind and the categories of a source, and return it with its table."""
    source = Source(
        name=name, role=role, kind="soft", columns=[*columns], categories=[], n_known=0
    )
    if is_soft:
        keys = source["columns"]
        source["categories"] = keys.copy() if len(keys) > 1 else [False, True]
        source["holds_scores"] = _are_scores(_read_soft_values(source, columns))
        table = encode_source(source, columns)
    else:
        (column,) = columns.values()
        table = _fit_column(source, column)
    source["n_known"] = source["n_known"] or int(get_known_mask(table).sum())
    return source, table


def _fit_column(source: Source, column: Any) -> sparse.csr_array:
    label = _get_label(source)
    if not has_categorical_dtype(column):
        column = to_array(column)
        if _holds_collections(column):
            source["kind"] = "multilabel"
            table, tags = _encode_tags(column, label, None)
            return _normalize_rows(_select_categories(source, table, tags))
        if (values := _read_measurements(column, source)) is not None:
            source["kind"] = "continuous"
            source["categories"] = _compute_knots(values).tolist()
            return _interpolate_knots(values, source["categories"])
    source["kind"] = "categorical"
    # Constraints are usually partial, so -1 is unknown even beside 1 alone.
    allow_signs = source["role"] not in ("label", *LINK_ROLES)
    codes, categories = encode_categories(column, name=label, allow_signs=allow_signs)
    check_delimiter(source["name"], categories, label)
    table = make_indicator_matrix(codes, len(categories), np.float32)
    return _select_categories(source, table, categories)


def encode_source(source: Source, columns: dict[Any, Any]) -> sparse.csr_array:
    """Return the table of a fitted source for the rows in `columns`."""
    if source["kind"] == "soft":
        return _to_probabilities(_read_soft_values(source, columns), source)
    column, label = columns[source["columns"][0]], _get_label(source)
    categories = source["categories"]
    if source["kind"] == "multilabel":
        return _normalize_rows(_encode_tags(to_array(column), label, categories)[0])
    if source["kind"] == "continuous":
        values = _check_finite(to_floats(column, label), label)
        if categories[0] >= 0:
            values = np.where(values == -1, np.nan, values)
        return _interpolate_knots(values, categories)
    codes, categories = encode_categories(
        column,
        name=label,
        categories=categories,
        extend=source["role"] in ("nuisance", *LINK_ROLES),
    )
    return make_indicator_matrix(codes, len(categories), np.float32)


def _get_label(source: Source) -> str:
    return f"The evidence source {source['name']!r}"


def _select_categories(
    source: Source, table: sparse.csr_array, categories: list[Any]
) -> sparse.csr_array:
    """Store `categories` in `source`: the most frequent ones under the role "auto"."""
    source["n_known"] = int(get_known_mask(table).sum())
    source["categories"] = categories
    if source["role"] != "auto" or len(categories) <= MAX_CATEGORY_COUNT:
        return table
    counts = np.bincount(table.indices, minlength=len(categories))
    selected = np.sort(np.argsort(-counts, kind="stable")[:MAX_CATEGORY_COUNT])
    source["categories"] = [categories[index] for index in selected]
    return table[:, selected]


# Continuous sources


def _read_measurements(column: np.ndarray, source: Source) -> np.ndarray | None:
    """Return the values of a continuous column, or None for a categorical one."""
    try:
        values = to_floats(column, source["name"])
    except ValueError:
        return None
    if not (values[values != -1] < 0).any():
        values = np.where(values == -1, np.nan, values)
    known = _check_finite(values, _get_label(source))[~np.isnan(values)]
    if (known % 1).any():
        # Text such as "1.2" is a code, unless it takes many values.
        is_text = column.dtype.kind != "f" and all(
            isinstance(value, str) for value in column[~np.isnan(values)]
        )
        if not is_text:
            return values
        is_measurement = len(np.unique(known)) >= MIN_MEASUREMENT_VALUE_COUNT
    else:
        is_measurement = are_measurements(known)
    is_free = source["role"] in ("auto", "outcome", "nuisance")
    return values if is_measurement and is_free else None


def are_measurements(integers: np.ndarray) -> bool:
    """Return whether whole numbers are a quantity, such as a read count, or codes.

    A quantity repeats a value only by chance: about as often as it takes the adjacent
    value. It also has values that occur once and gaps in its range, or else a smooth
    histogram with a peak. Any number of rows can share its floor, such as 0, or cap.
    """
    values, counts = np.unique(integers, return_counts=True)
    # Above 2**53, float64 cannot tell adjacent integers apart.
    if len(values) < MIN_MEASUREMENT_VALUE_COUNT or np.abs(values).max() > 2**53:
        return False
    counts[[0, -1]] = 1
    gaps = np.diff(values).astype(np.int64)
    gaps //= np.gcd.reduce(gaps)
    sparsity = min(np.mean(counts == 1), 1 - len(gaps) / gaps.sum())
    equal_pair_count = counts @ (counts - 1.0)
    adjacent_pair_count = (counts[:-1] * counts[1:])[gaps == 1].sum()
    tolerance = adjacent_pair_count + MIN_MEASUREMENT_SPARSITY * counts.sum()
    is_smooth = equal_pair_count <= adjacent_pair_count + tolerance
    # Adjacent counts correlate, by four standard errors. So do those of codes in order
    # of frequency, but their first count is the largest.
    deviations = counts[1:-1] - counts[1:-1].mean()
    limit = 4 * (deviations @ deviations) / len(deviations) ** 0.5
    has_peak = deviations[1:] @ deviations[:-1] > limit and deviations.argmax() > 0
    return bool(is_smooth and (sparsity >= MIN_MEASUREMENT_SPARSITY or has_peak))


def _check_finite(values: np.ndarray, label: str) -> np.ndarray:
    if (is_infinite := np.isinf(values)).any():
        row = is_infinite.argmax()
        raise ValueError(
            f"{label} holds the value {values[row]} in row {row}. Use NaN where a "
            "value is unknown."
        )
    return values


def _compute_knots(values: np.ndarray) -> np.ndarray:
    known = values[~np.isnan(values)]
    if len(unique := np.unique(known)) <= KNOT_COUNT:
        return unique
    return np.unique(np.quantile(known, np.linspace(0, 1, KNOT_COUNT)))


def _interpolate_knots(values: np.ndarray, knots: list[float]) -> sparse.csr_array:
    """Return linear interpolation weights on `knots`, constant outside their range."""
    is_known = ~np.isnan(values)
    weights = np.zeros((len(values), len(knots)), np.float32)
    if len(knots) == 1:
        weights[is_known] = 1
    elif is_known.any():
        clipped = values[is_known].clip(knots[0], knots[-1])
        basis = BSpline.design_matrix(clipped, np.pad(knots, 1, mode="edge"), k=1)
        weights[is_known] = basis.toarray()
    return sparse.csr_array(weights)


# Multi-label sources


def _holds_collections(column: np.ndarray) -> bool:
    """Return whether cells hold tags. Tuples of one length are composite categories."""
    if column.dtype != object:
        return False
    types = set(map(type, column))
    if any(issubclass(each, list | set | frozenset | np.ndarray) for each in types):
        return any(_is_collection(cell) for cell in column)
    return tuple in types and len({len(c) for c in column if type(c) is tuple}) > 1


def _is_collection(cell: Any) -> bool:
    return isinstance(cell, list | tuple | set | frozenset) or np.ndim(cell) > 0


def _encode_tags(
    column: np.ndarray, label: str, tags: list[Any] | None
) -> tuple[sparse.csr_array, list[Any]]:
    """Return a matrix with a nonzero entry for each tag of each row, and the tags."""
    cells = [cell if _is_collection(cell) else [cell] for cell in column]
    flattened = [tag for cell in cells for tag in cell]
    codes, found = encode_categories(flattened, name=label, categories=tags)
    rows = np.repeat(np.arange(len(cells)), [len(cell) for cell in cells])
    occurrences = make_indicator_matrix(codes, len(found))
    table = sparse.csr_array(make_indicator_matrix(rows, len(cells)).T @ occurrences)
    if tags is not None:
        return table, found
    # Ordered by the rows that hold them: the order within a set varies between runs.
    tag_rows = table.T.tolil().rows
    order = sorted(range(len(found)), key=lambda i: (tag_rows[i], str(found[i])))
    return table[:, order], [found[index] for index in order]


def _normalize_rows(table: sparse.csr_array) -> sparse.csr_array:
    """Give each nonzero entry an equal share of its row."""
    counts = np.diff(table.indptr)
    table = table.sorted_indices().astype(np.float32)
    table.data[:] = 1 / np.repeat(counts, counts)
    return table


# Soft sources


def _read_soft_values(source: Source, columns: dict[Any, Any]) -> np.ndarray:
    label = _get_label(source)
    values = np.column_stack([to_floats(columns[k], label) for k in source["columns"]])
    is_missing = np.isnan(values)
    is_invalid = (is_missing.any(1) & ~is_missing.all(1)) | np.isposinf(values).any(1)
    if is_invalid.any():
        raise ValueError(
            f"{label} is infinite or partly missing in row {is_invalid.argmax()}. "
            "Give all of a row's values, or none."
        )
    return values


def _are_scores(values: np.ndarray) -> bool:
    return bool((values < 0).any() or (values.shape[1] == 1 and (values > 1).any()))


def _to_probabilities(values: np.ndarray, source: Source) -> sparse.csr_array:
    """Scale each row to sum to 1, after a softmax if the source holds scores."""
    holds_scores = source["holds_scores"]
    if _are_scores(values) and not holds_scores:
        raise ValueError(
            f"{_get_label(source)} held probabilities at fit, but now has values "
            "outside their range."
        )
    if values.shape[1] == 1:
        complement = np.zeros_like(values) if holds_scores else 1 - values
        values = np.hstack([complement, values])
    with np.errstate(invalid="ignore"):
        if holds_scores:
            values = softmax(values, axis=1)
        values = values / values.sum(axis=1, keepdims=True)
    return sparse.csr_array(np.nan_to_num(values).astype(np.float32))
