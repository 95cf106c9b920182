"""
Two Gaussians in high dimensions
================================

With enough dimensions, any 500 points split neatly in two, whether or not the split
has anything to do with the truth. Capacity tells the two cases apart without knowing
the truth. The setting is that of Barkai and Sompolinsky, as shown in Buhmann's slides.

Two Gaussians of unit variance lie at a distance ``u`` on either side of the origin.
The *overlap* is the cosine between their axis and the fitted one.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.sparse.linalg import eigsh

from sklearn_evitram.capacity import Agreement, potential_agreement

N = 500
rng = np.random.default_rng(0)


class Sample:
    """One measurement of the same 500 objects, and its soft two-means solution."""

    def __init__(self, d, u):
        self.X = rng.standard_normal((N, d), dtype=np.float32)
        self.X[:, 0] += u * (-1) ** np.arange(N)
        self.gram = self.X @ self.X.T / N
        values, vectors = eigsh(self.gram, k=1, v0=np.ones(N, np.float32))
        self.split_beta, self.direction = 1 / (2 * values[0]), vectors[:, 0]

    def solve(self, beta):
        """Return the overlap, and each object's cost in either cluster."""
        if beta <= self.split_beta:
            return 0.0, np.zeros((N, 2))
        membership = self.direction * N**0.5
        for _ in range(30):
            field = 2 * self.gram @ membership
            membership = np.tanh(np.float32(beta) * field)
        axis = membership @ self.X
        return abs(axis[0]) / np.linalg.norm(axis), np.outer(field, [-1, 1])


def information(samples, beta):
    potentials = (sample.solve(beta)[1] for sample in samples)
    return potential_agreement(*potentials, prior=[1, 1]).information(beta)


# %%
# The phase diagram
# -----------------
# Above the solid line the two centers coincide. Below it they split: along the true
# axis to the right of the dashed line, ``n / d = 1 / u**4``, and along an accident of
# the sample to its left. Both lines are the theory for large ``n`` and ``d``. Only
# the true split carries information, and only when it is not too cold.

u = 1.25
dimensions = np.array(
    [6000, 4200, 3000, 2000, 1400, 1000, 700, 500, 330, 220, 150, 100]
)
temperatures = np.geomspace(1, 60, 24)
overlaps, bits = np.zeros((2, len(temperatures), len(dimensions)))
for column, d in enumerate(dimensions):
    samples = Sample(d, u), Sample(d, u)
    overlaps[:, column] = [samples[0].solve(1 / T)[0] for T in temperatures]
    bits[:, column] = [information(samples, 1 / T) for T in temperatures]

g = dimensions / N
top_eigenvalue = np.where(g < u**4, (1 + u**2) * (1 + g / u**2), (1 + g**0.5) ** 2)
figure, axes = plt.subplots(1, 2, figsize=(10, 3.8), sharey=True, layout="constrained")
panels = {"Overlap": overlaps, "Information (bits per object)": bits.clip(0)}
for ax, (title, values) in zip(axes, panels.items(), strict=True):
    figure.colorbar(ax.pcolormesh(1 / g, temperatures, values, cmap="Blues", vmin=0))
    ax.plot(1 / g, 2 * top_eigenvalue, color="black")
    ax.axvline(1 / u**4, color="black", linestyle="--")
    ax.set(xscale="log", yscale="log", xlabel="n / d", title=title)
axes[0].set_ylabel("temperature, 1 / beta")
plt.show()

# %%
# Overlap and capacity set in together
# ------------------------------------
# The capacity is the most information at any temperature, and the overlap is taken at
# that temperature. Lines are the theory for the leading principal axis, whose overlap
# starts at ``u = (d / n) ** 0.25``.

separations, fine = np.linspace(0.4, 2.8, 13), np.linspace(0.4, 2.8, 300)
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
for d, color in [(100, "C0"), (500, "C1"), (3000, "C2")]:
    found = []
    for u in separations:
        samples = Sample(d, u), Sample(d, u)
        curve = Agreement(lambda beta, samples=samples: information(samples, beta), 50)
        capacity, beta = curve.maximize()
        overlap, _ = samples[0].solve(max(beta, 1.01 * samples[0].split_beta))
        found.append((overlap, capacity))
    overlap, capacity = np.transpose(found)
    g = d / N
    left.plot(
        fine, np.sqrt(np.clip((1 - g / fine**4) / (1 + g / fine**2), 0, 1)), color
    )
    left.plot(separations, overlap, "o", color=color, label=f"d = {d}")
    right.plot(separations, capacity, "o-", color=color)
    right.axvline(g**0.25, color=color, linestyle="--")
left.set(xlabel="separation u", ylabel="overlap")
right.set(xlabel="separation u", ylabel="capacity (bits per object)")
left.legend()
plt.show()
