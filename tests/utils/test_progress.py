import pickle
import threading

import numpy as np
import pytest
from sklearn.base import BaseEstimator
from sklearn.callback import (
    CallbackSupportMixin,
    FitCallback,
    ProgressBar,
    with_callbacks,
)
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from sklearn_evitram._utils.progress import MAX_UPDATE_COUNT, Task, report_fit
from sklearn_evitram._utils.validation import atomic_fit

X = np.zeros((4, 1))


class Model(CallbackSupportMixin, BaseEstimator):
    def __init__(self, n_steps=3, verbose=0):
        self.n_steps = n_steps
        self.verbose = verbose

    @atomic_fit
    @with_callbacks
    def fit(self, X, y=None):
        with (
            report_fit(self, 1, verbose=self.verbose, X=X) as progress,
            progress.start_subtask("train", self.n_steps) as training,
        ):
            for _ in range(self.n_steps + 1):
                training.advance()
            self.total_ = X.sum()
        return self

    def score(self, X, y=None):
        return 0


class TaskRecorder(FitCallback):
    def __init__(self):
        self.task_names = []

    def setup(self, estimator, context):
        pass

    def teardown(self, estimator, context):
        pass

    def on_fit_task_begin(self, estimator, context):
        pass

    def on_fit_task_end(self, estimator, context):
        self.task_names.append(context.task_name)


@pytest.mark.parametrize("n_steps", [0, 3, 1001])
def test_report_fit_groups_steps(n_steps):
    recorder = TaskRecorder()
    Model(n_steps).set_callbacks(recorder).fit(X)
    steps = ["step"] * min(n_steps, MAX_UPDATE_COUNT)
    assert recorder.task_names == [*steps, "train", "fit"]


def test_default_task_is_silent(capsys):
    with Task().start_subtask("train", 2) as task:
        task.advance()
    Model().fit(X)
    assert capsys.readouterr() == ("", "")


def test_verbose_shows_bars_in_pipeline(capsys):
    pipeline = make_pipeline(Model(verbose=1)).fit(X)
    assert "Model - train" in capsys.readouterr().out
    assert b"callback" not in pickle.dumps(pipeline[-1])


def test_bars_nest_under_search(capsys):
    search = GridSearchCV(Model(), {"n_steps": [2]}, cv=2)
    search.set_callbacks(ProgressBar()).fit(X)
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith("GridSearchCV")
    assert sum(line.startswith("  ") and "Model - train" in line for line in lines) == 3


def test_failed_fit_stops_progress_thread():
    model = Model(verbose=1)
    with pytest.raises(AttributeError):
        model.fit(None)
    assert not any("Monitor" in type(t).__name__ for t in threading.enumerate())
    assert vars(model) == vars(Model(verbose=1))
