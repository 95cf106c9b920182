"""
When to stop cooling
====================

Deterministic annealing splits clusters as the temperature falls, and would go on
until it ran out of centers. A second measurement of the same objects shows which
splits are real: the information that the two share peaks before noise is fitted.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklearn_evitram import DeterministicAnnealing

rng = np.random.default_rng(0)
sources = rng.choice([[0, 0], [5, 3], [3, -4], [-3, 5], [-6, -3]], size=10_000)
X, replicate = sources + rng.normal(size=(2, 10_000, 2))

model = DeterministicAnnealing(n_clusters=10, cooling=1.1, random_state=0).fit(X)
bits = model.information_path(X, replicate)
peak = bits.argmax()
print(f"{bits[peak]:.2f} bits with {model.n_clusters_path_[peak]} clusters")

# %%
# Five equal sources hold log2(5) = 2.32 bits.
_, (data, splits, curve) = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained")
data.scatter(*X.T, s=1, c="lightgray")
data.plot(*model.centers_path_[peak].T, "C1o", label="at the peak")
data.plot(*model.cluster_centers_.T, "k+", label="at zero temperature")
data.set_title("Centers")
data.legend()
splits.plot(model.betas_, model.centers_path_[:, :, 0], "C0.", markersize=3)
splits.set(title="Cluster splitting", ylabel="First coordinate of each center")
curve.plot(model.betas_, bits)
curve.set(title="Information", ylabel="Bits per object", ylim=(0, 2.5))
for panel in (splits, curve):
    panel.axvline(model.betas_[peak], color="C1", linestyle="--")
    panel.set(xscale="log", xlabel=r"Inverse temperature $\beta$")
plt.show()
