"""Terms as formulas in any notation, with no more brackets than they need."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from enum import IntEnum
from typing import Any, NamedTuple

from ...engine.value import Value
from .notation import Text
from .terms import Term, is_elementwise, parts, unspread


class Level(IntEnum):
    """How tightly a piece of a formula holds together."""

    RELATION = 0
    SUM = 1
    LOOSE = 2  # Σ x, −x, a / b: bracketed as a factor, but not as an addend
    MATRIX = 3
    PRODUCT = 4
    FRACTION = 5
    POWER = 6
    ATOM = 7


class Piece(NamedTuple):
    text: str
    level: Level = Level.ATOM
    negative: bool = False  # `text` lacks its sign, so that a sum can write a − b


_RELATIONS = {
    **{"less": "<", "less_equal": "≤", "greater": ">", "greater_equal": "≥"},
    **{"equal": "=", "not_equal": "≠", "bitwise_and": "∧", "bitwise_or": "∨", "bitwise_xor": "⊕"},
}
_FUNCTIONS = {
    "sigmoid": "σ",
    "normal_cdf": "Φ",
    "maximum": "max",
    "minimum": "min",
    "unslice": "place",
}
_UNSAID = ("keepdims", "shape", "what")  # parameters that the reader can do without


def index_text(key: tuple[Any, ...]) -> str:
    """A slice's key as it stands between brackets."""
    entries = []
    for entry in key[:-1] if key[-1] is Ellipsis and len(key) > 1 else key:
        if isinstance(entry, slice):
            ends = (entry.start, entry.stop, *([] if entry.step in (None, 1) else [entry.step]))
            entries.append(":".join("" if end is None else str(end) for end in ends))
        else:
            entries.append("..." if entry is Ellipsis else str(entry))
    return ", ".join(entries)


def digits(number: float, precision: int = 6) -> str:
    """The size of a number, without its sign."""
    if not math.isfinite(number):
        return "NaN" if math.isnan(number) else "∞"
    whole = number == int(number) and abs(number) < 1e7
    return str(abs(int(number))) if whole else f"{abs(number):.{precision}g}"


