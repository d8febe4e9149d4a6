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

_CHUNKS = 40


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

    def conv2d(self, x: Value, kernels: Value, padding: str) -> Value:
        return tg.conv2d(x, kernels, padding=padding)

    def halved(self, x: Value) -> Value:
        return tg.max_pool2d(x, 2)

    def dropout(self, x: Value, rate: float) -> Any:
        return nn.Dropout(rate)(x)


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
        "seed": net.seed,
        "progress": False,
    }
    return model, *net.data(), options


def _run(net: Network, backend: str, epochs: int) -> Outcome:
    model, X, y, options = prepare(net, backend)
    with Stopwatch() as watch:
        history = tg.fit(model, X, y, epochs=epochs, **options)
    return Outcome(watch.seconds, history.loss[-1], history.backend)


def _in_chunks(net: Network, backend: str, epochs: int) -> Outcome:
    """The time of the later half of many fits that share an optimizer."""
    model, X, y, options = prepare(net, backend)
    for _ in range(2):
        with Stopwatch() as watch:
            for _ in range(_CHUNKS // 2):
                history = tg.fit(model, X, y, epochs=epochs, **options)
    return Outcome(watch.seconds / (_CHUNKS // 2), history.loss[-1], history.backend)


def auto_chunks(net: Network) -> Runs:
    yield partial(_in_chunks, net, "auto")


def native_chunks(net: Network) -> Runs:
    yield partial(_in_chunks, net, "native")


def native(net: Network) -> Runs:
    yield partial(_run, net, "native")


def auto(net: Network) -> Runs:
    yield partial(_run, net, "auto")


def eager(net: Network) -> Runs:
    yield partial(_run, net, "eager")
