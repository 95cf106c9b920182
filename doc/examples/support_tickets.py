"""
Support tickets: from texts to named topics
===========================================

We sort 1,500 requests to a bank's assistant into topics, correct the topics, and route
new requests. They are the banking part of CLINC150 (Larson et al. 2019, CC BY 3.0).
This example downloads the data and a sentence encoder, and needs the package
``sentence-transformers``.
"""

import json

import pandas as pd
from sentence_transformers import SentenceTransformer
from sklearn.datasets import fetch_file
from sklearn.metrics import adjusted_rand_score

from sklearn_evitram import ClusterReport, EvidenceTransferClusterer

URL = "https://raw.githubusercontent.com/clinc/oos-eval/master/data"
splits = json.loads(fetch_file(f"{URL}/data_full.json").read_bytes())
domains = json.loads(fetch_file(f"{URL}/domains.json").read_bytes())
tickets = pd.DataFrame(splits["train"], columns=["text", "intent"])
tickets = tickets[tickets["intent"].isin(domains["banking"])].reset_index(drop=True)

encoder = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
X = encoder.encode(tickets["text"].tolist())

# %%
# A first clustering
# ------------------
# The columns of an embedding mean nothing to a reader, so ``by`` describes the clusters
# by the texts. The data set's own intents only measure our progress, and later play the
# person who labels tickets.

model = EvidenceTransferClusterer(n_clusters=15, warm_start=True, random_state=0).fit(X)
print(f"ARI: {adjusted_rand_score(tickets['intent'], model.labels_):.2f}")
pd.DataFrame(model.describe_clusters(X, by=tickets["text"]))[["size", "summary"]]

# %%
# Label the tickets that help most
# --------------------------------
# In each round, the model selects 20 tickets, we label them, and it is fitted again.
# With ``warm_start=True``, a topic keeps its number from round to round.

labels = pd.Series(None, index=tickets.index, dtype=object, name="topic")
model.set_params(evidence_roles={"topic": "label"})
for _ in range(3):
    rows = model.suggest_rows(X, 20)
    labels.iloc[rows] = tickets["intent"].iloc[rows]
    model.fit(X, evidence=labels)
    score = adjusted_rand_score(tickets["intent"], model.labels_)
    print(f"ARI with {labels.count()} labels: {score:.2f}")

# %%
# Merge and split
# ---------------
# Suppose that one team answers all questions about the amount and the date of a bill.
# We look up those two topics and merge them. No other ticket changes its topic.

questions = ["how much is my water bill", "when is my water bill due"]
model.merge_clusters(model.predict(encoder.encode(questions)))

# %%
# Suppose also that the tickets about fraud are to be divided between two teams.

(fraud,) = model.predict(encoder.encode(["i want to report a fraudulent charge"]))
model.split_cluster(X, fraud, n_clusters=2)
topics = pd.DataFrame(model.describe_clusters(X, by=tickets["text"]))
topics[["size", "label", "summary"]]

# %%
# Route new tickets
# -----------------
# ``predict_label`` answers with our labels, and with None for a ticket that is unlike
# any of the known ones.

new_tickets = ["i forgot the pin of my card", "play some jazz"]
print(model.predict_label(encoder.encode(new_tickets)))

# %%
# Hand in the result
# ------------------
# The report's ``write_html`` method saves it as one file.

ClusterReport(model, X, by=tickets["text"], title="Banking requests")
