"""Read a matrix, a table or texts as the features that describe clusters."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.utils import gen_batches

from ..._utils.arrays import MAX_DENSE_VALUES, make_indicator_matrix, sample_rows
from ...tables import (
    MAX_FIT_ROW_COUNT,
    USED_KINDS,
    Column,
    as_table,
    get_columns,
    infer_column,
    read_column,
)

MAX_PHRASE_LENGTH = 3
# The most frequent phrases; this bounds the (n_clusters, n_phrases) arrays.
MAX_PHRASE_COUNT = 30_000
# The opening of a longer text shows its topic.
MAX_TEXT_LENGTH = 1500

_IDEOGRAPH = "\u3040-\u30ff\u3400-\u9fff"
_SEPARATOR = r"\x00-/:-@\[-`{-\xbf\u2000-\u206f\u3000-\u303f\uff00-\uff0f\uff1a-\uff1f"
_WORD = rf"[^{_SEPARATOR}{_IDEOGRAPH}]+"
# Unlike \w, a word includes combining marks. An ideograph is a word by itself.
_TOKEN = re.compile(rf"[{_IDEOGRAPH}]|{_WORD}(?:'{_WORD})*|[.,;:!?()\n\u3002\uff0c]")
_IDEOGRAPH_SPACE = re.compile(rf"(?<=[{_IDEOGRAPH}]) (?=[{_IDEOGRAPH}])")
_PUNCTUATION = frozenset(".,;:!?()\n\u3002\uff0c")
# A phrase neither starts nor ends with one of these. scikit-learn's list also has
# topics, such as "bill", "interest" and "system".
_FUNCTION_WORDS = _PUNCTUATION | frozenset(
    re.findall(
        r"\S+",
        """a about also am an and any are as at be been but by can could did do does for
        from had has have he her his i i'd i'll i'm i've if in into is it it's its just
        me my of on or our please she should so some than that the their them then there
        these they this to us was we were what what's which will with would you your""",
    )
)


class Block(NamedTuple):
    """Some features of the same rows."""

    names: Sequence[Any]
    values: Any  # (n_rows, n_features): dense with NaN, or a CSC array.
    is_missing: Any = False  # (n_rows, 1), for sparse values.
    is_term: bool = False  # Whether only a positive difference is of interest.
    column: Column | None = None  # Gives the unit of a table's column.
    categories: Sequence[Any] = ()  # Of indicator features.
    words: Sequence[frozenset[str]] = ()  # Of phrases.
    priorities: Any = 1.0  # The factor of each phrase's score.


def read_features(X: Any, feature_names: Any, n_samples: int) -> list[Block]:
    """Return the features of X, which is a sample of `n_samples` rows."""
    if (table := as_table(X)) is not None:
        columns = get_columns(table)
        names = _check_feature_names(feature_names, list(columns))
        pairs = zip(names, columns.values(), strict=True)
        return [b for pair in pairs if (b := _read_table_column(*pair, n_samples))]
    X = X if sparse.issparse(X) else np.asanyarray(X)
    names = _check_feature_names(feature_names, [None] * X.shape[1])
    if sparse.issparse(X):
        return [Block(names, sparse.csc_array(X, dtype=np.float64), is_term=True)]
    batches = gen_batches(X.shape[1], max(1, MAX_DENSE_VALUES // 4 // len(X)))
    return [Block(names[batch], X[:, batch]) for batch in batches]


def _check_feature_names(feature_names: Any, keys: list[Any]) -> list[Any]:
    if feature_names is None:
        return [
            key if key and isinstance(key, str) else f"x{i}"
            for i, key in enumerate(keys)
        ]
    if len(feature_names) != len(keys):
        raise ValueError(
            f"feature_names has {len(feature_names)} names, but X has {len(keys)} "
            "columns."
        )
    return [str(name) for name in feature_names]


def _read_table_column(name: str, values: Any, n_samples: int) -> Block | None:
    rows = sample_rows(len(values), MAX_FIT_ROW_COUNT, seed=0)
    column = infer_column(name, values[rows], n_samples)
    if column["kind"] not in USED_KINDS:
        return None
    numbers = read_column(column, values)
    if column["kind"] not in ("categorical", "boolean"):
        return Block([name], numbers[:, None], column=column)
    categories = [False, True] if column["kind"] == "boolean" else column["categories"]
    codes = np.nan_to_num(numbers, nan=-1).astype(int)
    return Block(
        [name] * len(categories),
        make_indicator_matrix(codes, len(categories)).tocsc(),
        is_missing=np.isnan(numbers)[:, None],
        categories=categories,
    )


def read_phrases(texts: Sequence[str]) -> list[Block]:
    """Return whether each text holds each phrase of up to three words."""
    vectorizer = CountVectorizer(
        analyzer=_iter_phrases, binary=True, max_features=MAX_PHRASE_COUNT
    )
    if not any(any(_iter_phrases(text)) for text in texts):
        return []
    values = sparse.csc_array(vectorizer.fit_transform(texts), dtype=np.float64)
    phrases = vectorizer.get_feature_names_out()
    # Removing a final "s" identifies most English plurals with their singulars.
    words = [
        frozenset(w.removesuffix("s") for w in set(phrase.split()) - _FUNCTION_WORDS)
        for phrase in phrases
    ]
    names = [_IDEOGRAPH_SPACE.sub("", phrase) for phrase in phrases]
    # A phrase of two words outranks either word if it has 71% of that word's score.
    priorities = np.sqrt([min(len(each), 2) for each in words])
    return [Block(names, values, is_term=True, words=words, priorities=priorities)]


def _iter_phrases(text: str) -> Iterator[str]:
    tokens = _TOKEN.findall(text[:MAX_TEXT_LENGTH].lower().replace("\u2019", "'"))
    for start, phrase in enumerate(tokens):
        if phrase in _FUNCTION_WORDS:
            continue
        yield phrase
        for token in tokens[start + 1 : start + MAX_PHRASE_LENGTH]:
            if token in _PUNCTUATION:
                break
            phrase = f"{phrase} {token}"
            if token not in _FUNCTION_WORDS:
                yield phrase
