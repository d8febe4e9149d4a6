"""Other numbers to run a program on, so that a fix cannot be right by luck."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from .program import Point, Program

_SHORT_LENGTHS = (3, 5, 4, 7, 6)
_LONG = 7
_MOST_TRIES = 27
# Small weights of either sign too, as a faint term can hide beside the gradients of large ones.
_SHAKES = ((0.5, -1), (2, 1), (0.5, -0.2), (5, 0.1))


def shaken(point: Point, amount: float, seed: int = 0, scale: float = 1) -> Point:
    """Each parameter moved by about `amount` of its own size, and the zeros too, then scaled."""
    rng, arrays = np.random.default_rng(seed), []
    for array in point.arrays:
        size = np.where(array == 0, np.abs(array).mean() if array.any() else 0.5, np.abs(array))
        arrays.append(np.asarray(scale * (array + amount * size * rng.uniform(-1, 1, size.shape))))
    return point._replace(arrays=arrays)


def longest_axis(point: Point) -> int:
    return max(lengths_in([point.arrays, point.args]), default=0)


def shrunk(program: Program, point: Point) -> Point:
    """The point with its long axes cut short, as far as the program still runs."""
    lengths = sorted(lengths_in([point.arrays, point.args]), reverse=True)
    short = [n for n in _SHORT_LENGTHS if n not in lengths]
    for length, new in zip([n for n in lengths if n > _LONG], short, strict=False):
        cut = [[_cut(a, length, slice(new)) for a in nest] for nest in (point.arrays, point.args)]
        point = next(_usable(program, point, [cut]), point)
    return point


def others(program: Program, point: Point) -> tuple[list[Point], list[Point]]:
    """Other weights, data and sizes: those that a right program must take, and those it may."""
    arrays, args = point.arrays, point.args
    sure = [shaken(point, amount, seed, scale) for seed, (amount, scale) in enumerate(_SHAKES, 1)]
    fixed = (program.rate, 0, 1, -1)  # these may be labels
    for shift in (1, 2) if args else ():  # which keeps labels valid, but pairs them with other rows
        moved = [
            a * 0.8 ** (shift + i) if type(a) is float and a not in fixed else _rolled(a, shift + i)
            for i, a in enumerate(args)
        ]
        sure += _usable(program, point, [(arrays, moved)])
    optional: list[Point] = []
    for n in sorted({n for arg in args for n in lengths_in(arg) if n > 2})[-4:]:
        is_batch = any(n in a.shape for a in args if isinstance(a, np.ndarray) and a.ndim > 1)
        is_fixed = n in point.state.integers or any(f"/ {n}" in s.text for s in program.original)
        is_free = not is_fixed and (is_batch or n not in lengths_in(arrays))
        for rows in (slice(n - 1), slice(2, n))[: n - 2]:
            cuts = [[_cut(a, n, rows, axis) for axis in _row_axes(a, n)] for a in args]
            fewer = _usable(program, point, ((arrays, way) for way in itertools.product(*cuts)))
            (sure if is_free else optional).extend(itertools.islice(fewer, 1))
    return sure, optional


def _usable(program: Program, point: Point, tries: Iterable[Any]) -> Iterator[Point]:
    """The parameters and arguments on which the program runs as well as it does at `point`."""
    old = program.attempt(point, program.original)
    for arrays, args in itertools.islice(tries, _MOST_TRIES):
        new = program.attempt(other := program.with_args(arrays, args), program.original)
        if new and old and math.isfinite(new.loss) and new.errors <= old.errors:
            yield other


def _rolled(data: Any, shift: int) -> Any:
    if type(data) is list:
        return [data[(i + shift) % len(data)] for i in range(len(data))]
    is_array = isinstance(data, np.ndarray) and data.ndim
    return np.roll(data, shift, tuple(range(data.ndim))) if is_array else data


def lengths_in(nest: Any) -> set[int]:
    if isinstance(nest, list | tuple | dict):
        parts = nest.values() if isinstance(nest, dict) else nest
        return {len(nest)}.union(*map(lengths_in, parts))
    return set(nest.shape) if isinstance(nest, np.ndarray) else set()


def _row_axes(data: Any, rows: int) -> tuple[int | None, ...]:
    """A square array may have its rows along its first axis, its last, or both."""
    return (0, -1, None) if getattr(data, "shape", ()).count(rows) > 1 else (0,)


def _cut(nest: Any, length: int, kept: slice, axis: int | None = None) -> Any:
    """Shorten the axes of that `length`: all, or just one."""
    if isinstance(nest, np.ndarray):
        axes = [i for i, n in enumerate(nest.shape) if n == length]
        axes = axes if axis is None or not axes else [axes[axis]]
        return np.array(nest[tuple(kept if i in axes else slice(None) for i in range(nest.ndim))])
    if type(nest) is dict:
        return {key: _cut(entry, length, kept, axis) for key, entry in nest.items()}
    if type(nest) is list and len(nest) == length:
        return nest[kept]
    is_sequence = type(nest) in (list, tuple)
    return type(nest)(_cut(part, length, kept, axis) for part in nest) if is_sequence else nest
