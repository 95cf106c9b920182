"""Random sources of evidence whose relation to the classes is known."""

import numpy as np
import pandas as pd

from sklearn_evitram._utils.arrays import compute_group_means

GROUPINGS = [
    *("groups", "noisy groups", "partial groups", "soft groups"),
    *("classes", "noisy classes", "partial classes"),
    *("one class", "class measurement"),
]
# A kind that is listed again is drawn more often.
KINDS = [
    *GROUPINGS,
    *("groups", "groups", "noisy groups", "shift", "shift", "shift", "style", "style"),
    *("symptom", "habitat", "measurement", "repeated", "subclasses"),
]


def draw_log_uniform(low, high, rng):
    return np.exp(rng.uniform(np.log(low), np.log(high)))


def draw_gaussian_classes(rng):
    """Return points and classes, from overlapping to far apart."""
    class_count, dimension, row_count = draw_log_uniform(
        [2, 1, 50], [13, 40, 1500], rng
    ).astype(int)
    shares = rng.dirichlet(np.full(class_count, rng.choice([1, 100])))
    y = rng.choice(class_count, row_count, p=shares)
    scale = draw_log_uniform(1.5, 25, rng) / np.sqrt(2 * dimension)
    centers = rng.normal(0, scale, (class_count, dimension))
    return rng.normal(centers[y]), np.unique(y, return_inverse=True)[1]


def draw_subset(points, y, rng):
    """Return some rows, of all classes or of a few."""
    classes = rng.permutation(y.max() + 1)
    if rng.random() < 0.4:
        classes = classes[: rng.integers(2, max(len(classes), 3))]
    rows = rng.permutation(np.flatnonzero(np.isin(y, classes)))
    rows = rows[: int(draw_log_uniform(200, 1800, rng))]
    return points[rows], np.unique(y[rows], return_inverse=True)[1]


def draw_grouping(kind, y, rng):
    """Return a function of the class, degraded as `kind` says."""
    class_count = y.max() + 1
    if kind == "one class":
        return (y == rng.integers(class_count)).astype(int)
    if kind == "class measurement":
        return rng.normal(rng.permutation(class_count)[y] / class_count, 0.05)
    count = max(round(class_count ** rng.uniform(0.3, 0.7)), 2)
    count = class_count if kind.endswith("classes") else count
    source = (rng.permutation(class_count) % count)[y]
    if kind.startswith("noisy"):
        is_redrawn = rng.random(len(y)) < rng.uniform(0.05, 0.35)
        source[is_redrawn] = rng.integers(count, size=is_redrawn.sum())
    elif kind.startswith("partial"):
        is_hidden = (rng.random(class_count) < rng.choice([0, 0.3]))[y]
        source[is_hidden | (rng.random(len(y)) > rng.uniform(0.1, 1))] = -1
    elif kind.startswith("soft"):
        noise = rng.dirichlet(np.full(count, draw_log_uniform(0.3, 30, rng)), len(y))
        return np.eye(count)[source] + draw_log_uniform(0.05, 1, rng) * noise
    return source


def draw_batch_effect(points, y, levels, rng):
    """Return an offset for each row, whose direction and size vary with the class."""
    # A batch effect follows the directions in which X varies, more or less.
    scales = points.std(axis=0) ** rng.random()
    shifts = rng.normal(0, scales, (levels.max() + 1, len(scales)))[levels]
    shifts *= np.sqrt(points.var(axis=0).sum() / shifts.var(axis=0).sum())
    factors = rng.normal(1, rng.choice([0, 0.3, 0.7]), (y.max() + 1, len(scales)))
    factors *= rng.lognormal(0, rng.choice([0, 0.5]), (len(factors), 1))
    return shifts * factors[y] * draw_log_uniform(0.2, 3, rng)


def plant_source(kind, points, y, rng):
    """Return the points, the classes, and a source of one of the KINDS."""
    class_count, level_count = y.max() + 1, rng.choice([2, 2, 2, 3, 4, 6])
    source = rng.choice(level_count, len(y), p=rng.dirichlet([5] * level_count))
    residuals = points - compute_group_means(points, y)[y]
    directions = rng.normal(size=(points.shape[1], rng.integers(3, 9)))
    match kind:
        case "shift":
            points = points + draw_batch_effect(points, y, source, rng)
        case "symptom":  # Its rate depends on the class.
            rates = rng.permutation(np.linspace(0.1, 0.9, class_count))
            source = (rng.random(len(y)) < rates[y]).astype(int)
        case "habitat":  # The largest class is in every level, and the others in few.
            rates = rng.dirichlet([0.3] * level_count, class_count)
            rates[np.bincount(y).argmax()] = 1 / level_count
            source = (rng.random((len(y), 1)) > rates.cumsum(axis=1)[y]).sum(axis=1)
        case "subclasses":
            source = y * directions.shape[1] + (residuals @ directions).argmax(axis=1)
        case "style" | "measurement":  # It varies within each class.
            source = residuals @ directions[:, 0]
            source = rng.normal(source / (source.std() + 1e-9), rng.uniform(0, 0.7))
            if kind == "style":
                source = pd.qcut(source, level_count, labels=False, duplicates="drop")
        case "repeated":  # It is random, but each subject is measured several times.
            subjects = np.arange(len(y)) // rng.integers(2, 13)
            spreads = residuals.std(axis=0) * rng.uniform(0.02, 0.3)
            points = rng.normal(points[subjects], spreads)
            y, source = y[subjects], source[subjects]
        case _:
            source = draw_grouping(kind, y, rng)
    return points, np.unique(y, return_inverse=True)[1], source
