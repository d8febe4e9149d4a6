"""Operations that rearrange elements and compute nothing."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..dispatch import offer
from ..op import define
from ..value import Value, apply, as_value, compute, peek
from .indexing import UNSLICE

Ints = int | Sequence[int]


def _along(axis: int, key: Any) -> tuple[Any, ...]:
    return (slice(None),) * axis + (key,)


def _concatenate_rule(g: Any, out: Any, *parts: Any, axis: int) -> list[Any]:
    ends = itertools.accumulate((part.shape[axis] for part in parts), initial=0)
    return [g[_along(axis, slice(*span))] for span in itertools.pairwise(ends)]


RESHAPE = define(
    "reshape",
    "reshape",
    lambda x, shape: x.reshape(shape),
    (lambda g, out, x, shape: g.reshape(x.shape),),
)
TRANSPOSE = define(
    "transpose",
    "view",
    lambda x, axes: x.transpose(axes),
    (lambda g, out, x, axes: g.transpose(tuple(axes.index(i) for i in range(len(axes)))),),
)
BROADCAST = define("broadcast_to", "view", np.broadcast_to, (lambda g, out, x, shape: g,))
CONCATENATE = define(
    "concatenate", "join", lambda *parts, axis: np.concatenate(parts, axis), _concatenate_rule
)
STACK = define(
    "stack",
    "join",
    lambda *parts, axis: np.stack(parts, axis),
    lambda g, out, *parts, axis: [g[_along(axis, i)] for i in range(len(parts))],
)


def as_ints(arguments: tuple[Any, ...]) -> tuple[int, ...]:
    """Both `f(2, 3)` and `f((2, 3))`."""
    if len(arguments) == 1 and isinstance(arguments[0], tuple | list | range | np.ndarray):
        arguments = tuple(arguments[0])
    return tuple(map(operator.index, arguments))


@offer(np.reshape)
def reshape(x: Any, *sizes: Any, shape: Ints | None = None, order: str = "C") -> Value:
    """The same elements in another shape; one size may be -1."""
    if sizes and isinstance(sizes[-1], str):  # np.reshape(x, shape, "F")
        sizes, order = sizes[:-1], sizes[-1]
    x, wanted = as_value(x), as_ints(sizes if shape is None else (shape,))
    if order == "F":
        return reshape(x.T, wanted[::-1]).T
    if order != "C":
        raise ValueError(f"order is 'C' or 'F', not {order!r}")
    return apply(RESHAPE, x, shape=wanted)


@offer(np.ravel)
def ravel(x: Any, order: str = "C") -> Value:
    """The elements as a vector."""
    return reshape(x, -1, order=order)


@offer()
def flatten(x: Any, order: str = "C") -> Value:
    """The elements as a vector, as NumPy's method of this name."""
    return ravel(x, order)


@offer(np.transpose)
def transpose(x: Any, *order: Ints | None, axes: Ints | None = None) -> Value:
    """The axes in the given order, or reversed."""
    x = as_value(x)
    given = order if axes is None else (axes,)
    if not given or given[0] is None:
        return apply(TRANSPOSE, x, axes=tuple(reversed(range(x.ndim))))
    return apply(TRANSPOSE, x, axes=normalize_axis_tuple(as_ints(given), x.ndim))


@offer(np.swapaxes)
def swapaxes(x: Any, axis1: int, axis2: int) -> Value:
    """`x` with two axes exchanged."""
    order = list(range(np.ndim(x)))
    first, second = (normalize_axis_index(axis, len(order)) for axis in (axis1, axis2))
    order[first], order[second] = second, first
    return transpose(x, order)


@offer(np.moveaxis)
def moveaxis(x: Any, source: Ints, destination: Ints) -> Value:
    """`x` with some axes moved, and the rest in their order."""
    numbered = np.broadcast_to(0, tuple(range(np.ndim(x))))  # each axis as long as its number
    return transpose(x, np.moveaxis(numbered, source, destination).shape)


@offer(np.squeeze)
def squeeze(x: Any, axis: Any = None) -> Value:
    """`x` without some or all of its axes of length 1."""
    x = as_value(x)
    return reshape(x, np.squeeze(peek(x), axis).shape)


@offer(np.expand_dims)
def expand_dims(x: Any, axis: Ints) -> Value:
    """`x` with new axes of length 1."""
    x = as_value(x)
    return reshape(x, np.expand_dims(peek(x), axis).shape)


@offer(np.broadcast_to)
def broadcast_to(x: Any, shape: Ints) -> Value:
    """`x` repeated to fill `shape`."""
    return apply(BROADCAST, x, shape=as_ints((shape,)))


def _parts(values: Iterable[Any], name: str) -> list[Any]:
    if not (parts := list(values)):
        raise ValueError(f"{name} needs at least one array")
    return parts


@offer(np.concatenate, method=False)
def concatenate(values: Iterable[Any], axis: int | None = 0) -> Value:
    """Values joined along an axis that they have."""
    parts = _parts(values, "concatenate")
    if axis is None:
        parts, axis = [np.ravel(part) for part in parts], 0
    return apply(CONCATENATE, *parts, axis=normalize_axis_index(axis, np.ndim(parts[0])))


@offer(np.stack, method=False)
def stack(values: Iterable[Any], axis: int = 0) -> Value:
    """Values of one shape, joined along a new axis. Nested lists are stacked too."""
    parts = [
        stack(part) if isinstance(part, list | tuple) and _holds_value(part) else part
        for part in _parts(values, "stack")
    ]
    return apply(STACK, *parts, axis=normalize_axis_index(axis, np.ndim(parts[0]) + 1))


def _holds_value(entry: Any) -> bool:
    if isinstance(entry, list | tuple):
        return any(map(_holds_value, entry))
    return isinstance(entry, Value)


@offer(np.split)
def split(x: Any, indices_or_sections: Ints, axis: int = 0) -> list[Value]:
    """`x` cut into equal sections, or at the given indices."""
    x = as_value(x)
    axis = normalize_axis_index(axis, x.ndim)
    pieces = np.split(np.arange(x.shape[axis]), indices_or_sections)
    spans = [slice(piece[0], piece[-1] + 1) if piece.size else slice(0) for piece in pieces]
    return [x[_along(axis, span)] for span in spans]


@offer(np.flip)
def flip(x: object, axis: Any = None) -> Value:
    """`x` reversed along some or all axes."""
    x = as_value(x)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)
    return x[tuple(slice(None, None, -1 if i in axes else 1) for i in range(x.ndim))]


@offer(np.pad)
def pad(x: object, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Value:
    """`x` with a border: constant, or copied as in "edge", "reflect", "symmetric" and "wrap"."""
    x = as_value(x)
    widths = np.broadcast_to(pad_width, (x.ndim, 2)).tolist()
    if mode in ("edge", "reflect", "symmetric", "wrap"):
        for axis, width in enumerate(widths):
            x = x[_along(axis, np.pad(np.arange(x.shape[axis]), width, mode))]  # type: ignore[call-overload]
        return x
    if mode != "constant":
        raise ValueError(f"pad does not support mode={mode!r}")
    if x.ndim == 0:
        return x
    border = np.pad(np.zeros(x.shape, x.dtype), widths, constant_values=constant_values)
    key = tuple(slice(low, low + n) for (low, _), n in zip(widths, x.shape, strict=True))
    padded: Value = compute(UNSLICE, x, key=key, shape=border.shape)
    return padded + border if border.any() else padded
