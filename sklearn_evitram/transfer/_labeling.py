"""The methods that answer in the user's labels, and select the rows to label."""

# Importing the package does not import torch or numba.
__lazy_modules__ = [f"{__package__}.{name}" for name in ("labeling", "prediction")]

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted

from .._utils.arrays import make_indicator_matrix, sample_rows
from .._utils.evidence import get_known_mask
from .dask import map_partitions
from .labeling import find_unsupported_rows, select_rows
from .prediction import (
    EditedPredictor,
    Predictor,
    edit_categories,
    get_abstention_limit,
)
from .reporting import is_training_data, restore_evidence

# Size limits, which keep the matrix of distances between the two within 160 MB.
MAX_SUGGESTION_COUNT = 2000
MAX_CANDIDATE_COUNT = 10_000


class LabelingMixin:
    """Methods for the first source of the role "label"."""

    @map_partitions
    def predict_label(
        self: Any, X: Any, *, evidence: Any = None, abstain: bool = True
    ) -> np.ndarray:
        """Predict the value of the source that has the role "label".

        Read more in the :ref:`User Guide <labels>`.

        Parameters
        ----------
        X : {array-like, DataFrame, sparse matrix} of shape (n_samples, n_features)
            New or known rows.
        evidence : array-like of shape (n_samples,) or (n_samples, n_sources), \
default=None
            As in :meth:`predict`. A row that has a label here keeps it.
        abstain : bool, default=True
            Whether to answer None for a row of a discovered cluster, and for a row
            that is unlike the training rows. False gives the most probable label.

        Returns
        -------
        labels : ndarray of shape (n_samples,), dtype=object
            The values that `fit` saw, or None. If several sources have the role
            "label", they are those of the first.
        """
        check_is_fitted(self)
        check_scalar(abstain, "abstain", (bool, np.bool_))
        if (index := self._get_label_source()) is None:
            raise ValueError(
                'predict_label needs a source with the role "label", but fit had none. '
                'Fit with evidence and, for example, evidence_roles={0: "label"}.'
            )
        predictor = self._make_predictor(X, evidence)
        categories = self._get_cluster_categories(index)
        clusters = unedited = Predictor.predict(predictor)
        for edit in self._edits:
            clusters = predictor.edit_labels(edit, clusters)
        codes = np.append(categories, -1)[clusters]
        if abstain:
            limit = get_abstention_limit(self._model["typicality"])
            is_atypical = -predictor.score_samples() > limit
            if (model := self._model["label_model"]) is not None:
                # A merge gives one label to several classes; each keeps its own extent.
                classes = self._get_cluster_categories(index, is_edited=False)
                is_atypical |= find_unsupported_rows(
                    model["support"],
                    predictor.compute_components(dtype=np.float32),
                    classes[unedited],
                )
            if predictor.tables:
                is_atypical &= ~get_known_mask(predictor.tables[index])
            codes[is_atypical] = -1
        elif categories.max() >= 0 and (codes < 0).any():
            shares = predictor.predict_proba() @ make_indicator_matrix(categories)
            codes = np.where(codes < 0, shares.argmax(axis=1), codes)
        return self._decode_labels(index, codes)

    def suggest_rows(
        self: Any, X: Any, n_rows: int, *, evidence: Any = None
    ) -> np.ndarray:
        """Select the unlabeled rows whose labels would help most.

        They are spread over the regions in which the label is uncertain or no class is
        known yet. Read more in the :ref:`User Guide <labels>`.

        Parameters
        ----------
        X : {array-like, DataFrame, sparse matrix} of shape (n_samples, n_features)
            The rows to select from, usually those of `fit`.
        n_rows : int
            Number of rows to select, at most 2,000.
        evidence : array-like of shape (n_samples,) or (n_samples, n_sources), \
default=None
            As in :meth:`predict`. A row that has a label here is not selected. For the
            training rows, None stands for the labels that `fit` saw.

        Returns
        -------
        indices : ndarray of shape (n_rows,)
            Distinct positions in X. They are fewer if fewer rows are unlabeled.
        """
        check_scalar(
            n_rows, "n_rows", Integral, min_val=1, max_val=MAX_SUGGESTION_COUNT
        )
        predictor, index = self._make_predictor(X, evidence), self._get_label_source()
        n_samples, tables = predictor.X.shape[0], predictor.tables
        if evidence is None and index is not None and is_training_data(self, X):
            tables = restore_evidence(self._training_summary, self._sources, n_samples)
        is_labeled = np.zeros(n_samples, bool)
        if tables and index is not None:
            is_labeled = get_known_mask(tables[index])
        if np.sum(~is_labeled) <= n_rows:
            return np.flatnonzero(~is_labeled)

        seed = check_random_state(self.random_state).randint(2**30)
        candidates, labeled = (
            rows[sample_rows(len(rows), size, seed)]
            for rows, size in [
                (np.flatnonzero(~is_labeled), MAX_CANDIDATE_COUNT),
                (np.flatnonzero(is_labeled), MAX_SUGGESTION_COUNT),
            ]
        )
        rows = np.concatenate([candidates, labeled])
        points = predictor.map_rows(lambda e, _: e.features, rows, np.float32)
        weights = np.ones(len(candidates))
        if index is not None:
            weights = self._compute_uncertainty(predictor, index, candidates)
        points, labeled_points = np.split(points, [len(candidates)])
        return candidates[select_rows(points, weights, labeled_points, n_rows, seed)]

    def _compute_uncertainty(
        self: Any, predictor: "EditedPredictor", index: int, rows: np.ndarray
    ) -> np.ndarray:
        """Return 1 minus the margin between the two most probable labels of `rows`."""
        tables = [table[rows] for table in predictor.tables]
        model = self._model | {"encoder": predictor.encoder.state}
        probabilities = EditedPredictor(
            model, predictor.X[rows], tables, self.device, self._edits
        ).predict_proba()
        categories = self._get_cluster_categories(index)
        shares = probabilities @ make_indicator_matrix(categories, categories.max() + 3)
        return 1 + np.subtract(*np.partition(shares, -2, axis=1)[:, -2:].T)

    def _get_label_source(self: Any) -> int | None:
        roles = [source["role"] for source in self._sources]
        return roles.index("label") if "label" in roles else None

    def _get_cluster_categories(
        self: Any, index: int, *, is_edited: bool = True
    ) -> np.ndarray:
        """Return each cluster's category of the source `index`; -1 is none."""
        ids = self._model["cluster_ids"]
        clusters = self._model["label_clusters"].get(index, ids[:0])
        categories = np.full(len(ids), -1)
        categories[ids[clusters[clusters >= 0]]] = np.flatnonzero(clusters >= 0)
        return edit_categories(self._edits if is_edited else (), categories)

    def _decode_labels(self: Any, index: int, codes: np.ndarray) -> np.ndarray:
        values = [*self._sources[index]["categories"], None]
        return np.fromiter(values, object)[codes]

    def _get_cluster_labels(self: Any) -> list[Any] | None:
        """Return each cluster's label or None; None if there is no label source."""
        if (index := self._get_label_source()) is None:
            return None
        return self._decode_labels(index, self._get_cluster_categories(index)).tolist()
