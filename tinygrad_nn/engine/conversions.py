"""A Value as a Python number, a NumPy array or text. Nothing here drops a gradient silently."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .arrays import FLOAT32, INT, Array
from .value import Value


def released(value: Value, how: str) -> Any:
    """The numbers, for a conversion that the user may not know to cut the graph."""
    if value._tracked:
        raise TypeError(
            f"{how} would drop this Value's gradient. Use .item() or .data for its numbers, "
            "tg.exp and the like for mathematics, and tg.stack to make an array of Values"
        )
    return value._expose(how)


def _index(value: Value) -> int:
    if value.dtype != INT or value.shape:
        raise TypeError("only a scalar integer Value can stand for an int")
    return int(value._expose("an index"))


def _array(value: Value, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
    return np.array(released(value, "conversion to an array"), dtype)


def _format(value: Value, spec: str) -> str:
    if not spec:
        return repr(value)
    if value.size == 1:
        return format(value.item(), spec)
    formatter: Any = {"all": lambda number: format(number, spec)}
    return np.array2string(value._expose("printing"), separator=", ", formatter=formatter)


def _repr(value: Value) -> str:
    array = np.asarray(value._expose("printing"))
    parts = [np.array2string(array, precision=6, separator=", ", prefix="Value(")]
    if value.label is not None:
        parts.append(f"label={value.label!r}")
    if value.op is not None:
        parts.append(f"op={value.op}")
    if array.dtype == FLOAT32:
        parts.append("dtype=float32")
    if not value._tracked:
        parts.append("requires_grad=False")
    return f"Value({', '.join(parts)})"


for _name, _method in {
    "__float__": lambda value: float(released(value, "float()").item()),
    "__int__": lambda value: int(released(value, "int()").item()),
    "__round__": lambda value, digits=None: round(released(value, "round()").item(), digits),
    "__index__": _index,
    "__array__": _array,
    "__format__": _format,
    "__repr__": _repr,
}.items():
    setattr(Value, _name, _method)
