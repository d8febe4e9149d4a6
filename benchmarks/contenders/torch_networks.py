"""The architectures in PyTorch, on its fused layers and its fused Adam."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..networks import Network
from . import Outcome, Runs, Stopwatch
from .layers import Layers
from .with_torch import each_thread_count, make_optimizer


class Torch(Layers):
    def __init__(self) -> None:
        super().__init__(torch.func, torch, functional)

    def asarray(self, array: Any) -> Tensor:
        return torch.from_numpy(array)

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return torch.addmm(bias, x, weight) if x.ndim == 2 else functional.linear(x, weight.T, bias)

    def embedding(self, index: Tensor, table: Tensor) -> Tensor:
        return (
            table.index_select(0, index) if index.ndim == 1 else functional.embedding(index, table)
        )

    def add_at(self, x: Tensor, index: Tensor, values: Tensor) -> Tensor:
        return x.index_add(0, index, values)

    def layer_norm(self, x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
        return functional.layer_norm(x, gain.shape, gain, bias)

    def batch_norm(self, x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
        return functional.batch_norm(x, None, None, gain, bias, training=True)

    def causal_attention(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return functional.scaled_dot_product_attention(q, k, v, is_causal=True)

    def lstm(self, x: Tensor, w: Tensor, u: Tensor, b: Tensor) -> Tensor:
        zeros = x.new_zeros(1, len(x), len(u))
        return torch.lstm(x, (zeros, zeros), *_one_layer(w, u, b))[1][0]

    def elman(self, x: Tensor, w: Tensor, u: Tensor, b: Tensor) -> Tensor:
        return torch.rnn_tanh(x, x.new_zeros(1, len(x), len(u)), *_one_layer(w, u, b))[1][0]

    def laplacian(self, u: Callable[[Tensor], Tensor], x: Tensor) -> Any:
        def slopes(y: Tensor) -> Tensor:
            return torch.autograd.grad(y.sum(), x, create_graph=True)[0]

        first = slopes(u(x := x.detach().requires_grad_()))
        return sum(slopes(first[:, i])[:, i] for i in range(2))

    def images(self, x: Tensor) -> Tensor:
        return x.contiguous(memory_format=torch.channels_last)

    def conv2d(self, x: Tensor, kernels: Tensor, padding: str) -> Tensor:
        return functional.conv2d(x, kernels, padding=padding)

    def halved(self, x: Tensor) -> Tensor:
        return functional.max_pool2d(x, 2)

    def dropout(self, x: Tensor, rate: float) -> Tensor:
        return functional.dropout(x, rate)


def _one_layer(w: Tensor, u: Tensor, b: Tensor) -> tuple[Any, ...]:
    """The arguments that `nn.LSTM` and `nn.RNN` give their kernels, with `batch_first=True`."""
    weights = [w.T.contiguous(), u.T.contiguous(), b, torch.zeros_like(b)]
    return weights, True, 1, 0.0, True, False, True


def _loss(name: str, out: Tensor, y: Tensor) -> Tensor:
    if name == "mse":
        return functional.mse_loss(out, y)
    return functional.cross_entropy(out.flatten(0, -2), y.flatten())


def fit(net: Network) -> Runs:
    torch.set_flush_denormal(True)  # a long recurrence's gradients fade into them
    forward, start = net.build(Torch())
    X, y = map(torch.from_numpy, net.data())
    batches = [(X[rows], y[rows]) for rows in net.batches]

    def run(epochs: int) -> Outcome:
        weights = [torch.nn.Parameter(torch.tensor(array)) for array in start]
        optimizer, losses = make_optimizer(net, weights), []
        with Stopwatch() as watch:
            for x, target in batches * epochs:
                optimizer.zero_grad()
                (loss := _loss(net.loss, forward(weights, x), target)).backward()
                optimizer.step()
                losses.append(loss.item())
        return Outcome(watch.seconds, sum(losses[-len(batches) :]) / len(batches), note)

    for note in each_thread_count():  # noqa: B007 (`run` reads it)
        yield run
