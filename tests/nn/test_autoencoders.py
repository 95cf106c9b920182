"""Construction, validation and pickling of autoencoders."""

import pickle
from functools import partial

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from sklearn_evitram.nn import (
    ConvAutoencoder,
    DenseAutoencoder,
    MNISTAutoencoder,
    build_autoencoder,
)


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (nn.Linear, "`encoder` and `decoder`"),
        (DenseAutoencoder(9, 2), "cannot take rows of 4 features"),
        (partial(ConvAutoencoder, image_shape=(3, 3)), "not images"),
        (MNISTAutoencoder, "784 features; got n_features=4"),
    ],
)
def test_invalid_module_raises(module, message):
    with pytest.raises(ValueError, match=message):
        build_autoencoder(module, 4, 2, 8)


def test_module_instance_is_not_modified(train):
    module = DenseAutoencoder(16, 3, hidden=[8])
    expected = {name: value.clone() for name, value in module.state_dict().items()}
    train(module)
    assert_close(module.state_dict(), expected, rtol=0, atol=0)


def test_default_initialization_matches_torch():
    layer = build_autoencoder(None, 5, 2, 7, seed=3).encoder[0]
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(3)
        assert_close(layer.state_dict(), nn.Linear(5, 7).state_dict())


@pytest.mark.parametrize("module", [ConvAutoencoder, DenseAutoencoder])
def test_pickle_path_is_public_and_format_1_path_resolves(module):
    name = module.__name__.encode()
    assert b"sklearn_evitram.nn\n" + name in pickle.dumps(module, protocol=0)
    assert pickle.loads(b"csklearn_evitram.nn._autoencoders\n%b\n." % name) is module
