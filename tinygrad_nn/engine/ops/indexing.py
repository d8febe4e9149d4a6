"""`value[key]`, as slices and gathers, their adjoints, and what is built on them."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..arrays import BOOL, INT, placeholder
from ..op import Node, Op, define
from .shape import MOVES, Ints, Shapes, along


def _unslice(x: Any, key: tuple[Any, ...], shape: tuple[int, ...]) -> Any:
    whole = np.zeros(shape, x.dtype)
    whole[key] = x
    return whole


def _scatter(x: Any, *indices: Any, shape: tuple[int, ...]) -> Any:
    whole = np.zeros(shape, x.dtype)
    np.add.at(whole, indices, x)
    return whole


# `key` holds only slices, integers and None, and ends in an Ellipsis so that it gives a view.
SLICE = define(
    "slice",
    "view",
    lambda x, key: np.asarray(x)[key],
    (lambda g, out, x, key: UNSLICE(g, key=key, shape=x.shape),),
    selects=True,
    **MOVES,
)
UNSLICE: Op = define(
    "unslice",
    "unview",
    _unslice,
    (lambda g, out, x, key, shape: g[key],),
    view=SLICE,
    title="place",
    linear=True,
)
# Integer arrays, which broadcast together, index the leading axes.
GATHER = define(
    "gather",
    "gather",
    lambda x, *indices: x[indices],
    (lambda g, out, x, *indices: SCATTER(g, *indices, shape=x.shape),),
    selects=True,
    title="indexing",
    **MOVES,
)
SCATTER: Op = define(
    "scatter",
    "scatter",
    _scatter,
    (lambda g, out, x, *indices, shape: GATHER(g, *indices),),
    linear=True,
)


class Indexing(Shapes):
    __slots__ = ()

    def __len__(self) -> int:
        if not (shape := self.shape):
            raise TypeError("a scalar Value has no length")
        return shape[0]

    def __iter__(self) -> Iterator[Self]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, key: Any) -> Self:
        entries = [self._entry(entry) for entry in (key if isinstance(key, tuple) else (key,))]
        if not any(isinstance(entry, Node | np.ndarray) for entry in entries):
            return self._slice(entries)

        # NumPy checks the key's form, and the gather checks its numbers.
        forms = (placeholder(e.shape, INT) if isinstance(e, Node) else e for e in entries)
        placeholder(self.shape)[tuple(forms)]
        advanced = [i for i, e in enumerate(entries) if isinstance(e, Node | np.ndarray | int)]
        consuming = [e for e in entries if e is not None and e is not Ellipsis]
        used = sum(e.ndim if isinstance(e, np.ndarray) else 1 for e in consuming)
        basic: list[Any] = []
        indices: dict[int, Any] = {}  # by axis of x[basic]
        for entry in entries:
            if entry is Ellipsis:
                basic += [slice(None)] * (self.ndim - used)
            elif entry is None or isinstance(entry, slice):
                basic.append(entry)
            elif isinstance(entry, np.ndarray) and entry.ndim == 0:
                indices[len(basic)] = np.zeros(int(entry), INT)
                basic.append(None)
            else:
                for index in np.nonzero(entry) if isinstance(entry, np.ndarray) else [entry]:
                    indices[len(basic)] = index
                    basic.append(slice(None))

        x = self._slice(basic) if any(entry != slice(None) for entry in basic) else self
        rest = x.ndim - len(indices)
        if list(indices) != list(range(len(indices))):
            x = x.moveaxis(list(indices), range(len(indices)))
        picked = x._apply(GATHER, x, *indices.values())
        first, new_axes = min(indices), range(picked.ndim - rest)
        if first and advanced[-1] - advanced[0] == len(advanced) - 1:  # adjacent ones stay in place
            picked = picked.moveaxis(new_axes, [first + axis for axis in new_axes])
        return picked

    def __setitem__(self, key: Any, new: Any) -> None:
        raise TypeError(
            "a Value cannot be changed in place. Build a new one with tg.where, tg.stack or "
            "tg.concatenate, or write to a leaf's .data"
        )

    def _entry(self, entry: Any) -> Any:
        """One entry of a key as None, Ellipsis, a slice, an int, an integer Value or a mask."""
        if entry is None or entry is Ellipsis:
            return entry
        if isinstance(entry, slice):
            ends = (entry.start, entry.stop, entry.step)
            return slice(*(None if end is None else operator.index(end) for end in ends))
        if isinstance(entry, int | np.integer) and not isinstance(entry, bool):
            return int(entry)
        index = self._lift(np.zeros(0, INT) if isinstance(entry, list) and not entry else entry)
        if index.dtype.kind == "f":
            raise IndexError("an index must hold integers or booleans, not floats")
        return np.asarray(index) if index.dtype == BOOL else index

    def _slice(self, key: list[Any]) -> Self:
        return self._apply(SLICE, self, key=(*key, ...) if Ellipsis not in key else tuple(key))

    def take(self, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Self:
        """The elements at `indices` along `axis`, or of the flattened array."""
        x = self.ravel() if axis is None else self
        axis = normalize_axis_index(axis or 0, x.ndim)
        if mode == "clip":
            indices = np.clip(indices, 0, x.shape[axis] - 1)
        elif mode == "wrap":
            indices = np.mod(indices, x.shape[axis])
        elif mode != "raise":
            raise ValueError(f"mode is 'raise', 'wrap' or 'clip', not {mode!r}")
        return x[along(axis, indices)]

    def split(self, indices_or_sections: Ints, axis: int = 0) -> list[Self]:
        """`x` cut into equal sections, or at the given indices."""
        axis = normalize_axis_index(axis, self.ndim)
        pieces = np.split(np.arange(self.shape[axis]), indices_or_sections)
        spans = [slice(piece[0], piece[-1] + 1) if piece.size else slice(0) for piece in pieces]
        return [self[along(axis, span)] for span in spans]

    def flip(self, axis: Any = None) -> Self:
        """`x` reversed along some or all axes."""
        axes = range(self.ndim) if axis is None else normalize_axis_tuple(axis, self.ndim)
        return self[tuple(slice(None, None, -1 if i in axes else 1) for i in range(self.ndim))]

    def pad(self, pad_width: Any, mode: Any = "constant", constant_values: Any = 0) -> Self:
        """`x` with a border: constant, or copied as in "edge", "reflect", "symmetric" or "wrap"."""
        x, widths = self, np.broadcast_to(pad_width, (self.ndim, 2)).tolist()
        if mode in ("edge", "reflect", "symmetric", "wrap"):
            for axis, width in enumerate(widths):
                if any(width):
                    x = x[along(axis, np.pad(np.arange(x.shape[axis]), width, mode))]
            return x
        if mode != "constant":
            raise ValueError(f"pad does not support mode={mode!r}")
        if x.ndim == 0:
            return x
        key = tuple(slice(low, low + n) for (low, _), n in zip(widths, x.shape, strict=True))
        shape = tuple(low + n + high for (low, high), n in zip(widths, x.shape, strict=True))
        inside = [n if any(width) else 1 for width, n in zip(widths, x.shape, strict=True)]
        border = np.pad(np.zeros(inside, x.dtype), widths, constant_values=constant_values)
        padded = x._apply(UNSLICE, x, key=key, shape=shape)
        return padded + border if border.any() else padded
