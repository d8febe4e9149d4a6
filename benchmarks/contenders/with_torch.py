"""PyTorch's usual loop, on one thread and on all, and the same under `torch.compile`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn, optim
from torch.nn import functional

from ..net import MOMENTUM, Net
from . import Outcome, Runs, Stopwatch

_ACTIVATIONS = {"sigmoid": nn.Sigmoid, "tanh": nn.Tanh, "relu": nn.ReLU, "softplus": nn.Softplus}


def _build(net: Net) -> nn.Module:
    model = nn.Sequential()
    for (n_in, n_out), name in zip(pairwise(net.sizes), net.activations, strict=True):
        model.append(nn.Linear(n_in, n_out))
        if name != "linear":
            model.append(_ACTIVATIONS[name]())
    return model.to(getattr(torch, net.dtype))


def _restart(net: Net, model: nn.Module) -> list[nn.Parameter]:
    parameters = list(model.parameters())
    for parameter, array in zip(parameters, net.weights(), strict=True):
        parameter.data.copy_(torch.from_numpy(array.T if array.ndim == 2 else array))
    return parameters


def make_optimizer(net: Net, parameters: list[nn.Parameter]) -> optim.Optimizer:
    if net.optimizer == "rmsprop":
        return optim.RMSprop(parameters, net.lr)
    if net.optimizer == "adam":
        return optim.Adam(parameters, net.lr, fused=True)
    return optim.SGD(parameters, net.lr, MOMENTUM * (net.optimizer == "momentum"))


_LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "squared_error": lambda out, y: functional.mse_loss(out, y, reduction="sum") * (0.5 / len(y)),
    "mse": functional.mse_loss,
    "binary_cross_entropy": functional.binary_cross_entropy_with_logits,
    "cross_entropy": functional.cross_entropy,
}


def each_thread_count() -> Iterator[str]:
    for threads in sorted({1, torch.get_num_threads()}, reverse=True):
        torch.set_num_threads(threads)
        yield f"{threads} thread{'s' * (threads > 1)}"


def fit(net: Net, wrap: Callable[[Any], Any] = lambda function: function) -> Runs:
    X, y = map(torch.from_numpy, net.data())
    batches = [(X[rows], y[rows]) for rows in net.batches]
    model, loss = _build(net), _LOSSES[net.loss]
    batch_loss = wrap(lambda x, target: loss(model(x), target))

    def run(epochs: int) -> Outcome:
        optimizer = make_optimizer(net, _restart(net, model.train()))
        with Stopwatch() as watch:
            for x, target in batches * epochs:
                optimizer.zero_grad()
                batch_loss(x, target).backward()
                optimizer.step()
        return Outcome(watch.seconds, loss(model.eval()(X), y).item(), note)

    for note in each_thread_count():  # noqa: B007 (`run` reads it)
        yield run


def compiled(net: Net) -> Runs:
    return fit(net, lambda function: torch.compile(function, dynamic=False))


def predict(net: Net) -> Runs:
    X, model = torch.from_numpy(net.data()[0]), _build(net).eval()
    _restart(net, model)

    def run(calls: int) -> Outcome:
        with torch.no_grad(), Stopwatch() as watch:
            for _ in range(calls):
                output = model(X)
        return Outcome(watch.seconds, output.mean().item(), note)

    for note in each_thread_count():  # noqa: B007
        yield run
