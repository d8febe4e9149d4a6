"""Back-propagation written by hand in NumPy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from ..net import Net
from . import Outcome, Run, Runs, Stopwatch, formulas

_FUNCTIONS = formulas.functions(np)
# The gradient before an activation, from the gradient after it and its output.
_BACK: dict[str, Callable[[Any, Any], Any]] = {
    "linear": lambda g, out: g,
    "sigmoid": lambda g, out: g * out * (1 - out),
    "tanh": lambda g, out: g * (1 - out * out),
    "relu": lambda g, out: g * (out > 0),
    "softplus": lambda g, out: g * -np.expm1(-out),
}


def on_all_threads_and_one(run: Run) -> Runs:
    yield run
    with threadpool_limits(1):
        yield lambda epochs: run(epochs)._replace(note="1 thread")


def fit(net: Net) -> Runs:
    X, y = formulas.dense_data(net)
    batches = [(X[rows], y[rows]) for rows in net.batches]
    layers = [(2 * i, _FUNCTIONS[name], _BACK[name]) for i, name in enumerate(net.activations)]
    plain = net.optimizer == "sgd"
    # Each loss's gradient is a multiple of link(output) − y. Plain SGD folds its rate in too.
    link, scale = {
        "squared_error": (_FUNCTIONS["linear"], 1),
        "mse": (_FUNCTIONS["linear"], 2 / net.sizes[-1]),
        "binary_cross_entropy": (_FUNCTIONS["sigmoid"], 1 / net.sizes[-1]),
        "cross_entropy": (lambda z: np.exp(_FUNCTIONS["log_softmax"](z)), 1),
    }[net.loss]
    scale *= net.lr if plain else 1

    def run(epochs: int) -> Outcome:
        weights, kept = formulas.start_state(net)
        with Stopwatch() as watch:
            for step, (x, target) in enumerate(batches * epochs, 1):
                outputs = [x]
                for at, activate, _ in layers:
                    outputs.append(activate(outputs[-1].dot(weights[at]) + weights[at + 1]))
                g = (link(outputs[-1]) - target) * (scale / len(x))
                for at, _, back in reversed(layers):
                    delta = back(g, outputs.pop())
                    if at:
                        g = delta.dot(weights[at].T)
                    for i, grad in (at, outputs[-1].T.dot(delta)), (at + 1, delta.sum(0)):
                        if plain:
                            weights[i] -= grad
                        else:
                            weights[i], kept[i] = formulas.update(
                                net, np, weights[i], grad, kept[i], step
                            )
        return Outcome(watch.seconds, formulas.final_loss(net, weights))

    return on_all_threads_and_one(run)
