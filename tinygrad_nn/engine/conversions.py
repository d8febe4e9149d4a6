"""A Value as a number, an array, text or a pickle. Nothing here drops a gradient silently."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from .arrays import FLOAT32, INT, Array
from .op import Node
from .ops.images import Images
from .pickling import copied, reduced
from .storage import expose, stand_in

# What `np.f` does when it is given a Value. `numpy_functions.py` fills it in.
NUMPY: dict[Any, Callable[..., Any]] = {}


def _from_micrograd(advice: str) -> Any:
    def missing(value: Node) -> None:
        raise AttributeError(f"a Value has no such attribute; {advice}")

    return property(missing)


class Conversions(Images):
    __slots__ = ()
    __pandas_priority__ = 5000  # `series * value` comes here, as `array * value` does

    _prev = _from_micrograd("micrograd's _prev is .inputs here")
    _op = _from_micrograd("micrograd's _op is .op here")
    _backward = _from_micrograd("micrograd's _backward is .op.rules here")

    def item(self) -> Any:
        """The one element, as a Python number."""
        if self.size != 1:
            raise ValueError(f".item() needs one element, but the shape is {self.shape}; use .data")
        traced = stand_in(self, ".item()")
        return expose(self, ".item()").item() if traced is None else traced

    def tolist(self) -> Any:
        return expose(self, ".tolist()").tolist()

    def __bool__(self) -> bool:
        return bool(expose(self, "bool()"))

    def __float__(self) -> float:
        return float(_released(self, "float()").item())

    def __int__(self) -> int:
        return int(_released(self, "int()").item())

    def __round__(self, digits: int | None = None) -> Any:
        return round(_released(self, "round()").item(), digits)

    def __index__(self) -> int:
        if self.dtype != INT or self.shape:
            raise TypeError("only a scalar integer Value can stand for an int")
        return int(expose(self, "an index"))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(_released(self, "conversion to an array"), dtype)

    def __format__(self, spec: str) -> str:
        if not spec:
            return repr(self)
        array = expose(self, "printing")
        if self.size == 1:
            return format(array.item(), spec)
        formatter: Any = {"all": lambda number: format(number, spec)}
        return np.array2string(array, separator=", ", formatter=formatter)

    def __repr__(self) -> str:
        array = np.asarray(expose(self, "printing"))
        parts = [np.array2string(array, precision=6, separator=", ", prefix="Value(")]
        if self.label is not None:
            parts.append(f"label={self.label!r}")
        if self.op is not None:
            parts.append(f"op={self.op}")
        if array.dtype == FLOAT32:
            parts.append("dtype=float32")
        if not self._tracked:
            parts.append("requires_grad=False")
        return f"Value({', '.join(parts)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced(self)

    def __copy__(self) -> Self:
        return copied(self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        ours = NUMPY.get(ufunc) or NUMPY.get(ufunc.__name__)  # SciPy's go by name
        if method == "__call__" and not kwargs and ours is not None:
            return ours(*args)
        name = f"np.{ufunc.__name__}.{method}".removesuffix(".__call__")
        if options := [option for option in kwargs if option != "out"]:
            name += f" with {', '.join(options)}="
        return _on_numbers(getattr(ufunc, method), name, args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if (ours := NUMPY.get(function)) is None:
            return _on_numbers(function, _name(function), args, kwargs)
        try:
            return ours(*args, **kwargs)
        except TypeError:
            try:
                inspect.signature(ours).bind(*args, **kwargs)
            except TypeError as error:
                unsupported = f"{_name(function)} is not supported on a Value with these arguments"
                raise TypeError(f"{unsupported}: {error}") from None
            raise


def _name(function: Any) -> str:
    return f"{function.__module__.replace('numpy', 'np')}.{function.__name__}"


def _dropping(how: str) -> TypeError:
    return TypeError(
        f"{how} would drop this Value's gradient. Use .item() or .data for its numbers, "
        "tg.exp and the like for mathematics, and tg.stack to make an array of Values"
        + ". From a layer that gives a tuple, as nn.LSTM does, take [0]"
        * how.endswith("an array")
    )


def _released(value: Node, how: str) -> Any:
    """The numbers, for a conversion that the user may not know to cut the graph."""
    if value._tracked:
        raise _dropping(how)
    return expose(value, how)


def _on_numbers(function: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """Run a NumPy function that has no derivative here. Its answer may hold no tracked floats."""
    out = kwargs.get("out")
    if any(isinstance(array, Node) for array in (out if isinstance(out, tuple) else (out,))):
        raise TypeError("a Value cannot be written through out=; use .assign()")
    how = f"{name}, which has no derivative here,"
    if out is not None:
        how = f"{name} into an array (write a = a + b, not a += b or out=)"
    tracked = False

    def numbers(argument: Any) -> Any:
        nonlocal tracked
        if isinstance(argument, list | tuple):
            return type(argument)(map(numbers, argument))
        if not isinstance(argument, Node):
            return argument
        tracked |= argument._tracked
        return np.array(expose(argument, how))

    args, kwargs = numbers(args), {key: numbers(given) for key, given in kwargs.items()}
    writes = out is not None or name.endswith(_WRITING)
    result = None if tracked and writes else function(*args, **kwargs)
    if tracked and not _has_no_floats(result):
        raise _dropping(how)
    return result


_WRITING = (".at", ".copyto", ".put", ".place", ".putmask", ".fill_diagonal", ".put_along_axis")


def _has_no_floats(result: Any) -> bool:
    if isinstance(result, list | tuple):
        return all(map(_has_no_floats, result))
    return isinstance(result, np.dtype) or np.asarray(result).dtype.kind in "biuU"
