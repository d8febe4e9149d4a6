"""`value[key]`, as slices and gathers, and their adjoints."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..arrays import BOOL, INT, real_array
from ..context import model_float_type
from ..dispatch import offer
from ..op import Op, define
from ..value import Value, apply, as_value, compute, peek


def _unslice(x: Any, key: tuple[Any, ...], shape: tuple[int, ...]) -> Any:
    whole = np.zeros(shape, x.dtype)
    whole[key] = x
    return whole


def _scatter(x: Any, *indices: Any, shape: tuple[int, ...]) -> Any:
    whole = np.zeros(shape, x.dtype)
    np.add.at(whole, indices, x)
    return whole


def _within(index: Any, size: int, what: str) -> Any:
    if isinstance(index, np.ndarray | np.generic):
        outside = np.less(index, 0) | np.greater_equal(index, size)
        if outside.any():
            raise OutOfRangeError(
                f"{what} {np.asarray(index)[outside][0]} is out of range: expected 0 to {size - 1}"
            )
        return index
    return index.within(size)  # the compiler's symbol


class OutOfRangeError(IndexError, ValueError):
    """A class number or an embedding index that does not exist."""


# `key` holds only slices, integers and None, and ends in an Ellipsis so that it gives a view.
SLICE = define(
    "slice",
    "view",
    lambda x, key: np.asarray(x)[key],
    (lambda g, out, x, key: compute(UNSLICE, g, key=key, shape=x.shape),),
    selects=True,
)
UNSLICE: Op = define(
    "unslice", "unview", _unslice, (lambda g, out, x, key, shape: g[key],), view=SLICE
)
# Integer arrays, which broadcast together, index the leading axes.
GATHER = define(
    "gather",
    "gather",
    lambda x, *indices: x[indices],
    (lambda g, out, x, *indices: compute(SCATTER, g, *indices, shape=x.shape),),
    selects=True,
)
SCATTER: Op = define(
    "scatter",
    "scatter",
    _scatter,
    (lambda g, out, x, *indices, shape: compute(GATHER, g, *indices),),
)
WITHIN = define("within", "elementwise", _within)


def scatter_all(picks: list[Value], gradients: dict[Value, Any]) -> Any:
    """The sum of the shares that many indexings send to one Value, made as one array.

    A loop over n rows then costs n, where a whole array of zeros for each would cost n².
    """
    whole = picks[0]._saved[0]
    numbered = np.arange(whole.size).reshape(whole.shape)
    places = [p.op.forward(numbered, *p._saved[1:], **p.params).ravel() for p in picks if p.op]
    shares = np.concatenate([gradients[pick].ravel() for pick in picks])
    total = compute(SCATTER, shares, np.concatenate(places), shape=(whole.size,))
    return total.reshape(whole.shape)


def checked_index(index: Any, size: int, what: str = "index") -> Value:
    """Whole numbers as an integer Value, with an error unless all lie in [0, size)."""
    index = as_value(index)
    if index.dtype.kind == "f":
        numbers = peek(index)
        if (fractional := (numbers != np.floor(numbers)) | (np.abs(numbers) > 2.0**62)).any():
            raise ValueError(f"{what} {np.asarray(numbers)[fractional][0]} is not a whole number")
        whole = index.astype(INT)
        index = np.where(whole == index, whole, -1)  # so that compiled code stops there too
    return apply(WITHIN, index.astype(INT), size=size, what=what)


def _entry(entry: Any) -> Any:
    """One entry of a key as None, Ellipsis, a slice, an int, an integer Value or a mask array."""
    if entry is None or entry is Ellipsis:
        return entry
    if isinstance(entry, slice):
        ends = (entry.start, entry.stop, entry.step)
        return slice(*(None if end is None else operator.index(end) for end in ends))
    if isinstance(entry, int | np.integer) and not isinstance(entry, bool):
        return int(entry)
    index = as_value(np.zeros(0, INT) if isinstance(entry, list) and not entry else entry)
    if index.dtype.kind == "f":
        raise IndexError("an index must hold integers or booleans, not floats")
    return np.asarray(index) if index.dtype == BOOL else index


def _slice(x: Value, key: list[Any]) -> Value:
    return apply(SLICE, x, key=(*key, ...) if Ellipsis not in key else tuple(key))


def _getitem(x: Value, key: Any) -> Value:
    entries = [_entry(entry) for entry in (key if isinstance(key, tuple) else (key,))]
    if not any(isinstance(entry, Value | np.ndarray) for entry in entries):
        return _slice(x, entries)

    # NumPy checks the key, on an array that takes no memory.
    np.broadcast_to(False, x.shape)[tuple(map(peek, entries))]
    advanced = [i for i, e in enumerate(entries) if isinstance(e, Value | np.ndarray | int)]
    consuming = [e for e in entries if e is not None and e is not Ellipsis]
    used = sum(e.ndim if isinstance(e, np.ndarray) else 1 for e in consuming)
    basic: list[Any] = []
    indices: dict[int, Any] = {}  # by axis of x[basic]
    for entry in entries:
        if entry is Ellipsis:
            basic += [slice(None)] * (x.ndim - used)
        elif entry is None or isinstance(entry, slice):
            basic.append(entry)
        elif isinstance(entry, np.ndarray) and entry.ndim == 0:
            indices[len(basic)] = np.zeros(int(entry), INT)
            basic.append(None)
        else:
            for index in np.nonzero(entry) if isinstance(entry, np.ndarray) else [entry]:
                indices[len(basic)] = index
                basic.append(slice(None))

    if any(entry != slice(None) for entry in basic):
        x = _slice(x, basic)
    rest = x.ndim - len(indices)
    if list(indices) != list(range(len(indices))):
        x = x.moveaxis(list(indices), range(len(indices)))
    picked = apply(GATHER, x, *indices.values())
    first, new_axes = min(indices), range(picked.ndim - rest)
    if first and advanced[-1] - advanced[0] == len(advanced) - 1:  # adjacent: they keep their place
        picked = picked.moveaxis(new_axes, [first + axis for axis in new_axes])
    return picked


def _setitem(x: Value, key: Any, new: Any) -> None:
    raise TypeError(
        "a Value cannot be changed in place. Build a new one with tg.where, tg.stack or "
        "tg.concatenate, or write to a leaf's .data"
    )


Value.__getitem__ = _getitem  # type: ignore[method-assign]
Value.__setitem__ = _setitem  # type: ignore[index]


@offer(np.take)
def take(x: object, indices: Any, axis: int | None = None) -> Value:
    """The elements at `indices` along `axis`, or of the flattened array."""
    x = as_value(x)
    if axis is None:
        return x.ravel()[indices]
    return x[(slice(None),) * range(x.ndim)[axis] + (indices,)]


def one_hot(labels: Any, classes: int | None = None, *, dtype: DTypeLike | None = None) -> Any:
    """A row of zeros with a single 1 for each class number. An array gives an array.

    `classes` defaults to the largest label plus one.
    """
    given = labels if isinstance(labels, Value) else as_value(real_array(labels, "labels"))
    if given.ndim == 2 and given.shape[1] == 1:
        given = given[:, 0]
    if classes is None:
        classes = int(np.max(checked_index(given, 2**62, "class number").data, initial=0)) + 1
    index = checked_index(given, classes, "class number")
    dtype = model_float_type() if dtype is None else dtype
    rows = (index[..., None] == np.arange(classes)).astype(dtype)
    return rows if isinstance(labels, Value) else rows.data
