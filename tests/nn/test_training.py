"""Training through skorch: tables, net_params, callbacks and failures."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from skorch.callbacks import Callback, EarlyStopping, Freezer, GradientNormClipping
from skorch.dataset import ValidSplit

from sklearn_evitram.nn import (
    ConvAutoencoder,
    DenseAutoencoder,
    apply_module,
    build_autoencoder,
    resolve_device,
)


class LazyTable:
    def __init__(self, values):
        self.values, self.shape, self.requests = values, values.shape, []

    def __len__(self):
        return len(self.values)

    def __getitem__(self, indices):
        self.requests.append(indices)
        return self.values[indices]


class Interrupt(Callback):
    def on_epoch_end(self, net, **kwargs):
        raise KeyboardInterrupt


@pytest.mark.parametrize("module", [None, ConvAutoencoder])
@pytest.mark.parametrize("corruption", ["gaussian", "dropout"])
def test_returned_weights_reconstruct_inputs(train, inputs, device, module, corruption):
    weights, history = train(
        module,
        corruption=corruption,
        n_steps=120,
        device=device,
        net_params={"lr": 0.02, "batch_size": 32},
    )
    assert [epoch["train_batch_count"] for epoch in history] == [50, 50, 20]
    assert history[-1]["evidence_loss"] < 0.1
    autoencoder = build_autoencoder(module, 16, 3, 16, weights)
    latent = apply_module(autoencoder.encoder, inputs)
    assert np.mean((apply_module(autoencoder.decoder, latent) - inputs) ** 2) < 0.1


@pytest.mark.parametrize("encode_evidence", [False, True])
def test_table_types_give_equal_weights(train, inputs, target, device, encode_evidence):
    train = partial(train, device=device, encode_evidence=encode_evidence)
    expected, _ = train()
    for convert in (np.float64, partial(torch.tensor, device=device), LazyTable):
        weights, _ = train(inputs=convert(inputs), targets=[convert(target)])
        assert_equal(weights, expected)


def test_lazy_table_is_indexed_once_per_batch(train, inputs):
    table = LazyTable(inputs[:10])
    train(inputs=table, targets=[], n_steps=2, net_params={"batch_size": 5})
    assert len(table.requests) == 2
    assert sorted(np.concatenate(table.requests)) == list(range(10))


def test_on_epoch_end_is_called_once_per_epoch(train):
    calls = []
    train(n_steps=51, on_epoch_end=lambda: calls.append(None))
    assert len(calls) == 2


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("max_epochs", "max_steps"),
        ("device", "device parameter"),
        ("module", "module parameter"),
        ("module__hidden", "functools.partial"),
        ("warm_start", "warm_start parameter"),
        ("iterator_train__shuffle", "batch_size"),
    ],
)
def test_reserved_net_params_name_the_replacement(train, name, advice):
    with pytest.raises(ValueError, match=f"cannot set '{name}'.*{advice}"):
        train(net_params={name: 1})


def test_criterion_measures_reconstruction(train):
    def compute_loss(**net_params):
        _, history = train(DenseAutoencoder, n_steps=1, net_params=net_params)
        return history[0]["reconstruction_loss"]

    squared = compute_loss()
    huber = compute_loss(criterion=torch.nn.HuberLoss, criterion__delta=1e6)
    assert huber == pytest.approx(squared / 2)


def test_criterion_applies_to_default_network(train):
    _, expected = train(n_steps=1, net_params=None)
    _, history = train(n_steps=1, net_params={"criterion__reduction": "sum"})
    ratio = history[0]["reconstruction_loss"] / expected[0]["reconstruction_loss"]
    assert ratio == pytest.approx(256 * 16, rel=0.01)


def test_train_split_holds_out_rows(train, inputs, device):
    table = LazyTable(inputs)
    net_params = {
        "train_split": ValidSplit(5),
        "batch_size": 60,
        "callbacks": [EarlyStopping(patience=1, threshold=0.999)],
    }
    _, history = train(inputs=table, n_steps=500, device=device, net_params=net_params)
    assert len(history) == 2
    assert history[1]["valid_loss"] < history[0]["valid_loss"]
    assert set(np.concatenate(table.requests[:50])) == set(range(60, 300))
    assert_array_equal(table.requests[50], np.arange(60))


@pytest.mark.parametrize("optimizer", [torch.optim.RMSprop, torch.optim.LBFGS])
def test_user_optimizer_and_callbacks(train, inputs, device, optimizer):
    records = []

    class Recorder(Callback):
        def on_epoch_end(self, net, **kwargs):
            records.append((type(net.optimizer_), net.encode(inputs[:5]).shape))

    net_params = {"optimizer": optimizer, "callbacks": [Recorder()]}
    train(n_steps=3, device=device, net_params=net_params)
    assert records == [(optimizer, (5, 3))]


def test_passive_callback_does_not_change_training(train):
    expected, _ = train(net_params=None)
    weights, _ = train(net_params={"callbacks": [Callback()]})
    for name in weights:
        assert_allclose(weights[name], expected[name], atol=1e-4)


# torch.compile triggers this warning itself at a graph break.
@pytest.mark.filterwarnings("ignore:The .grad attribute of a Tensor")
def test_compiled_module_is_trained(train):
    graphs = []

    def backend(graph, example_inputs):
        graphs.append(graph)
        return graph.forward

    expected, _ = train(DenseAutoencoder, net_params=None)
    net_params = {"compile": True, "compile__backend": backend}
    weights, _ = train(DenseAutoencoder, net_params=net_params)
    assert graphs
    for name in expected:
        assert_allclose(weights[name], expected[name], atol=1e-4)


def test_gradient_clipping_bounds_the_update(train, device):
    net_params = {
        "optimizer": torch.optim.SGD,
        "lr": 1.0,
        "callbacks": [GradientNormClipping(0.01)],
        "callbacks__schedule": None,
    }
    weights, _ = train(targets=[], n_steps=1, device=device, net_params=net_params)
    initial = build_autoencoder(None, 16, 3, 16).state_dict()
    update = np.concatenate(
        [(weights[n] - initial[n].numpy()).ravel() for n in weights]
    )
    assert np.linalg.norm(update) == pytest.approx(0.01, rel=1e-3)


def test_frozen_parameters_do_not_change(train, device):
    callbacks = [Freezer("autoencoder.encoder.*")]
    weights, _ = train(device=device, net_params={"callbacks": callbacks})
    for name, initial in build_autoencoder(None, 16, 3, 16).state_dict().items():
        assert np.array_equal(weights[name], initial) == name.startswith("encoder")


def test_schedule_rises_and_falls_linearly(train):
    rates = []

    class Recorder(Callback):
        def on_batch_end(self, net, **kwargs):
            rates.append(net.optimizer_.param_groups[0]["lr"])

    train(n_steps=20, net_params={"lr": 0.01, "callbacks": [Recorder()]})
    assert_allclose(rates, np.interp(np.arange(20) + 0.5, [0, 3, 20], [0, 0.01, 0]))


@pytest.mark.parametrize(
    ("net_params", "error"),
    [
        ({"optimizer": torch.optim.SGD, "lr": 1e9}, FloatingPointError),
        ({"callbacks": [Interrupt()]}, KeyboardInterrupt),
        ({"lr": -1.0}, ValueError),
        ([("lr", 0.1)], TypeError),
    ],
)
def test_failed_training_raises(train, net_params, error):
    with pytest.raises(error):
        train(net_params=net_params)


@pytest.mark.parametrize("name", ["cuda:99", "gpu", None])
def test_resolve_device_rejects_unusable_device(name):
    with pytest.raises(ValueError, match="cannot be used here"):
        resolve_device(name)


def test_default_training_skips_slow_imports():
    program = """
import sys
import numpy as np
from sklearn_evitram import nn
nn.train_autoencoder(
    nn.build_autoencoder(None, 4, 2, 8), np.eye(4), [np.eye(4)], prepare=None,
    evidence_weight=1, encode_evidence=False, corruption="gaussian", n_steps=2,
    uses_global_generator=False, seed=0, device="cpu", net_params=None,
)
assert not {"torch._dynamo", "sympy"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
