"""Makes each operation a method of Value and an answer to `np.f(value)`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from .conversions import released
from .value import Value

F = TypeVar("F", bound=Callable[..., Any])

# What `np.f` does when it is given a Value. These few read only shapes and types.
NUMPY: dict[Any, Callable[..., Any]] = {
    np.shape: lambda x: x.shape,
    np.ndim: lambda x: x.ndim,
    np.size: lambda x, *axis: np.size(np.broadcast_to(0, x.shape), *axis),
}


_LIKE = (np.empty_like, np.zeros_like, np.ones_like, np.full_like)


def _like(make: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, *args, **kwargs: make(np.empty(x.shape, x.dtype), *args, **kwargs)


NUMPY.update({make: _like(make) for make in _LIKE})


def offer(*numpy: Any, method: bool = True) -> Callable[[F], F]:
    """Offer a function as a method of its own name, and in place of the given NumPy functions."""

    def register(function: F) -> F:
        NUMPY.update(dict.fromkeys(numpy, function))
        if method:
            setattr(Value, function.__name__, function)
        return function

    return register


def refuse_out(out: Any) -> None:
    """For functions that have an `out` only to keep NumPy's order of arguments."""
    if out is not None:
        raise TypeError("a result cannot be written through out=; use the Value that is returned")


def _plain(argument: Any, how: str) -> Any:
    """An argument for a NumPy function that has no derivative here."""
    if isinstance(argument, list | tuple):
        return type(argument)(_plain(entry, how) for entry in argument)
    if isinstance(argument, Value):
        return np.array(released(argument, how))
    return argument


def _call_plain(function: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    if any(isinstance(out, Value) for out in _as_tuple(kwargs.get("out"))):
        raise TypeError("a Value cannot be written through out=; use .assign()")
    how = f"{name}, which has no derivative here,"
    if kwargs.get("out") is not None:
        how = f"{name} into an array (write a = a + b, not a += b or out=)"
    return function(*_plain(args, how), **{k: _plain(v, how) for k, v in kwargs.items()})


def _as_tuple(out: Any) -> tuple[Any, ...]:
    return out if isinstance(out, tuple) else (out,)


def _array_ufunc(self: Value, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
    if method == "__call__" and not kwargs and ufunc in NUMPY:
        return NUMPY[ufunc](*args)
    name = f"np.{ufunc.__name__}.{method}".removesuffix(".__call__")
    if options := [option for option in kwargs if option != "out"]:
        name += f" with {', '.join(options)}="
    return _call_plain(getattr(ufunc, method), name, args, kwargs)


def _array_function(self: Value, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    if function in NUMPY:
        return NUMPY[function](*args, **kwargs)
    name = f"{function.__module__.replace('numpy', 'np')}.{function.__name__}"
    return _call_plain(function, name, args, kwargs)


Value.__array_ufunc__ = _array_ufunc  # type: ignore[attr-defined]
Value.__array_function__ = _array_function  # type: ignore[attr-defined]
