"""Extremely randomized trees, held as plain arrays."""

from typing import TypedDict

import numpy as np
from sklearn.tree import ExtraTreeClassifier

TREE_COUNT = 64
# The size of each tree's bootstrap sample, which bounds the size of the state.
MAX_TREE_ROW_COUNT = 2000
# Up to this many columns, a split compares a third of them, and otherwise their root.
MAX_NARROW_WIDTH = 64


class Forest(TypedDict):
    """The nodes of all trees. Both children of a leaf are the leaf itself."""

    roots: np.ndarray
    children: np.ndarray  # (n_nodes, 2)
    columns: np.ndarray
    thresholds: np.ndarray  # A greater value leads to the second child.
    classes: np.ndarray


def fit_forest(
    inputs: np.ndarray, labels: np.ndarray, seed: int
) -> tuple[Forest, np.ndarray]:
    """Return the forest, and each row's class shares among its out-of-bag trees."""
    rng, inputs = np.random.default_rng(seed), inputs.astype(np.float32)
    max_features = 1 / 3 if inputs.shape[1] <= MAX_NARROW_WIDTH else "sqrt"
    samples = rng.integers(
        len(labels), size=(TREE_COUNT, min(len(labels), MAX_TREE_ROW_COUNT))
    )
    roots, parts = [0], []
    for index, rows in enumerate(samples):
        model = ExtraTreeClassifier(
            max_features=max_features, random_state=seed + index
        )
        tree = model.fit(inputs[rows], labels[rows], check_input=False).tree_
        children = np.column_stack([tree.children_left, tree.children_right])
        children = np.where(children < 0, np.arange(len(children))[:, None], children)
        classes = model.classes_[tree.value[:, 0].argmax(axis=1)]
        parts.append((children + roots[-1], tree.feature, tree.threshold, classes))
        roots.append(roots[-1] + len(children))
    children, columns, thresholds, classes = map(
        np.concatenate, zip(*parts, strict=True)
    )
    forest = Forest(
        roots=np.array(roots[:-1], np.int32),
        children=children.astype(np.int32),
        columns=columns.clip(0).astype(np.int32),
        thresholds=thresholds.astype(np.float32),
        classes=classes.astype(np.int32),
    )
    is_voter = np.ones((len(labels), TREE_COUNT), bool)
    is_voter[samples.T, np.arange(TREE_COUNT)] = False
    return forest, predict_forest(forest, inputs, labels.max() + 1, is_voter)


def predict_forest(
    forest: Forest,
    inputs: np.ndarray,
    n_classes: int,
    is_voter: np.ndarray | None = None,
) -> np.ndarray:
    """Return the share of the trees, or of those in `is_voter`, for each class."""
    if is_voter is None:
        is_voter = np.ones((len(inputs), len(forest["roots"])), bool)
    rows, trees = is_voter.nonzero()
    values, offsets = inputs.astype(np.float32).ravel(), rows * inputs.shape[1]
    nodes, active = forest["roots"][trees], np.arange(len(rows))
    while len(active):
        current = nodes[active]
        selected = values[offsets[active] + forest["columns"][current]]
        is_greater = selected > forest["thresholds"][current]
        nodes[active] = following = forest["children"].ravel()[2 * current + is_greater]
        active = active[following != current]
    counts = np.bincount(
        rows * n_classes + forest["classes"][nodes], minlength=len(inputs) * n_classes
    ).reshape(-1, n_classes)
    return counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
