"""The autoencoders that ship with the clusterer."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import nn

from ._state import SeededInitialization


class DenseAutoencoder(nn.Module):
    """A fully connected autoencoder whose decoder mirrors its encoder.

    Parameters
    ----------
    n_features : int
        Width of the input.
    latent_dim : int
        Width of the latent layer.
    hidden : sequence of int, default=(256, 256)
        Widths of the encoder's hidden layers.
    generator : torch.Generator, default=None
        Source of the initial weights; None uses torch's global generator.

    Attributes
    ----------
    encoder : torch.nn.Sequential
        Maps (n_samples, n_features) to (n_samples, latent_dim).
    decoder : torch.nn.Sequential
        Maps back.

    Examples
    --------
    >>> from functools import partial
    >>> from sklearn_evitram import EvidenceTransferClusterer
    >>> from sklearn_evitram.nn import DenseAutoencoder
    >>> wide = partial(DenseAutoencoder, hidden=(500, 500, 2000))
    >>> model = EvidenceTransferClusterer(module=wide)
    """

    def __init__(
        self,
        n_features: int,
        latent_dim: int,
        *,
        hidden: Sequence[int] = (256, 256),
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        widths = [n_features, *hidden, latent_dim]
        with SeededInitialization(generator):
            self.encoder = _make_mlp(widths)
            self.decoder = _make_mlp(widths[::-1])


def _make_mlp(widths: list[int]) -> nn.Sequential:
    layers: list[nn.Module] = []
    for shape in pairwise(widths):
        layers += [nn.Linear(*shape), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


class ConvAutoencoder(nn.Module):
    """A small convolutional autoencoder for images flattened into rows.

    Parameters
    ----------
    n_features : int
        Number of values in an image.
    latent_dim : int
        Width of the latent layer.
    image_shape : tuple of int, default=None
        (height, width), or (channels, height, width), in the order in which the
        rows were flattened. None means a square with one channel.
    channels : sequence of int, default=(16, 32)
        Channels of each convolution; each one halves the height and the width.
    generator : torch.Generator, default=None
        Source of the initial weights; None uses torch's global generator.

    Attributes
    ----------
    encoder : torch.nn.Sequential
        Maps (n_samples, n_features) to (n_samples, latent_dim).
    decoder : torch.nn.Sequential
        Maps back.

    Examples
    --------
    >>> import torch
    >>> from sklearn_evitram.nn import ConvAutoencoder
    >>> module = ConvAutoencoder(3 * 12 * 10, 4, image_shape=(3, 12, 10))
    >>> module.decoder(module.encoder(torch.zeros(5, 360))).shape
    torch.Size([5, 360])
    """

    def __init__(
        self,
        n_features: int,
        latent_dim: int,
        *,
        image_shape: Sequence[int] | None = None,
        channels: Sequence[int] = (16, 32),
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        shapes = [_get_channels_first_shape(image_shape, n_features)]
        for depth in channels:
            _, height, width = shapes[-1]
            shapes.append((depth, (height + 1) // 2, (width + 1) // 2))

        with SeededInitialization(generator):
            self.encoder, self.decoder = _make_conv_stacks(shapes, latent_dim)


def _make_conv_stacks(
    shapes: list[Any], latent_dim: int
) -> tuple[nn.Sequential, nn.Sequential]:
    """Return an encoder through feature maps of `shapes`, and its mirror image."""
    encoder: list[nn.Module] = [nn.Unflatten(1, shapes[0])]
    decoder: list[nn.Module] = [nn.Flatten()]
    strided: dict[str, Any] = {"kernel_size": 3, "stride": 2, "padding": 1}
    for large, small in pairwise(shapes):
        transposed = {**strided, "output_padding": (1 - large[1] % 2, 1 - large[2] % 2)}
        encoder += [nn.Conv2d(large[0], small[0], **strided), nn.ReLU()]
        decoder += [nn.ConvTranspose2d(small[0], large[0], **transposed), nn.ReLU()]
    flat_width = math.prod(shapes[-1])
    encoder += [nn.Flatten(), nn.Linear(flat_width, latent_dim)]
    decoder += [nn.Unflatten(1, shapes[-1]), nn.Linear(latent_dim, flat_width)]
    return nn.Sequential(*encoder), nn.Sequential(*reversed(decoder))


def _get_channels_first_shape(
    shape: Sequence[int] | None, n_features: int
) -> tuple[int, ...]:
    shape = (math.isqrt(n_features),) * 2 if shape is None else tuple(shape)
    if len(shape) not in (2, 3) or math.prod(shape) != n_features:
        raise ValueError(
            f"Rows of {n_features} features are not images of shape {shape}. Pass "
            "functools.partial(ConvAutoencoder, image_shape=(channels, height, width))."
        )
    return (1, *shape)[-3:]


class MNISTAutoencoder(nn.Module):
    """The convolutional autoencoder that Davvetas et al. use for MNIST.

    Three strided convolutions of 32, 64 and 128 channels, each followed by batch
    normalization, lead to the latent layer. The output layer is linear, because the
    clusterer centers its inputs.

    Read more in the :ref:`User Guide <published_algorithm>`.

    Parameters
    ----------
    n_features : int
        Number of values in an image; must be 784, for 28 x 28 pixels.
    latent_dim : int
        Width of the latent layer.

    Attributes
    ----------
    encoder : torch.nn.Sequential
        Maps (n_samples, 784) to (n_samples, latent_dim).
    decoder : torch.nn.Sequential
        Maps back.

    Examples
    --------
    >>> import torch
    >>> from sklearn_evitram.nn import MNISTAutoencoder
    >>> module = MNISTAutoencoder(784, 10)
    >>> module.decoder(module.encoder(torch.zeros(5, 784))).shape
    torch.Size([5, 784])
    """

    def __init__(self, n_features: int, latent_dim: int) -> None:
        super().__init__()
        if n_features != 28 * 28:
            raise ValueError(
                f"MNISTAutoencoder takes 784 features; got n_features={n_features}. "
                "Use ConvAutoencoder for other image shapes."
            )
        self.encoder = nn.Sequential(
            nn.Unflatten(1, (1, 28, 28)),
            *(nn.Conv2d(1, 32, 5, 2, padding=2), nn.ReLU(), nn.BatchNorm2d(32)),
            *(nn.Conv2d(32, 64, 5, 2, padding=2), nn.ReLU(), nn.BatchNorm2d(64)),
            *(nn.Conv2d(64, 128, 3, 2), nn.ReLU(), nn.BatchNorm2d(128)),
            *(nn.Flatten(), nn.Linear(128 * 3 * 3, latent_dim)),
        )
        self.decoder = nn.Sequential(
            *(nn.Linear(latent_dim, 128 * 3 * 3), nn.ReLU()),
            nn.Unflatten(1, (128, 3, 3)),
            *(nn.ConvTranspose2d(128, 64, 3, 2), nn.ReLU()),
            *(nn.ConvTranspose2d(64, 32, 5, 2, padding=2, output_padding=1), nn.ReLU()),
            *(nn.ConvTranspose2d(32, 1, 2, 2), nn.Flatten()),
        )
        for parameter in self.parameters():
            if parameter.ndim > 1:
                nn.init.xavier_uniform_(parameter)
