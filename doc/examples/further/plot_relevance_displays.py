"""
What the evidence did
=====================

Three displays show how side labels change the latent space. The rows are handwritten
digits, and the evidence is each digit's remainder after division by 3.
"""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from sklearn_evitram import EvidenceTransferClusterer
from sklearn_evitram.datasets import make_coarse_evidence
from sklearn_evitram.plotting import (
    FeatureRelevanceDisplay,
    LatentSpaceDisplay,
    TradeoffDisplay,
)

X, y = load_digits(return_X_y=True)
evidence = make_coarse_evidence(y, 3)
X_train, X_test, _, y_test, evidence_train, evidence_test = train_test_split(
    X, y, evidence, test_size=0.4, random_state=0
)
model = EvidenceTransferClusterer(
    n_clusters=10, latent_dim=10, evidence_weight=3, random_state=0
)
model.fit(X_train, evidence=evidence_train)

# %%
# Feature by feature
# ------------------
# Each bar is the information that one latent feature holds on the digit, measured on
# rows that the model has not seen. Without true labels, pass ``evidence=`` for ``y``.

display = FeatureRelevanceDisplay.from_estimator(model, X_test, y_test)

# %%
# The latent space
# ----------------
# Two principal components of the latent features, colored by the evidence.

display = LatentSpaceDisplay.from_estimator(model, X_test, evidence_test)

# %%
# The price
# ---------
# The latent layer is a bottleneck, so what it learns about the evidence displaces what
# it knew about the pixels. Pretraining, in grey, is shared by all the weights.

display = TradeoffDisplay.from_estimator(model, X, y, evidence=evidence, random_state=0)