class Writer:
    """Writes terms; `names` has the name of each node, and `root` that of the result."""

    def __init__(self, notation: Text, names: Mapping[Value, str], root: Value) -> None:
        self.notation, self.names, self.root = notation, names, root

    def write(self, term: Term, symbol: Callable[[Term], Piece] | None = None) -> str:
        """`symbol` can put something else, such as numbers, in the place of names."""
        silent = _silent_reshapes(parts(term))
        term = unspread(term)  # an equation holds element by element
        pieces: dict[Term, Piece] = {}
        for part in parts(term):
            if part.op == "symbol":
                pieces[part] = (symbol or self._symbol)(part)
            elif part in silent:
                pieces[part] = pieces[part.args[0]]
            else:
                pieces[part] = self._piece(part, pieces)
        text = self._within(pieces[term], Level.RELATION)
        return self.notation.fence(text, "[]") if term.op in _RELATIONS else text

    def number(self, value: float, precision: int = 6) -> Piece:
        size = digits(value, precision)
        level = Level.FRACTION if "e" in size else Level.ATOM
        return Piece(self.notation.number(size), level, value < 0)

    def _symbol(self, term: Term) -> Piece:
        write = self.notation
        name = write.name(term.params.get("name") or self.names[term.params["node"]])
        if term.params.get("gradient"):
            return Piece(write.derivative(write.name(self.names[self.root]), name), Level.FRACTION)
        return Piece(name)

    def _within(self, piece: Piece, level: Level) -> str:
        """The text of `piece`, signed, in brackets if it holds less tightly than `level`."""
        if piece.negative:
            size = self._within(piece._replace(negative=False), Level.LOOSE)
            piece = Piece(self.notation.row(self.notation.sign("−"), size), Level.LOOSE)
        return piece.text if piece.level >= level else self.notation.fence(piece.text)

    def _infix(self, a: str, sign: str, b: str, level: Level) -> Piece:
        return Piece(self.notation.row(a, self.notation.operator(sign), b), level)

    def _piece(self, term: Term, pieces: Mapping[Term, Piece]) -> Piece:
        write, within, params = self.notation, self._within, term.params
        if term.op == "number":
            return self.number(params["value"])
        args = [pieces[arg] for arg in term.args]
        a, b = args[0], args[-1]
        match term.op:
            case "scale":
                return self._scaled(params["factor"], term.args[0], a, pieces)
            case "add":
                right = within(b._replace(negative=False), Level.LOOSE if b.negative else Level.SUM)
                return self._infix(within(a, Level.SUM), "+−"[b.negative], right, Level.SUM)
            case "subtract":
                return self._infix(within(a, Level.SUM), "−", within(b, Level.LOOSE), Level.SUM)
            case "negative":
                return Piece(within(a, Level.LOOSE), Level.LOOSE, negative=True)
            case "multiply":
                return self._product(a, "⊙" if all(x.shape for x in term.args) else "·", b)
            case "broadcast_to":
                ones = Piece(write.number("𝟏"))
                return ones if term.args[0].is_number(1) else self._product(a, "⊙", ones)
            case "matmul" | "outer":
                chained = term.op == term.args[0].op == "matmul"
                left = within(a, Level.MATRIX if chained else Level.FRACTION)
                sign = "@" if term.op == "matmul" else "⊗"
                return self._infix(left, sign, within(b, Level.FRACTION), Level.MATRIX)
            case "divide":
                return self._quotient(a, b)
            case "power":
                return self._power(a, b)
            case "whole_power" | "square":
                return self._power(a, Piece(write.number(str(params.get("exponent", 2)))))
            case "sqrt":
                return Piece(write.root(within(a, Level.RELATION)), Level.POWER)
            case "indicator" if a.level >= Level.POWER:
                return a
            case "abs" | "indicator":
                return Piece(
                    write.fence(within(a, Level.RELATION), "||" if term.op == "abs" else "[]")
                )
            case "norm" if not _axes_text(term):
                return Piece(write.fence(within(a, Level.RELATION), "‖‖"))
            case "sum":
                summand = within(a, Level.LOOSE if term.args[0].op == "sum" else Level.MATRIX)
                return Piece(write.row(write.summation(_axes_text(term)), summand), Level.LOOSE)
            case "invert":
                return Piece(write.row(write.sign("¬"), within(a, Level.ATOM)), Level.LOOSE)
            case "transpose" if _swaps_last_axes(params["axes"]):
                return Piece(write.transposed(within(a, Level.ATOM)), Level.POWER)
            case "slice":
                return self._indexed(a, [write.words(index_text(params["key"]))])
            case "gather":
                return self._indexed(a, [within(index, Level.RELATION) for index in args[1:]])
            case "reshape" if _long_axes(term) == term.args[0].shape:
                key = ", ".join("None" if n == 1 else ":" for n in term.shape)
                return self._indexed(a, [write.words(key)])
            case op if op in _RELATIONS:
                sides = within(a, Level.SUM), within(b, Level.SUM)
                return self._infix(sides[0], _RELATIONS[op], sides[1], Level.RELATION)
        name = params["name"] if term.op == "primitive" else _FUNCTIONS.get(term.op, term.op)
        listed = [within(arg, Level.RELATION) for arg in args]
        return Piece(write.call(name, [*listed, *map(write.words, _settings(term))]))

    def _product(self, a: Piece, sign: str, b: Piece) -> Piece:
        left, right = (self._within(factor, Level.PRODUCT) for factor in (a, b))
        return self._infix(left, sign, right, Level.PRODUCT)

    def _quotient(self, a: Piece, b: Piece) -> Piece:
        if self.notation.stacks:
            sides = (self._within(side, Level.RELATION) for side in (a, b))
            return Piece(self.notation.fraction(*sides), Level.FRACTION)
        above = self._within(a, Level.POWER if a.level == Level.FRACTION else Level.PRODUCT)
        return Piece(self.notation.fraction(above, self._within(b, Level.POWER)), Level.LOOSE)

    def _power(self, base: Piece, exponent: Piece) -> Piece:
        bare = self.notation.stacks or exponent.text.isdigit()
        raised = self._within(exponent, Level.RELATION if bare else Level.ATOM)
        return Piece(self.notation.power(self._within(base, Level.ATOM), raised), Level.POWER)

    def _indexed(self, base: Piece, indices: list[str]) -> Piece:
        write = self.notation
        listed = [piece for index in indices for piece in (write.sign(", "), index)]
        key = write.fence(write.row(*listed[1:]), "[]")
        return Piece(write.row(self._within(base, Level.ATOM), key))

    def _scaled(
        self, factor: float, core: Term, body: Piece, pieces: Mapping[Term, Piece]
    ) -> Piece:
        above, below = _ratio(abs(factor))
        if core.op == "divide":
            top, bottom = (pieces[arg] for arg in core.args)
            top = self._times(above, None if core.args[0].is_number(1) else top)
            scaled = self._quotient(top, self._times(below, bottom))
        elif below == "1":
            scaled = self._times(above, body)
        elif body.level >= Level.POWER:
            scaled = self._quotient(self._times(above, body), self._times(below, None))
        else:
            ratio = self.notation.fraction(*map(self.notation.number, (above, below)))
            scaled = self._after(ratio, body, is_sum=core.op == "sum")
        return scaled._replace(negative=factor < 0)

    def _times(self, number: str, body: Piece | None) -> Piece:
        if body is None:
            return Piece(self.notation.number(number))
        if number == "1":
            return Piece(self._within(body, Level.RELATION), Level.LOOSE) if body.negative else body
        return self._after(self.notation.number(number), body, is_sum=False)

    def _after(self, coefficient: str, body: Piece, *, is_sum: bool) -> Piece:
        factor = self._within(body, Level.LOOSE if is_sum else Level.MATRIX)
        level = min(body.level, Level.PRODUCT) if factor == body.text else Level.PRODUCT
        return Piece(self.notation.times(coefficient, factor), level)


