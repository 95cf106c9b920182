"""The evidence-transfer clusterer."""

# Importing the package does not import torch or numba.
__lazy_modules__ = [f"{__package__}.{name}" for name in ("fit", "prediction")]

import warnings
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClusterMixin
from sklearn.callback import CallbackSupportMixin, with_callbacks
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import ClassifierTags, check_array
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from .._persistence import VersionedEstimator
from .._utils.evidence import encode_sources, fit_sources
from .._utils.progress import report_fit
from .._utils.validation import atomic_fit
from ..tables import (
    build_column_report,
    convert_input,
    decode_table,
    read_training_input,
    to_host,
)
from ._editing import EditingMixin
from ._labeling import LabelingMixin
from .dask import (
    LatentTransformerMixin,
    compute_evidence,
    fit_on_sample,
    map_partitions,
    reject_collection,
)
from .fit import (
    WarmStart,
    check_params,
    draw_seed,
    fit_without_empty_rows,
    resolve_settings,
)
from .prediction import EditedPredictor, Predictor, compute_score
from .reporting import describe_clusters, summarize_training_rows

# Pretraining, the baseline, and a training and a clustering for each of three phases.
MAX_STAGE_COUNT = 8


class EvidenceTransferClusterer(
    LatentTransformerMixin,
    ClusterMixin,
    EditingMixin,
    LabelingMixin,
    CallbackSupportMixin,
    VersionedEstimator,
):
    """Cluster with the help of coarse, partial or noisy side labels.

    Several metrics and kinds of cluster each propose a partition, and the result is
    their weighted consensus. Each source of evidence that groups the clusters then
    reshapes the metric, trains an autoencoder's latent features, and guides a second
    search. Batches, symptoms and noise are left out: if no source is used, the result
    is exactly that of a fit without evidence.

    Read more in the :ref:`User Guide <evidence>`.

    Parameters
    ----------
    n_clusters : int, range, list of int or "auto", default="auto"
        Number of clusters. "auto" takes the count on which independent, well separated
        partitions agree, and 1 if X has no more structure than noise. A range or a list
        limits that choice to its counts.
    latent_dim : int, default=32
        Number of latent features. Not used if `module` is an instance.
    module : torch.nn.Module, callable or None, default=None
        The autoencoder: a module with `encoder` and `decoder` submodules, or a class
        or function that makes one from ``(n_features, latent_dim)``. It is copied,
        and sees X centered and divided by one number. None is a small dense network
        on 64 principal components.
    evidence_roles : dict, default=None
        The role of columns of the evidence, by name or position. "group": its values
        group the clusters, so it is used without screening. "outcome": the clusters
        should predict it. "label": equal values share a cluster, different values do
        not, and unlabeled rows can form other clusters. "must_link": equal values share
        a cluster. "cannot_link": equal values are in different clusters. "nuisance":
        its effect is removed. "auto", the role of any other column: it is used if X
        shows that it groups the clusters.
    evidence_weight : float, default=1.0
        Weight of the evidence, in the loss (the paper's lambda) and in the graph.
        0 ignores the evidence.
    assign_labels : {"graph", "kmeans"} or clusterer, default="graph"
        How clusters are found. "graph" uses the features and the evidence. "kmeans"
        and scikit-learn clusterers see only the latent features. If `n_clusters`
        is "auto", a clusterer keeps its own count, unless that is "auto" too.
    soft_evidence : list, dict of lists or None, default=None
        Columns of the evidence, by name or position, that together are one source of
        probabilities or scores. A dict names several such sources.
    screen_evidence : bool, default=True
        Whether to reject "auto" sources that are not a grouping of the clusters of X.
    encode_evidence : bool, default=False
        Whether to train towards the codes of the paper's evidence autoencoder
        instead of the categories themselves.
    corruption : {"gaussian", "dropout"}, default="gaussian"
        The noise that the autoencoder learns to remove.
    max_steps : int or "auto", default="auto"
        Batches of pretraining; the transfer takes a third as many. "auto" is 100 to 840
        batches of transfer, by the number of rows. It pretrains, for 100 to 1,400, only
        if `module`, `net_params`, `corruption` or `assign_labels` is set.
    net_params : dict, default=None
        Arguments for :class:`skorch.net.NeuralNet`, such as `lr`, `batch_size`,
        `optimizer` and `callbacks`. An epoch is 50 batches.
    device : str, default="cpu"
        Where to compute: "cpu", "cuda", "mps", or "auto" for CUDA if there is one. On a
        machine without that device, a fitted model predicts on the CPU.
    memory : str, path or joblib.Memory, default=None
        A cache through which the candidates of a search share their training.
        They need the same integer `random_state`.
    warm_start : bool, default=False
        Whether to continue from the last fit, to take in more rows or later evidence.
        Each surviving cluster keeps its number.
    verbose : bool or int, default=False
        Whether to show progress bars.
    random_state : int, RandomState instance or None, default=None
        Fixes the result.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        Cluster of each row; the same as ``predict(X, evidence=evidence)``.
    n_clusters_ : int
        The number of clusters in `labels_`.
    cluster_stability_ : ndarray of shape (`n_clusters_`,)
        For each cluster, an estimate of the Jaccard overlap with its best match in a
        fit with another seed, from 0 to 1.
    hierarchy_labels_ : ndarray of shape (n_samples, n_levels)
        Nested clusterings, from coarse to fine, of which one is `labels_`. Levels finer
        than that one need ``n_clusters="auto"``.
    capacity_curve_ : dict of ndarray
        The "capacity", in bits, of the nested clusterings with "n_clusters" clusters.
        "is_level" marks those in `hierarchy_labels_`.
    baseline_labels_ : ndarray of shape (n_samples,)
        The labels of a fit without evidence.
    evidence_weights_ : ndarray of shape (n_sources,)
        `evidence_weight` for each source that was kept, and 0 for the others.
    evidence_report_ : dict of lists
        One entry per source under "source", "role", "kind", "rows_known",
        "bits_predictable", "kept", "confidence", "reason" and "influence". It can be
        passed to ``pandas.DataFrame``; see :doc:`/screening`.
    column_report_ : dict of lists
        How each column of X was read, under "column", "kind", "encoding", "weight" and
        "missing_fraction". It can be passed to ``pandas.DataFrame``.
    history_ : list of dict
        The phase and the losses of each epoch; empty if no network was trained.
    n_features_in_ : int
        Number of features seen during fit.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if X had string column names.

    References
    ----------
    .. [1] A. Davvetas, I. A. Klampanos, S. Skiadopoulos and V. Karkaletsis, "The
       Effect of Evidence Transfer on Latent Feature Relevance for Clustering",
       Informatics 6(2), 17, 2019.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_evitram import EvidenceTransferClusterer
    >>> X, y = load_iris(return_X_y=True)
    >>> model = EvidenceTransferClusterer(n_clusters=3, random_state=0)
    >>> model.fit(X, evidence=y == 2).evidence_weights_
    array([1.])
    >>> model.predict(X[:2]).shape
    (2,)
    """

    _table_encoder: Any

    __metadata_request__fit: ClassVar = {"evidence": True}
    __metadata_request__predict: ClassVar = {"evidence": True}
    __metadata_request__predict_proba: ClassVar = {"evidence": True}
    __metadata_request__score: ClassVar = {"evidence": True, "sample_weight": True}

    def __init__(
        self,
        n_clusters: int | Sequence[int] | str = "auto",
        *,
        latent_dim: int = 32,
        module: Any = None,
        evidence_roles: dict[Any, str] | None = None,
        evidence_weight: float = 1.0,
        assign_labels: Any = "graph",
        soft_evidence: Any = None,
        screen_evidence: bool = True,
        encode_evidence: bool = False,
        corruption: str = "gaussian",
        max_steps: int | str = "auto",
        net_params: dict[str, Any] | None = None,
        device: Any = "cpu",
        memory: Any = None,
        warm_start: bool = False,
        verbose: bool | int = False,
        random_state: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.latent_dim = latent_dim
        self.module = module
        self.evidence_roles = evidence_roles
        self.evidence_weight = evidence_weight
        self.assign_labels = assign_labels
        self.soft_evidence = soft_evidence
        self.screen_evidence = screen_evidence
        self.encode_evidence = encode_evidence
        self.corruption = corruption
        self.max_steps = max_steps
        self.net_params = net_params
        self.device = device
        self.memory = memory
        self.warm_start = warm_start
        self.verbose = verbose
        self.random_state = random_state

    @atomic_fit
    @fit_on_sample
    @with_callbacks
    def fit(self, X: Any, y: Any = None, *, evidence: Any = None) -> Self:
        """Learn the latent features and the clusters.

        Parameters
        ----------
        X : {array-like, DataFrame, sparse matrix} of shape (n_samples, n_features)
            The rows to cluster. Dense input may have missing values, and columns of
            :ref:`mixed types <tables>`.
        y : Ignored
            Never trained on.
        evidence : array-like of shape (n_samples,) or (n_samples, n_sources), \
default=None
            Side labels, one column per source. None, NaN, an empty string and -1
            mean unknown.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        check_params(self)
        seed, previous = draw_seed(self.random_state), self._get_warm_start()
        self._table_encoder, data, empty_rows, previous_data = read_training_input(
            self,
            X,
            seed,
            warm_start=bool(previous),
            state=previous and self._table_encoder,
        )
        previous = previous and previous._replace(X=previous_data)
        settings = resolve_settings(self, data, seed)
        sources, tables = fit_sources(
            to_host(evidence),
            X,
            data.shape[0],
            self.soft_evidence,
            self.evidence_roles,
        )
        with report_fit(self, MAX_STAGE_COUNT, verbose=self.verbose, X=X) as progress:
            result = fit_without_empty_rows(
                data, sources, tables, settings, previous, progress, empty_rows
            )
            self._sources, self._profiles = sources, result.profiles
            self._model = result.final.model
            self._baseline_model = result.baseline.model
            self._n_features_out = len(self._model["encoder"]["latent_mean"])
            order = np.argsort(self._model["cluster_ids"])
            self.cluster_stability_ = self._model["stability"][order]
            self.labels_ = result.final.labels
            self.n_clusters_ = int(self.labels_.max()) + 1
            self.baseline_labels_ = result.baseline.labels.copy()
            self.hierarchy_labels_ = result.hierarchy
            self.capacity_curve_ = result.capacity_curve
            self.evidence_report_ = result.report
            is_kept = np.array(result.report["kept"], dtype=bool)
            self.evidence_weights_ = is_kept * settings.evidence_weight
            self.history_ = self._model["encoder"]["history"]
            self._training_summary = summarize_training_rows(
                data, self.labels_, sources, tables
            )
        if settings.clusterer is None and self.n_clusters_ < (settings.n_clusters or 1):
            warnings.warn(
                f"Found only {self.n_clusters_} distinct clusters, fewer than "
                f"n_clusters={self.n_clusters}. X may have too few distinct rows.",
                ConvergenceWarning,
                stacklevel=5,
            )
        self._restore_edits(previous and previous.final, data, previous_data)
        return self

    @map_partitions
    def predict(self, X: Any, *, evidence: Any = None) -> np.ndarray:
        """Assign rows to clusters.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            New or known rows.
        evidence : array-like of shape (n_samples,) or (n_samples, n_sources), \
default=None
            The sources that `fit` saw. Never required: it sharpens the answer, and its
            constraints are enforced among these rows.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            The cluster of each row.
        """
        return self._make_predictor(X, evidence).predict()

    @map_partitions
    def predict_proba(self, X: Any, *, evidence: Any = None) -> np.ndarray:
        """Estimate the probability that each row belongs to each cluster.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            New or known rows.
        evidence : array-like of shape (n_samples,) or (n_samples, n_sources), \
default=None
            As in :meth:`predict`.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_clusters)
            Each row sums to one, and is uniform far from the training data.
        """
        return self._make_predictor(X, evidence).predict_proba()

    @map_partitions
    def score_samples(self, X: Any) -> np.ndarray:
        """Score how typical each row is of the fitted clusters.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            New or known rows.

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            Minus the distance from the nearest part of a cluster, in units of that
            part's own spread. A typical row scores about -1, and lower is less typical.
        """
        return self._make_predictor(X).score_samples()

    @map_partitions
    def _transform(self, X: Any) -> np.ndarray:
        predictor = self._make_predictor(X)
        return predictor.transform(_get_output_dtype(predictor.X))

    @map_partitions
    def baseline_transform(self, X: Any) -> np.ndarray:
        """Return the latent features as they were before any evidence.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            New or known rows.

        Returns
        -------
        latent : ndarray of shape (n_samples, latent_dim)
            In float32 if X is, and otherwise in float64.
        """
        data = self._make_predictor(X).X
        model = self._model | {"encoder": self._baseline_model["encoder"]}
        return Predictor(model, data, [], self.device).transform(
            _get_output_dtype(data)
        )

    def inverse_transform(self, X: ArrayLike) -> Any:
        """Decode latent features.

        Parameters
        ----------
        X : array-like of shape (n_samples, latent_dim)
            Latent features, as :meth:`transform` gives them.

        Returns
        -------
        reconstruction : ndarray or DataFrame of shape (n_samples, n_features)
            Denoised rows in the units of the training data. A DataFrame with the
            columns that `fit` saw, if those had mixed types.
        """
        check_is_fitted(self)
        reject_collection(X)
        latent = check_array(X)
        if latent.shape[1] != self._n_features_out:
            raise ValueError(
                f"X has {latent.shape[1]} features, but the latent space has "
                f"{self._n_features_out}."
            )
        predictor = Predictor(self._model, latent, [], self.device)
        matrix = predictor.inverse_transform(_get_output_dtype(latent))
        state = self._table_encoder
        return matrix if state is None else decode_table(state, matrix)

    def score(
        self,
        X: Any,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        *,
        evidence: Any = None,
    ) -> float:
        """Judge the clusters that X alone gives, without true labels.

        The score is the rows' mean silhouette against the cluster centers, among
        the principal components. With evidence, it adds how well the clusters
        foretell each source on average, from 0 by chance to 1.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows, best held out.
        y : Ignored
            Not used.
        sample_weight : array-like of shape (n_samples,), default=None
            Weight of each row in the means.
        evidence : array-like of shape (n_samples,) or (n_samples, n_sources), \
