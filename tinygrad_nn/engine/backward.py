"""The reverse-mode walk."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from operator import attrgetter
from typing import Any

import numpy as np

from .context import thread, using
from .dispatch import offer
from .guard import multiplies, unpoisoned
from .ops.elementwise import IDENTITY
from .ops.indexing import GATHER, SLICE, scatter_all
from .value import NO_PARAMS, Value, as_value, peek, record

# (node, input position, the node's gradient, the share for that input) -> the share to send
Intercept = Callable[[Value, int, Any, Any], Any]

_by_serial = attrgetter("serial")
_FEW_PICKS = 8  # further indexings of one Value send their shares together


def ancestors(roots: Iterable[Value], *, tracked_only: bool = False, since: int = 0) -> list[Value]:
    """`roots` and all that they were computed from, once each, in the order of evaluation.

    The search does not go behind a Value whose serial number is below `since`.
    """
    found = list(dict.fromkeys(roots))
    seen = set(found)
    for node in found:  # the list grows as it is read
        if node.serial >= since:
            for source in node.inputs:
                if source not in seen and (source._tracked or not tracked_only):
                    seen.add(source)
                    found.append(source)
    found.sort(key=_by_serial)
    return found


@offer()
def backward(root: Value, grad: Any = None) -> None:
    """Add this Value's gradient to the `.grad` of everything that it was computed from."""
    if not root._tracked:
        raise RuntimeError(
            "this Value tracks no gradient: it was computed under no_grad(), or from constants, "
            "comparisons or detached Values alone"
        )
    array = peek(root)
    if grad is not None:
        seed = as_value(grad, array.dtype)
        if seed.shape != array.shape:
            raise ValueError(f"grad has shape {seed.shape}; the result has shape {array.shape}")
        grad = seed.astype(array.dtype)
    elif array.size != 1:
        raise ValueError(
            f"backward() of a result of shape {array.shape} needs grad=; or .sum() it first"
        )
    for node, gradient in gradients_of(root, grad).items():
        node._grad = gradient if node._grad is None else node._grad + gradient


def gradients_of(root: Value, seed: Value | None = None) -> dict[Value, Any]:
    """An ordinary backward pass: on arrays, or on Values if a tracer has to see it."""
    array = peek(root)
    start: Any = seed
    if seed is None:
        start = np.ones(array.shape, array.dtype) if array.ndim else array.dtype.type(1)
    if not thread.context.tracing:
        return backpropagate(root, peek(start))
    with using(recording=False):
        return backpropagate(root, as_value(start))


@np.errstate(all="ignore")  # rules meet 0/0 on branches that turn out not to matter
def backpropagate(
    root: Value,
    seed: Any,
    *,
    within: Collection[Value] | None = None,
    intercept: Intercept | None = None,
) -> dict[Value, Any]:
    """The gradient of `root` for each tracked Value that it reaches, or for those `within`.

    With an array for `seed` the gradients are arrays, which may share memory. With a Value the
    same rules run on Values, and so record the graph of the backward pass.
    """
    symbolic = isinstance(seed, Value)
    if intercept is None and (observer := thread.context.observer) is not None:
        intercept = observer.propagated
    order = (
        ancestors([root], tracked_only=True) if within is None else sorted(within, key=_by_serial)
    )
    gradients = {root: seed}
    picks: dict[Value, list[Value]] = {}  # the results of indexing each Value
    # A tracer must see a gather's indices, which may differ in the next step.
    merged = (SLICE, GATHER) if intercept is None else (SLICE,) * thread.context.tracing
    past_selection = False
    for node in reversed(order):
        if picks and node._tracked and (deferred := picks.get(node, [])[_FEW_PICKS:]):
            gradients[node] = gradients[node] + scatter_all(deferred, gradients)
        op = node.op
        if op is None or (g := gradients.get(node)) is None:
            continue
        saved, params, rules = node._saved, node.params, op.rules
        guarded = op.singular or (past_selection and multiplies(op))
        past_selection = past_selection or op.selects
        if op in merged:
            picks.setdefault(node.inputs[0], []).append(node)
            if len(picks[node.inputs[0]]) > _FEW_PICKS:
                continue
        if symbolic:
            arguments = (g, node, *map(_as_it_was, node.inputs, saved))
        else:
            arguments = (g, node._array, *saved)
        if callable(rules):
            rules = tuple(_given(share) for share in rules(*arguments, **params))
            arguments, params = (), NO_PARAMS

        for position, rule in enumerate(rules):
            source = node.inputs[position]
            if rule is None or not source._tracked or (within and source not in within):
                continue
            share = rule(*arguments, **params) if params else rule(*arguments)
            if guarded and share is not g:
                share = unpoisoned(node, g, share)
            like = saved[position]
            if share.shape != like.shape or share.dtype is not like.dtype:
                share = unbroadcast(share, like)
            if intercept is not None:
                share = intercept(node, position, g, share)
            total = gradients.get(source)
            gradients[source] = share if total is None else total + share
    return gradients


def unbroadcast(gradient: Any, like: Any) -> Any:
    """Sum a gradient over the axes along which its input was broadcast, in that input's type."""
    if extra := gradient.ndim - like.ndim:
        if gradient.size == like.size:
            gradient = gradient.reshape(like.shape)
        else:
            gradient = gradient.sum(0 if extra == 1 else tuple(range(extra)))
    if gradient.shape != like.shape:
        stretched = tuple(i for i, n in enumerate(like.shape) if n != gradient.shape[i])
        gradient = gradient.sum(axis=stretched, keepdims=True)
    return gradient if gradient.dtype == like.dtype else gradient.astype(like.dtype)


def _given(share: Any) -> Callable[[], Any]:
    return lambda: share


def _as_it_was(source: Value, saved: Any) -> Value:
    """`source`, or if it has changed since the forward pass, a stand-in with its old numbers."""
    if source._array is saved:
        return source
    return record(IDENTITY, (source,), (saved,), NO_PARAMS, saved, source._tracked)
