"""The methods that merge and split the clusters of a fitted clusterer."""

# Importing the package does not import torch or numba.
__lazy_modules__ = [f"{__package__}.prediction"]

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from .._utils.arrays import (
    compute_group_means,
    find_distinct_rows,
    make_indicator_matrix,
)
from .._utils.validation import atomic_fit
from .prediction import (
    Edit,
    EditedPredictor,
    find_majority,
    fit_profiles,
    get_parents,
    get_part_ids,
    make_merge,
    replay_edits,
)
from .reporting import is_training_data, restore_evidence, summarize_evidence


class EditingMixin:
    """Local corrections of the clusters. The fitted model itself is not changed."""

    _edits: Sequence["Edit"] = ()
    # Provided by the clusterer.
    device: Any
    random_state: Any
    n_clusters_: int
    labels_: Any
    hierarchy_labels_: Any
    cluster_stability_: np.ndarray
    _model: Any
    _profiles: Any
    _sources: Any
    _training_summary: Any
    _make_predictor: Any

    @atomic_fit
    def merge_clusters(self, ids: ArrayLike) -> Self:
        """Merge clusters into one. No other row changes cluster.

        The merged cluster has the lowest of the numbers, and the clusters with the
        highest numbers take the freed ones. Read more in the
        :ref:`User Guide <correcting_clusters>`.

        Parameters
        ----------
        ids : array-like of int
            The numbers of two or more clusters.

        Returns
        -------
        self : object
            The edited estimator.
        """
        check_is_fitted(self)
        values = list(ids) if np.iterable(ids) else [ids]
        merged = sorted({self._check_cluster_id(value, "ids") for value in values})
        if len(merged) < 2:
            raise ValueError(
                f"ids must hold at least 2 different clusters; got {merged}."
            )
        mapping, freed = np.arange(self.n_clusters_), np.array(merged[1:])
        n_clusters = len(mapping) - len(freed)
        mapping[np.setdiff1d(mapping[n_clusters:], freed)] = freed[freed < n_clusters]
        mapping[freed] = merged[0]
        renumber = np.append(mapping, -1).take
        labels: Any = getattr(self, "labels_", None)
        before = labels if isinstance(labels, np.ndarray) else np.arange(len(mapping))
        self._store_edit(make_merge(mapping), before, renumber(before))
        if labels is not None and labels is not before:  # A Dask array.
            self.labels_ = labels.map_blocks(renumber, dtype=labels.dtype)
            self.hierarchy_labels_ = self.labels_[:, None]
        return self

    @atomic_fit
    def split_cluster(self, X: Any, id: int, n_clusters: int = 2) -> Self:
        """Split one cluster by clustering its rows. No other row changes cluster.

        The largest part keeps the number, and the other parts get the next unused
        numbers. Read more in the :ref:`User Guide <correcting_clusters>`.

        Parameters
        ----------
        X : {array-like, DataFrame, sparse matrix} of shape (n_samples, n_features)
            The training rows. After a fit on a Dask collection, a sample in memory.
        id : int
            The number of the cluster.
        n_clusters : int, default=2
            Number of parts.

        Returns
        -------
        self : object
            The edited estimator.
        """
        check_is_fitted(self)
        id = self._check_cluster_id(id, "id")
        check_scalar(n_clusters, "n_clusters", Integral, min_val=2)
        predictor, before = self._make_predictor(X), getattr(self, "labels_", None)
        if not isinstance(before, np.ndarray):
            before = predictor.predict()
        elif len(before) != predictor.X.shape[0] or (
            self._training_summary and not is_training_data(self, X)
        ):
            raise ValueError(
                f"X must be the {len(before)} training rows in their original order, "
                "because split_cluster updates labels_."
            )
        rows = np.flatnonzero(before == id)
        points = predictor.compute_components(rows) if len(rows) else np.zeros((0, 1))
        if (count := len(rows) and len(find_distinct_rows(points)[0])) < n_clusters:
            raise ValueError(
                f"Cluster {id} has {count} distinct rows in X, fewer than "
                f"n_clusters={n_clusters}."
            )
        estimator_class: Any = type(self)
        parts = estimator_class(
            n_clusters, device=self.device, random_state=self.random_state
        ).fit(points)
        order = np.argsort(-np.bincount(parts.labels_), kind="stable")
        cluster_ids = np.argsort(order)[parts._model["cluster_ids"]]
        edit = Edit(
            cluster=id,
            model=parts._model | {"cluster_ids": cluster_ids},
            stability=parts.cluster_stability_[order],
            centers=compute_group_means(points, parts.labels_)[order],
            mapping=np.arange(self.n_clusters_ + len(order) - 1),
        )
        self._store_edit(edit, before, predictor.edit_labels(edit, before))
        return self

    def _check_cluster_id(self, value: Any, name: str) -> int:
        if not isinstance(value, Integral) or isinstance(value, bool):
            raise TypeError(f"{name}: a cluster number is an integer; got {value!r}.")
        if not 0 <= int(value) < self.n_clusters_:
            raise ValueError(
                f"{name}: there is no cluster {value}. The clusters are numbered from "
                f"0 to {self.n_clusters_ - 1}."
            )
        return int(value)

    def _restore_edits(self, model: Any, data: Any, previous_data: Any) -> None:
        """After a fit, replay the edits of the `model` of a warm start, if any.

        `previous_data` is X as `model` reads it, if that differs from `data`.
        """
        edits, self._edits = self._edits, []
        if edits and model is not None:
            previous_data = data if previous_data is None else previous_data
            previous = EditedPredictor(model, previous_data, [], self.device, edits)
            current = EditedPredictor(self._model, data, [], self.device, [])
            for edit, labels in replay_edits(previous, current, self.labels_):
                self._store_edit(edit, self.labels_, labels)

    def _store_edit(self, edit: "Edit", before: Any, after: np.ndarray) -> None:
        """Append `edit`, which changes the labels `before` to `after`."""
        self._edits = [*self._edits, edit]
        parents, ids = get_parents(edit), get_part_ids(edit)
        sizes = np.bincount(before[before >= 0], minlength=self.n_clusters_) + 1e-9
        weights = make_indicator_matrix(edit["mapping"]).T.toarray() * sizes[parents]
        weights /= weights.sum(axis=1, keepdims=True)
        self.n_clusters_ = len(weights)
        stability = self.cluster_stability_[parents]
        stability[ids] *= edit["stability"]
        self.cluster_stability_ = weights @ stability
        centers = self._profiles["centers"][parents]
        if edit["centers"] is not None:
            centers[ids] = edit["centers"]
        shares = {
            index: np.vstack([weights @ values[parents], values[-1]])
            for index, values in self._profiles["shares"].items()
        }
        tables = restore_evidence(self._training_summary, self._sources, len(after))
        if tables:
            rows = np.unique(after, return_index=True)[1][-len(weights) :]
            scored = {index: tables[index] for index in shares}
            shares = fit_profiles(weights @ centers, rows, after, scored)["shares"]
        self._profiles = {"centers": weights @ centers, "shares": shares}
        if self._training_summary:
            compositions = summarize_evidence(
                after, len(weights), self._sources, tables
            )
            self._training_summary = self._training_summary | {
                "compositions": compositions
            }
        if not isinstance(getattr(self, "labels_", None), np.ndarray):
            # The lazy attributes of a fit on a Dask collection are out of date.
            vars(self).pop("labels_", None)
            vars(self).pop("hierarchy_labels_", None)
            return
        self.labels_ = after
        self.hierarchy_labels_ = _edit_hierarchy(self.hierarchy_labels_, before, after)
        if curve := getattr(self, "capacity_curve_", None):
            counts = self.hierarchy_labels_.max(axis=0) + 1
            is_level = np.isin(curve["n_clusters"], counts)
            self.capacity_curve_ = curve | {"is_level": is_level}


def _edit_hierarchy(
    hierarchy: np.ndarray, before: np.ndarray, after: np.ndarray
) -> np.ndarray:
    """Return nested levels in which `after` replaces the level `before`.

    At a coarser level, a cluster moves to the parent of most of its rows. A finer level
    is intersected with the clusters.
    """
    own = (hierarchy == before[:, None]).all(axis=0).argmax()
    is_clustered, levels = after >= 0, {}
    for index, level in enumerate(hierarchy.T):
        if index < own:
            level = find_majority(after, level, after.max() + 1)[after]
        else:
            level = after * (level.max() + 1) + level * (index > own)
        edited = np.full_like(after, -1)
        edited[is_clustered] = np.unique(level[is_clustered], return_inverse=True)[1]
        levels[edited.max()] = edited
    levels.pop(0, None)
    levels[after.max()] = after
    return np.column_stack([levels[key] for key in sorted(levels)])
