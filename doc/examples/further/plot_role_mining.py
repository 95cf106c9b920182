"""
Mining roles from access rights
===============================

Find how many roles explain who holds which permissions, list the grants that look
like mistakes, and suggest permissions for a newcomer. The company is made up: 300
people hold one or two of five roles, and 2% of the entries are wrong.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sklearn_evitram import ApproximationCapacitySelector, MultiAssignmentClustering

rng = np.random.default_rng(0)
true_roles = rng.random((5, 80)) < 0.25
intended = true_roles[rng.integers(5, size=(300, 2))].any(axis=1)
access = pd.DataFrame(intended ^ (rng.random(intended.shape) < 0.02))
access = access.rename(index="user {}".format, columns="permission {}".format)

# %%
# How many roles?
# ---------------
# Capacity rises until the roles tell all kinds of user apart, and then levels off.

selector = ApproximationCapacitySelector(
    MultiAssignmentClustering(), {"n_roles": range(2, 9)}, n_splits=3, random_state=0
).fit(access)
model = selector.best_estimator_

figure, (curve, matrix) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
curve.plot(selector.cv_results_["size"], selector.cv_results_["mean_capacity"], "o-")
curve.axvline(model.n_roles, color="grey", linestyle=":")
curve.set(xlabel="roles", ylabel="bits per user", title="Capacity")
users, permissions = np.lexsort(model.assignments_.T), np.lexsort(model.components_)
matrix.imshow(access.iloc[users, permissions], cmap="binary", aspect="auto")
matrix.set(xlabel="permissions", ylabel="users", title="Sorted by the roles found")
plt.show()

# %%
# What looks like a mistake?
# --------------------------
# ``held`` is true for a permission beyond the user's roles, and false for one that
# the roles call for and the user lacks.

exceptions = pd.DataFrame(model.find_exceptions(access))
print(len(exceptions), "exceptions;", (access != intended).sum(axis=None), "planted")
exceptions.head()

# %%
# What does a newcomer need?
# --------------------------
# Only the first 16 entries of this user are known. The rest are NaN.

needed = true_roles[0] | true_roles[3]
newcomer = pd.DataFrame([np.where(np.arange(80) < 16, needed, np.nan)])
newcomer.columns = access.columns
print("Roles:", np.flatnonzero(model.transform(newcomer)))
print("Right:", (model.predict_permissions(newcomer) == needed)[0, 16:].sum(), "of 64")

# %%
# Several roles a user, or one?
# -----------------------------
# With one role a user, each of the 15 combinations needs a role of its own, learned
# from its own few users. Under heavy noise that costs both accuracy and capacity.

noise_levels = [0.0, 0.2, 0.4, 0.5, 0.6, 0.7]
figure, (errors, bits) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
for name, n_roles, limit in [
    ("5 roles, combined", 5, None),
    ("15 single roles", 15, 1),
]:
    miner = MultiAssignmentClustering(n_roles, max_roles_per_user=limit, random_state=0)
    wrong, capacities = [], []
    for noise in noise_levels:
        draws = np.random.default_rng(1).random((2, 2, *intended.shape))
        X, replicate = np.where(draws[0] < noise, draws[1] < 0.5, intended)
        rebuilt = miner.fit(X).inverse_transform(miner.transform(intended))
        wrong.append(100 * np.mean(rebuilt != intended))
        agreement = miner.agreement(X, replicate, random_state=0)
        capacities.append(agreement.maximize().capacity)
    errors.plot(noise_levels, wrong, "o-", label=name)
    bits.plot(noise_levels, capacities, "o-")
errors.set(xlabel="share of random entries", ylabel="error of the roles (%)")
bits.set(xlabel="share of random entries", ylabel="bits per user")
errors.legend()
plt.show()
