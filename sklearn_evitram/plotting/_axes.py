"""Import matplotlib, and get or create the axes of a display."""

from typing import Any

import numpy as np

from .._utils.validation import import_optional


def import_pyplot() -> Any:
    return import_optional("matplotlib.pyplot", extra="plot")


def get_axes(ax: Any, count: int, figsize: tuple[float, float]) -> np.ndarray:
    """Return the user's axes, or those of a new figure, in a flat array."""
    if ax is None:
        _, ax = import_pyplot().subplots(
            1, count, figsize=figsize, layout="constrained"
        )
    axes = np.ravel(ax)
    if len(axes) != count:
        raise ValueError(f"ax must hold {count} axes; got {len(axes)}.")
    return axes
