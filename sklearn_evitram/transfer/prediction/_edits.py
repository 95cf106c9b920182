"""Apply merges and splits to the clusters, as the last step of a prediction."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, TypedDict

import numpy as np

from ..._utils.arrays import make_indicator_matrix, match_clusters
from ._predictor import Model, Predictor


class Edit(TypedDict):
    """An optional split of one cluster, followed by a renumbering of all clusters.

    The first part of a split keeps the cluster's number, and the others are appended.
    """

    cluster: int  # The cluster that is split, or -1.
    model: Model | None  # Assigns the components of a row to one of the parts.
    stability: np.ndarray  # (n_parts,), within the cluster; [1] without a split.
    centers: np.ndarray | None  # (n_parts, n_components)
    mapping: np.ndarray  # The new number of each cluster and appended part.


def make_merge(mapping: np.ndarray) -> Edit:
    """Return the edit that gives cluster `i` the number `mapping[i]`."""
    return Edit(
        cluster=-1, model=None, stability=np.ones(1), centers=None, mapping=mapping
    )


def get_part_ids(edit: Edit) -> np.ndarray:
    """Return the numbers of the parts of a split, before `mapping` is applied."""
    end = len(edit["mapping"])
    return np.r_[edit["cluster"], end - len(edit["stability"]) + 1 : end]


def get_parents(edit: Edit) -> np.ndarray:
    """Return the cluster that each entry of `mapping` was before the split."""
    parents = np.arange(len(edit["mapping"]))
    parents[get_part_ids(edit)[1:]] = edit["cluster"]
    return parents


def edit_categories(edits: Sequence[Edit], categories: np.ndarray) -> np.ndarray:
    """Return the category of each cluster after `edits`; -1 is none.

    The parts of a split inherit the category. A merged cluster has that of its
    lowest-numbered member with a category.
    """
    for edit in edits:
        members = categories[get_parents(edit)]
        known = np.flatnonzero(members >= 0)
        clusters, firsts = np.unique(edit["mapping"][known], return_index=True)
        categories = np.full(edit["mapping"].max() + 1, -1)
        categories[clusters] = members[known[firsts]]
    return categories


class EditedPredictor(Predictor):
    """A `Predictor` whose labels and probabilities are those after `edits`."""

    def __init__(
        self,
        model: Model,
        X: Any,
        tables: Sequence[Any],
        device: Any,
        edits: Sequence[Edit],
    ) -> None:
        super().__init__(model, X, tables, device)
        self.edits = edits

    @cached_property
    def without_evidence(self) -> Predictor:
        """Splits read these components, so that they are a function of X alone."""
        model = self.model | {"encoder": self.encoder.state}
        return Predictor(model, self.X, [], self.encoder.device)

    def _bind_split(self, model: Model, rows: np.ndarray | None) -> Predictor:
        components = self.without_evidence.compute_components(rows)
        return Predictor(model, components, [], self.encoder.device)

    def split_labels(self, edit: Edit, labels: np.ndarray) -> np.ndarray:
        """Return `labels` after the split of `edit`, before its `mapping`."""
        rows = np.flatnonzero(labels == edit["cluster"])
        if edit["model"] is None or not len(rows):
            return labels
        labels = labels.copy()
        parts = self._bind_split(edit["model"], rows).predict()
        labels[rows] = get_part_ids(edit)[parts]
        return labels

    def edit_labels(self, edit: Edit, labels: np.ndarray) -> np.ndarray:
        """Return `labels` after `edit`; the label -1 is preserved."""
        return np.append(edit["mapping"], -1)[self.split_labels(edit, labels)]

    def predict(self) -> np.ndarray:
        labels = super().predict()
        for edit in self.edits:
            labels = self.edit_labels(edit, labels)
        return labels

    def predict_proba(self) -> np.ndarray:
        probabilities = super().predict_proba()
        if not self.edits:
            return probabilities
        labels = probabilities.argmax(axis=1)
        for edit in self.edits:
            if edit["model"] is not None:
                parts = self._bind_split(edit["model"], None).predict_proba()
                parts *= probabilities[:, [edit["cluster"]]]
                probabilities = np.hstack([probabilities, parts[:, 1:]])
                probabilities[:, edit["cluster"]] = parts[:, 0]
            probabilities = probabilities @ make_indicator_matrix(edit["mapping"])
            labels = self.edit_labels(edit, labels)
        # An edit moves no other row, although it can change which sum is the largest.
        # The two values are then exchanged, so that `predict` remains the argmax.
        rows = np.arange(len(labels))[:, None]
        columns = np.column_stack([labels, probabilities.argmax(axis=1)])
        probabilities[rows, columns] = probabilities[rows, columns[:, ::-1]]
        return probabilities


def replay_edits(
    previous: EditedPredictor, current: EditedPredictor, labels: np.ndarray
) -> Iterator[tuple[Edit, np.ndarray]]:
    """Translate the edits of `previous` to the clusters `labels` of a new fit.

    Both predictors are bound to the same rows. Yield each edit with the labels after
    it. An edit that the new fit has made by itself is omitted.
    """
    # The rows of a new cluster must not be taken for those of an edited one.
    is_typical = -previous.score_samples() < previous.model["typicality"]["limit"]
    earlier = np.where(is_typical, Predictor.predict(previous), -1)
    for edit in previous.edits:
        earlier = previous.split_labels(edit, earlier)
        hosts = find_majority(earlier, labels, len(edit["mapping"]))[get_part_ids(edit)]
        for host in np.flatnonzero(np.bincount(hosts[hosts >= 0]) > 1):
            moved = _move_split(current, edit, labels, int(host), hosts == host)
            yield moved, (labels := current.edit_labels(moved, labels))
        earlier = np.append(edit["mapping"], -1)[earlier]
        merged = np.flatnonzero(np.bincount(edit["mapping"]) > 1)
        owners = find_majority(labels, earlier, labels.max() + 1)
        keys = np.where(np.isin(owners, merged), -1 - owners, np.arange(len(owners)))
        if len(np.unique(keys)) < len(keys):
            moved = make_merge(np.unique(keys, return_inverse=True)[1])
            yield moved, (labels := current.edit_labels(moved, labels))
    earlier[earlier > labels.max()] = -1
    renumbering = make_merge(match_clusters(labels, earlier))
    yield renumbering, current.edit_labels(renumbering, labels)


def _move_split(
    predictor: EditedPredictor,
    edit: Edit,
    labels: np.ndarray,
    cluster: int,
    is_kept: np.ndarray,
) -> Edit:
    """Apply a split to `cluster`; its largest part absorbs those not `is_kept`."""
    keys = np.arange(labels.max() + len(is_kept))
    edit = edit | {"cluster": cluster, "mapping": keys}
    ids = get_part_ids(edit)
    sizes = (predictor.split_labels(edit, labels)[:, None] == ids).sum(axis=0)
    keys[ids[~is_kept | (sizes == 0)]] = ids[np.argmax(sizes * (is_kept + 1e-9))]
    return edit | {"mapping": np.unique(keys, return_inverse=True)[1]}


def find_majority(labels: np.ndarray, values: np.ndarray, n_labels: int) -> np.ndarray:
    """Return the most frequent of `values` for each label, or -1 for an unused one."""
    counts = make_indicator_matrix(labels, n_labels).T @ make_indicator_matrix(
        values + 1
    )
    return counts.argmax(axis=1) - 1
