"""
Which sort copes with noisy comparisons?
========================================

Bubble sort spends its budget on more passes, and merge sort on a majority vote over
each comparison. The capacity says how many bits of the order each recovers. A point
is Pareto-optimal when no other lies both above it and to its left.

With little noise, merge sort mostly gives more for the same budget. With much noise
bubble sort does: it revisits every decision, while one wrong vote in a merge can
misplace an item by half the list.
"""

from functools import partial

import matplotlib.pyplot as plt
import numpy as np

from sklearn_evitram.models import bubble_sort, merge_sort, sorting_capacity

figure, axes = plt.subplots(2, 2, figsize=(9, 6.5), sharey="row", layout="constrained")
for row, n in zip(axes, (16, 50), strict=True):
    passes = {"n/2": n // 2, "n": n, "2n": 2 * n, "3n": 3 * n}
    families = {
        "bubble sort, by passes": {
            name: partial(bubble_sort, n_passes=count) for name, count in passes.items()
        },
        "merge sort, by votes": {
            votes: partial(merge_sort, n_votes=votes) for votes in (1, 3, 5, 7)
        },
    }
    for ax, noise in zip(row, (0.1, 0.3), strict=True):
        for family, sorts in families.items():
            points, offset = [], (-4, -14) if "bubble" in family else (-8, 5)
            for name, sort in sorts.items():
                found = sorting_capacity(
                    sort, n_items=n, noise=noise, n_repeats=2_000 // n, random_state=0
                )
                points.append((found.n_comparisons, found.capacity))
                ax.annotate(name, points[-1], xytext=offset, textcoords="offset points")
            ax.plot(*np.transpose(points), "o-", label=family)
        ax.axhline(np.log2(np.arange(1, n + 1)).mean(), c="grey", ls=":", label="limit")
        ax.set(xlabel="comparisons", title=f"{n} items, {noise:.0%} noise")
    row[0].set(ylabel="bits per item", ylim=(-0.4, None))
axes[0, 0].legend(loc="lower right")
plt.show()

# %%
# Any callable that sorts a list can be scored, Python's own included:

sorting_capacity(sorted, n_items=50, noise=0.1, random_state=0)
