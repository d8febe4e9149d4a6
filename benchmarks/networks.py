"""The architectures' sizes and data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from . import architectures
from .architectures import Builder, Layer
from .net import Array, Net


@dataclass(frozen=True)
class Network(Net):
    """`kind` names a function in `architectures`, and `sizes` are its arguments."""

    optimizer: str = "adam"
    lr: float = 0.001
    loss: str = "mse"
    check_steps: int = 4
    plan: str = ""  # the layers of a "mixed" network

    def build(self, xp: Any) -> tuple[Layer, list[Array]]:
        """The forward pass in the library `xp`, and the starting weights."""
        forward = getattr(architectures, self.kind)(
            builder := Builder(xp, self.seed, self.plan), *self.sizes
        )
        return forward, [weight.astype(self.dtype) for weight in builder.weights]

    def data(self) -> tuple[Array, Array]:
        X, y = self._draw(np.random.default_rng([self.seed, 0]), self.rows)
        X, y = (np.array(a, self.dtype if a.dtype.kind == "f" else None, order="C") for a in (X, y))
        return X, y

    def _draw(self, rng: np.random.Generator, rows: int) -> tuple[Array, Array]:
        """Targets that depend on the inputs, so that the loss falls."""
        match self.kind, self.sizes:
            case "gpt" | "characters", (words, context, *_):
                X = rng.integers(words, size=(rows, context))
                y = (X + rng.integers(3, size=X.shape)) % words
                return X, y if self.kind == "gpt" else y[:, -1]
            case "words", (vocabulary, _):
                return (X := rng.integers(vocabulary, size=rows)), np.sin(X[:, None])
            case "lstm", (steps, n_in, _):
                return (X := rng.normal(size=(rows, steps, n_in))), X[:, -3:, :1].sum(1)
            case "ode", _:
                return (X := rng.normal(size=(rows, 2))), X[:, ::-1] * [1, -1]
            case "pinn", _:
                return (X := rng.random((rows, 2))), np.sin(np.pi * X).prod(1)
            case "maml", (shots, _):
                x = rng.uniform(-3, 3, (2, rows, shots, 1))
                y = rng.uniform(0.1, 3, (rows, 1, 1)) * np.sin(x + rng.uniform(0, 3, (rows, 1, 1)))
                return np.stack([x[0], y[0], x[1]], 1), y[1]
            case "diffusion", _:
                X = np.hstack([rng.normal(size=(rows, 4)), rng.random((rows, 1))])
                return X, X[:, 2:4]
            case "messages", (_, _, width):
                return (X := rng.normal(size=(rows, width))), X[:, :4].argmax(1)
            case "ensemble", (members, n_in, _):
                X = rng.normal(size=(rows, n_in))
                return X, np.sin(X[:, :1]) + rng.normal(0, 0.1, (rows, members))
            case "resnet" | "conv", (side, *_):
                return _classed(rng, (rows, 1 if self.kind == "conv" else 3, side, side), 10)
            case "elman", (steps, n_in, _):
                return _classed(rng, (rows, steps, n_in), 4)
            case "dropout", (n_in, _):
                return _classed(rng, (rows, n_in), 10)
            case "mixed", (words, length, *_, classes) if "tokens" in self.plan:
                return (X := rng.integers(words, size=(rows, length))), X[:, -1] % classes
            case "mixed", (n_in, length, *_, classes):
                shape = (n_in, length, length) if "images" in self.plan else (length, n_in)
                return _classed(rng, (rows, *shape), classes)
        raise ValueError(f"there is no architecture {self.kind!r} of sizes {self.sizes}")

    def __str__(self) -> str:
        code = getattr(architectures, self.kind).__code__
        names = code.co_varnames[1 : code.co_argcount]
        sizes = [f"{name} {size:,}" for name, size in zip(names, self.sizes, strict=True)]
        sizes = [self.plan] * bool(self.plan) + sizes
        return ", ".join([*sizes, f"batch {self.batch or self.rows:,}", self.dtype, self.optimizer])


def _classed(rng: np.random.Generator, shape: tuple[int, ...], classes: int) -> tuple[Array, Array]:
    y = rng.integers(classes, size=shape[0])
    return (rng.normal(size=shape).T + y / classes).T, y


def scaled(size: int, scale: float) -> int:
    return max(2, round(size * scale))


def networks(scale: float = 1) -> dict[str, Network]:
    """`scale` multiplies widths, lengths and batches."""

    def s(size: int) -> int:
        return scaled(size, scale)

    def batched(kind: str, sizes: tuple[int, ...], batch: int, steps: int, **more: Any) -> Network:
        return Network(sizes, steps * s(batch), s(batch), kind=kind, **more)

    classes: dict[str, Any] = {"loss": "cross_entropy"}
    found = [
        batched("gpt", (s(65), s(64), s(16), 4, 2), 16, 4, **classes),
        batched(
            "characters", (s(27), 3, s(10), s(200)), 32, 32, optimizer="sgd", lr=0.1, **classes
        ),
        batched("lstm", (s(200), s(8), s(32)), 32, 4),
        batched("ode", (s(40), s(32)), 32, 8),
        batched("pinn", (s(32),), 256, 4, dtype="float64"),
        batched("maml", (s(10), s(40)), 16, 8),
        batched("diffusion", (s(8), s(64)), 128, 16),
        Network((s(2000), s(10_000), max(4, s(32))), s(2000), kind="messages", **classes),
        batched("ensemble", (s(32), s(8), s(16)), 32, 16),
        batched("resnet", (s(16), s(16), 3), 32, 2, check_steps=2, **classes),
    ]
    return {net.kind: net for net in found}


def network(name: str, scale: float = 1) -> Network:
    return networks(scale)[name]
