"""Tensors as input, and fits on an accelerator, which skip without one."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from sklearn_evitram.metrics import clustering_accuracy
from sklearn_evitram.nn import ConvAutoencoder

CUDA = pytest.param(
    "cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
)


@pytest.mark.parametrize("device", ["cpu", CUDA])
def test_tensor_input_equals_array_input(make_model, digits, device):
    X, evidence = (torch.tensor(v, device=device) for v in (digits.X, digits.y % 3))
    model = make_model(n_clusters=10, max_steps="auto", device=device)
    expected = model.fit(digits.X, evidence=digits.y % 3).predict_proba(digits.X)
    assert_array_equal(model.fit(X, evidence=evidence).predict_proba(X), expected)
    assert clustering_accuracy(digits.y, model.labels_) > 0.97


@pytest.mark.parametrize("device", [CUDA])
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"n_clusters": "auto"},
        {"module": ConvAutoencoder},
        {"assign_labels": "kmeans"},
    ],
)
def test_all_roles_repeat_on_device(make_model, digits, device, params):
    batch = np.arange(len(digits.y)) % 2
    label = np.where(np.arange(len(batch)) % 9, -1, digits.y)
    X = digits.X + np.float32(2) * batch[:, None]
    evidence = pd.DataFrame({"nuisance": batch, "label": label, "auto": digits.y % 3})
    model = make_model(
        n_clusters=10, device=device, evidence_roles={c: c for c in evidence}
    )
    model.set_params(max_steps=150, **params)
    expected = model.fit(X, evidence=evidence).predict_proba(X)
    assert model.evidence_report_["kept"] == [True] * 3
    assert_array_equal(model.fit(X, evidence=evidence).predict_proba(X), expected)
    assert_array_equal(model.predict(X, evidence=evidence), model.labels_)
    assert model.inverse_transform(model.transform(X)).shape == X.shape


@pytest.mark.parametrize("device", [CUDA])
def test_sparse_input_on_device(make_model, make_clusters, device):
    X, y = make_clusters([100] * 4, n_features=100)
    labels = make_model(device=device).fit_predict(sparse.csr_array(X))
    assert clustering_accuracy(y, labels) == 1


@pytest.mark.parametrize("device", [CUDA])
def test_device_memory_is_bounded(make_model, make_clusters, device):
    X, y = make_clusters([25_000] * 4)
    torch.cuda.reset_peak_memory_stats()
    model = make_model(device=device).fit(X, evidence=y % 2)
    assert clustering_accuracy(y, model.predict(X)) == 1
    assert torch.cuda.max_memory_allocated() < 1.5e9


PREDICT = """
import pickle, sys, torch
assert not torch.cuda.is_available()
model, X = pickle.load(sys.stdin.buffer)
pickle.dump(model.predict_proba(X), sys.stdout.buffer)
"""


@pytest.mark.parametrize("device", ["cpu", CUDA])
def test_cuda_model_predicts_without_cuda(make_forced_model, grid, device):
    model = make_forced_model(device=device).fit(grid.X, evidence=grid.both)
    expected = model.predict_proba(grid.X)
    saved = pickle.dumps((model.set_params(device="cuda"), grid.X))
    assert b"torch" not in saved
    output = subprocess.check_output(
        [sys.executable, "-c", PREDICT],
        input=saved,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
    )
    assert_allclose(pickle.loads(output), expected, atol=1e-6)
