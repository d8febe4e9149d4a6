"""An MLP from single multiplications: the same code for micrograd's Value and for ours."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..net import Net
from . import Outcome, Run, Stopwatch, formulas

Layers = list[list[list[Any]]]  # each unit of each layer is its bias, then its weights


def build(net: Net, value: Callable[[float], Any]) -> Layers:
    weights = net.weights()
    return [
        [list(map(value, unit)) for unit in np.vstack([bias, matrix]).T.tolist()]
        for matrix, bias in zip(weights[::2], weights[1::2], strict=True)
    ]


def forward(net: Net, layers: Layers, x: list[Any]) -> list[Any]:
    for layer, name in zip(layers, net.activations, strict=True):
        x = [sum((w * a for w, a in zip(ws, x, strict=True)), bias) for bias, *ws in layer]
        if name != "linear":
            x = [getattr(z, name)() for z in x]
    return x


def training(net: Net, value: Callable[[float], Any]) -> Run:
    """Plain SGD on the squared error or its mean."""
    X, y = net.data()
    batches = [list(zip(X[rows].tolist(), y[rows].tolist(), strict=True)) for rows in net.batches]
    scale = 0.5 if net.loss == "squared_error" else 1 / net.sizes[-1]

    def run(epochs: int) -> Outcome:
        layers = build(net, value)
        parameters = [p for layer in layers for unit in layer for p in unit]
        with Stopwatch() as watch:
            for batch in batches * epochs:
                error: Any = sum(
                    (out - wanted) ** 2
                    for x, target in batch
                    for out, wanted in zip(forward(net, layers, x), target, strict=True)
                )
                (error * (scale / len(batch))).backward()
                for p in parameters:
                    p.data -= net.lr * p.grad
                    p.grad = 0
        tables = [np.array([[p.data for p in unit] for unit in layer]).T for layer in layers]
        weights = [part for table in tables for part in (table[1:], table[0])]
        return Outcome(watch.seconds, formulas.final_loss(net, weights))

    return run
