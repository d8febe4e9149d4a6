"""Derivatives by finite differences, the independent check on every rule."""

import numpy as np

import tinygrad_nn as tg


def numbers(result):
    return np.array(result.data if isinstance(result, tg.Value) else result)


def slope(function, points, directions, step=1e-4):
    """The derivative of `function(*points)` along `directions`, to fourth order in `step`."""

    def at(distance):
        moved = [x + distance * d for x, d in zip(points, directions, strict=True)]
        return numbers(function(*moved)).astype(np.float64)

    return (8 * (at(step) - at(-step)) - (at(2 * step) - at(-2 * step))) / (12 * step)


def gradients(function, points, step=1e-6):
    """The gradient of a scalar `function(*points)` for each of `points`, element by element."""
    points = [np.array(x, np.float64) for x in points]
    found = [np.zeros(x.shape) for x in points]
    for x, gradient in zip(points, found, strict=True):
        for index in np.ndindex(x.shape):
            middle = x[index]
            x[index] = middle + step
            above = numbers(function(*points))
            x[index] = middle - step
            gradient[index] = (above - numbers(function(*points))) / (2 * step)
            x[index] = middle
    return found


def probe(shape, seed=0):
    """Fixed, uneven weights: a plain sum would hide a rule that mixes up elements."""
    return np.random.default_rng(seed).uniform(0.5, 1.5, shape)
