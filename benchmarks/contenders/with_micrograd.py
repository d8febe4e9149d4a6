"""micrograd, given the sigmoid that it lacks."""

from __future__ import annotations

import math
from typing import Any

from micrograd.engine import Value  # type: ignore[import-untyped]

from ..net import Net
from . import Runs, scalars

_MOST_PRODUCTS = 20_000  # in an epoch; beyond, a run takes minutes


def _sigmoid(z: Any) -> Any:
    out = Value(1 / (1 + math.exp(-z.data)), (z,), "sigmoid")

    def backward() -> None:
        z.grad += out.grad * out.data * (1 - out.data)

    out._backward = backward
    return out


Value.sigmoid = _sigmoid


def fit(net: Net) -> Runs:
    if (
        net.optimizer == "sgd"
        and net.loss in ("squared_error", "mse")
        and net.activation in ("sigmoid", "relu")
        and net.rows * sum(weight.size for weight in net.weights()) <= _MOST_PRODUCTS
    ):
        yield scalars.training(net, Value)
