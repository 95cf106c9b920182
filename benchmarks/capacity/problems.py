"""Problems with a known number of clusters, in a development and a test part.

The selector's constants were set on seeds of the development part.
"""

import numpy as np
from scipy.spatial.distance import pdist
from scipy.stats import ortho_group
from sklearn import datasets
from sklearn.preprocessing import scale

from .. import suite

PARTS = ["development", "test"]
MIXTURE_KINDS = ["separated", "overlapping", "unequal", "anisotropic"]
NON_GAUSSIAN_KINDS = ["heavy", "boxes", "skewed"]
STRUCTURELESS_KINDS = [
    "uniform",
    "gaussian",
    "correlated",
    "heavy",
    "skewed",
    "ball",
    "binary",
    "rotated",
]
GEOMETRIES = [
    "moons",
    "circles",
    "spirals",
    "parallel ellipses",
    "crossed ellipses",
    "unequal variances",
    "low-variance signal",
    "40 dimensions",
]
SUBSET_SOURCES = ["digits", "usps", "pendigits", "mnist", "fashion_mnist", "newsgroups"]
MAX_BATTERY_ROWS = 2000


def iter_problems(part, data_dir, with_battery=False):
    """Yield (group, name, X, y), with -1 in y for noise."""
    part_index = PARTS.index(part)
    generators = [
        ("Gaussian", make_mixture, MIXTURE_KINDS, 52),
        ("non-Gaussian", make_mixture, NON_GAUSSIAN_KINDS, 12),
        ("single", make_structureless, STRUCTURELESS_KINDS, 10),
    ]
    for group_index, (group, make, kinds, count) in enumerate(generators):
        for index in range(count):
            kind = kinds[index % len(kinds)]
            rng = np.random.default_rng([part_index, group_index, index])
            yield group, f"{kind}-{index}", *make(kind, rng)
    if data_dir is not None:
        yield from iter_class_subsets(data_dir, np.random.default_rng([part_index, 4]))
    if with_battery:
        yield from iter_battery(data_dir, part_index)


def count_classes(y):
    return len(np.unique(y[y >= 0]))


def get_size_grid(y):
    """Return 1 to 12, or to 5 more than the true count if that is larger."""
    return range(1, max(12, count_classes(y) + 5) + 1)


def iter_class_subsets(data_dir, rng):
    """Yield 2 to 6 classes of real sets, with 150 rows of each."""
    for name in SUBSET_SOURCES:
        data = suite.load(name, data_dir)
        for k in rng.choice(range(2, 7), 3, replace=False):
            classes = rng.choice(np.unique(data.y), k, replace=False)
            members = [np.flatnonzero(data.y == label) for label in classes]
            rows = np.concatenate([rng.permutation(each)[:150] for each in members])
            yield "real", f"{name}-{k}", data.X[rows].astype(float), data.y[rows]


def iter_battery(data_dir, part_index):
    """Yield every second set of Gagolewski's battery that has up to 21 classes."""
    with np.load(suite.get_data_path(data_dir, "clustering_battery.npz")) as file:
        names = sorted(key[:-2] for key in file.files if key.endswith("/X"))
        for name in names[part_index::2]:
            X, y = file[f"{name}/X"].astype(float), file[f"{name}/y"]
            rows = np.random.default_rng(0).permutation(len(X))[:MAX_BATTERY_ROWS]
            if count_classes(y) <= 21:
                X = scale(X) if name.startswith("uci") else X
                yield "battery", name, X[rows], y[rows]


