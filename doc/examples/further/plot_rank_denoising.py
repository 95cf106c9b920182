"""
Choosing a rank, and denoising a Boolean matrix
===============================================

A Boolean matrix of rank 5 has 20% of its entries replaced by coin flips. The selector
finds the rank, and rounding the approximation of that rank restores most entries.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.decomposition import TruncatedSVD

from sklearn_evitram import ApproximationCapacitySelector
from sklearn_evitram.plotting import CapacityDisplay

rng = np.random.default_rng(0)
row_factors, column_factors = rng.random((300, 5)) < 0.3, rng.random((5, 100)) < 0.3
# Sorted only to make the pattern visible.
clean = row_factors[np.lexsort(row_factors.T)] @ column_factors
clean = clean[:, np.lexsort(column_factors)]
X = np.where(rng.random(clean.shape) < 0.2, rng.random(clean.shape) < 0.5, clean)

selector = ApproximationCapacitySelector(
    TruncatedSVD(), {"n_components": range(1, 13)}, random_state=0
).fit(X)
print(selector.best_params_)
CapacityDisplay.from_estimator(selector)

# %%
# The selector delegates to the chosen model, so a round trip gives the approximation.
denoised = selector.inverse_transform(selector.transform(X)) > 0.5

_, axes = plt.subplots(1, 3, figsize=(9, 4), layout="constrained")
matrices = {"Original": clean, "Observed": X, "Denoised": denoised}
for ax, (name, matrix) in zip(axes, matrices.items(), strict=True):
    ax.imshow(matrix, cmap="binary", aspect="auto", interpolation="nearest")
    ax.set(title=f"{name}: {np.mean(matrix != clean):.1%} wrong", xticks=[], yticks=[])
plt.show()
