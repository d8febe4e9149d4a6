"""Users' tables as arrays of rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..engine.arrays import Array, real_array
from ..engine.storage import expose
from ..engine.value import Value

_CHUNK_ELEMENTS = 1 << 20
_CHUNK_ROWS = 4096


def as_rows(data: Any, what: str) -> Array:
    """An array, a list or a pandas object as real numbers, not copied where it can be helped."""
    if isinstance(data, Value):
        return np.asarray(expose(data, "use as a table"))
    try:
        if not hasattr(data, "iloc"):
            return real_array(data, what)
        frame = data if data.ndim == 2 else data.to_frame()
        if odd := [i for i, dtype in enumerate(frame.dtypes) if dtype.kind not in "biuf"]:
            cells = frame.iloc[:, odd].astype(object)
            cells = np.where(cells.isna(), np.nan, cells)
            real_array(cells if data.ndim == 2 else cells[:, 0], what, frame.columns[odd].tolist())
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
    if expected is None:
        return
    if isinstance(X, list) and X and hasattr(X[0], "iloc"):
        for row in X:
            check_columns(expected, row)
    given = column_names(X) or _row_labels(X, expected)
    if given is None or given == list(expected):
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


def _row_labels(X: Any, expected: Sequence[str]) -> list[str] | None:
    """The labels of the Series in `X`, if they name columns. They may only number the entries."""
    parts = X if isinstance(X, tuple) else (X,)
    labels = [label for part in parts if hasattr(part, "iloc") for label in part.index]
    names = list(map(str, labels))
    are_words = len(labels) == len(expected) and all(isinstance(x, str) for x in labels)
    return names if are_words or not set(names).isdisjoint(expected) else None


def chunk_rows(arrays: Sequence[Array]) -> int:
    """How many rows of a table to copy at once: enough to be fast, few enough to bound memory."""
    width = sum(math.prod(array.shape[1:]) for array in arrays)
    return max(1, min(_CHUNK_ROWS, _CHUNK_ELEMENTS // max(width, 1)))
