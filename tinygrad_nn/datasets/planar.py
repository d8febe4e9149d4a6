"""Small two-class problems in the plane. Each gives X of shape (n, 2) and y of 0s and 1s.

`noise` is the standard deviation of the Gaussian noise on each coordinate. The generated sets come
in random order, with classes as equal in size as `n` allows, so any slice is a fair sample.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ..engine.arrays import Array
from ..engine.random import numpy_generator
from ..nn.linear import check_size

Dataset = tuple[Array, Array]


def xor(n: int = 4, noise: float = 0.0, *, seed: int | None = None) -> Dataset:
    """The truth table of exclusive or, in order, repeated to `n` rows."""
    row = np.arange(check_size(n, "n"))
    first, second = row // 2 % 2, row % 2
    X = np.column_stack([first, second]).astype(np.float64)
    return X if noise == 0 else _blurred(X, noise, numpy_generator(seed)), first ^ second


def moons(n: int = 200, noise: float = 0.1, *, seed: int | None = None) -> Dataset:
    """Two half circles of radius 1, each reaching into the other's hollow."""

    def curve(t: Array, y: Array) -> Array:
        arc = np.exp(1j * np.pi * t)
        return np.where(y == 0, arc, 1 + 0.5j - arc)

    return _two_curves(curve, n, noise, seed)


def circles(n: int = 200, noise: float = 0.05, *, seed: int | None = None) -> Dataset:
    """Class 0 on a circle of radius 1, around class 1 on a circle of radius ½."""
    return _two_curves(lambda t, y: (1 - y / 2) * np.exp(2j * np.pi * t), n, noise, seed)


def spirals(n: int = 200, noise: float = 0.02, *, seed: int | None = None) -> Dataset:
    """Two arms, half a turn apart, that wind one and a half times from radius 0.1 to 1."""
    return _two_curves(
        lambda t, y: (0.1 + 0.9 * t) * np.exp(1j * np.pi * (3 * t + y)), n, noise, seed
    )


def _two_curves(
    curve: Callable[[Array, Array], Array], n: int, noise: float, seed: int | None
) -> Dataset:
    """`curve(t, y)` is the point of class y at t in (0, 1), as a complex number."""
    rng = numpy_generator(seed)
    place, y = np.divmod(rng.permutation(check_size(n, "n")), 2)
    points = curve((place + 0.5) / np.bincount(y)[y], y)
    return _blurred(np.column_stack([points.real, points.imag]), noise, rng), y


def _blurred(X: Array, noise: float, rng: np.random.Generator) -> Array:
    if not 0 <= noise < math.inf:
        raise ValueError(f"noise is a standard deviation, at least 0 and finite, not {noise}")
    return X + rng.normal(0, noise, X.shape)
