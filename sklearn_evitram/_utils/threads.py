"""Keep the thread pools of NumPy and SciPy from competing with that of torch."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_LOCK = threading.Lock()
# The limit is process-wide: the first active call sets it, and the last restores it.
_ACTIVE_LIMIT = ExitStack()
_active_call_count = 0


@cache
def _get_openblas_controller() -> Any:
    return ThreadpoolController().select(prefix="libscipy_openblas")


@contextmanager
def limit_numpy_threads() -> Iterator[None]:
    """Run a block with one thread in the OpenBLAS that NumPy and SciPy bundle.

    Its idle threads spin after each small product, on the cores that torch needs.
    """
    global _active_call_count
    with _LOCK:
        if not _active_call_count:
            _ACTIVE_LIMIT.enter_context(_get_openblas_controller().limit(limits=1))
        _active_call_count += 1
    try:
        yield
    finally:
        with _LOCK:
            _active_call_count -= 1
            if not _active_call_count:
                _ACTIVE_LIMIT.close()
