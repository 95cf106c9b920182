"""Progress reporting through `sklearn.callback`."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from sklearn.callback import CallbackContext, CallbackSupportMixin, ProgressBar

# scikit-learn's cost per subtask grows with their count, so steps are grouped.
MAX_UPDATE_COUNT = 50


class Task:
    """One task of a fit, made of either `n_steps` steps or `n_steps` subtasks.

    `Task()` reports nothing, and is the default for code that runs outside a fit.
    """

    def __init__(
        self, contexts: Sequence[tuple[Any, CallbackContext]] = (), n_steps: int = 0
    ) -> None:
        self._contexts = contexts
        self._n_steps = n_steps
        self._step_count = 0
        self._update_count = 0

    @contextmanager
    def start_subtask(self, name: str, n_steps: int = 0) -> Iterator["Task"]:
        """Report the enclosed block as a subtask; it has a bar if `n_steps` > 0."""
        max_subtasks = min(n_steps, MAX_UPDATE_COUNT)
        contexts = [
            (estimator, context.subcontext(name, max_subtasks=max_subtasks))
            for estimator, context in self._contexts
        ]
        for estimator, context in contexts:
            context.call_on_fit_task_begin(estimator=estimator)
        yield Task(contexts, n_steps)
        for estimator, context in contexts:
            context.call_on_fit_task_end(estimator=estimator)

    def advance(self, n_steps: int = 1) -> None:
        """Report `n_steps` more steps as complete; a task may end before its last."""
        self._step_count = min(self._step_count + n_steps, self._n_steps)
        max_updates = min(self._n_steps, MAX_UPDATE_COUNT)
        while self._update_count * self._n_steps < self._step_count * max_updates:
            self._update_count += 1
            with self.start_subtask("step"):
                pass


@contextmanager
def report_fit(
    estimator: Any, n_steps: int, *, verbose: int = 0, X: Any = None, y: Any = None
) -> Iterator[Task]:
    """Report a fit to the estimator's callbacks, and to a progress bar if `verbose`.

    Call it once, in a method decorated with `with_callbacks`. `CallbackSupportMixin`
    defines `get_metadata_routing`, so it precedes `BaseEstimator` in the bases.

    Examples
    --------
    >>> from sklearn.base import BaseEstimator
    >>> from sklearn.callback import CallbackSupportMixin, with_callbacks
    >>> class Model(CallbackSupportMixin, BaseEstimator):
    ...     def __init__(self, verbose=0):
    ...         self.verbose = verbose
    ...
    ...     @with_callbacks
    ...     def fit(self, X, y=None):
    ...         with report_fit(self, 2, verbose=self.verbose, X=X, y=y) as progress:
    ...             with progress.start_subtask("train", 1000) as training:
    ...                 for _ in range(1000):
    ...                     training.advance()
    ...             with progress.start_subtask("assign"):
    ...                 self.labels_ = [0] * len(X)
    ...         return self
    >>> Model().fit([[1], [2]]).labels_
    [0, 0]
    """
    max_subtasks = min(n_steps, MAX_UPDATE_COUNT)
    contexts = [
        (estimator, estimator._init_callback_context(max_subtasks=max_subtasks))
    ]
    with ExitStack() as stack:
        if verbose:
            # A separate task tree: scikit-learn never starts a ProgressBar that is set
            # on a step of a Pipeline or on a candidate of a search.
            bar = ProgressBar()
            owner = type(type(estimator).__name__, (CallbackSupportMixin,), {})()
            owner.set_callbacks(bar)
            context = owner._init_callback_context(max_subtasks=max_subtasks)
            stack.callback(bar.teardown, owner, context)
            contexts.append((owner, context))
        for owner, context in contexts:
            context.call_on_fit_task_begin(estimator=owner, X=X, y=y)
        yield Task(contexts, n_steps)
        for owner, context in contexts:
            context.call_on_fit_task_end(
                estimator=owner, X=X, y=y, reconstruction_attributes={}
            )
