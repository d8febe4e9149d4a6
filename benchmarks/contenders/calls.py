"""What the contenders share whose functions are called from the user's own loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..net import Array, Net
from . import Outcome, Run, Stopwatch


def looped(function: Callable[..., Any], inputs: Sequence[tuple[Any, ...]], note: str = "") -> Run:
    """An epoch is a call on each of `inputs`. The last result, in NumPy, is what is checked."""

    def run(epochs: int) -> Outcome:
        with Stopwatch() as watch:
            for arguments in inputs * epochs:
                result = function(*arguments)
        return Outcome(watch.seconds, _magnitude(result), note)

    return run


def _magnitude(result: Any) -> float:
    if isinstance(result, list | tuple):
        return sum(map(_magnitude, result))
    if not isinstance(result, np.ndarray | np.generic | float):
        raise TypeError(f"a call must end with NumPy numbers, not {type(result).__name__}")
    return float(np.abs(result).sum(dtype=np.float64))


def batches(net: Net) -> list[tuple[Array, Array]]:
    X, y = net.data()
    return [(X[rows], y[rows]) for rows in net.batches]


def inputs(net: Net) -> list[tuple[Array]]:
    return [(x,) for x, _ in batches(net)]


def points(net: Net) -> list[tuple[Array]]:
    return [(x,) for x in net.data()[0]]


def rosenbrock(x: Any) -> Any:
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def critic_of(generator: Net) -> Net:
    """A GAN's second network. The generator's `data` are the noise and the real samples."""
    return replace(generator, sizes=(generator.sizes[-1], *generator.sizes[1:-1], 1), seed=1)
