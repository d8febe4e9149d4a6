"""Other numbers to run a program on, so that a fix cannot be right by luck."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from typing import Any

import numpy as np

from ...engine.arrays import Array
from .program import Point, Program

_SHORT_LENGTHS = (3, 5, 4, 7, 6)
_LONG = 7


def shaken(point: Point, amount: float, seed: int = 0) -> Point:
    """Each parameter moved by about `amount` of its own size, and the zeros too."""
    rng = np.random.default_rng(seed)
    sizes = [np.where(a == 0, _typical(a), np.abs(a)) for a in point.arrays]
    steps = [amount * size * rng.uniform(-1, 1, size.shape) for size in sizes]
    return point.at([np.asarray(a + step) for a, step in zip(point.arrays, steps, strict=True)])


def _typical(array: Array) -> float:
    return float(np.abs(array).mean()) if array.any() else 0.5


def longest_axis(point: Point) -> int:
    return max(_lengths([point.arrays, point.args]), default=0)


def shrunk(program: Program, point: Point) -> Point:
    """The point with its long axes cut short, as far as the program still runs."""
    lengths = sorted(_lengths([point.arrays, point.args]), reverse=True)
    short = [n for n in _SHORT_LENGTHS if n not in lengths]
    for length, new in zip([n for n in lengths if n > _LONG], short, strict=False):
        cut = program.with_args(_cut(point.arrays, length, new), _cut(point.args, length, new))
        point = cut if _runs_alike(program, cut, point) else point
    return point


def with_other_arguments(program: Program, point: Point) -> tuple[list[Point], list[Point]]:
    """Other settings and sizes: those that a right program must take, and those that it may."""

    def usable(arrays: Any, args: Any) -> list[Point]:
        other = program.with_args(arrays, args)
        return [other] if args and _runs_alike(program, other, point) else []

    sure: list[Point] = []
    optional: list[Point] = []
    fixed = (program.rate, 0, 1, -1)  # these may be labels
    free = [i for i, a in enumerate(point.args) if isinstance(a, float) and a not in fixed]
    if free:
        args = [a * 0.8 ** (i + 1) if i in free else a for i, a in enumerate(point.args)]
        sure += usable(point.arrays, args)
    for shift in (1, 2):  # which keeps labels valid, but pairs them with other rows
        sure += usable(point.arrays, [_rolled(a, shift + i) for i, a in enumerate(point.args)])
    counts = Counter(n for arg in point.args for n in _lengths(arg) if n > 2)
    for (rows, _), axis in itertools.product(counts.most_common(2), (0, -1)):
        if fewer := usable(point.arrays, _cut(point.args, rows, rows - 1, axis)):
            is_fixed = rows in point.state.integers or rows in _lengths(point.arrays)
            (optional if is_fixed else sure).extend(fewer)
            break
    for width in sorted({n for array in point.arrays for n in array.shape if n > 1})[:3]:
        optional += usable(_cut(point.arrays, width, width - 1), _cut(point.args, width, width - 1))
    return sure, optional


def _rolled(data: Any, shift: int) -> Any:
    if isinstance(data, np.ndarray) and data.ndim:
        return np.roll(data, shift, tuple(range(data.ndim)))
    return (
        data[shift % len(data) :] + data[: shift % len(data)]
        if type(data) is list and data
        else data
    )


def _runs_alike(program: Program, other: Point, point: Point) -> bool:
    new, old = (program.attempt(p, program.original) for p in (other, point))
    return bool(new and old and math.isfinite(new.loss) and new.errors <= old.errors)


def _lengths(nest: Any) -> set[int]:
    if isinstance(nest, list | tuple | dict):
        parts = nest.values() if isinstance(nest, dict) else nest
        return {len(nest)}.union(*map(_lengths, parts))
    return set(nest.shape) if isinstance(nest, np.ndarray) else set()


def _cut(nest: Any, length: int, new: int, axis: int | None = None) -> Any:
    """Shorten the axes of that `length` in each of the parts of `nest`: all, or just one."""

    def cut(part: Any) -> Any:
        if isinstance(part, np.ndarray):
            axes = [i for i, n in enumerate(part.shape) if n == length]
            axes = axes if axis is None or not axes else [axes[axis]]
            return np.array(
                part[tuple(slice(new if i in axes else None) for i in range(part.ndim))]
            )
        if type(part) is dict:
            return {key: cut(entry) for key, entry in part.items()}
        if type(part) is list and len(part) == length:
            return part[:new]
        return type(part)(map(cut, part)) if type(part) in (list, tuple) else part

    return [cut(part) for part in nest]
