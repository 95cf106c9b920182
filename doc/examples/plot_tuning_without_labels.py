"""
Tuning without labels
=====================

A grid search picks ``latent_dim`` and ``evidence_weight`` from the features and the
evidence alone. The true digits serve only to check its choice afterwards.
"""

from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt
import numpy as np
import sklearn
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV

from sklearn_evitram import EvidenceTransferClusterer
from sklearn_evitram.metrics import clustering_accuracy
from sklearn_evitram.relevance import CoherenceScorer

X, y = load_digits(return_X_y=True)
evidence = y % 3

# %%
# The search
# ----------
# The scorer rewards clusters that fit the features and explain the evidence,
# which metadata routing passes to it. Each candidate is fitted and scored on all rows,
# and ``memory`` lets those that differ only in their weight share one pretraining.

cache = TemporaryDirectory()
model = EvidenceTransferClusterer(n_clusters=10, memory=cache.name, random_state=0)
grid = {"latent_dim": [2, 16], "evidence_weight": [0, 0.1, 3]}
cv = [(slice(None), slice(None))]
search = GridSearchCV(model, grid, scoring=CoherenceScorer(), cv=cv)
with sklearn.config_context(enable_metadata_routing=True):
    search.fit(X, evidence=evidence)

print(search.best_params_)
print(f"ACC {clustering_accuracy(y, search.best_estimator_.labels_):.3f}")

# %%
# Was it a good choice?
# ---------------------
# Compare each candidate's true accuracy with its score.

results = search.cv_results_
accuracy = np.array(
    [
        clustering_accuracy(
            y, clone(model).set_params(**params).fit_predict(X, evidence=evidence)
        )
        for params in results["params"]
    ]
)
cache.cleanup()

names = [
    f"{params['latent_dim']} features, weight {params['evidence_weight']}"
    for params in results["params"]
]
order = np.argsort(results["mean_test_score"])
colors = np.where(order == search.best_index_, "C1", "C0")
_, axes = plt.subplots(1, 2, figsize=(8, 3), sharey=True, layout="constrained")
for ax, values, title in [
    (axes[0], results["mean_test_score"], "Score, without labels"),
    (axes[1], accuracy, "True accuracy"),
]:
    ax.scatter(values[order], np.take(names, order), c=colors, zorder=2)
    ax.set_title(title)
    ax.grid(axis="y", color="0.9")
plt.show()
