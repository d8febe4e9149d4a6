"""The namespace of `architectures`, from NumPy-like operations. Each library overrides its part."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np


class Layers:
    """Each library adds `layer_norm`, `batch_norm`, `conv2d`, `halved` (pooling) and `dropout`."""

    tanh: Any
    sigmoid: Any
    softmax: Any
    where: Any
    grad: Any

    def __init__(self, *sources: Any) -> None:
        """Takes the common functions from the first of `sources` that has each."""
        names = "tanh sigmoid relu gelu silu softplus softmax sin cos where concatenate grad vmap"
        for name in names.split():
            if found := [getattr(source, name) for source in sources if hasattr(source, name)]:
                setattr(self, name, found[0])

    def asarray(self, array: Any) -> Any:
        return array

    def linear(self, x: Any, weight: Any, bias: Any) -> Any:
        return x @ weight + bias

    def embedding(self, index: Any, table: Any) -> Any:
        return table[index]

    def add_at(self, x: Any, index: Any, values: Any) -> Any:
        return x.at[index].add(values)

    def causal_attention(self, q: Any, k: Any, v: Any) -> Any:
        scores = q @ k.swapaxes(-1, -2) * q.shape[-1] ** -0.5
        return self.softmax(self.where(np.tri(q.shape[-2], dtype=bool), scores, -np.inf), -1) @ v

    def iterate(self, step: Callable[[Any], Any], state: Any, count: int) -> Any:
        for _ in range(count):
            state = step(state)
        return state

    def recur(self, cell: Callable[[Any, Any], Any], state: Any, x: Any, w: Any, b: Any) -> Any:
        """The last state of `cell(state, x[:, t] @ w + b)`."""
        for t in range(x.shape[1]):
            state = cell(state, x[:, t] @ w + b)
        return state

    def lstm(self, x: Any, w: Any, u: Any, b: Any) -> Any:
        def cell(state: Any, drive: Any) -> Any:
            gates, n = drive + state[0] @ u, len(u)
            i, f, g, o = (gates[:, k * n : (k + 1) * n] for k in range(4))
            c = self.sigmoid(f) * state[1] + self.sigmoid(i) * self.tanh(g)
            return self.sigmoid(o) * self.tanh(c), c

        zeros = np.zeros((len(x), len(u)), u.dtype)
        return self.recur(cell, (zeros, zeros), x, w, b)[0]

    def elman(self, x: Any, w: Any, u: Any, b: Any) -> Any:
        zeros = np.zeros((len(x), len(u)), u.dtype)
        return self.recur(lambda h, drive: self.tanh(drive + h @ u), zeros, x, w, b)

    def laplacian(self, u: Callable[[Any], Any], x: Any) -> Any:
        slopes = self.grad(lambda x: u(x).sum())
        return sum(self.grad(lambda x, i=i: slopes(x)[:, i].sum())(x)[:, i] for i in range(2))

    def images(self, x: Any) -> Any:
        """From (rows, channels, height, width) to the library's best layout."""
        return x

    def flatten(self, x: Any) -> Any:
        return x.reshape(len(x), -1)

    def mean_of_pixels(self, x: Any) -> Any:
        return x.mean((2, 3))
