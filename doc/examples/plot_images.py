"""
Images with the convolutional module
====================================

:class:`~sklearn_evitram.nn.ConvAutoencoder` reads each row as an image. The evidence
says whether a digit is below five, for half of the images.
"""

from functools import partial

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

from sklearn_evitram import EvidenceTransferClusterer
from sklearn_evitram.datasets import make_partial_evidence
from sklearn_evitram.metrics import clustering_accuracy
from sklearn_evitram.nn import ConvAutoencoder

X, y = load_digits(return_X_y=True)
is_small = make_partial_evidence(y < 5, fraction=0.5, random_state=0)

module = partial(ConvAutoencoder, image_shape=(8, 8))
model = EvidenceTransferClusterer(n_clusters=10, module=module, random_state=0)
model.fit(X, evidence=is_small)
print(
    f"Accuracy without evidence: {clustering_accuracy(y, model.baseline_labels_):.3f}"
)
print(f"Accuracy with evidence:    {clustering_accuracy(y, model.labels_):.3f}")

# %%
# Each column is a cluster. Decoding its mean latent features draws its typical member,
# and ``predict_proba`` finds the members that it is least sure of.

latent, certainty = model.transform(X), model.predict_proba(X).max(axis=1)
_, axes = plt.subplots(3, 10, figsize=(9, 3), layout="constrained")
for cluster, column in enumerate(axes.T):
    members = np.flatnonzero(model.labels_ == cluster)
    typical = model.inverse_transform(latent[members].mean(axis=0, keepdims=True))
    doubtful = X[members[certainty[members].argsort()[:2]]]
    for ax, image in zip(column, [*typical, *doubtful], strict=True):
        ax.imshow(image.reshape(8, 8), cmap="gray_r", vmin=0, vmax=16)
        ax.set(xticks=[], yticks=[])
for ax, label in zip(axes[:, 0], ["Typical", "Least sure", "Next"], strict=True):
    ax.set_ylabel(label)
plt.show()
