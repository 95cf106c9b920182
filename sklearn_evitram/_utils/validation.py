"""Checks and guards that every estimator shares."""

from collections.abc import Callable, Collection
from functools import wraps
from importlib import import_module
from types import ModuleType
from typing import Any, Concatenate


def check_option(value: Any, name: str, options: Collection[str]) -> None:
    """Raise unless `value` is one of the named options."""
    if not (isinstance(value, str) and value in options):
        raise ValueError(f"{name} must be one of {list(options)}; got {value!r}.")


def import_optional(module: str, *, extra: str) -> ModuleType:
    """Import an optional dependency, or name the extra that installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This feature needs {module.partition('.')[0]}. Install sklearn-evitram "
            f'with its "{extra}" extra: pip install ".[{extra}]" in a clone.'
        ) from error


def atomic_fit[Estimator, **P, Result](
    fit: Callable[Concatenate[Estimator, P], Result],
) -> Callable[Concatenate[Estimator, P], Result]:
    """Leave the estimator as it was if `fit` raises or is interrupted.

    The fit must rebind its attributes, never change an earlier fit's in place.
    """

    @wraps(fit)
    def wrapper(self: Estimator, /, *args: P.args, **kwargs: P.kwargs) -> Result:
        before = dict(vars(self))
        try:
            return fit(self, *args, **kwargs)
        except BaseException:
            self.__dict__ = before
            raise

    return wrapper
