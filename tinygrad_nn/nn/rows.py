"""Users' tables as arrays of rows, and batches of them as Values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..engine.arrays import Array, held_type, real_array
from ..engine.value import TRANSIENT, Value, constant

_CHUNK_ELEMENTS = 1 << 20
_CHUNK_ROWS = 4096


def as_rows(data: Any, what: str) -> Array:
    """An array, a list or a pandas object as real numbers, not copied where it can be helped."""
    if isinstance(data, Value):
        return np.asarray(data.data)
    try:
        if not hasattr(data, "iloc"):
            return real_array(data, what)
        frame = data if data.ndim == 2 else data.to_frame()
        odd = [i for i, dtype in enumerate(frame.dtypes) if dtype.kind not in "biuf"]
        for i in odd:
            real_array(frame.iloc[:, i].dropna(), f"{what}, column {frame.columns[i]!r},")
        array = data.to_numpy()
        return array if array.dtype.kind in "biuf" else data.to_numpy(float, na_value=np.nan)  # type: ignore[no-any-return]
    except TypeError as error:
        raise ValueError(str(error)) from None


def as_inputs(X: Any) -> list[Array]:
    """A tuple feeds a model that has several inputs."""
    if isinstance(X, tuple):
        return [as_rows(part, f"X[{i}]") for i, part in enumerate(X)]
    return [as_rows(X, "X")]


def column_names(X: Any) -> list[str] | None:
    """The columns of the data frames in `X`, if it has any."""
    frames = [part for part in (X if isinstance(X, tuple) else (X,)) if hasattr(part, "columns")]
    return [str(name) for frame in frames for name in frame.columns] if frames else None


def check_columns(expected: Sequence[str] | None, X: Any) -> None:
    given = column_names(X)
    if expected is None or given is None or given == list(expected):
        return
    if sorted(given) == sorted(expected):
        raise ValueError(f"the columns are in another order: {given}; expected {list(expected)}")
    missing, extra = (
        [c for c in expected if c not in given],
        [c for c in given if c not in expected],
    )
    raise ValueError(
        f"the columns differ from those the model was fitted on: missing {missing}, extra {extra}"
    )


def as_batch(rows: Array, float_type: np.dtype[Any]) -> Value:
    """Floats take the model's type; indices stay integers. It may share the rows' memory."""
    dtype = float_type if rows.dtype.kind == "f" else held_type(rows.dtype)
    batch = constant(np.asarray(rows, dtype, "C"))
    batch.params = TRANSIENT
    return batch


def chunk_rows(arrays: Sequence[Array]) -> int:
    """How many rows to evaluate at once: enough to be fast, few enough to bound memory."""
    width = sum(math.prod(array.shape[1:]) for array in arrays)
    return max(1, min(_CHUNK_ROWS, _CHUNK_ELEMENTS // max(width, 1)))