def _ratio(size: float) -> tuple[str, str]:
    """A constant factor as a fraction, where that is how it arose: a half, or a mean."""
    if 1e-6 < size < 10:
        is_short = len(digits(size)) < 6
        for above in (1,) if is_short else (1, 2, 3):
            below = round(above / size)
            is_decimal = is_short and below % 10 == 0
            if below and not is_decimal and math.isclose(above / below, size, rel_tol=2e-7):
                return str(above), str(below)
    return digits(size), "1"


def _silent_reshapes(ordered: list[Term]) -> set[Term]:
    """Axes of length 1 are worth showing only where they steer a broadcast or a product."""
    whole = ordered[-1]
    is_the_point = len(ordered) == 2 and not ordered[0].params.get(
        "gradient"
    )  # column = x[:, None]
    steering = {whole} if is_the_point and whole.op == "reshape" else set()
    for term in reversed(ordered):
        for arg in term.args:
            if is_elementwise(term.op):
                size = math.prod(arg.shape)
                steers = size > 1 and (term in steering or size < math.prod(term.shape))
            else:
                steers = term.op != "sum" or bool(_axes_text(term))
            if steers:
                steering.add(arg)
    reshapes = [term for term in ordered if term.op == "reshape" and term not in steering]
    return {term for term in reshapes if _long_axes(term) == _long_axes(term.args[0])}


def _long_axes(term: Term) -> tuple[int, ...]:
    return tuple(n for n in term.shape if n != 1)


def _swaps_last_axes(axes: tuple[int, ...]) -> bool:
    return axes == (*range(len(axes) - 2), len(axes) - 1, len(axes) - 2)


def _axes_text(term: Term) -> str:
    """The axes that an operation works along; nothing if that is all of them."""
    shape, axis = term.args[0].shape, term.params["axis"]
    axes = axis if isinstance(axis, tuple) else (axis,)
    if axis is None or all(n == 1 or i in axes for i, n in enumerate(shape)):
        return ""
    return f"{'axis' if len(axes) == 1 else 'axes'} {', '.join(map(str, axes))}"


def _settings(term: Term) -> list[str]:
    """The parameters to write after the arguments of a function."""
    params = term.params
    match term.op:
        case "primitive":
            return []
        case "reshape":
            return [str(term.shape)]
        case "einsum":
            return ["{},{}->{}".format(*params["subscripts"])]
        case "unslice":
            return [f"[{index_text(params['key'])}] of zeros{term.shape}".replace(",)", ")")]
        case "stack" | "concatenate":
            return [f"axis {params['axis']}"] if params["axis"] else []
        case "softmax" | "log_softmax" if params["axis"] == (len(term.shape) - 1,):
            return []
    if "axis" in params:
        return list(filter(None, [_axes_text(term)]))
    return [f"{key} {value}" for key, value in params.items() if key not in _UNSAID]
