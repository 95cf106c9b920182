"""The clusters of a fitted model as one HTML page."""

from html import escape
from os import PathLike
from pathlib import Path
from typing import Any

from ..._utils.cluster_map import MAX_POINT_COUNT, compute_map
from ._description import build_description
from ._html import render_page
from ._sampling import sample_clusters


class ClusterReport:
    """A page with a map of the clusters, their descriptions, and the evidence's effect.

    The page is one file that loads nothing from the network. A notebook shows it when
    the report is the last expression of a cell. It includes values of three rows per
    cluster, and does not change when the model is edited later. Read more in the
    :ref:`User Guide <reporting_clusters>`.

    Parameters
    ----------
    estimator : EvidenceTransferClusterer, or a Pipeline or search that ends in one
        The fitted model.
    X : array-like, DataFrame or sparse matrix of length n_samples
        The training rows, or other rows, whose clusters are predicted.
    by : table, or list or Series of str, default=None
        Other data on the same rows, in whose terms the clusters are described.
    evidence : array-like of shape (n_samples,) or (n_samples, n_sources), default=None
        The evidence of these rows. Not needed for the training rows.
    feature_names : sequence of str, default=None
        Names for the columns of `by` or X.
    max_features : int, default=5
        Number of features or phrases per cluster.
    title : str, default="Cluster report"
        The heading of the page.

    Attributes
    ----------
    description : dict of lists
        The result of :func:`describe_clusters` that the page shows.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_evitram import ClusterReport, EvidenceTransferClusterer
    >>> X = load_iris(as_frame=True).data
    >>> model = EvidenceTransferClusterer(n_clusters=3, random_state=0).fit(X)
    >>> report = ClusterReport(model, X, title="Irises")
    >>> "petal length" in report.html()
    True
    >>> report.write_html("irises.html")  # doctest: +SKIP
    """

    def __init__(
        self,
        estimator: Any,
        X: Any,
        *,
        by: Any = None,
        evidence: Any = None,
        feature_names: Any = None,
        max_features: int = 5,
        title: str = "Cluster report",
    ) -> None:
        result = build_description(
            estimator, X, by, evidence, feature_names, max_features
        )
        rows, _ = sample_clusters(result.labels, MAX_POINT_COUNT)
        features = result.predictor.map_rows(
            lambda encoding, _: encoding.features, result.predictor_rows[rows]
        )
        self.description, self.title = result.columns, title
        labels = result.labels[rows]
        self._page = render_page(title, result, compute_map(features, labels), labels)

    def html(self) -> str:
        """Return the page.

        Returns
        -------
        page : str
            A complete HTML document.
        """
        return self._page

    def write_html(self, file: Any) -> None:
        """Save the page.

        Parameters
        ----------
        file : str, path or text file object
            Where to write it. An existing file is replaced.
        """
        if isinstance(file, str | PathLike):
            Path(file).write_text(self._page, encoding="ascii")
        else:
            file.write(self._page)

    def _repr_html_(self) -> str:
        # A frame keeps the styles and scripts of the notebook and the page apart.
        return (
            f'<iframe title="{escape(str(self.title))}" sandbox="allow-scripts" '
            'style="width: 100%; height: 760px; border: 0" '
            f'srcdoc="{escape(self._page)}"></iframe>'
        )

    def __repr__(self) -> str:
        count = len(self.description["cluster"])
        return f"<ClusterReport of {count} clusters; save it with write_html(path)>"
