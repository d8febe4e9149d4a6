"""HIPS autograd."""

from __future__ import annotations

import autograd  # type: ignore[import-untyped]
import autograd.numpy as anp  # type: ignore[import-untyped]
import numpy as np

from ..net import Net
from . import Outcome, Runs, Stopwatch, formulas


def fit(net: Net) -> Runs:
    X, y = formulas.dense_data(net)
    batches = [(X[rows], y[rows]) for rows in net.batches]
    gradient, functions = autograd.grad(formulas.loss), formulas.functions(anp)

    def run(epochs: int) -> Outcome:
        weights, kept = formulas.start_state(net)
        with Stopwatch() as watch:
            for step, batch in enumerate(batches * epochs, 1):
                for i, grad in enumerate(gradient(weights, *batch, net, functions)):
                    weights[i], kept[i] = formulas.update(net, np, weights[i], grad, kept[i], step)
        return Outcome(watch.seconds, formulas.final_loss(net, weights))

    yield run
