"""Edits to a whole statement: how it assigns, where it stands, and whether it is there at all."""

from __future__ import annotations

import ast
import itertools
import textwrap
from collections.abc import Iterator

import numpy as np

from .edits import Edit
from .scope import Scope, fingerprint
from .source import Source, Splice

_ADDS_UP = "A value that is used several times gets the sum of the gradients of all its uses"


def statement_edits(scope: Scope) -> Iterator[Edit]:
    source, statement = scope.source, scope.statement
    if source.margins is not None:
        return
    if isinstance(statement, ast.Assign | ast.AugAssign):
        yield from _other_assignment(scope, statement)
    if isinstance(statement, ast.Assign | ast.AugAssign | ast.Expr):
        alone = len(_block(source, statement)) == 1
        splice = (*source.span(statement), "pass") if alone else (*_lines(source, statement), "")
        yield Edit((splice,), "The chain rule has no such step: remove this line.", cost=1.5)
    moved: ast.AST = statement
    while isinstance(moved, ast.stmt) and moved is not source.tree:
        yield from _moves(scope, moved)
        moved = source.parents[moved]


def _other_assignment(scope: Scope, statement: ast.Assign | ast.AugAssign) -> Iterator[Edit]:
    source = scope.source
    target = statement.targets[-1] if isinstance(statement, ast.Assign) else statement.target
    name, value = source.text_of(target), source.text_of(statement.value)
    start, end = source.span(target)[1], source.span(statement.value)[0]
    gap = source.text[start:end]
    old = gap.strip(" ()\\\n")
    for new in ("=", "+=", "-=", "*=", "/="):
        reason, cause = f"This step needs `{new}`, not `{old}`.", "formula"
        if {old, new} == {"+=", "-="}:
            reason, cause = "The sign is the wrong way round here.", "sign"
        elif old == "=" and new == "+=":
            reason, cause = f"{_ADDS_UP}: `=` keeps only the last one.", "dropped_path"
        if new != old and (new in ("=", "+=", "-=") or old != "=") and scope.values(name):
            cost = 1.5 if cause == "formula" else 1
            yield Edit(((start, end, gap.replace(old, new)),), reason, cause, cost)
    for first, second in itertools.combinations(getattr(target, "elts", ()), 2):
        a, b = source.text_of(first), source.text_of(second)
        splices = (*source.span(first), b), (*source.span(second), a)
        yield Edit(splices, f"`{a}` and `{b}` are unpacked in the wrong order.")
    if isinstance(target, ast.Subscript) and old == "+=":
        array, index = source.text_of(target.value), source.text_of(target.slice)
        index = f"({index})" if isinstance(target.slice, ast.Tuple) else index
        text = f"{scope.np}.add.at({array}, {index}, {value})"
        reason = f"{_ADDS_UP}, but `+=` counts a repeated index only once."
        yield Edit(((*source.span(statement), text),), reason, "dropped_path", 2)
    if old == "=" and value in scope.data:
        reason = f"Without a copy, a later change to `{name}` also changes `{value}`."
        yield Edit(((*source.span(statement.value), f"{value}.copy()"),), reason)
    if old != "=" or isinstance(target, ast.Subscript):
        array = source.text_of(target.value if isinstance(target, ast.Subscript) else target)
        counts = [text for text, number in scope.numbers.items() if number > 1]
        for count in counts[:4] if np.ndim(scope.value(name)) else ():
            reason = f"The loss is a mean, so its gradient is divided by `{count}` too."
            line = _after(source, statement, f"{array} /= {count}", statement)
            yield Edit((line,), reason, "scale", 2)
    # Where the loss picks out the true class, its gradient has a -1 at the same places.
    picks = [node.slice for node in scope.written.values() if isinstance(node, ast.Subscript)]
    for index in dict.fromkeys(ast.unparse(pick).removeprefix("(") for pick in picks):
        index = index[:-1] if index.count(")") > index.count("(") else index
        if old == "=" and not index.isdigit() and scope.values(f"({value})[{index}] - 1"):
            reason = "Softmax with cross-entropy gives the probabilities minus 1 at the true class."
            line = _after(source, statement, f"{name}[{index}] -= 1", statement)
            yield Edit((line,), reason, "dropped_path", 2)


def _moves(scope: Scope, statement: ast.stmt) -> Iterator[Edit]:
    source, written = scope.source, _names(statement, ast.Store)
    if isinstance(statement, ast.AugAssign):  # which also changes the array under its other names
        mark = fingerprint(scope.value(source.text_of(statement.target)))
        written |= {name for name, value in scope.data.items() if fingerprint(value) == mark}
    start, end = _lines(source, statement)
    text, block = source.text[start:end], _block(source, statement)
    place, parent = block.index(statement), source.parents[statement]

    def move(after: ast.stmt, level: ast.stmt, reason: str, cause: str = "formula") -> Edit:
        return Edit(((start, end, ""), _after(source, after, text, level)), reason, cause, 1.5)

    for later in block[place + 1 :]:
        if names := written & _names(later, ast.Load):
            reason = (
                f"`{min(names)}` is changed here before a later line has used its old value: "
                "finish the gradients that need it first."
            )
            yield move(later, statement, reason, "updated_weights")
            if isinstance(later, ast.Return) and later.value and place:
                early = f"result = {source.text_of(later.value)}"
                line = _after(source, block[place - 1], early, later)
                splices = line, (*source.span(later.value), "result")
                yield Edit(splices, reason, "updated_weights", 2)
        elif names := _names(statement, ast.Load) & _names(later, ast.Store):
            yield move(later, statement, f"This line uses `{min(names)}` before that is complete.")
    if place and statement is block[-1] and isinstance(parent, ast.For | ast.While):
        yield move(block[-2], parent, "This step belongs after the loop, where it runs only once.")
    if place and isinstance(loop := block[place - 1], ast.For | ast.While):
        yield move(loop, loop.body[0], "This step belongs inside the loop, to run every time.")


def _names(statement: ast.stmt, use: type[ast.expr_context]) -> set[str]:
    """The variables and attributes that a statement reads, or those that it writes."""
    found = set()
    for node in ast.walk(statement):
        if isinstance(getattr(node, "ctx", None), use):
            while isinstance(node, ast.Subscript) and not isinstance(node.slice, ast.Constant):
                node = node.value
            found.add(ast.unparse(node))
    loops = [node.target for node in ast.walk(statement) if isinstance(node, ast.For)]
    return found - set(map(ast.unparse, loops))


def _block(source: Source, statement: ast.stmt) -> list[ast.stmt]:
    fields = (value for _, value in ast.iter_fields(source.parents[statement]))
    return next(block for block in fields if isinstance(block, list) and statement in block)


def _lines(source: Source, statement: ast.stmt) -> tuple[int, int]:
    """From the start of the statement's first line to the end of its last."""
    start, end = source.span(statement)
    return source.text.rfind("\n", 0, start) + 1, (source.text + "\n").index("\n", end)


def _after(source: Source, statement: ast.stmt, text: str, level: ast.stmt) -> Splice:
    """Puts `text` on new lines after `statement`, indented as `level` is."""
    indent = source.text[_lines(source, level)[0] : source.span(level)[0]]
    end = _lines(source, statement)[1]
    return end, end, "\n" + textwrap.indent(textwrap.dedent(text), indent)
