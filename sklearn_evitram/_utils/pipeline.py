"""Inspection of nested Pipelines and searches."""

from collections.abc import Iterator
from typing import Any

from sklearn import get_config
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import process_routing


def iter_pipeline_steps(estimator: Any) -> Iterator[tuple[str, Any]]:
    """Yield the steps of nested Pipelines, each with its parameter prefix.

    Passthrough steps are skipped. Any other estimator is one step with prefix "".
    """
    if not isinstance(estimator, Pipeline):
        yield "", estimator
        return
    for name, step in estimator.steps:
        if step is not None and step != "passthrough":
            for prefix, inner_step in iter_pipeline_steps(step):
                yield f"{name}__{prefix}", inner_step


def iter_fitted_steps(estimator: Any) -> Iterator[Any]:
    """Yield the steps of nested Pipelines, with `best_estimator_` for each search."""
    for _, step in iter_pipeline_steps(estimator):
        if hasattr(step, "best_estimator_"):
            yield from iter_fitted_steps(step.best_estimator_)
        else:
            yield step


def get_final_step(estimator: Any) -> Any:
    """Return the last step of nested Pipelines, or any other estimator unchanged."""
    while isinstance(estimator, Pipeline):
        estimator = estimator.steps[-1][1]
    return estimator


def clone_with_defaults(estimator: Any, **defaults: Any) -> Any:
    """Clone `estimator` and set each named parameter that is None, at any depth."""
    updates = {
        key: defaults[name]
        for key, value in estimator.get_params().items()
        if value is None and (name := key.rpartition("__")[2]) in defaults
    }
    return clone(estimator).set_params(**updates)


def split_fit_params(
    estimator: Any, params: dict[str, Any]
) -> list[tuple[Any, dict[str, Any]]]:
    """List the steps of nested Pipelines, each with the `params` that it receives."""
    if not isinstance(estimator, Pipeline):
        return [(estimator, params)]
    step_params: dict[str, dict[str, Any]] = {name: {} for name, _ in estimator.steps}
    if not get_config()["enable_metadata_routing"]:
        for key, value in params.items():
            name, _, parameter = key.partition("__")
            if name not in step_params or not parameter:
                raise ValueError(
                    f"A Pipeline takes fit parameters as STEP__{key}, with STEP one of "
                    f"{list(step_params)}, unless metadata routing is enabled; got "
                    f"{key!r}."
                )
            step_params[name][parameter] = value
    elif params:
        for name, methods in process_routing(estimator, "fit", **params).items():
            step_params[name] = methods.get("fit_transform") or methods.get("fit", {})
    *transformers, (final_name, final_step) = estimator.steps
    return [
        (step, step_params[name])
        for name, step in transformers
        if step is not None and step != "passthrough"
    ] + split_fit_params(final_step, step_params[final_name])
