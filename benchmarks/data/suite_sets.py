"""The sets of the clustering suite, each as the arrays of one `.npz` file."""

import numpy as np
from sklearn.datasets import fetch_20newsgroups, fetch_openml, fetch_rcv1
from sklearn.preprocessing import normalize

from sklearn_evitram._utils.arrays import sample_rows

from .download import embed_images, embed_texts

OPENML_IDS = {"mnist": 554, "fashion_mnist": 40996, "usps": 41082, "pendigits": 32}
CIFAR10_OPENML_ID, CIFAR10_ROW_COUNT = 40927, 30_000
# The group of each class, for each source of Davvetas et al. (2019).
CIFAR10_GROUPS = [
    [1, 1, 2, 0, 2, 0, 2, 0, 1, 1],
    [0, 0, 3, 1, 2, 1, 3, 2, 0, 0],
    [4, 0, 3, 2, 1, 1, 3, 2, 4, 0],
]
NEWSGROUPS_GROUPS = [
    [4, 0, 0, 0, 0, 0, 4, 1, 1, 1, 1, 2, 2, 2, 2, 4, 3, 3, 3, 3],
    [2, 5, 4, 4, 4, 4, 3, 3, 3, 0, 0, 5, 5, 5, 5, 2, 1, 1, 1, 2],
]
RCV1_TOPICS = ["C15", "C17", "C18", "C31", "E21", "GSPO", "M11", "M12", "M13", "M14"]
RCV1_GROUPS = [[0, 0, 0, 0, 1, 2, 3, 3, 3, 3], [0, 1, 2, 3, 4, 0, 1, 2, 3, 4]]
RCV1_ROW_COUNT, RCV1_TERM_COUNT = 14_519, 2000


def make_arrays(X, y, groups):
    """Add one source for each list in `groups`, which gives each class's group."""
    return {
        "X": X,
        "y": y,
        "evidence": np.transpose(groups)[y],
        "evidence_names": [f"real{max(group) + 1}" for group in groups],
    }


def build_digits_set(name):
    X, y = fetch_openml(data_id=OPENML_IDS[name], return_X_y=True, as_frame=False)
    # OpenML's usps has values from -1 to 1 and classes from 1 to 10.
    X = ((X + 1) / 2).astype(np.float32) if name == "usps" else X.astype(np.uint8)
    y = y.astype(int) - y.astype(int).min()
    return make_arrays(X, y, [np.arange(10) % 3, np.arange(10) % 4])


def build_mice_protein():
    X, y = fetch_openml("miceprotein", version=4, return_X_y=True, as_frame=False)
    class_names, y = np.unique(y.astype(str), return_inverse=True)
    # A class name such as "c-CS-m" holds the genotype, behavior and treatment.
    genotype, behavior, treatment = (
        np.unique(part, return_inverse=True)[1]
        for part in zip(*np.char.split(class_names, "-"), strict=True)
    )
    arrays = make_arrays(X.astype(np.float32), y, [genotype, treatment, behavior])
    return arrays | {"evidence_names": ["genotype", "treatment", "behavior"]}


def build_cifar10():
    X, y = fetch_openml(data_id=CIFAR10_OPENML_ID, return_X_y=True, as_frame=False)
    rows = sample_rows(len(y), CIFAR10_ROW_COUNT, seed=0)
    features = embed_images(X[rows].reshape(-1, 3, 32, 32))
    return make_arrays(features, y[rows].astype(int), CIFAR10_GROUPS)


def build_newsgroups():
    posts = fetch_20newsgroups(subset="all", remove=("headers",))
    return make_arrays(embed_texts(posts.data), posts.target, NEWSGROUPS_GROUPS)


def build_reuters():
    """Sample RCV1 stories with exactly one of the topics; keep the top terms."""
    stories = fetch_rcv1()
    columns = [list(stories.target_names).index(topic) for topic in RCV1_TOPICS]
    topics = stories.target[:, columns].toarray()
    rows = np.flatnonzero(topics.sum(axis=1) == 1)
    rows = rows[sample_rows(len(rows), RCV1_ROW_COUNT, seed=0)]
    X = stories.data[rows]
    frequencies = np.bincount(X.indices, minlength=X.shape[1])
    terms = np.argsort(-frequencies, kind="stable")[:RCV1_TERM_COUNT]
    X = normalize(X[:, terms]).toarray().astype(np.float16)
    return make_arrays(X, topics[rows].argmax(axis=1), RCV1_GROUPS)
