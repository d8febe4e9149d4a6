"""Arithmetic, comparisons and logic: the element-wise operations that Python has symbols for."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..dispatch import NUMPY, offer
from ..op import Op, Rule, define
from ..value import NO_PARAMS, Value, apply, constant, record


def bind(op: Op, dunder: str, *numpy: Any) -> Op:
    """Make a two-input operation the operator `dunder`, on either side, and NumPy's `numpy`."""
    forward = op.forward

    def method(a: Value, b: Any) -> Value:
        # `apply`, cut short for floats: small networks spend their time in calls like this.
        if (x := a._array) is not None and (a._tracked or x.dtype.kind == "f"):
            if b.__class__ is float:
                b = constant(x.dtype.type(b))
            if (
                b.__class__ is Value
                and (y := b._array) is not None
                and (b._tracked or y.dtype.kind == "f")
            ):
                return record(
                    op, (a, b), (x, y), NO_PARAMS, forward(x, y), a._tracked or b._tracked
                )
        return apply(op, a, b)

    setattr(Value, f"__{dunder}__", method)
    if op.rules or dunder in ("and", "or", "xor"):  # Python mirrors comparisons itself
        setattr(Value, f"__r{dunder}__", lambda b, a: apply(op, a, b))
    NUMPY.update(dict.fromkeys(numpy, lambda a, b: apply(op, a, b)))
    return op


def _operator(ufunc: np.ufunc, dunder: str, symbol: str, *rules: Rule, **traits: Any) -> Op:
    # Python's operators are many times faster than ufuncs on NumPy scalars.
    forward: Callable[..., Any] = getattr(operator, f"__{dunder}__")
    op = define(ufunc.__name__, "elementwise", forward, rules, symbol=symbol, **traits)
    return bind(op, dunder, ufunc)


ADD = _operator(np.add, "add", "+", lambda g, out, a, b: g, lambda g, out, a, b: g)
SUBTRACT = _operator(np.subtract, "sub", "-", lambda g, out, a, b: g, lambda g, out, a, b: -g)
MULTIPLY = _operator(
    np.multiply, "mul", "*", lambda g, out, a, b: g * b, lambda g, out, a, b: g * a
)
DIVIDE = _operator(
    np.divide,
    "truediv",
    "/",
    lambda g, out, a, b: g / b,
    lambda g, out, a, b: -g * out / b,
    singular=True,
)
NEGATIVE = define("negative", "elementwise", operator.neg, (lambda g, out, x: -g,), symbol="-")

# At x = 0 both rules would give 0 · ∞ where the true derivative is 0.
POWER = define(
    "power",
    "elementwise",
    operator.pow,
    (
        lambda g, out, x, k: g * k * x ** np.where((k == 0) & (x == 0), 1, k - 1),
        lambda g, out, x, k: g * out * np.log(np.where(x == 0, 1, x)),
    ),
    symbol="**",
    singular=True,
)


def _whole_power_rule(g: Any, out: Any, x: Any, exponent: int) -> Any:
    if exponent in (0, 1):
        return g * exponent
    return g * float(exponent) * (x if exponent == 2 else x ** (exponent - 1))


WHOLE_POWER = define(
    "whole_power",
    "elementwise",
    lambda x, exponent: x * x if exponent == 2 else x**exponent,
    (_whole_power_rule,),
    symbol="**",
)

LESS = _operator(np.less, "lt", "<")
LESS_EQUAL = _operator(np.less_equal, "le", "<=")
GREATER = _operator(np.greater, "gt", ">")
GREATER_EQUAL = _operator(np.greater_equal, "ge", ">=")
EQUAL = _operator(np.equal, "eq", "==")
NOT_EQUAL = _operator(np.not_equal, "ne", "!=")
AND = _operator(np.bitwise_and, "and", "&")
OR = _operator(np.bitwise_or, "or", "|")
XOR = _operator(np.bitwise_xor, "xor", "^")
INVERT = define("invert", "elementwise", operator.invert, symbol="~")


@offer(np.power, method=False)
def power(x: Any, exponent: Any) -> Value:
    """`x ** exponent`."""
    small_whole = isinstance(exponent, (int, float)) and exponent in range(9)
    if small_whole and isinstance(x, Value) and x.dtype.kind == "f":
        return apply(WHOLE_POWER, x, exponent=int(exponent))
    return apply(POWER, x, exponent)


def _equality(op: Op) -> Callable[[Value, Any], Any]:
    """Like any Python object, a Value is simply unequal to None, to text and so on."""

    def method(a: Value, b: Any) -> Any:
        numeric = isinstance(b, numbers.Number | list | tuple | range) or hasattr(b, "__array__")
        return apply(op, a, b) if numeric else NotImplemented

    return method


def _truth(x: Any) -> Any:
    return np.not_equal(x, 0)


_OTHER_OPERATORS: dict[str, Callable[..., Value]] = {
    "__eq__": _equality(EQUAL),
    "__ne__": _equality(NOT_EQUAL),
    "__pow__": power,
    "__rpow__": lambda exponent, x: power(x, exponent),
    "__neg__": lambda x: apply(NEGATIVE, x),
    "__pos__": lambda x: x,
    "__invert__": lambda x: apply(INVERT, x),
}
for _name, _method in _OTHER_OPERATORS.items():
    setattr(Value, _name, _method)

NUMPY.update(
    {
        np.negative: operator.neg,
        np.positive: operator.pos,
        np.invert: operator.invert,
        np.reciprocal: lambda x: 1 / x,
        np.logical_and: lambda a, b: _truth(a) & _truth(b),
        np.logical_or: lambda a, b: _truth(a) | _truth(b),
        np.logical_not: lambda x: x == 0,
        np.isnan: lambda x: x != x,
        np.isinf: lambda x: abs(x) == np.inf,
        np.isfinite: lambda x: abs(x) < np.inf,
    }
)
