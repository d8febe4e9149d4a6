"""One description of a network and its training, from which every contender builds its own."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

MOMENTUM = 0.9


@dataclass(frozen=True)
class Net:
    """`kind` says how to read `sizes`:

    - "mlp": the widths. So too "scalars", which has a Value for each weight.
    - "elman": inputs, hidden units and outputs of a tanh recurrence.
    """

    sizes: tuple[int, ...]
    rows: int
    batch: int | None = None  # None is all the rows
    dtype: str = "float32"
    activation: str = "sigmoid"
    loss: str = "squared_error"
    optimizer: str = "sgd"
    lr: float = 0.1
    kind: str = "mlp"
    length: int = 0  # of a sequence
    seed: int = 0
    check_steps: int = 50  # the least length of the run on which losses are compared

    @property
    def batches(self) -> list[slice]:
        size = self.batch or self.rows
        return [slice(start, start + size) for start in range(0, self.rows, size)]

    @property
    def activations(self) -> list[str]:
        """One for each layer."""
        output = "sigmoid" if self.loss == "squared_error" else "linear"
        return [self.activation] * (len(self.sizes) - 2) + [output]

    def data(self) -> tuple[Array, Array]:
        """Random rows, classed by a noisy linear rule so that the loss falls but never to zero."""
        n_in, n_out = self.sizes[0], self.sizes[-1]
        if (self.rows, n_in, n_out) == (4, 2, 1):
            xor = np.array([[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]], self.dtype)
            return xor[:, :2].copy(), xor[:, 2:].copy()
        shape = (self.length, n_in) if self.kind == "elman" else (n_in,)
        rng = np.random.default_rng([self.seed, 0])
        X: Array = np.empty((self.rows, *shape), self.dtype)
        rng.random(out=X, dtype=X.dtype)  # in place, so that the peak of memory is not set here
        X *= 2
        X -= 1
        telling = X.reshape(self.rows, -1)[:, -8:]
        scores = telling @ rng.normal(size=(telling.shape[1], n_out))
        scores += rng.normal(0, 0.3, scores.shape)
        if self.loss == "cross_entropy":
            return X, scores.argmax(axis=1)
        least = 0 if n_out == 1 else scores.max(axis=1, keepdims=True)
        return X, (scores >= least).astype(self.dtype)

    def weights(self) -> list[Array]:
        """Starting parameters, in the model's order. A matrix is (inputs, outputs)."""
        rng = np.random.default_rng([self.seed, 1])
        found: list[Array] = []
        for i, (n_in, n_out) in enumerate(pairwise(self.sizes)):
            found.append(rng.normal(0, math.sqrt(1 / n_in), (n_in, n_out)))
            if self.kind == "elman" and i == 0:
                found.append(rng.normal(0, 0.5 / math.sqrt(n_out), (n_out, n_out)))
            found.append(rng.normal(0, 0.1, n_out))
        return [array.astype(self.dtype) for array in found]

    def __str__(self) -> str:
        layers = "-".join(map(str, self.sizes))
        if self.kind != "mlp":
            layers = f"{self.kind} {layers}" + (f" × {self.length}" if self.length else "")
        parts = [layers, f"batch {self.batch or self.rows:,} of {self.rows:,}", self.dtype]
        usual = ("sigmoid", "squared_error", "sgd")
        parts += [
            part for part in (self.activation, self.loss, self.optimizer) if part not in usual
        ]
        return ", ".join(parts)
