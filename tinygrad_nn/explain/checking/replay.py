"""A recorded graph, run again in float64. Random draws and branches stay as they fell."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np

from ...engine.arrays import FLOAT32, FLOAT64, Array
from ...engine.backward import ancestors, backpropagate
from ...engine.context import Intercept
from ...engine.op import Op
from ...engine.value import Value, constant
from ..nodes import forward_arrays, is_users

Gradients = dict[Value, Any]

# Their derivatives jump, and are constant between the jumps.
_PIECEWISE = frozenset({"relu", "leaky_relu", "abs", "clip", "maximum", "minimum", "max", "min"})
_SHAKE = 1e-13  # well above rounding, and so small that its effects are in proportion to it
_SHAKES = 3
_MARGIN = 8


class Replay:
    """The tracked part of a graph, in float64, with its gradients and their rounding errors.

    All arguments and results are in terms of the copy's nodes; `copy_of` leads to them.
    """

    def __init__(self, root: Value) -> None:
        recorded = ancestors([root], tracked_only=True)
        # The types whose rounding the user's own run, and this one, went through.
        self.precision = FLOAT32 if any(node.dtype == FLOAT32 for node in recorded) else FLOAT64
        self.copy_of, self.numbers = _copy(recorded, _is_piecewise)
        self.nodes = list(self.copy_of.values())
        self.root = self.copy_of[root]
        self.loss = float(np.sum(self.numbers[self.root]))
        self.uses: dict[Value, list[tuple[Value, int]]] = defaultdict(list)
        for node in self.nodes:
            for position, source in enumerate(node.inputs):
                if source.requires_grad:
                    self.uses[source].append((node, position))
        self.gradients = self.backward()
        # The gradients in the graph's own precision, where that is lower.
        own = _backward(root) if self.precision == FLOAT32 else {}
        self.as_recorded = {self.copy_of[v]: g for v, g in own.items() if v in self.copy_of}

    def backward(
        self, intercept: Intercept | None = None, within: Iterable[Value] | None = None
    ) -> Gradients:
        return _backward(self.root, intercept, within)

    def downstream(self, start: Value) -> list[Value]:
        """`start` and all that depends on it, in the order of evaluation."""
        found, seen = [start], {start}
        for node in found:
            for user, _ in self.uses.get(node, ()):
                if user not in seen:
                    seen.add(user)
                    found.append(user)
        return sorted(found, key=attrgetter("serial"))

    def moved(self, path: Sequence[Value], numbers: Array) -> dict[Value, Any]:
        """The numbers of the nodes in a `downstream` path, once its first holds `numbers`."""
        moved, usual = {path[0]: numbers[()]}, self.numbers
        for node in path[1:]:
            pairs = zip(node.inputs, node._saved, strict=True)
            arrays = [moved[v] if v in moved else usual.get(v, saved) for v, saved in pairs]
            moved[node] = _forward(node, arrays)
        return moved

    def rounding(self, node: Value | None, precision: np.dtype[Any]) -> float:
        """How far arithmetic in `precision` may move a node's gradient, or for None the loss.

        It is measured, by shaking every number of both passes, since a gradient that is truly
        zero, or small by cancellation, has errors that its own size does not show.
        """
        limits = np.finfo(precision)
        return _MARGIN * float(limits.eps) * self._spreads.get(node, 0.0) + float(limits.tiny)

    @cached_property
    def _spreads(self) -> dict[Value | None, float]:
        rng = np.random.default_rng(0)

        def shaken(array: Any) -> Any:
            return array * (1 + _SHAKE * rng.standard_normal(array.shape or None))

        spreads: dict[Value | None, float] = defaultdict(float)
        for _ in range(_SHAKES):
            copies, numbers = _copy(self.nodes, _may_jump, shaken)
            root = copies[self.root]
            gradients = _backward(root, lambda node, position, g, share: shaken(share))
            moves: dict[Value | None, Any] = {None: numbers[root] - self.loss}
            moves |= {v: gradients.get(copies[v], 0) - g for v, g in self.gradients.items()}
            for node, move in moves.items():
                spreads[node] = max(spreads[node], largest(move) / _SHAKE)
        return spreads

    @cached_property
    def sides(self) -> list[Gradients]:
        """The gradients if every kink that the run met exactly is taken from one side."""
        if not any(node.op and _is_piecewise(node.op) for node in self.nodes):
            return []
        sides = []
        for side in (1, -1):
            copies, _ = _copy(self.nodes, _is_piecewise)
            for node in copies.values():
                if node.op is not None and _is_piecewise(node.op):
                    x, *others = node._saved
                    ranks = np.arange(x.size, 0, -1).reshape(x.shape)  # which also breaks ties
                    nudge = np.nan_to_num(np.spacing(np.abs(x))) * ranks
                    node._saved = [x + side * nudge, *others]
                    node._array = _forward(node, node._saved)
            gradients = _backward(copies[self.root])
            sides.append({v: gradients[copy] for v, copy in copies.items() if copy in gradients})
        return sides


def largest(array: Any) -> float:
    """The largest finite magnitude."""
    if isinstance(array, float):  # graphs of scalars spend their time here
        return abs(array) if abs(array) < np.inf else 0.0
    sizes = np.abs(array)
    return float(sizes.max(initial=0, where=sizes < np.inf))


def work(nodes: Iterable[Value]) -> float:
    """About how many microseconds the nodes take. Budgets use no clock, so that reports repeat."""
    total = 0.0
    for node in nodes:
        read = [array.size for array in node._saved]
        total += 3 + 0.003 * (node._array.size + sum(read))
        if node.op is not None and node.op.family == "product":
            total += 0.0001 * (node._array.size * read[0] * read[1]) ** 0.5
    return total


def _is_piecewise(op: Op) -> bool:
    return op.name in _PIECEWISE and not is_users(op)


def _may_jump(op: Op) -> bool:
    return op.name in _PIECEWISE or op.name == "norm" or is_users(op)


def _backward(
    root: Value, intercept: Intercept | None = None, within: Iterable[Value] | None = None
) -> Gradients:
    seed = np.ones(root.shape, root.dtype)[()]
    return backpropagate(root, seed, within=set(within) if within else None, intercept=intercept)


def _wide(array: Any) -> Any:
    return array.astype(FLOAT64) if array.dtype == FLOAT32 else array


def _forward(node: Value, arrays: Sequence[Any]) -> Any:
    assert node.op is not None
    return arrays[0] if node.op.name == "cast" else _wide(node.op.forward(*arrays, **node.params))


def _copy(
    nodes: Sequence[Value], settled: Callable[[Op], bool], alter: Callable[[Any], Any] = _wide
) -> tuple[dict[Value, Value], dict[Value, Any]]:
    """A copy of each node, and the copies' numbers, each computed anew and passed to `alter`.

    The rules of a `settled` operation see its old numbers, so rounding never flips a decision.
    """
    used = forward_arrays(nodes)
    copies: dict[Value, Value] = {}
    numbers: dict[Value, Any] = {}
    for node in nodes:
        copy = copies[node] = constant(None)
        copy._tracked = True
        if node.op is None:
            copy._array = numbers[copy] = alter(used[node])
            continue
        copy.op, copy.params = node.op, node.params
        copy.inputs = tuple(copies.get(source, source) for source in node.inputs)
        pairs = zip(copy.inputs, node._saved, strict=True)
        copy._saved = [numbers[v] if v in numbers else _wide(saved) for v, saved in pairs]
        copy._array = numbers[copy] = alter(_forward(node, copy._saved))
        if node.op.name == "log_softmax":  # the log of a rounded 1 is off by more than its size
            copy._array = numbers[copy] = copy._array + (alter(np.ones(node.shape)) - 1)
        if settled(node.op):
            copy._array, copy._saved = _wide(node._array), [_wide(a) for a in node._saved]
    return copies, numbers
