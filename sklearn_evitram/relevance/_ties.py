"""Break ties in a neighbor search at random, as infinitesimal jitter would."""

import numpy as np
from sklearn.utils import gen_batches

# A batch of this many draws stays in the processor cache.
DRAW_BATCH_SIZE = 2**16
# Up to this many tied rows of other classes, one multinomial draw is faster.
MAX_MULTINOMIAL_SIZE = 64


def break_ties(
    ends: np.ndarray,
    class_ends: np.ndarray,
    k: np.ndarray,
    psi: np.ndarray,
    n_repeats: int,
    seed: int,
) -> np.ndarray:
    """Average psi(m) - psi(k) over random orders of the rows exactly at the radius.

    `ends` counts the rows before the outer left, inner left, inner right and outer
    right end of each neighborhood, and `class_ends` those of the row's class.
    """
    within, class_within = ends[3] - ends[0], class_ends[3] - class_ends[0]
    # At radius 0 the mean over all orders is known.
    terms = psi[within] - psi[class_within]
    has_radius = ends[2] > ends[1]
    inside, class_inside = ends[2] - ends[1], class_ends[2] - class_ends[1]
    class_on_edge = class_within - class_inside
    others_on_edge = within - inside - class_on_edge
    required_count = np.clip(k + 1 - class_inside, 1, class_on_edge)
    nearer_count = inside + required_count - 1
    terms[has_radius] = psi[nearer_count[has_radius]] - psi[k[has_radius]]
    edges = np.stack(
        [
            nearer_count,
            required_count,
            class_on_edge + 1 - required_count,
            others_on_edge,
        ]
    )
    rng = np.random.default_rng(seed)
    is_random = has_radius & (others_on_edge > 0)
    is_multinomial = others_on_edge <= min(n_repeats, MAX_MULTINOMIAL_SIZE)
    for rows, draw in [
        (is_random & is_multinomial, _draw_by_group),
        (is_random & ~is_multinomial, _draw_by_row),
    ]:
        if rows.any():
            terms[rows] = draw(edges[:, rows], psi, n_repeats, rng) - psi[k[rows]]
    return terms


def _draw_by_row(
    edges: np.ndarray, psi: np.ndarray, n_repeats: int, rng: np.random.Generator
) -> np.ndarray:
    """Average psi(m) over draws: m exceeds `nearer_count` by a beta-binomial count."""
    nearer_count, a, b, other_count = edges
    total = np.zeros(len(nearer_count))
    for repeats in gen_batches(n_repeats, max(1, DRAW_BATCH_SIZE // len(nearer_count))):
        probability = rng.beta(a, b, (repeats.stop - repeats.start, len(nearer_count)))
        total += psi[nearer_count + rng.binomial(other_count, probability)].sum(axis=0)
    return total / n_repeats


def _draw_by_group(
    edges: np.ndarray, psi: np.ndarray, n_repeats: int, rng: np.random.Generator
) -> np.ndarray:
    """Average psi(m) with one multinomial draw per group of rows with equal edges."""
    keys = np.ravel_multi_index(tuple(edges), edges.max(axis=1) + 1)
    _, first, group, n_rows = np.unique(keys, True, True, True)
    nearer_count, a, b, other_count = edges[:, first, None]
    count = np.arange(other_count.max() + 1)
    remaining = (other_count - count).clip(0)
    step = remaining * (a + count) / ((count + 1) * (b + remaining - 1).clip(1))
    odds = np.cumprod(np.hstack([np.ones_like(a), step[:, :-1]]), axis=1)
    draws = rng.multinomial(n_rows * n_repeats, odds / odds.sum(axis=1, keepdims=True))
    total = (draws * psi.take(nearer_count + count, mode="clip")).sum(axis=1)
    return (total / (n_rows * n_repeats))[group]
