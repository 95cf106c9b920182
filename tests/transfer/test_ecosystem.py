"""The clusterer with other libraries' objects, and at its size limits."""

import numpy as np
import pytest
from sklearn.cluster import AgglomerativeClustering, KMeans
from sklearn.datasets import make_blobs
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from skorch.callbacks import Checkpoint
from skorch.dataset import ValidSplit
from skorch.history import History

X, _ = make_blobs(200, centers=20 * np.eye(4), random_state=0)


@pytest.mark.parametrize(
    ("assigner", "n_clusters", "expected"),
    [
        (KMeans(8), "auto", 8),
        (make_pipeline(KMeans(8)), "auto", 8),
        (AgglomerativeClustering(2), "auto", 2),
        (KMeans("auto"), "auto", 4),
        (GaussianMixture(), "auto", 4),
        (KMeans(), 3, 3),
        (KMeans(), range(3, 6), 4),
    ],
)
def test_cluster_count_of_assigner(make_model, assigner, n_clusters, expected):
    model = make_model(n_clusters=n_clusters, assign_labels=assigner)
    assert model.fit(X).n_clusters_ == expected


@pytest.mark.parametrize("loss", ["valid_loss", "train_loss"])
def test_checkpoint_saves_the_best_epoch(make_model, tmp_path, loss):
    checkpoint = Checkpoint(f"{loss}_best", dirname=tmp_path, load_best=True)
    net_params = {"callbacks": [checkpoint], "train_split": ValidSplit(0.2)}
    model = make_model(net_params=net_params, max_steps=150).fit(X)
    losses = History.from_file(tmp_path / "history.json")[:, loss]
    assert (tmp_path / "params.pt").exists()
    assert losses[-1] == min(epoch[loss] for epoch in model.history_)


@pytest.mark.parametrize("params", [{"latent_dim": 10**9}, {"n_clusters": 50_000}])
def test_size_out_of_reach_is_refused_with_the_limit(make_model, params):
    with pytest.raises(ValueError, match=rf"{next(iter(params))}.*(<=|limit of) \d+"):
        make_model(**params).fit(np.zeros((50_000, 1)))
