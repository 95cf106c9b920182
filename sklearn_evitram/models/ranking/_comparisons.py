"""Read pairwise comparisons, from a table of names or a matrix of wins."""

from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.utils import check_array, check_consistent_length, column_or_1d

from ..._utils.categories import UNKNOWN, encode_categories

# The position probabilities of this many items take 200 MB.
MAX_ITEMS = 5_000


class Comparisons(NamedTuple):
    """Sparse (n_items, n_items) counts of wins and of draws."""

    items: NDArray
    wins: sparse.csr_array  # of the row's item over the column's
    draws: sparse.csr_array  # each draw is stored once, above the diagonal

    @property
    def points(self) -> sparse.csr_array:
        """The wins, with half a win for both sides of each draw."""
        return self.wins + (self.draws + self.draws.T) / 2


def read_comparisons(X: Any, y: Any, layout: str) -> Comparisons:
    """Count the comparisons of a table or a matrix."""
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if layout == "auto":
        layout = _infer_layout(frame)
    if layout == "table":
        return _read_table(X, y)
    if y is not None:
        raise ValueError("y gives the results of a table's rows; X is a matrix.")
    return _read_matrix(frame)


def _infer_layout(X: Any) -> str:
    if sparse.issparse(X):
        return "matrix"
    if isinstance(X, nw.DataFrame):
        if _find_named_columns(X):
            return "table"
        shape, is_numeric = X.shape, all(d.is_numeric() for d in X.schema.values())
        if is_numeric and _get_row_names(X) is not None:
            return "matrix"
    else:
        X = np.asarray(X)
        shape, is_numeric = X.shape, X.dtype.kind in "biuf"
    if is_numeric and shape == (2, 2):
        raise ValueError(
            "A 2 x 2 array of numbers could be two comparisons or a matrix of wins. "
            "Set layout to 'table' or 'matrix'."
        )
    is_square = len(shape) == 2 and shape[0] == shape[1]
    return "matrix" if is_numeric and is_square else "table"


def _find_named_columns(frame: nw.DataFrame) -> list[int]:
    """Find the columns called winner and loser, in that order, if both exist."""
    names = [str(name).strip().casefold().removesuffix("s") for name in frame.columns]
    expected = ["winner", "loser"]
    return (
        [names.index(name) for name in expected] if set(expected) <= set(names) else []
    )


def _get_row_names(frame: nw.DataFrame) -> list[Any] | None:
    """Return a pandas index, if it names the same kind of thing as the columns."""
    index = nw.maybe_get_index(frame)
    if index is None or frame.columns == [0, 1]:
        return None
    as_text = {str(name) for name in frame.columns}
    # Integer names come back from a CSV file as text in the header only.
    return list(index) if any(str(name) in as_text for name in index) else None


def read_pairs(X: Any, items: NDArray | None = None) -> tuple[NDArray, NDArray]:
    """Return a table's rows as pairs of positions in `items`, and the items."""
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame) and (named := _find_named_columns(frame)):
        frame = frame[:, named]
    table = frame.to_numpy() if isinstance(frame, nw.DataFrame) else np.asarray(X)
    if table.dtype.kind == "U" and not isinstance(X, np.ndarray):
        table = np.asarray(X, dtype=object)  # or NaN would become the name "nan"
    if table.ndim != 2 or table.shape[1] != 2 or not len(table):
        columns = f" and columns {frame.columns[:6]}" if frame is not X else ""
        raise ValueError(
            "X must be a table with a row for each comparison and either two columns "
            "or columns named winner and loser, or else a square matrix of numbers "
            f"with any names in its index; got shape {table.shape}{columns}."
        )
    if table.dtype.kind == "f" and (table % 1 > 0).any():
        raise ValueError("A table names the items; X holds fractional numbers.")
    known = None if items is None else items.tolist()
    cells = _preserve_categorical_dtype(table.ravel(), frame)
    codes, names = encode_categories(cells, name="X", categories=known)
    if UNKNOWN in codes:
        row, column = divmod(int(codes.argmin()), 2)
        problem = "no name" if items is None else "not an item seen in fit"
        raise ValueError(
            f"Row {row} of X holds {table.item(row, column)!r}: {problem}."
        )
    if items is None:
        _check_item_count(len(names))
        order = sorted(range(len(names)), key=lambda i: _get_sort_key(names[i]))
        items, codes = _to_item_array(names)[order], np.argsort(order)[codes]
    pairs = codes.reshape(-1, 2)
    if (same := np.flatnonzero(pairs[:, 0] == pairs[:, 1])).size:
        name = items.item(pairs[same[0], 0])
        raise ValueError(f"Row {same[0]} of X compares {name!r} with itself.")
    return pairs, items


