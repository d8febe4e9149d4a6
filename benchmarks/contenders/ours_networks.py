"""The architectures in tinygrad_nn. Recurrences are plain Python loops."""

from __future__ import annotations

from functools import partial
from typing import Any

import tinygrad_nn as tg
from tinygrad_nn import Value, nn

from ..networks import Network
from . import Outcome, Runs, Stopwatch
from .layers import Layers
from .ours import make_optimizer


class Ours(Layers):
    def __init__(self) -> None:
        super().__init__(tg)

    def silu(self, x: Value) -> Value:
        return x * tg.sigmoid(x)

    def layer_norm(self, x: Value, gain: Value, bias: Value) -> Any:
        return nn.LayerNorm(len(gain), elementwise_affine=False)(x) * gain + bias

    def batch_norm(self, x: Value, gain: Value, bias: Value) -> Any:
        normal = nn.BatchNorm(len(gain), affine=False, track_running_stats=False)(x)
        shape = (-1, *[1] * (x.ndim - 2))
        return normal * gain.reshape(shape) + bias.reshape(shape)

    def conv2d(self, x: Value, kernels: Value) -> Value:
        return tg.conv2d(x, kernels, padding="same")


class Model(nn.Module):
    def __init__(self, net: Network) -> None:
        self.function, weights = net.build(Ours())
        self.weights = [Value(weight, dtype=net.dtype) for weight in weights]

    def forward(self, x: Any) -> Any:
        return self.function(self.weights, x)


def prepare(net: Network, backend: str = "native") -> tuple[Model, Any, Any, dict[str, Any]]:
    """A new model, its data, and the other arguments of `fit`."""
    model = Model(net)
    options = {
        "loss": getattr(nn, net.loss),
        "optimizer": make_optimizer(net, model),
        "batch_size": net.batch,
        "shuffle": False,
        "backend": backend,
        "progress": False,
    }
    return model, *net.data(), options


def _run(net: Network, backend: str, epochs: int) -> Outcome:
    model, X, y, options = prepare(net, backend)
    with Stopwatch() as watch:
        history = tg.fit(model, X, y, epochs=epochs, **options)
    return Outcome(watch.seconds, history.loss[-1], history.backend)


def native(net: Network) -> Runs:
    yield partial(_run, net, "native")


def auto(net: Network) -> Runs:
    yield partial(_run, net, "auto")


def eager(net: Network) -> Runs:
    yield partial(_run, net, "eager")
