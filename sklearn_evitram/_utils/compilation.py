"""The decorator of every numba kernel. Importing this module imports numba."""

from collections.abc import Callable
from typing import Any

from numba import njit


def compile_kernel(function: Callable[..., Any], *, fastmath: Any = True) -> Any:
    """Compile `function` at its first call, and cache it if a directory is writable."""
    options = {"fastmath": fastmath, "nogil": True, "error_model": "numpy"}
    try:
        return njit(cache=True, **options)(function)
    except RuntimeError:  # Neither the install nor the user's cache is writable.
        return njit(**options)(function)
