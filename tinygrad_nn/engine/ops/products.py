"""Sums of products."""

from __future__ import annotations

import string
from collections import Counter
from typing import Any

import numpy as np

from ..dispatch import offer
from ..op import define
from ..operands import as_values
from ..value import Value, apply, compute, peek
from .operators import MULTIPLY, bind

LETTERS = string.ascii_letters


def _matmul(a: Any, b: Any) -> Any:
    try:
        # dot starts sooner, and is quick at outer products, but takes 0 · NaN for 0 by a scalar.
        if a.ndim == 2 == b.ndim and a.size != 1 != b.size:
            return a.dot(b)
        return np.matmul(a, b)
    except ValueError:
        raise ValueError(f"matmul cannot multiply shapes {a.shape} and {b.shape}") from None


def _times(a: Any, b: Any) -> Any:
    return a @ b if isinstance(a, Value) else _matmul(a, b)


def _left_rule(g: Any, out: Any, a: Any, b: Any) -> Any:
    if b.ndim == 2:
        return _times(g, b.T)
    if b.ndim == 1:
        return g * b if a.ndim == 1 else g[..., None] * b
    if a.ndim == 1:
        return _times(b, g[..., None])[..., 0]
    return _times(g, b.swapaxes(-1, -2))


def _right_rule(g: Any, out: Any, a: Any, b: Any) -> Any:
    if a.ndim == 2:
        return _times(a.T, g)
    if a.ndim == 1:
        return g * a if b.ndim == 1 else a[:, None] * (g if b.ndim == 2 else g[..., None, :])
    if b.ndim <= 2:  # one product over all rows, not one for each batch and then a sum
        rows, column = LETTERS[2 : a.ndim + 1], "b" * (b.ndim - 1)
        return compute(EINSUM, a, g, subscripts=(rows + "a", rows + column, "a" + column))
    return _times(a.swapaxes(-1, -2), g)


def _einsum(a: Any, b: Any, subscripts: tuple[str, str, str]) -> Any:
    return np.einsum("{},{}->{}".format(*subscripts), a, b, optimize=a.size * b.size > 1 << 14)


def _einsum_rule(g: Any, other: Any, subscripts: tuple[str, str, str], position: int) -> Any:
    spec = subscripts[2], subscripts[1 - position], subscripts[position]
    return compute(EINSUM, g, other, subscripts=spec)


def _solve_right_rule(g: Any, out: Any, a: Any, b: Any) -> Any:
    return compute(SOLVE, a.swapaxes(-1, -2), g)


MATMUL = bind(
    define("matmul", "product", _matmul, (_left_rule, _right_rule), symbol="@"), "matmul", np.matmul
)
# `subscripts` is (a's, b's, the result's). Each letter is in two or three of them, once each.
EINSUM = define(
    "einsum",
    "product",
    _einsum,
    (
        lambda g, out, a, b, subscripts: _einsum_rule(g, b, subscripts, 0),
        lambda g, out, a, b, subscripts: _einsum_rule(g, a, subscripts, 1),
    ),
)
SOLVE = define(
    "solve",
    "opaque",
    np.linalg.solve,
    (
        lambda g, out, a, b: -_solve_right_rule(g, out, a, b) @ out.swapaxes(-1, -2),
        _solve_right_rule,
    ),
)


@offer()
def matmul(a: Any, b: Any) -> Value:
    """`a @ b`, for vectors, matrices and batches of matrices."""
    return apply(MATMUL, a, b)


@offer(np.dot)
def dot(a: Any, b: Any) -> Value:
    """The sum over the last axis of `a` and the second-last, or only, axis of `b`."""
    a, b = as_values(a, b)
    if a.ndim == 0 or b.ndim == 0:
        return apply(MULTIPLY, a, b)
    if b.ndim <= 2:
        return matmul(a, b)
    left, right = LETTERS[2 : a.ndim + 1], LETTERS[a.ndim + 1 : a.ndim + b.ndim - 1]
    return einsum(f"{left}a,{right}ab->{left}{right}b", a, b)


@offer(np.outer)
def outer(a: Any, b: Any) -> Value:
    """Every element of `a` times every element of `b`, as a matrix."""
    left, right = as_values(a, b)
    return left.reshape(left.size, 1) * right.ravel()


@offer(np.linalg.solve, method=False)
def solve(a: Any, b: Any) -> Value:
    """The `x` of `a @ x = b`."""
    a, b = as_values(a, b)
    return apply(SOLVE, a, b[:, None])[..., 0] if b.ndim == 1 else apply(SOLVE, a, b)


@offer(np.einsum, method=False)
def einsum(subscripts: str, *operands: Any, optimize: Any = True) -> Value:
    """Einstein summation, as NumPy's, two operands at a time in a cheap order."""
    if not isinstance(subscripts, str):
        raise TypeError("einsum takes its subscripts as a string, such as 'ij,jk->ik'")
    values = as_values(*operands)
    path = np.einsum_path(subscripts, *map(peek, values), optimize="greedy")[0][1:]  # also checks
    terms, result = _spell_out(subscripts.replace(" ", ""), values)
    sizes: dict[str, int] = {}
    for term, value in zip(terms, values, strict=True):
        sizes |= {c: n for c, n in zip(term, value.shape, strict=True) if n != 1 or c not in sizes}
    pending = [_distinct_axes(t, v, sizes) for t, v in zip(terms, values, strict=True)]
    for group in path:
        term, value = pending.pop(max(group))
        others = [pending.pop(i) for i in sorted(group, reverse=True)[1:]]
        while others:
            first, left = others.pop()
            needed = result + "".join(t for t, _ in pending + others)
            first, left = _sum_unneeded(first, left, needed + term)
            term, value = _sum_unneeded(term, value, needed + first)
            joint = "".join(c for c in dict.fromkeys(needed) if c in first + term)
            term, value = joint, apply(EINSUM, left, value, subscripts=(first, term, joint))
        pending.append((term, value))
    term, value = _sum_unneeded(*pending[0], result)
    return value if term == result else value.transpose([term.index(c) for c in result])


def _spell_out(subscripts: str, values: list[Value]) -> tuple[list[str], str]:
    """The operands' and the result's letters, with "..." and an implicit result written out."""
    inputs, arrow, result = subscripts.partition("->")
    terms = inputs.split(",")
    hidden = [v.ndim - len(t.replace("...", "")) for t, v in zip(terms, values, strict=True)]
    spare = "".join(c for c in LETTERS if c not in subscripts)[: max(hidden)]
    if not arrow:
        once = [c for c, n in Counter(inputs).items() if n == 1 and c in LETTERS]
        result = "..." + "".join(sorted(once))
    terms = [t.replace("...", spare[len(spare) - n :]) for t, n in zip(terms, hidden, strict=True)]
    return terms, result.replace("...", spare)


def _distinct_axes(term: str, value: Value, sizes: dict[str, int]) -> tuple[str, Value]:
    """An operand at full size, with the diagonal taken where a letter repeats."""
    if value.shape != (shape := tuple(sizes[c] for c in term)):
        value = value.broadcast_to(shape)
    distinct = "".join(dict.fromkeys(term))
    if distinct != term:
        grid = np.indices([sizes[c] for c in distinct], sparse=True)
        value = value[tuple(grid[distinct.index(c)] for c in term)]
    return distinct, value


def _sum_unneeded(term: str, value: Value, needed: str) -> tuple[str, Value]:
    axes = [i for i, c in enumerate(term) if c not in needed]
    return "".join(c for c in term if c in needed), value.sum(axes) if axes else value
