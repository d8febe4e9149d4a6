"""More of NumPy, written in the other operations and reached as `np.f(value)`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..dispatch import NUMPY
from ..operands import as_values
from ..value import Value, as_value
from .elementwise import where
from .products import LETTERS, einsum
from .reductions import logsumexp
from .shape import concatenate, stack


def _rearranging(function: Callable[..., Any]) -> Callable[..., Value]:
    """For a NumPy function that only moves elements: run it on their positions, and gather."""

    def rearrange(x: Value, *args: Any, **kwargs: Any) -> Value:
        return x.ravel()[function(np.arange(x.size).reshape(x.shape), *args, **kwargs)]

    return rearrange


def _triangle(function: Callable[..., Any]) -> Callable[..., Value]:
    return lambda x, k=0: where(function(np.ones(x.shape[-2:], bool), k), x, 0)


def _at_least(ndim: int, parts: Any) -> list[Value]:
    return [x.expand_dims(tuple(range(ndim - x.ndim))) for x in as_values(*parts)]


def _hstack(parts: Any) -> Value:
    values = _at_least(1, parts)
    return concatenate(values, 0 if values[0].ndim == 1 else 1)


def _column_stack(parts: Any) -> Value:
    return concatenate([x.reshape(-1, 1) if x.ndim < 2 else x for x in as_values(*parts)], 1)


def _diag(x: Value, k: int = 0) -> Value:
    if x.ndim != 1:
        return _rearranging(np.diag)(x, k)
    return x.pad((1, 0))[np.diag(np.arange(1, x.size + 1), k)]


def _diff(x: Value, n: int = 1, axis: int = -1) -> Value:
    x = x.swapaxes(axis, -1)
    for _ in range(n):
        x = x[..., 1:] - x[..., :-1]
    return x.swapaxes(axis, -1)


def _take_along_axis(x: Any, indices: Any, axis: int = -1) -> Value:
    key: list[Any] = list(np.indices(np.shape(x), sparse=True))
    key[axis] = indices
    return as_value(x)[tuple(key)]


def _logaddexp(a: Any, b: Any) -> Value:
    shape = np.broadcast_shapes(np.shape(a), np.shape(b))
    return logsumexp(stack([x.broadcast_to(shape) for x in as_values(a, b)]), 0)


def _tensordot(a: Any, b: Any, axes: Any = 2) -> Value:
    left, right = as_values(a, b)
    ours, theirs = (range(-axes, 0), range(axes)) if isinstance(axes, int | np.integer) else axes
    ours, theirs = normalize_axis_tuple(ours, left.ndim), normalize_axis_tuple(theirs, right.ndim)
    if [left.shape[i] for i in ours] != [right.shape[i] for i in theirs]:
        raise ValueError(f"tensordot cannot pair axes {axes} of {left.shape} and {right.shape}")
    first, second = LETTERS[: left.ndim], list(LETTERS[left.ndim :][: right.ndim])
    for i, j in zip(ours, theirs, strict=True):
        second[j] = first[i]
    kept = [c for c in [*first, *second] if (c in first) != (c in second)]
    return einsum(f"{first},{''.join(second)}->{''.join(kept)}", left, right)


def _append(x: Any, values: Any, axis: int | None = None) -> Value:
    return concatenate([x, values], axis)


NUMPY.update({f: _rearranging(f) for f in (np.tile, np.repeat, np.roll, np.diagonal)})
NUMPY.update(
    {
        np.tril: _triangle(np.tril),
        np.triu: _triangle(np.triu),
        np.hstack: _hstack,
        np.vstack: lambda parts: concatenate(_at_least(2, parts)),
        np.column_stack: _column_stack,
        np.diag: _diag,
        np.trace: lambda x, *args, **kwargs: NUMPY[np.diagonal](x, *args, **kwargs).sum(-1),
        np.diff: _diff,
        np.append: _append,
        np.atleast_1d: lambda x: _at_least(1, [x])[0],
        np.atleast_2d: lambda x: _at_least(2, [x])[0],
        np.tensordot: _tensordot,
        np.inner: lambda a, b: _tensordot(a, b, (-1, -1) if np.ndim(a) and np.ndim(b) else 0),
        np.take_along_axis: _take_along_axis,
        np.logaddexp: _logaddexp,
        np.log2: lambda x: x.log() / math.log(2),
        np.log10: lambda x: x.log() / math.log(10),
    }
)
