"""Edits that supply what the chain rule needs: a derivative, a constant factor, or another path."""

from __future__ import annotations

import ast
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .edits import Edit, Editor, factors_of, is_literal, is_operation, quoted
from .scope import CLOSE, OPEN, is_numeric

_DERIVATIVES = {
    "{a} * (1 - {a})": "the sigmoid, written with its output `{a}`",
    "1 - {a} ** 2": "tanh, written with its output `{a}`",
    "{a} > 0": "ReLU, which is 1 where `{a}` is positive and 0 elsewhere",
    "1 - {np}.tanh({a}) ** 2": "tanh at its input `{a}`",
    "1 / (1 + {np}.exp(-{a}))": "softplus at its input `{a}`",
    "{np}.cos({a})": "sin at its input `{a}`",
    "{np}.exp({a})": "exp at its input `{a}`",
    "{np}.sign({a})": "the absolute value at `{a}`",
    "2 * {a}": "the square of `{a}`",
}
_PATHS = (
    "A value gets a gradient from every path to the loss, such as a penalty, a skip connection "
    "or a later step"
)
_LABELS = "Cross-entropy's gradient is the prediction minus the label"


class ChainRuleEdits(Editor):
    def single(self) -> Iterator[Edit]:
        """One value, or a derivative at one value, comes in as a factor or a term."""
        scope = self.scope
        for node, value in self._summands():
            yield self._once_more(node, self.operand(node), functools.partial(self._grown, node))
            for factor in {
                0.5,
                2,
                *(n**power for n in scope.numbers.values() for power in (1, -1)),
            }:
                yield from itertools.islice(self._grown(node, factor - 1), 3)
            for name, other in (scope.data | {"1": 1}).items() if self._is_whole_sum(node) else ():
                if _fits(other, value) and (name != "1" or not np.ndim(value)):
                    yield from self._terms(node, name)
                if np.shape(other) == np.shape(value) and np.any(other < 0):
                    yield from self._terms(node, f"{scope.np}.sign({name})")
                if np.ndim(value) == 2 and np.shape(other) == value.shape[:1]:
                    for classes in [text for text, n in scope.numbers.items() if n == len(value.T)]:
                        yield from self._terms(node, f"{scope.np}.eye({classes})[{name}]")
        for node, value in self.values.items():
            if (is_numeric(value) or value is None) and self._is_whole_product(node):
                yield from self._factors(node, value)
                yield from self._rules(node, value)

    def compound(self) -> Iterator[Edit]:
        """A product of two values comes in as a term, or takes the place of what is there."""
        for node, value in self._summands():
            for product in self._products(value):
                yield self.put(node, product, f"The chain rule gives {quoted(product)}.", cost=3)
                yield from self._terms(node, product) if self._is_whole_sum(node) else ()

    def _summands(self) -> Iterator[tuple[ast.expr, Any]]:
        """What a term can join: the whole, a sum or its terms, a numerator or an argument."""
        for node, value in self.values.items():
            parent = self.parents.get(node)
            if is_numeric(value) and np.asarray(value).dtype.kind == "f" and not is_literal(node):
                is_numerator = is_operation(parent, ast.Div) and node is getattr(parent, "left", 0)
                is_in_sum = any(is_operation(n, ast.Add, ast.Sub) for n in (node, parent))
                if parent is None or is_numerator or is_in_sum or isinstance(parent, ast.Call):
                    yield node, value

    def _is_whole_sum(self, node: ast.expr) -> bool:
        return not is_operation(self.parents.get(node), ast.Add, ast.Sub)

    def _is_whole_product(self, node: ast.expr) -> bool:
        parent = self.parents.get(node)
        if isinstance(parent, ast.BinOp):
            return not is_literal(node) and not isinstance(parent.op, ast.Mult | ast.Pow)
        is_entry = isinstance(parent, ast.List | ast.Tuple | ast.IfExp | ast.keyword | None)
        is_entry |= getattr(parent, "attr", "") in ("sum", "mean", "dot")
        return is_entry or (isinstance(parent, ast.Call) and node is not parent.func)

    def _once_more(
        self, node: ast.expr, term: str, scaled: Callable[[float], Iterator[Edit]]
    ) -> Edit:
        text = f"{self.operand(node)} + {OPEN}{term}{CLOSE}"
        return self.put(node, text, "")._replace(scaled=scaled)

    def _grown(self, node: ast.expr, share: float) -> Iterator[Edit]:
        factor = 1 + share
        for form in self.scope.multiples(abs(factor)):
            form = f"-{form}" if factor < 0 else form
            named = quoted(form.replace(" * {}", "").format(1))
            size = "small" if abs(factor) > 1 else "large"
            reason = f"A constant factor is missing: without {named}, the result is too {size}."
            cost = 1.5 + 0.1 * (node is not self.scope.node)
            yield self.put(node, form.format(self.operand(node)), reason, "scale", cost)

    def _terms(self, node: ast.expr, term: str) -> Iterator[Edit]:
        def scaled(factor: float) -> Iterator[Edit]:
            is_label = factor < 0 and np.isin(self.scope.value(term), (0, 1)).all()
            for form in self.scope.multiples(abs(factor)):
                added = form.format(term)
                reason = f"{_LABELS if is_label else _PATHS}: the term {quoted(added)} is missing."
                text = f"{self.operand(node)} {'-' if factor < 0 else '+'} {added}"
                yield self.put(node, text, reason, "dropped_path", 2)

        yield from itertools.islice(scaled(1), 1)
        yield from itertools.islice(scaled(-1), 1)
        yield self._once_more(node, term, scaled)

    def _multipliers(self, like: Any) -> Iterator[tuple[str, str]]:
        """Factors for a gradient that has the shape of `like`, with a name for each derivative."""
        scope, forms = self.scope, dict(_DERIVATIVES)
        for call in scope.calls:
            forms[call] = "the activation at `{a}`"
            forms[f"{call} * (1 - {call})"] = "the sigmoid at its input `{a}`"
        for slope in (text for text, number in scope.numbers.items() if 0 < number < 1):
            forms[f"{{np}}.where({{a}} > 0, 1, {slope})"] = "leaky ReLU at `{a}`"
        for a, value in (scope.data | scope.formulas).items():
            if a in scope.data and (like is None or np.shape(value) == np.shape(like)):
                for form, name in forms.items():
                    factor = form.replace("{np}", scope.np).replace("{a}", a)
                    yield factor, f"the derivative of {name.format(a=a)}"
                yield f"1 - {a}", ""
            if like is None or _fits(value, like):
                yield a, ""

    def _factors(self, node: ast.expr, value: Any) -> Iterator[Edit]:
        spans = [self.span(factor) for factor in factors_of(node)]
        runs = [(a[0], b[1]) for i, a in enumerate(spans) for b in spans[i : i + 3]]
        for factor, derivative in self._multipliers(value):
            name, new = derivative or quoted(factor), f"{OPEN}{factor}{CLOSE}"
            cost = 2 + 0.3 * (not derivative) + 0.1 * (node is not self.scope.node)
            for sign, verb in [("*", "multiplies"), ("/", "divides")][: 1 if derivative else 2]:
                reason = f"The chain rule also {verb} by {name}."
                text = f"{self.operand(node)} {sign} {new}"
                yield self.put(node, text, reason, "skipped_derivative", cost)
            for start, end in runs:
                reason = f"This step needs {name}, not {quoted(self.source.text[start:end])}."
                yield Edit(((start, end, new),), reason, cost=cost)

    def _rules(self, node: ast.expr, value: Any) -> Iterator[Edit]:
        """The way back through a softmax, or through a function of the user's."""
        scope = self.scope
        gradients = [text for text in map(self.text, factors_of(node)) if text in scope.data]
        for a in (a for a, other in scope.data.items() if np.shape(other) == np.shape(value)):
            for g, axis in itertools.product(gradients, _axes(value)):
                reason = (
                    "Each output of a softmax depends on all its inputs, so the way back through "
                    f"`{a}` needs the whole Jacobian, not only its diagonal."
                )
                text = f"{a} * ({g} - {scope.np}.sum({g} * {a}{axis}))"
                yield self.put(node, text, reason, "dropped_path", 2)
            for f in scope.functions:
                reason = f"The gradient must also go back through the activation, with `{f}`."
                text = f"{f}({self.text(node)}, {a})"
                yield self.put(node, text, reason, "skipped_derivative", 1.5)

    def _products(self, like: Any) -> Iterator[str]:
        scope, numpy, shape = self.scope, self.scope.np, np.shape(like)
        pool = scope.data | scope.formulas
        for a, x in pool.items():
            if np.ndim(x) and (np.shape(x) == shape or np.ndim(x) > len(shape)):
                yield from (f"{numpy}.sum({a}{axis})" for axis in [*_axes(x), ", axis=0"])
            if a in scope.formulas and _fits(x, like):
                yield a
        for (a, x), (b, y) in itertools.permutations(pool.items(), 2):
            if _fits(x, like) and _fits(y, like) and shape in (np.shape(x), np.shape(y)):
                yield from (f"{a} {sign} {b}" for sign in ("*/" if a < b else "/"))
            if a not in scope.data or b not in scope.data:
                continue
            if np.shape(x) == np.shape(y) == shape:
                yield f"{OPEN}{a} - {b}{CLOSE}"
                yield from (f"{a} * {numpy}.sum({b} * {a}{axis})" for axis in _axes(x))
            forms = (
                [f"{a} @ {b}", f"{a}.T @ {b}", f"{a} @ {b}.T"] if np.ndim(x) * np.ndim(y) else []
            )
            forms += [f"{numpy}.outer({a}, {b})"] if np.ndim(x) == np.ndim(y) == 1 else []
            yield from (form for form in forms if np.shape(scope.value(form)) == shape)


def _axes(value: Any) -> list[str]:
    axes = [f", axis={axis}, keepdims=True" for axis in range(np.ndim(value))]
    return [""] if np.ndim(value) == 1 else axes


def _fits(part: Any, whole: Any) -> bool:
    """Whether `part` broadcasts to the shape of `whole`."""
    pairs = zip(np.shape(part)[::-1], np.shape(whole)[::-1], strict=False)
    return np.ndim(part) <= np.ndim(whole) and all(a in (1, b) for a, b in pairs)