default=None
            The sources that `fit` saw.

        Returns
        -------
        score : float
            Higher is better.
        """
        predictor = self._make_predictor(X, evidence)
        data, tables = predictor.X, predictor.tables
        weights = np.ones(data.shape[0])
        if sample_weight is not None:
            weights = check_array(sample_weight, ensure_2d=False, dtype=float)
            check_consistent_length(data, weights)
        predictor = EditedPredictor(self._model, data, [], self.device, self._edits)
        components = predictor.compute_components()
        return compute_score(
            self._profiles, components, predictor.predict(), tables, weights
        )

    def describe_clusters(
        self,
        X: Any,
        *,
        by: Any = None,
        evidence: Any = None,
        feature_names: Any = None,
        max_features: int = 5,
    ) -> dict[str, list[Any]]:
        """Describe each cluster by its size, features, evidence and typical rows.

        Parameters
        ----------
        X : {array-like, DataFrame, sparse matrix} of shape (n_samples, n_features)
            The training rows, whose clusters are `labels_`, or other rows.
        by : table, or list or Series of str, default=None
            Other data on the same rows, in whose terms the clusters are described.
            Texts give key phrases and typical examples.
        evidence : array-like of shape (n_samples,) or (n_samples, n_sources), \
default=None
            As in :meth:`predict`. Not needed for the training rows.
        feature_names : sequence of str, default=None
            Names for the columns of `by` or X, such as a vectorizer's terms.
        max_features : int, default=5
            Number of features to list per cluster.

        Returns
        -------
        description : dict of lists
            One entry per cluster, for ``pandas.DataFrame``. The function
            :func:`describe_clusters` lists the keys, and also takes a Pipeline.
        """
        return describe_clusters(
            self,
            X,
            by=by,
            evidence=evidence,
            feature_names=feature_names,
            max_features=max_features,
        )

    @property
    def column_report_(self) -> dict[str, list[Any]]:
        """How each column of X was read."""
        check_is_fitted(self)
        names = getattr(self, "feature_names_in_", range(self.n_features_in_))
        return build_column_report(self._table_encoder, names)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = True
        # scikit-learn's sparse checks read the width of any predict_proba from here.
        tags.classifier_tags = ClassifierTags(multi_class=self.n_clusters != 2)
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _get_warm_start(self) -> "WarmStart | None":
        """Return the last fit's models, if they are reused."""
        if not (self.warm_start and hasattr(self, "_model")):
            return None
        state = self._baseline_model["encoder"]
        is_same_module = repr(state["module"]) == repr(self.module)
        if state["latent_dim"] != self.latent_dim or not is_same_module:
            raise ValueError(
                "warm_start reuses the last fit's autoencoder, but latent_dim or "
                "module has changed. Set warm_start=False."
            )
        return WarmStart(self._baseline_model, self._model)

    def _decode_prototypes(self) -> np.ndarray:
        """Return the clusters' prototypes as rows of X, from which NaN are imputed."""
        projection = self._model["encoder"]["projection"]
        axes, centers = projection["axes"], self._model["typicality"]["centers"]
        # The prototypes have total variance 1, and the components mean variance 1.
        scale = projection["scale"] * np.sqrt(axes.shape[1])
        return centers @ axes.T * scale + projection["mean"]

    def _make_predictor(self, X: Any, evidence: Any = None) -> "EditedPredictor":
        check_is_fitted(self)
        reject_collection(X)
        data, tables = (
            convert_input(self, self._table_encoder, X, self._decode_prototypes),
            [],
        )
        if (evidence := compute_evidence(evidence)) is not None:
            tables = encode_sources(to_host(evidence), X, data.shape[0], self._sources)
        return EditedPredictor(self._model, data, tables, self.device, self._edits)


def _get_output_dtype(X: Any) -> type:
    return np.float32 if str(X.dtype).endswith("float32") else np.float64