def _preserve_categorical_dtype(cells: NDArray, frame: Any) -> Any:
    """Keep a categorical dtype, under which "Bo" and "bo" are different items."""
    if isinstance(frame, nw.DataFrame) and all(
        dtype in (nw.Categorical, nw.Enum) for dtype in frame.schema.values()
    ):
        return nw.new_series("", cells, nw.Categorical, backend=frame.implementation)
    return cells


def read_results(y: Any, pairs: NDArray) -> NDArray:
    """Return the first item's result in each row: 1, 0.5 or 0."""
    if y is None:
        return np.ones(len(pairs))
    results = column_or_1d(y)
    check_consistent_length(pairs, results)
    if (wrong := np.flatnonzero(~np.isin(results, (0, 0.5, 1)))).size:
        raise ValueError(
            "y must be 1 where the first item won, 0 where it lost and 0.5 for a "
            f"draw; row {wrong[0]} holds {results.item(wrong[0])!r}."
        )
    return results.astype(np.float64)


def _read_table(X: Any, y: Any) -> Comparisons:
    pairs, items = read_pairs(X)
    results = read_results(y, pairs)

    def count_pairs(rows: NDArray) -> sparse.csr_array:
        entries = (np.ones(len(rows), np.int64), tuple(rows.T))
        return sparse.csr_array(entries, (len(items), len(items)))

    wins = count_pairs(np.vstack([pairs[results == 1], pairs[results == 0, ::-1]]))
    return Comparisons(items, wins, count_pairs(np.sort(pairs[results == 0.5], axis=1)))


def _read_matrix(X: Any) -> Comparisons:
    is_frame = isinstance(X, nw.DataFrame)
    _check_item_count(max(X.shape if is_frame else np.shape(X), default=0))
    points = check_array(
        X.to_native() if is_frame else X,
        accept_sparse=True,
        dtype=np.float64,
        ensure_all_finite="allow-nan",
        input_name="X",
    )
    points = np.nan_to_num(points.toarray() if sparse.issparse(points) else points)
    names = X.columns if is_frame else list(range(points.shape[1]))
    if is_frame and (rows := _get_row_names(X)) is not None:
        names, points = _align_axes(rows, names, points)
    if points.shape[0] != points.shape[1]:
        raise ValueError(f"A matrix of wins must be square; got shape {points.shape}.")
    items = _to_item_array(names)
    if points.diagonal().any():
        name = items.item(np.flatnonzero(points.diagonal())[0])
        raise ValueError(f"X compares {name!r} with itself: the diagonal must be 0.")
    wins = np.floor(points)
    halves = points - wins
    wrong = (points < 0) | (halves != halves.T) | ((halves != 0) & (halves != 0.5))
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        raise ValueError(
            "X must count the wins of each row over each column, with 0.5 to both "
            f"sides of a draw; got {points[row, column]:g} for {items.item(row)!r} "
            f"over {items.item(column)!r}, and {points[column, row]:g} the other way."
        )
    wins, draws = (
        sparse.csr_array(each, dtype=np.int64) for each in (wins, np.triu(halves > 0))
    )
    return Comparisons(items, wins, draws)


def _align_axes(rows: list, columns: list, points: NDArray) -> tuple[list, NDArray]:
    """Match rows to columns by name: a crosstab omits items without a win or loss."""
    by_text = {str(name): name for name in rows}
    if len(by_text) < len(rows):
        raise ValueError("The index of X names an item more than once.")
    both = rows + [by_text.get(str(name), name) for name in columns]
    codes, names = encode_categories(both, name="X")
    if UNKNOWN in codes:
        raise ValueError("A row or a column of X has no name.")
    square = np.zeros((len(names), len(names)))
    square[np.ix_(codes[: len(rows)], codes[len(rows) :])] = points
    return names, square


def _get_sort_key(name: Any) -> tuple[bool, Any]:
    return isinstance(name, str), name


def _to_item_array(names: list[Any]) -> NDArray:
    is_numbered = all(isinstance(name, int) for name in names)
    return np.array(names, dtype=None if is_numbered else object)


def _check_item_count(n_items: int) -> None:
    if n_items > MAX_ITEMS:
        raise ValueError(
            f"X has {n_items:,} items; the limit is {MAX_ITEMS:,}, because time and "
            "memory grow with the square of that number."
        )


def check_connected(comparisons: Comparisons) -> None:
    """Raise unless the comparisons link all items."""
    if len(comparisons.items) < 2:
        raise ValueError("A ranking needs at least 2 items; X has 1.")
    n_components, labels = connected_components(comparisons.points, directed=False)
    if n_components > 1:
        smallest = comparisons.items[labels == np.bincount(labels).argmin()].tolist()
        raise ValueError(
            f"The comparisons form {n_components} groups of items with no comparison "
            f"between them. The smallest has {len(smallest)} items, among them "
            f"{smallest[:5]}. Rank each group separately, or add comparisons between "
            "them."
        )
