"""Operations along axes."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import DTypeLike

from ..dispatch import offer, refuse_out
from ..op import Op, Rule, define
from ..operands import as_floats
from ..value import Value, apply, as_value, compute
from .elementwise import astype, where
from .shape import BROADCAST, concatenate

Axis = int | Sequence[int] | None
Axes = tuple[int, ...]


def _axes(x: Value, axis: Axis) -> Axes:
    if axis is None or (x.ndim == 0 and axis in (0, -1)):
        return tuple(range(len(x.shape)))
    return tuple(sorted(normalize_axis_tuple(axis, x.ndim)))


def _reduce(op: Op, x: Any, axis: Axis, keepdims: bool) -> Value:
    x = as_value(x)
    return apply(op, x, axis=_axes(x, axis), keepdims=bool(keepdims))


def _operand(x: Any, dtype: DTypeLike | None, out: None) -> Value:
    """`x` as NumPy's `dtype` and `out` arguments have it."""
    refuse_out(out)
    return as_value(x) if dtype is None else astype(x, dtype)


def _count(x: Value, axis: Axis) -> int:
    return math.prod(x.shape[i] for i in _axes(x, axis))


def with_axes_kept(reduced: Any, x: Any, axis: Axes) -> Any:
    """A reduced array, shaped to broadcast against the `x` that it came from."""
    if reduced.ndim in (0, x.ndim):
        return reduced
    return reduced.reshape(tuple(1 if i in axis else n for i, n in enumerate(x.shape)))


def _reduction(name: str, forward: Callable[..., Any], rule: Rule) -> Op:
    """`rule(g, out, x, axis)` gets `g` and `out` with the reduced axes kept."""

    def kept_rule(g: Any, out: Any, x: Any, axis: Axes, keepdims: bool) -> Any:
        return rule(with_axes_kept(g, x, axis), with_axes_kept(out, x, axis), x, axis)

    return define(
        name,
        "reduction",
        forward,
        (kept_rule,),
        selects=name in ("max", "min"),
        singular=name == "logsumexp",
    )


def _extreme_rule(g: Any, out: Any, x: Any, axis: Axes) -> Any:
    winners = x == out
    ties = winners.astype(x.dtype).sum(axis=axis, keepdims=True)
    return np.where(winners, g / ties, 0)


def _logsumexp(x: Any, axis: Axes, keepdims: Any) -> Any:
    top = np.maximum.reduce(x, axis=axis, keepdims=True, initial=-np.inf)
    top = np.where(np.abs(top) < np.inf, top, 0)
    total = np.add.reduce(np.exp(x - top), axis=axis, keepdims=keepdims)
    return np.log(total) + top.reshape(total.shape)


def _below_top(x: Any, axis: Axes) -> Any:
    return x - np.maximum.reduce(x, axis=axis, keepdims=True, initial=-np.inf)


def _softmax(x: Any, axis: Axes) -> Any:
    grown = np.exp(_below_top(x, axis))
    return grown / np.add.reduce(grown, axis=axis, keepdims=True)


def _log_softmax(x: Any, axis: Axes) -> Any:
    shifted = _below_top(x, axis)
    return shifted - np.log(np.add.reduce(np.exp(shifted), axis=axis, keepdims=True))


def _sum_rule(g: Any, out: Any, x: Any, axis: Axes, keepdims: bool) -> Any:
    if isinstance(g, np.generic) and x.size < 4096:  # every loss; quicker to use than a view
        (spread := np.empty(x.shape, g.dtype)).fill(g)
        return spread
    return compute(BROADCAST, with_axes_kept(g, x, axis), shape=x.shape)


SUM = define("sum", "reduction", np.add.reduce, (_sum_rule,))
MAX = _reduction("max", np.maximum.reduce, _extreme_rule)
MIN = _reduction("min", np.minimum.reduce, _extreme_rule)
LOGSUMEXP = _reduction(
    "logsumexp", _logsumexp, lambda g, out, x, axis: g * compute(SOFTMAX, x, axis=axis)
)
NORM = _reduction(
    "norm",
    lambda x, axis, keepdims: np.sqrt(np.add.reduce(x * x, axis=axis, keepdims=keepdims)),
    lambda g, out, x, axis: g * x / np.where(out == 0, 1, out),
)
SOFTMAX: Op = define(
    "softmax",
    "reduction",
    _softmax,
    (lambda g, out, x, axis: out * (g - (g * out).sum(axis=axis, keepdims=True)),),
)
LOG_SOFTMAX = define(
    "log_softmax",
    "reduction",
    _log_softmax,
    (lambda g, out, x, axis: g - np.exp(out) * g.sum(axis=axis, keepdims=True),),
)
CUMSUM = define(
    "cumsum",
    "opaque",
    np.cumsum,
    (lambda g, out, x, axis: np.flip(np.cumsum(np.flip(g, axis), axis), axis),),
)
ARGMAX = define("argmax", "opaque", np.argmax)
ARGMIN = define("argmin", "opaque", np.argmin)


@offer(np.sum)
def sum(
    x: Any,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
) -> Value:
    """The sum over `axis`, or over everything."""
    return _reduce(SUM, x if dtype is out is None else _operand(x, dtype, out), axis, keepdims)


@offer(np.mean)
def mean(
    x: Any,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
) -> Value:
    """The mean over `axis`, or over everything."""
    x = as_floats(_operand(x, dtype, out))
    return sum(x, axis, keepdims=keepdims) / _count(x, axis)


