"""Back-propagation in the letters of Zhou Zhihua's *Machine Learning*, chapter 5.

The network has d inputs x_i, q hidden units b_h and l outputs ŷ_j. `v` is (d, q), `gamma` is (q,),
`w` is (q, l) and `theta` is (l,). Thresholds are subtracted.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from .arrays import Array, checked, sigmoid

Parameters = tuple[Array, Array, Array, Array]  # v, gamma, w, theta


@dataclass(frozen=True, eq=False)
class Backprop:
    """Both passes for one sample. `g` and `e` are negative gradients."""

    x: Array
    alpha: Array
    b: Array
    beta: Array
    y_hat: Array
    error: float  # E_k
    g: Array  # −∂E_k/∂β_j
    e: Array  # −∂E_k/∂α_h

    def deltas(self, eta: float) -> dict[str, Array]:
        """What one step at learning rate `eta` adds to each parameter."""
        return {
            "v": eta * np.outer(self.x, self.e),  # Δv_ih = η e_h x_i
            "gamma": -eta * self.e,  # Δγ_h = −η e_h
            "w": eta * np.outer(self.b, self.g),  # Δw_hj = η g_j b_h
            "theta": -eta * self.g,  # Δθ_j = −η g_j
        }


def backprop(x: Any, y: Any, v: Any, gamma: Any, w: Any, theta: Any) -> Backprop:
    """The forward pass, g_j and e_h for the one sample (x, y)."""
    v, gamma, w, theta = _parameters(v, gamma, w, theta)
    return _backprop(checked(x, "x", len(v)), checked(y, "y", len(theta)), v, gamma, w, theta)


def _backprop(x: Array, y: Array, v: Array, gamma: Array, w: Array, theta: Array) -> Backprop:
    alpha = x @ v
    b = sigmoid(alpha - gamma)
    beta = b @ w
    y_hat = sigmoid(beta - theta)
    error = 0.5 * np.sum((y_hat - y) ** 2)

    g = y_hat * (1 - y_hat) * (y - y_hat)
    e = b * (1 - b) * (w @ g)  # with w from before the update
    return Backprop(x, alpha, b, beta, y_hat, float(error), g, e)


def standard_bp(
    X: Any, Y: Any, v: Any, gamma: Any, w: Any, theta: Any, *, eta: float, epochs: int
) -> Parameters:
    """Update after each row, in order. Returns new (v, gamma, w, theta)."""
    parameters = _parameters(v, gamma, w, theta)
    samples = _samples(X, Y, parameters)
    for _ in range(epochs):
        for x, y in samples:
            _update(parameters, [_backprop(x, y, *parameters)], eta)
    return parameters


def accumulated_bp(
    X: Any, Y: Any, v: Any, gamma: Any, w: Any, theta: Any, *, eta: float, epochs: int
) -> Parameters:
    """Descend E = (1/m) Σ_k E_k once an epoch. Returns new (v, gamma, w, theta)."""
    parameters = _parameters(v, gamma, w, theta)
    samples = _samples(X, Y, parameters)
    for _ in range(epochs):
        _update(parameters, [_backprop(x, y, *parameters) for x, y in samples], eta)
    return parameters


def _update(parameters: Parameters, passes: list[Backprop], eta: float) -> None:
    """Add the mean of the samples' updates."""
    for one in passes:
        for parameter, delta in zip(parameters, one.deltas(eta).values(), strict=True):
            parameter += delta / len(passes)


def _parameters(v: Any, gamma: Any, w: Any, theta: Any) -> Parameters:
    v = checked(v, "v", "d", "q")
    hidden = v.shape[1]
    w = checked(w, "w", hidden, "l")
    return v, checked(gamma, "gamma", hidden), w, checked(theta, "theta", w.shape[1])


def _samples(X: Any, Y: Any, parameters: Parameters) -> list[tuple[Array, Array]]:
    v, _, _, theta = parameters
    X = checked(X, "X", "m", len(v))
    return list(zip(X, checked(Y, "Y", len(X), len(theta)), strict=True))
