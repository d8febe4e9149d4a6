"""Element-wise functions. Each forward is a NumPy expression that the compiler reads too."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..arrays import BOOL, held_type
from ..context import using
from ..dispatch import offer, refuse_out
from ..op import BUILT_IN, Op, Rule, define
from ..operands import as_floats, as_values
from ..value import Value, apply, as_value, compute


def _unary(
    name: str, forward: Callable[[Any], Any], rule: Rule | None, *, singular: bool = False
) -> Callable[[Any], Value]:
    """Define an operation, and return its function; the method and NumPy hook come with it."""
    op = define(name, "elementwise", forward, (rule,), singular=singular)

    def function(x: Any) -> Value:
        if x.__class__ is not Value or not x._tracked:
            x = as_value(x)
            x = as_floats(x) if x.dtype == BOOL else x  # NumPy would compute in float16
        return apply(op, x)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"Element-wise {name}."
    return offer(*([forward] if isinstance(forward, np.ufunc) else []))(function)


# NumPy takes longer to convert a Python number than to add a small array. float32 widens nothing.
_ONE, _FORTY = np.array(1, np.float32), np.array(40, np.float32)


def _sigmoid(x: Any) -> Any:
    grown = np.exp(np.minimum(x, _FORTY))  # past 40 the result rounds to 1
    return grown / (_ONE + grown)


def _softplus(x: Any) -> Any:
    return np.maximum(x, 0.0) + np.log1p(np.exp(-np.abs(x)))


def _step(x: Any) -> Any:
    return np.where(x >= 0, 1.0, np.where(x < 0, 0.0, x))  # NaN stays NaN


@cache
def _tail_polynomial() -> list[float]:
    """erfc(z) exp(z²) / t as a polynomial in 2t - 1, for t = 3 / (3 + z). NumPy has no erf."""

    def scaled_tail(u: float) -> float:
        t = (u + 1) / 2
        z = 3 / t - 3
        return math.erfc(z) * math.exp(z * z) / t

    nodes = np.polynomial.chebyshev.chebpts1(400) * 0.895 + 0.105  # z from 0 to 25.6
    fitted = np.polynomial.Chebyshev.fit(nodes, [scaled_tail(u) for u in nodes], 22)
    return [float(c) for c in fitted.convert(kind=np.polynomial.Polynomial).coef[::-1]]


def _normal_cdf(x: Any) -> Any:
    z = np.minimum(np.abs(x), 40.0) * math.sqrt(0.5)
    t = 3 / (3 + z)
    u = 2 * t - 1
    series, *coefficients = _tail_polynomial()
    for coefficient in coefficients:
        series = series * u + coefficient
    tail = 0.5 * t * series * np.exp(-z * z)
    return np.where(x > 0, 1 - tail, tail)


def _normal_pdf(x: Any) -> Any:
    return np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)


def _run(name: str, x: Any) -> Any:
    return compute(BUILT_IN[name], x)


exp = _unary("exp", np.exp, lambda g, out, x: g * out)
expm1 = _unary("expm1", np.expm1, lambda g, out, x: g * np.exp(x))
log = _unary("log", np.log, lambda g, out, x: g / x, singular=True)
log1p = _unary("log1p", np.log1p, lambda g, out, x: g / (1 + x), singular=True)
sqrt = _unary("sqrt", np.sqrt, lambda g, out, x: g / (2 * out), singular=True)
square = _unary("square", np.square, lambda g, out, x: g * 2 * x)
abs = _unary("abs", np.abs, lambda g, out, x: g * np.sign(x))
sin = _unary("sin", np.sin, lambda g, out, x: g * np.cos(x))
cos = _unary("cos", np.cos, lambda g, out, x: -g * np.sin(x))
tan = _unary("tan", np.tan, lambda g, out, x: g * (1 + out**2))
arctan = _unary("arctan", np.arctan, lambda g, out, x: g / (1 + x**2))
sinh = _unary("sinh", np.sinh, lambda g, out, x: g * np.cosh(x))
cosh = _unary("cosh", np.cosh, lambda g, out, x: g * np.sinh(x))
tanh = _unary("tanh", np.tanh, lambda g, out, x: g * (1 - out**2))
sigmoid = _unary("sigmoid", _sigmoid, lambda g, out, x: g * out * (1.0 - out))
softplus = _unary("softplus", _softplus, lambda g, out, x: g * _run("sigmoid", x))
relu = _unary("relu", lambda x: np.maximum(x, 0.0), lambda g, out, x: np.where(out > 0, g, 0))
sign = _unary("sign", np.sign, None)
step = _unary("step", _step, None)
gelu = _unary(
    "gelu",
    lambda x: np.maximum(x, -40.0) * _normal_cdf(x),  # not -∞ · 0
    lambda g, out, x: g * (compute(NORMAL_CDF, x) + x * _normal_pdf(x)),
)
Value.__abs__ = abs  # type: ignore[assignment]

NORMAL_CDF: Op = define(
    "normal_cdf", "elementwise", _normal_cdf, (lambda g, out, x: g * _normal_pdf(x),)
)
LEAKY_RELU = define(
    "leaky_relu",
    "elementwise",
    lambda x, slope: np.where(x > 0, x, slope * x),
    (
        lambda g, out, x, slope: np.where(x > 0, g, slope * g),
        lambda g, out, x, slope: np.where(x > 0, 0, g * x),
    ),
)


def _winner(g: Any, wins: Any, ties: Any) -> Any:
    return np.where(wins, g, np.where(ties, 0.5 * g, 0))


MAXIMUM = define(
    "maximum",
    "elementwise",
    np.maximum,
    (
        lambda g, out, a, b: _winner(g, a > b, a == b),
        lambda g, out, a, b: _winner(g, b > a, a == b),
    ),
    selects=True,
)
MINIMUM = define(
    "minimum",
    "elementwise",
    np.minimum,
    (
        lambda g, out, a, b: _winner(g, a < b, a == b),
        lambda g, out, a, b: _winner(g, b < a, a == b),
    ),
    selects=True,
)
CLIP = define(
    "clip",
    "elementwise",
    lambda x, low, high: np.minimum(np.maximum(x, low), high),
    (
        lambda g, out, x, low, high: np.where((x >= low) & (x <= high), g, 0),
        lambda g, out, x, low, high: np.where((x < low) & (low <= high), g, 0),
        lambda g, out, x, low, high: np.where((x > high) | (low > high), g, 0),
    ),
    selects=True,
)
WHERE = define(
    "where",
    "elementwise",
    lambda condition, a, b: np.where(condition, a, b),
    (
        None,
        lambda g, out, condition, a, b: np.where(condition, g, 0),
        lambda g, out, condition, a, b: np.where(condition, 0, g),
    ),
    selects=True,
)


def _poisoned(g: Any, share: Any) -> Any:
    return (g == 0) & (share != share)


# A branch that was not taken gets g = 0, and must not turn that into 0 · NaN. Testing g alone
# would be wrong: where g only happens to be 0, its own derivative still counts.
GUARD = define(
    "guard",
    "elementwise",
    lambda g, share: np.where(_poisoned(g, share), 0, share),
    (None, lambda outer, out, g, share: np.where(_poisoned(g, share), 0, outer)),
    selects=True,
)

# weight · x, with 0 · ∞ = 0: a class of probability 0 costs nothing, whatever its logarithm.
WEIGH = define(
    "weigh",
    "elementwise",
    lambda weight, x: weight * np.where(weight == 0, 0, x),
    (lambda g, out, weight, x: g * x, lambda g, out, weight, x: g * weight),
    symbol="*",
)
IDENTITY = define("identity", "elementwise", lambda x: x, (lambda g, out, x: g,))
CAST = define("cast", "elementwise", lambda x, dtype: x.astype(dtype), (lambda g, *_, dtype: g,))
# A cast to integers or booleans, which have no gradient.
TRUNCATE = define("truncate", "elementwise", lambda x, dtype: x.astype(dtype))


@offer()
def leaky_relu(x: Any, negative_slope: Any = 0.01) -> Value:
    """`x` where it is positive, and `negative_slope * x` elsewhere."""
    return apply(LEAKY_RELU, as_values(x, negative_slope)[0], negative_slope)


@offer(np.maximum)
def maximum(a: Any, b: Any) -> Value:
    """The larger of each pair; a tie shares the gradient equally."""
    return apply(MAXIMUM, a, b)


@offer(np.minimum)
def minimum(a: Any, b: Any) -> Value:
    """The smaller of each pair; a tie shares the gradient equally."""
    return apply(MINIMUM, a, b)


@offer(np.clip)
def clip(
    x: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: None = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Value:
    """`x` held between two bounds. On a bound, `x` gets the gradient."""
    refuse_out(out)
    x = as_values(x, *(b for b in (a_min, a_max, min, max) if isinstance(b, Value)))[0]
    whole = np.iinfo(np.int64)
    lowest, highest = (-np.inf, np.inf) if x.dtype.kind == "f" else (whole.min, whole.max)
    low = next(bound for bound in (a_min, min, lowest) if bound is not None)
    high = next(bound for bound in (a_max, max, highest) if bound is not None)
    return apply(CLIP, x, low, high)


@offer(np.where, method=False)
def where(condition: Any, *branches: Any) -> Any:
    """`where(condition, a, b)`: `a` where the condition holds, and `b` elsewhere."""
    condition = astype(condition, BOOL)
    if not branches:
        return np.nonzero(condition.data)
    if len(branches) != 2:
        raise TypeError("where takes a condition and two branches")
    return apply(WHERE, condition, *branches)


@offer(np.astype)
def astype(x: object, dtype: DTypeLike, *, copy: bool = True) -> Value:
    """`x` in another type. Integers and booleans carry no gradient."""
    x, held = as_value(x), held_type(dtype)
    if x.dtype == held:
        return x
    return apply(CAST if held.kind == "f" else TRUNCATE, x, dtype=held)


@offer()
def detach(x: Value) -> Value:
    """The same numbers, cut off from the graph."""
    with using(recording=False):
        return apply(IDENTITY, x)


@offer(np.copy)
def copy(x: Value) -> Value:
    """A new node with the same numbers, through which the gradient passes."""
    return apply(IDENTITY, x)
