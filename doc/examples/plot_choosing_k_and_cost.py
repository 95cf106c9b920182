"""
Choosing k and the cost function
================================

One search compares k-means, a Gaussian mixture and a graph cut, each with one to
five clusters. Their capacities are all in bits per row, so the highest one wins.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs, make_circles
from sklearn.mixture import GaussianMixture

from sklearn_evitram import ApproximationCapacitySelector, NormalizedCut
from sklearn_evitram.plotting import CapacityDisplay

ks = range(1, 6)
selector = ApproximationCapacitySelector(
    [KMeans(), GaussianMixture(), NormalizedCut()],
    [{"n_clusters": ks}, {"n_components": ks}, {"n_clusters": ks}],
    random_state=0,
)


def fit_and_plot(X):
    selector.fit(X)
    _, (scatter, *panels) = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained")
    scatter.scatter(*X.T, c=selector.labels_, s=6, cmap="Dark2", vmin=0, vmax=7)
    name = type(selector.best_estimator_).__name__
    scatter.set_title(f"{name}, {selector.best_params_}")
    CapacityDisplay.from_estimator(selector, ax=panels)


# %%
# Sheared blobs
# -------------
# Three equal clusters hold log2(3) = 1.58 bits. K-means cuts across them and loses
# most of that.
X, _ = make_blobs(900, centers=[[-9, -5.5], [-4.5, 0], [2, 0.5]], random_state=0)
fit_and_plot(X @ [[0.6, -0.6], [-0.4, 0.8]])

# %%
# Rings
# -----
# Only the graph cut can carry the one bit that tells the rings apart.
fit_and_plot(make_circles(600, noise=0.05, factor=0.5, random_state=0)[0])

# %%
# No clusters
# -----------
# No partition of a uniform square carries any bits, so the answer is one cluster.
selector.fit(np.random.default_rng(0).random((600, 2)))
print(selector.best_params_, selector.best_capacity_)
plt.show()
