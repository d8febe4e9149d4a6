"""Expressions, simplified as they are built.

A term keeps its broadcast outermost and its constant factor next, so both float up through
products and sums, where they merge or vanish.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...engine.op import BUILT_IN

Shape = tuple[int, ...]

# The operations that are linear in their first input, and in their first two.
_LINEAR = ("sum", "reshape", "transpose", "slice", "unslice", "gather", "scatter", "cumsum")
_BILINEAR = ("matmul", "einsum")
_OPPOSITES = {"less": "greater_equal", "greater": "less_equal", "equal": "not_equal"}


@dataclass(eq=False, slots=True)
class Term:
    """`op` names a built-in operation, or: number, symbol, scale, outer, indicator, primitive."""

    op: str
    args: tuple[Term, ...]
    shape: Shape
    params: dict[str, Any] = field(default_factory=dict)
    size: int = 1  # roughly, the symbols and operators that it takes to write

    def is_number(self, value: float) -> bool:
        return self.op == "number" and self.params["value"] == value


def parts(term: Term) -> list[Term]:
    """`term` and all within it, once each, every one after its arguments."""
    done: dict[Term, None] = {}
    pending = [term]
    while pending:
        if waiting := [arg for arg in pending[-1].args if arg not in done]:
            pending += reversed(waiting)
        else:
            done[pending.pop()] = None
    return list(done)


def unspread(term: Term) -> Term:
    return term.args[0] if term.op == "broadcast_to" else term


def is_elementwise(op: str) -> bool:
    return op == "scale" or (op in BUILT_IN and BUILT_IN[op].family == "elementwise")


class Algebra:
    """Makes terms; equal ones are the same object.

    Unless `exact`, it leaves out what matters only to NaN, infinity and rounding.
    """

    def __init__(self, exact: bool) -> None:
        self.exact = exact
        self.rearranges = False  # whether to collect and reorder terms, which users' own are spared
        self._made: dict[Any, Term] = {}
        self.one = self.number(1.0)

    def make(self, op: str, args: tuple[Term, ...], shape: Shape, /, **params: Any) -> Term:
        key = op, args, shape, repr(params)
        if (term := self._made.get(key)) is None:
            silent = op in ("scale", "broadcast_to") or (op == "reshape" and not args[0].args)
            size = (not silent) + sum(arg.size for arg in args)
            term = self._made[key] = Term(op, args, shape, params, size)
        return term

    def number(self, value: float) -> Term:
        return self.make("number", (), (), value=value)

    def spread(self, term: Term, shape: Shape) -> Term:
        if term.shape == shape:
            return term
        return self.make("broadcast_to", (unspread(term),), shape, shape=shape)

    def apply(self, op: str, args: list[Term], params: dict[str, Any], out: Any) -> Term:
        """The term for a built-in operation that gave the array `out`."""
        family, floats = BUILT_IN[op].family, out.dtype.kind == "f"
        inner = [unspread(arg) for arg in args]
        uniform = family in ("elementwise", "reshape", "view") or op == "sum"
        uniform |= op == "unslice" and out.size == math.prod(args[0].shape)
        if uniform and out.size and all(arg.op == "number" for arg in inner):
            return self.spread(self.number(plain_number(out.flat[0])), out.shape)
        if family == "elementwise" or op == "broadcast_to":
            return self.spread(self._elementwise(op, inner, params, floats), out.shape)

        factor, cores = 1.0, list(args)
        for i in range(floats * ((op in _LINEAR) + 2 * (op in _BILINEAR))):
            part, core = self._split(inner[i])
            factor, cores[i] = factor * part, self.spread(core, args[i].shape)
        return self._scale(factor, self._structural(op, cores, params, out.shape))

    def indicator(self, condition: Term) -> Term:
        """A truth value as the number 0 or 1."""
        if condition.op == "number":
            return self.number(int(condition.params["value"]))
        return self.make("indicator", (condition,), condition.shape)

    def _structural(self, op: str, args: list[Term], params: dict[str, Any], shape: Shape) -> Term:
        x = args[0]
        is_reshape = math.prod(shape) == math.prod(x.shape) and _keeps_order(op, params, x.shape)
        # The user's own Σ x or x[0] stays as written, even where it only drops an axis.
        if is_reshape and (self.rearranges or op == "reshape" or len(shape) >= len(x.shape)):
            x = x.args[0] if x.op == "reshape" else x
            return x if x.shape == shape else self.make("reshape", (x,), shape, shape=shape)
        if op == x.op == "sum" and not x.params["keepdims"]:
            left = [i for i in range(len(x.args[0].shape)) if i not in x.params["axis"]]
            axis = tuple(sorted([*x.params["axis"], *(left[i] for i in params["axis"])]))
            kept = tuple(n for i, n in enumerate(x.args[0].shape) if i not in axis)
            total = self.make(op, x.args, kept, axis=axis, keepdims=False)
            return total if kept == shape else self.make("reshape", (total,), shape, shape=shape)
        if op == x.op == "transpose":
            axes = tuple(x.params["axes"][i] for i in params["axes"])
            if axes == tuple(sorted(axes)):
                return x.args[0]
            return self.make(op, x.args, shape, axes=axes)
        return self.make(op, tuple(args), shape, **params)

    def _elementwise(self, op: str, args: list[Term], params: dict[str, Any], floats: bool) -> Term:
        a, b = args[0], args[-1]
        if op in ("identity", "broadcast_to"):
            return a
        if op == "where" and a.op == "number":
            return args[1] if a.params["value"] else b
        if op == "guard" and a.op == "number" and not a.is_number(0):
            return b
        if op == "power" and b.is_number(1):
            return a
        if not self.exact and (plain := self._plainly(op, args)) is not None:
            return plain
        if floats:
            match op:
                case "add":
                    return self._add(a, b)
                case "subtract":
                    return self._add(a, self._scale(-1.0, b))
                case "negative":
                    return self._scale(-1.0, a)
                case "multiply":
                    return self._multiply(a, b)
                case "divide":
                    return self._divide(a, b)
        return self._joined(op, *args, **params)

    def _plainly(self, op: str, args: list[Term]) -> Term | None:
        """The form that a textbook would give, where it has its own."""
        a, b = args[0], args[-1]
        if op in ("cast", "within"):
            return a
        if op == "guard":
            return b
        if op == "weigh":
            return self._multiply(a, b)
        if not self.rearranges:
            return None
        if op == "where" and b.is_number(0):
            return self._multiply(args[1], self.indicator(a))
        if op == "where" and args[1].is_number(0):
            opposite = self._joined(_OPPOSITES[a.op], *a.args) if a.op in _OPPOSITES else None
            return self._multiply(b, self.indicator(opposite or self._joined("invert", a)))
        if op == "greater" and a.op == "relu" and b.is_number(0):
            return self._joined(op, a.args[0], b)
        if op == "exp" and a.op == "log_softmax":
            return self.make("softmax", a.args, a.shape, **a.params)
        return None

    def _joined(self, op: str, *args: Term, **params: Any) -> Term:
        shapes = {arg.shape for arg in args}
        shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
        return self.make(op, args, shape, **params)

    def _split(self, term: Term) -> tuple[float, Term]:
        """The constant factor, and the rest."""
        if term.op == "number":
            return float(term.params["value"]), self.one
        return (term.params["factor"], term.args[0]) if term.op == "scale" else (1.0, term)

    def _scale(self, factor: float, term: Term) -> Term:
        inner, core = self._split(unspread(term))
        factor *= inner
        if core is self.one:
            return self.spread(self.number(factor), term.shape)
        if factor < 0 and self.rearranges and core.op == "add":
            (first, a), (second, b) = map(self._split, core.args)
            if second < 0 < first:  # −(a − b) is b − a
                core = self._joined("add", self._times(-second, b), self._times(-first, a))
                factor = -factor
        return self.spread(self._times(factor, core), term.shape)

    def _times(self, factor: float, core: Term) -> Term:
        if core is self.one:
            return self.number(factor)
        return core if factor == 1 else self._joined("scale", core, factor=factor)

    def _add(self, a: Term, b: Term) -> Term:
        if a.is_number(0) or b.is_number(0):
            return b if a.is_number(0) else a
        if self.rearranges:
            (first, x), (second, y) = self._split(a), self._split(b)
            if x is y:
                return self._times(first + second, x)
            if first < 0 < second:
                first, x, second, y = second, y, first, x
            shared = first if 0 < abs(first) == abs(second) < math.inf else 1.0
            a, b = self._times(first / shared, x), self._times(second / shared, y)
            return self._times(shared, self._joined("add", a, b))
        return self._joined("add", a, b)

    def _multiply(self, a: Term, b: Term) -> Term:
        (first, x), (second, y) = self._split(a), self._split(b)
        if x is self.one or y is self.one:
            return self._scale(first * second, y if x is self.one else x)
        if x.op == "divide" and x.args[0] is self.one:
            core = self._joined("divide", y, x.args[1])
        elif y.op == "divide" and y.args[0] is self.one:
            core = self._joined("divide", x, y.args[1])
        elif x is y and self.rearranges:
            core = self._joined("whole_power", x, exponent=2)
        elif (
            x.op == "reshape" and len(y.shape) == len(x.args[0].shape) == 1 and x.shape[1:] == (1,)
        ):
            core = self.make("outer", (x.args[0], y), x.shape[:1] + y.shape)
        else:
            core = self._joined("multiply", x, y)
        return self._times(first * second, core)

    def _divide(self, a: Term, b: Term) -> Term:
        (above, x), (below, y) = self._split(a), self._split(b)
        if not (below and below.is_integer()):  # x / 7.3 reads better than 0.136986 x
            below, y = 1.0, b
        return self._times(above / below, x if y is self.one else self._joined("divide", x, y))


def plain_number(number: Any) -> Any:
    """A NumPy scalar as a Python one; a float32 as the decimal that it was rounded from."""
    return float(str(number)) if number.dtype == np.float32 else number.item()


def _keeps_order(op: str, params: dict[str, Any], shape: Shape) -> bool:
    """Whether an operation that keeps every element is no more than a reshape."""
    if op in ("slice", "unslice"):
        return all(not isinstance(e, slice) or (e.step or 1) > 0 for e in params["key"])
    if op == "transpose":
        return list(params["axes"]) == sorted(params["axes"])
    return op == "reshape" or (op == "sum" and all(shape[i] == 1 for i in params["axis"]))