def make_mixture(kind, rng):
    d = rng.choice([2, 2, 3, 5, 10, 20, 50])
    k = rng.choice([2, 3, 4, 5, 6, 8, 10, 15, 20])
    sizes = np.full(k, max(rng.choice([400, 1000, 2000]) // k, 50))
    if kind == "unequal":
        shares = rng.permutation(np.geomspace(1, rng.choice([5, 20]), k))
        sizes = np.maximum(sizes.sum() * shares / shares.sum(), 20).astype(int)
    y = np.repeat(np.arange(k), sizes)
    noise = rng.standard_normal((len(y), d))
    if kind == "heavy":
        noise *= np.sqrt(3 / rng.chisquare(5, (len(y), 1)))
    elif kind == "boxes":
        noise = rng.uniform(-1, 1, noise.shape) * np.sqrt(3)
    elif kind == "skewed":
        noise = rng.gamma(3, size=noise.shape) / np.sqrt(3)
    elif kind == "unequal" and rng.random() < 0.5:
        noise *= rng.uniform(0.5, 1.4, k)[y, None]
    is_sheared = kind == "anisotropic" and rng.random() < 0.5
    if kind == "anisotropic" and not is_sheared:
        for label in range(k):
            rotation = ortho_group.rvs(d, random_state=rng)
            noise[y == label] = noise[y == label] * rng.uniform(0.3, 1.8, d) @ rotation
    # The distance between the two closest centers, in noise deviations.
    low, high = {"separated": (6, 10), "overlapping": (2.8, 4)}.get(kind, (4.5, 7))
    layouts = rng.uniform(size=(30, k, d))
    centers = max(layouts, key=lambda layout: pdist(layout).min())
    X = centers[y] * rng.uniform(low, high) / pdist(centers).min() + noise
    if is_sheared:
        X = X * np.geomspace(1, 4, d) @ ortho_group.rvs(d, random_state=rng)
    return X, y


def make_structureless(kind, rng):
    n, d = rng.choice([150, 500, 2000]), rng.choice([1, 2, 2, 3, 5, 10, 50])
    X = rng.standard_normal((n, d))
    if kind == "uniform":
        X = rng.uniform(size=(n, d))
    elif kind == "rotated":
        X = rng.uniform(size=(n, d)) @ rng.standard_normal((d, d))
    elif kind == "correlated":
        X = X / np.arange(1, d + 1) @ rng.standard_normal((d, d))
    elif kind == "heavy":
        X = X / np.sqrt(rng.chisquare(3, (n, rng.choice([1, d]))))
    elif kind == "skewed":
        X = np.exp(0.7 * X) if rng.random() < 0.5 else rng.exponential(size=(n, d))
    elif kind == "ball":
        X *= (rng.uniform(size=n) ** (1 / d) / np.linalg.norm(X, axis=1))[:, None]
    elif kind == "binary":
        X = (rng.random((n, max(d, 5))) < rng.uniform(0.1, 0.5)).astype(float)
    return X, np.zeros(n, dtype=int)


def make_geometry(name, rng, n=600):
    seed = rng.integers(2**31)
    if name == "moons":
        return datasets.make_moons(n, noise=rng.uniform(0.05, 0.1), random_state=seed)
    if name == "circles":
        return datasets.make_circles(n, noise=0.05, factor=0.5, random_state=seed)
    y = np.arange(n) % (2 if name in ("spirals", "crossed ellipses") else 3)
    X = rng.standard_normal(
        (n, {"low-variance signal": 10, "40 dimensions": 40}.get(name, 2))
    )
    if name == "spirals":
        t = np.sqrt(rng.uniform(0.04, 1, n)) * 2.5 * np.pi
        return t[:, None] * np.c_[
            np.cos(t + np.pi * y), np.sin(t + np.pi * y)
        ] + 0.2 * X, y
    if name == "parallel ellipses":
        X = X * [8, 1] + np.outer(y, [0, 6])
    elif name == "crossed ellipses":
        X *= np.array([[8, 1], [1, 8]])[y] ** 1.2
    elif name == "unequal variances":
        X = X * np.array([0.5, 1, 2.5])[y, None] + np.array([[0, 0], [4, 0], [2, 7]])[y]
    elif name == "low-variance signal":
        X[:, 0] += 6 * y
        X[:, 1:] *= 10
    else:
        X += 3.5 * np.eye(40)[y]
    return X @ ortho_group.rvs(X.shape[1], random_state=rng), y
