"""Edits that change, add or drop one name, number, operator, transpose or argument."""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from .edits import Edit, Editor, factors_of, is_literal, is_operation, quoted
from .scope import is_number, is_numeric, last_name

_SIGN = "The sign is the wrong way round here."
_LAYOUT = (
    "Going back through a product, the other factor is transposed and keeps its side, so that "
    "each gradient is laid out like its value."
)
_AXIS = "The sum must run over just the axes along which the forward pass shared the value."
_STEPS = "The backward pass must visit every step of the forward pass, from the last to the first."
_MEAN = "The gradients from all the uses of a value add up: take their sum, not their mean."
_CONFUSED = [
    pair.split()
    for pair in (
        *("sum mean", "cos sin", "maximum minimum", "max min", "argmax argmin", "exp log"),
        *("zeros ones", "zeros_like ones_like", "sqrt square", "abs sign"),
    )
]
_PRODUCTS = ("dot", "matmul", "outer", "multiply")
_OPPOSITES = ({"+", "-"}, {"*", "/"}, {"*", "@"}, {">", "<="}, {"<", ">="})


class SmallEdits(Editor):
    def __iter__(self) -> Iterator[Edit]:
        for node, value in self.values.items():
            if is_literal(self.parents.get(node)):
                continue
            yield from self._numbers(node, value) if is_literal(node) else self._names(node, value)
            if isinstance(node, ast.BinOp | ast.Compare):
                yield from self._operators(node)
            if isinstance(node, ast.BinOp):
                yield from self._regrouped(node)
                yield from self._dropped(node)
            if isinstance(node, ast.Call):
                yield from self._calls(node)
            yield from self._layouts(node)
            yield from self._unwrapped(node)
            yield from self._wrapped(node, value)

    def in_pairs(self) -> Iterator[Edit]:
        """Two slips in one expression hide each other's fix, so they are tried together."""
        for a, b in itertools.combinations([edit for edit in self if edit.cost < 1.4], 2):
            if all(p[1] <= q[0] or q[1] <= p[0] for p in a.splices for q in b.splices):
                reason = " ".join(dict.fromkeys([a.reason, b.reason]))
                yield Edit(a.splices + b.splices, reason, cost=a.cost + b.cost)

    def _instead(self, node: ast.expr, text: str, cost: float = 1, fault: str = "") -> Edit:
        """An index means little alone, so the reason quotes what it picks."""
        whole: ast.AST = node
        while whole in self.parents and not isinstance(whole, ast.Subscript | ast.Call):
            whole = self.parents[whole]
        is_count = type(self.values[node]) is int
        if is_count and isinstance(whole, ast.Subscript) and whole is not node:
            fault = "The index is off"
        elif is_count and last_name(getattr(whole, "func", whole)) == "range":
            fault = "The loop misses steps, or takes too many"
        else:
            whole = node
        (start, end), (first, last) = self.source.span(whole), self.source.span(node)
        new = self.source.text[start:first] + text + self.source.text[last:end]
        reason = f"this step needs {quoted(new)}, not {quoted(self.text(whole))}."
        return self.put(node, text, f"{fault}: {reason}" if fault else f"T{reason[1:]}", cost=cost)

    def _swapped(self, a: ast.AST, b: ast.AST, reason: str = "", cause: str = "formula") -> Edit:
        splices = (*self.span(a), self.operand(b)), (*self.span(b), self.operand(a))
        usual = f"{quoted(self.text(a))} and {quoted(self.text(b))} are in each other's place."
        return Edit(splices, reason or usual, cause, 0.9)

    def _numbers(self, node: ast.expr, value: Any) -> Iterator[Edit]:
        if isinstance(value, bool):
            yield self.put(node, str(not value), "A gradient has the shape of its value.", "shape")
        if not is_number(value):
            return
        parent = self.parents.get(node)
        fault = f"The {'exponent' if is_operation(parent, ast.Pow) else 'constant'} is wrong"
        for other in {value + 1, value - 1, -value, 2 * value, value / 2, 0, 1, 2, -1, 0.5}:
            edit = self._instead(node, f"{other:g}", 1 + 0.05 * abs(other - value), fault)
            yield edit._replace(reason=_AXIS) if self._is_axis(node) else edit
        counters = [n for n, v in self.scope.names.items() if type(v) is int and n.isidentifier()]
        for name in () if self._is_axis(node) else dict.fromkeys([*self.scope.numbers, *counters]):
            yield self._instead(node, name, 1.2, fault)

    def _is_axis(self, node: ast.expr) -> bool:
        return isinstance(self.source.parents.get(node), ast.keyword)

    def _is_indexed(self, node: ast.expr) -> bool:
        return isinstance(parent := self.parents.get(node), ast.Subscript) and parent.value is node

    def _names(self, node: ast.expr, value: Any) -> Iterator[Edit]:
        scope, text = self.scope, self.text(node)
        if isinstance(node, ast.Name | ast.Attribute | ast.Subscript) or text.startswith("len("):
            fault = f"The wrong {'function' if callable(value) else 'value'} is used"
            for other, given in (scope.names | (scope.numbers if is_number(value) else {})).items():
                if other in scope.functions if callable(value) else _is_like(given, value):
                    shared = len(set(text) & set(other)) / len(set(text) | set(other))
                    is_clumsy = other[-1] == "]" and self._is_indexed(node)  # as in `H[1:][t]`
                    yield self._instead(node, other, 1.3 - 0.3 * shared + is_clumsy, fault)
        is_negated = isinstance(self.parents.get(node), ast.UnaryOp)
        if isinstance(value, int | np.integer) and not is_negated:
            yield from (self._instead(node, f"{text} {sign} 1", 1.2) for sign in "+-")
        if size := re.fullmatch(r"len\((.+)\)|(.+)\.(size|shape\[.+\])", text):
            for form in ("len({})", "{}.shape[1]", "{}.size"):
                yield self._instead(
                    node, form.format(size[1] or size[2]), 0.9, "The count is wrong"
                )
        if isinstance(node, ast.Slice):
            yield from self._slices(node)
        indices = node.elts if isinstance(node, ast.Tuple | ast.List) else []
        if isinstance(node, ast.Subscript) and isinstance(node.value, ast.Subscript):
            indices = [node.value.slice, node.slice]
        yield from itertools.starmap(self._swapped, itertools.combinations(indices, 2))

    def _slices(self, node: ast.Slice) -> Iterator[Edit]:
        step = f":{self.text(node.step)}" if node.step else ""
        bounds = [self.text(bound).lstrip("-") for bound in (node.lower, node.upper) if bound]
        for bound in ["", *bounds, *(f"-{bound}" for bound in bounds)]:
            for new in (f"{bound}:{step}", f":{bound}{step}"):
                reason = f"The slice takes the wrong part: it needs `{new}`."
                yield Edit(((*self.span(node), new),), reason)

    def _operators(self, node: ast.BinOp | ast.Compare) -> Iterator[Edit]:
        left, right = node.left, node.right if isinstance(node, ast.BinOp) else node.comparators[0]
        start, end = self.span(left)[1], self.span(right)[0]
        gap, op = self.source.text[start:end], getattr(node, "op", None)
        old = gap.strip(" \t\n\\()")
        for new in ("+", "-", "*", "/", "@", "**") if op else (">", "<", ">=", "<=", "=="):
            if new == "**" and type(self.values[node]) is int:
                continue  # a size that could fill the memory
            reason, cause = f"This step needs `{new}`, not `{old}`.", "formula"
            if {old, new} == {"+", "-"}:
                reason, cause = f"The term {quoted(self.text(right))} has the wrong sign.", "sign"
            elif op is None:
                reason = f"The condition picks the wrong elements: it needs `{new}`, not `{old}`."
            cost = 1 if {old, new} in _OPPOSITES else 1.2 if op is None and new != "==" else 1.5
            yield Edit(((start, end, gap.replace(old, new)),), reason, cause, cost)
        if isinstance(op, ast.Sub):
            reason = "The subtraction is the wrong way round, which flips the gradient's sign."
            # `1 - a`, and a difference that the program has elsewhere, are likely to be right.
            cost = 0.9 + 0.4 * (self.source.text.count(self.text(node)) > 1) + is_literal(left)
            yield self._swapped(left, right, reason, "sign")._replace(cost=cost)
        elif isinstance(op, ast.Div):
            yield self._swapped(left, right, "The fraction is upside down.")

    def _regrouped(self, node: ast.BinOp) -> Iterator[Edit]:
        text = self.source.text
        first, last = self.source.span(node)
        for part in (node.left, node.right):
            if isinstance(part, ast.BinOp):
                (start, end), new = self.span(part), self.text(part)
                if (start, end) == self.source.span(part):
                    a, b = (
                        (node.left, part.left) if part is node.right else (part.right, node.right)
                    )
                    start, end = self.span(a)[0], self.span(b)[1]
                    new = f"({text[start:end]})"
                new = text[first:start] + new + text[end:last]
                reason = f"The brackets group the wrong terms: this step needs {quoted(new)}."
                yield self.put(node, new, reason, cost=1.2)

    def _dropped(self, node: ast.BinOp) -> Iterator[Edit]:
        what = {ast.Add: "term", ast.Sub: "term", ast.Pow: "power"}.get(type(node.op), "factor")
        for kept, dropped in ((node.left, node.right), (node.right, node.left)):
            shown = quoted(self.text(dropped))
            reason = f"The chain rule gives no {what} {shown} at this step."
            if isinstance(node.op, ast.Div) and kept is node.left:
                reason = f"This divides by {shown} once too often."
            cause = "scale" if what == "factor" and is_number(self.values[dropped]) else "formula"
            edit = self.put(node, self.operand(kept), reason, cause)
            is_plain = type(self.values[node]) is int or (what == "term" and is_literal(dropped))
            yield self._instead(node, self.text(kept)) if is_plain else edit
        factors = factors_of(node)
        for first, second in itertools.pairwise(factors if factors[2:] else ()):
            rest = [self.operand(factor) for factor in factors if factor not in (first, second)]
            shown = quoted(f"{self.operand(first)} * {self.operand(second)}")
            reason = f"The chain rule gives no factor {shown} at this step."
            if re.fullmatch(r"`(.+) \* \(1\.?0? ?- ?\1\)`", shown):
                reason += " After cross-entropy, the sigmoid's derivative has cancelled already."
            yield self.put(node, " * ".join(rest), reason)

    def _calls(self, node: ast.Call) -> Iterator[Edit]:
        name, function = last_name(node.func), self.text(node.func)
        end, args = self.source.span(node.func)[1], list(map(self.text, node.args))
        for other in (b if a == name else a for a, b in _CONFUSED if name in (a, b)):
            reason = _MEAN if name == "mean" else f"This step needs `{other}`, not `{name}`."
            cause = "scale" if name in ("sum", "mean") else "formula"
            yield Edit(((end - len(name), end, other),), reason, cause, 0.7)
        yield from itertools.starmap(self._swapped, itertools.combinations(node.args, 2))
        if name in ("sum", "mean"):
            kept = args[: not is_numeric(self.values.get(getattr(node.func, "value", node)))]
            axes = [f"axis={axis}" for axis in (0, 1, 2, (0, 1), (1, 2), (2, 3), (0, 2, 3))]
            for axis, keep in itertools.product([*axes, None], [None, "keepdims=True"]):
                text = f"{function}({', '.join(filter(None, [*kept, axis, keep]))})"
                yield self.put(node, text, _AXIS, "missing_sum", 1.2)
        if name == "range":
            yield self.put(node, f"{function}({', '.join(args[1:2] or ['1', *args])})", _STEPS)
            yield self.put(node, f"reversed({function}({args[0]} + 1))", _STEPS, cost=2)

    def _layouts(self, node: ast.expr) -> Iterator[Edit]:
        """A product with its factors in either order, each transposed or not."""
        forms = ["{} @ {}", self.scope.np + ".outer({}, {})", "{} * {}"]
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult | ast.MatMult):
            factors = [node.left, node.right]
        elif isinstance(node, ast.Call) and last_name(node.func) in _PRODUCTS:
            factors = [getattr(node.func, "value", node), *node.args][-2:]
            forms.insert(0, self.text(node.func) + "({}, {})" if node.args[1:] else "{}.dot({})")
        else:
            return
        if not all(np.ndim(self.values.get(factor, 0)) for factor in factors):
            return
        ways = [[bare := self.operand(_untransposed(factor)), f"{bare}.T"] for factor in factors]
        for order, (rank, form) in itertools.product((ways, ways[::-1]), enumerate(forms)):
            for text in itertools.starmap(form.format, itertools.product(*order)):
                is_plain = rank or is_operation(node, ast.Mult)
                reason = f"This step needs the product {quoted(text)}." if is_plain else _LAYOUT
                yield self.put(node, text, reason, "transposed", 1.1 + 0.5 * rank)

    def _unwrapped(self, node: ast.expr) -> Iterator[Edit]:
        """The node gives way to one of its parts."""
        if (bare := _untransposed(node)) is not node:
            yield self.put(node, self.operand(bare), _LAYOUT, "transposed")
        elif isinstance(node, ast.UnaryOp) and not is_literal(node):
            yield self.put(node, self.operand(node.operand), _SIGN, "sign")
        elif isinstance(node, ast.Subscript):
            yield self._instead(node, self.text(node.value))
            for total in ("sum", "mean"):
                reason = f"Every row has a part in this gradient: take their {total}, not one row."
                yield self.put(node, f"{self.operand(node.value)}.{total}(axis=0)", reason)
        elif isinstance(node, ast.Call):
            holder = [node.func.value] if isinstance(node.func, ast.Attribute) else []
            yield from (self._instead(node, self.text(part)) for part in node.args[:2] + holder)

    def _wrapped(self, node: ast.expr, value: Any) -> Iterator[Edit]:
        text, scope, numpy = self.operand(node), self.scope, self.scope.np
        if isinstance(scope.statement, ast.For) and np.iterable(value):
            yield self.put(node, f"reversed({text})", _STEPS)
            yield self.put(node, f"reversed(list({text}))", _STEPS)
        if not is_numeric(value) or is_literal(node) or self._is_indexed(node):
            return
        is_late = self.span(node)[0] > scope.start
        is_added = is_operation(scope.statement, ast.Add, ast.Sub)  # then `+=` or `-=` can flip
        if not is_operation(node, ast.Sub):  # which is better turned round
            cost = 1.1 + 0.1 * (is_late + (" " in text)) + 5 * is_added
            yield self.put(node, f"-{text}", _SIGN, "sign", cost)
        if isinstance(value, int | np.integer):
            return
        functions = [*scope.functions, *(f"{numpy}.{name}" for name in ("sqrt", "exp", "tanh"))]
        others = [f"1 - {text}", f"{text} ** 2", f"1 / {text}", f"{text} > 0"]
        others += [f"{text} + {epsilon}" for epsilon in scope.epsilons]
        for other in others + [f"{function}({text})" for function in functions]:
            yield self._instead(node, other, 1.4)
        if np.ndim(value):
            yield self.put(node, f"{text}.T", _LAYOUT, "transposed")
            for shaped in (f"{text}[:, None]", f"{text}.ravel()"):
                reason = f"The shapes must line up: this step needs {quoted(shaped)}."
                yield self.put(node, shaped, reason, "shape", 1.5)
            axes = [f", axis={axis}" for axis in range(value.ndim)]
            for axis in ["", *axes, *(f"{axis}, keepdims=True" for axis in axes)]:
                reason = "The forward pass shares this value, so the gradients of its uses add up."
                yield self.put(node, f"{numpy}.sum({text}{axis})", reason, "missing_sum")


def _untransposed(node: ast.expr) -> ast.expr:
    if isinstance(node, ast.Call) and last_name(node.func) == "transpose" and len(node.args) < 2:
        return node.args[0] if node.args else getattr(node.func, "value", node)
    return node.value if isinstance(node, ast.Attribute) and node.attr == "T" else node


def _is_like(other: Any, value: Any) -> bool:
    """Whether one could be written for the other by mistake. Any could, for a part that fails."""
    if is_numeric(value) or value is None:
        return is_numeric(other) and (not np.ndim(value) or bool(np.ndim(other)))
    return type(other) is type(value) and isinstance(value, list | tuple | dict)