@offer(np.max, np.amax)
def max(x: Any, axis: Axis = None, out: None = None, keepdims: bool = False) -> Value:
    """The largest element; ties share the gradient equally."""
    return _reduce(MAX, _operand(x, None, out), axis, keepdims)


@offer(np.min, np.amin)
def min(x: Any, axis: Axis = None, out: None = None, keepdims: bool = False) -> Value:
    """The smallest element; ties share the gradient equally."""
    return _reduce(MIN, _operand(x, None, out), axis, keepdims)


@offer(np.any)
def any(x: Any, axis: Axis = None, *, keepdims: bool = False) -> Value:
    """Whether any element is true."""
    return sum(as_value(x) != 0, axis, keepdims=keepdims) > 0


@offer(np.all)
def all(x: Any, axis: Axis = None, *, keepdims: bool = False) -> Value:
    """Whether every element is true."""
    return ~any(as_value(x) == 0, axis, keepdims=keepdims)


@offer(np.prod)
def prod(
    x: object,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
) -> Value:
    """The product, as a tree of multiplications: no division, so zeros are safe at any order."""
    x = _operand(x, dtype, out)
    axes = _axes(x, axis)
    others = [i for i in range(x.ndim) if i not in axes]
    shape = [x.shape[i] for i in others]
    factors = x.transpose(*axes, *others).reshape(_count(x, axes), *shape)
    while len(factors) > 1:
        half, odd = divmod(len(factors), 2)
        paired = factors[:half] * factors[half : 2 * half]
        factors = concatenate([paired, factors[-1:]]) if odd else paired
    product = factors.sum(0) if len(factors) else factors.sum(0) + 1
    return product.expand_dims(axes) if keepdims else product


def _deviations(x: Value, axis: Axis, ddof: float) -> tuple[Value, float]:
    return x - mean(x, axis, keepdims=True), builtins.max(_count(x, axis) - ddof, 0)


@offer(np.var)
def var(
    x: Any,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    ddof: float = 0,
    keepdims: bool = False,
) -> Value:
    """The variance."""
    deviations, freedom = _deviations(_operand(x, dtype, out), axis, ddof)
    return sum(deviations**2, axis, keepdims=keepdims) / freedom


@offer(np.std)
def std(
    x: Any,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    ddof: float = 0,
    keepdims: bool = False,
) -> Value:
    """The standard deviation. Its gradient is 0 where all elements are equal."""
    deviations, freedom = _deviations(_operand(x, dtype, out), axis, ddof)
    return _reduce(NORM, deviations, axis, keepdims) / math.sqrt(freedom)


@offer(np.linalg.norm)
def norm(x: object, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Value:
    """A vector or matrix norm, as `np.linalg.norm`, less those that need singular values."""
    x = as_floats(x)
    axes = _axes(x, axis)
    if ord is None or (ord, len(axes)) in ((2, 1), ("fro", 2)):
        return _reduce(NORM, x, axes, keepdims)
    extreme = max if not isinstance(ord, str) and ord > 0 else min
    if len(axes) == 2 and ord in (1, -1, np.inf, -np.inf):
        rows, columns = normalize_axis_tuple(axes if axis is None else axis, x.ndim)
        sums = sum(abs(x), rows if ord in (1, -1) else columns, keepdims=True)
        return extreme(sums, axes, keepdims=keepdims)
    if len(axes) != 1 or isinstance(ord, str):
        raise ValueError(f"norm does not support ord={ord!r} over {len(axes)} axes")
    if ord in (np.inf, -np.inf):
        return extreme(abs(x), axes, keepdims=keepdims)
    if ord in (0, 1):
        return sum(abs(x.sign() if ord == 0 else x), axes, keepdims=keepdims)
    total = sum(abs(x) ** ord, axes, keepdims=keepdims)
    # As for the 2-norm, the gradient at the origin is 0.
    return where(total == 0, total.detach(), total) ** (1 / ord)  # type: ignore[no-any-return]


@offer()
def logsumexp(x: Any, axis: Axis = None, *, keepdims: bool = False) -> Value:
    """`log(sum(exp(x)))`, without overflow."""
    return _reduce(LOGSUMEXP, as_floats(x), axis, keepdims)


@offer()
def softmax(x: Any, axis: Axis = -1) -> Value:
    """`exp(x)`, scaled to sum to 1 along `axis`."""
    x = as_floats(x)
    return apply(SOFTMAX, x, axis=_axes(x, axis))


@offer()
def log_softmax(x: Any, axis: Axis = -1) -> Value:
    """`log(softmax(x))`, without underflow."""
    x = as_floats(x)
    return apply(LOG_SOFTMAX, x, axis=_axes(x, axis))


@offer(np.cumsum)
def cumsum(
    x: Any, axis: int | None = None, dtype: DTypeLike | None = None, out: None = None
) -> Value:
    """Running sums along `axis`, or through the flattened array."""
    x = _operand(x, dtype, out)
    if axis is None or x.ndim == 0:
        x = x.ravel()
    return apply(CUMSUM, x, axis=normalize_axis_index(axis or 0, x.ndim))


@offer(np.argmax)
def argmax(x: Any, axis: int | None = None, out: None = None, *, keepdims: bool = False) -> Value:
    """The position of the first largest element, as integers."""
    return apply(ARGMAX, _operand(x, None, out), axis=axis, keepdims=keepdims)


@offer(np.argmin)
def argmin(x: Any, axis: int | None = None, out: None = None, *, keepdims: bool = False) -> Value:
    """The position of the first smallest element, as integers."""
    return apply(ARGMIN, _operand(x, None, out), axis=axis, keepdims=keepdims)
