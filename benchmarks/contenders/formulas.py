"""An MLP's loss and updates for any NumPy-like library `xp`, for the peers that have no layers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..net import MOMENTUM, Net

Functions = Mapping[str, Callable[[Any], Any]]

SLOTS = {"sgd": 0, "momentum": 1, "rmsprop": 1, "adam": 2}  # arrays kept for each parameter


def functions(xp: Any) -> Functions:
    def log_softmax(z: Any) -> Any:
        shifted = z - xp.max(z, axis=1, keepdims=True)
        return shifted - xp.log(xp.sum(xp.exp(shifted), axis=1, keepdims=True))

    return {
        "linear": lambda z: z,
        "sigmoid": lambda z: 1 / (1 + xp.exp(-z)),
        "tanh": xp.tanh,
        "relu": lambda z: xp.maximum(z, 0),
        "softplus": lambda z: xp.logaddexp(z, 0),
        "log_softmax": log_softmax,
    }


def dense_data(net: Net) -> tuple[Any, Any]:
    """The data, with class numbers turned into rows ahead of the timing."""
    X, y = net.data()
    return X, np.eye(net.sizes[-1], dtype=net.dtype)[y] if y.ndim == 1 else y


def forward(weights: Sequence[Any], x: Any, net: Net, f: Functions) -> Any:
    for weight, bias, name in zip(weights[::2], weights[1::2], net.activations, strict=True):
        x = f[name](x @ weight + bias)
    return x


def loss(weights: Sequence[Any], x: Any, y: Any, net: Net, f: Functions) -> Any:
    x = forward(weights, x, net, f)
    match net.loss:
        case "squared_error":
            return ((x - y) ** 2).sum() * (0.5 / len(y))
        case "mse":
            return ((x - y) ** 2).mean()
        case "binary_cross_entropy":
            return (f["softplus"](x) - y * x).mean()
    return (y * f["log_softmax"](x)).sum() * (-1 / len(y))


def final_loss(net: Net, weights: Sequence[Any]) -> float:
    return float(loss([np.asarray(w) for w in weights], *dense_data(net), net, functions(np)))


def update(net: Net, xp: Any, weight: Any, grad: Any, kept: Any, step: Any) -> tuple[Any, Any]:
    """The new weight and kept arrays, by PyTorch's rules and defaults. Steps count from 1."""
    match net.optimizer:
        case "momentum":
            velocity = MOMENTUM * kept[0] + grad
            return weight - net.lr * velocity, [velocity]
        case "rmsprop":
            square = 0.99 * kept[0] + 0.01 * grad * grad
            return weight - net.lr * grad / (xp.sqrt(square) + 1e-8), [square]
        case "adam":
            mean, square = 0.9 * kept[0] + 0.1 * grad, 0.999 * kept[1] + 0.001 * grad * grad
            size, scale = net.lr / (1 - 0.9**step), (1 - 0.999**step) ** -0.5
            return weight - size * mean / (xp.sqrt(square) * scale + 1e-8), [mean, square]
    return weight - net.lr * grad, kept


def descend(net: Net, xp: Any, state: Any, grads: Sequence[Any]) -> Any:
    """The next weights, kept arrays and step number."""
    weights, kept, number = state
    new = [update(net, xp, *each, number) for each in zip(weights, grads, kept, strict=True)]
    return [weight for weight, _ in new], [slots for _, slots in new], number + 1


def start_state(net: Net, weights: list[Any] | None = None) -> tuple[list[Any], list[Any]]:
    """The starting weights, and what the optimizer keeps for each."""
    weights = weights or net.weights()
    return weights, [[np.zeros_like(w) for _ in range(SLOTS[net.optimizer])] for w in weights]
