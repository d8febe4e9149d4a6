"""Turns a trace into the compiler's graph, one family of operations at a time."""

from __future__ import annotations

import math
import string
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..engine.arrays import FLOAT64, INT
from ..engine.op import Op
from .graph import Graph, Index, Node, Shape, affine, identity
from .symbols import Symbol, UnsupportedError
from .trace import BATCH, LEAF, Entry, Trace

COLUMN, ROWS, EMPTY, DIRECT = "<column>", "<rows>", "<empty>", "<direct>"


class Column(NamedTuple):
    """How the array that a batch is taken from lies in memory."""

    dtype: np.dtype[Any]
    strides: tuple[int, ...]  # in elements


class Lowered(NamedTuple):
    graph: Graph
    result: Node
    updates: dict[Node, Node]  # new contents -> leaf


def lower(trace: Trace, columns: Sequence[Column], exact: bool) -> Lowered:
    lowering = _Lowering(exact)
    graph = lowering.graph
    nodes: list[Node] = []
    leaves: list[Node] = []
    counts: Counter[str] = Counter()
    for number, entry in enumerate(trace.entries):
        if number in trace.calls:
            op, params = trace.calls[number]
            nodes.append(lowering.operation(number, entry, op, params, nodes))
            continue
        place = counts[entry.name]
        counts[entry.name] += 1
        if entry.name == BATCH:
            nodes.append(lowering.batch(entry, place, columns[place]))
        else:
            role = entry.name if math.prod(entry.shape) else EMPTY
            nodes.append(graph.node("input", role, (), entry.shape, entry.dtype, place))
        if entry.name == LEAF:
            leaves.append(nodes[-1])

    # Copies, so that each output is computed by the step and belongs to it alone.
    # An update may live in its leaf, where NumPy, which sees only the workspace, would miss it.
    updates: dict[Node, Node] = {}
    handed_out = {x for node in graph.nodes if node.kind == "call" for x in node.inputs}
    for place, number in trace.updates:
        new = nodes[number]
        if new.size:
            own = new.kind in ("map", "reduce") and new not in updates and new not in handed_out
            updates[new if own else graph.copy(new, place)] = leaves[place]
    result = graph.reshape(graph.cast(nodes[trace.result], FLOAT64), ())
    return Lowered(graph, graph.copy(result, "result"), updates)


class _Lowering:
    def __init__(self, exact: bool) -> None:
        self.graph, self._exact = Graph(), exact

    def batch(self, entry: Entry, place: int, column: Column) -> Node:
        graph, shape = self.graph, entry.shape
        source = graph.node("input", COLUMN, (), (0, *shape[1:]), column.dtype, place)
        rows = graph.arranged(graph.node("input", ROWS, (), shape[:1], INT, 0), [0], shape)
        rest = identity(shape[1:], 1)
        direct = _read_in_place(entry, column)
        picked = graph.node("gather", DIRECT * direct, [source, rows], shape, column.dtype, rest)
        return graph.cast(picked, entry.dtype)

    def operation(
        self, number: int, entry: Entry, op: Op, params: dict[str, Any], nodes: list[Node]
    ) -> Node:
        graph, inputs = self.graph, [nodes[i] for i in entry.inputs]
        if not math.prod(entry.shape):
            return graph.node("input", EMPTY, (), entry.shape, entry.dtype)
        if op.family != "opaque" and all(node.size for node in inputs):
            try:
                node = getattr(self, f"_{op.family}")(entry.shape, op, *inputs, **params)
                return graph.cast(node, entry.dtype)
            except UnsupportedError:
                pass
        # NumPy is handed views of the workspace, which the leaves lie outside of.
        stored = [graph.copy(x) if x.name == LEAF else graph.stored(x) for x in inputs]
        return graph.node("call", op.name, stored, entry.shape, entry.dtype, number)

    def _symbol(self, node: Node) -> Any:
        return Symbol(self.graph, node, self._exact)

    def _elementwise(self, shape: Shape, op: Op, /, *inputs: Node, **params: Any) -> Node:
        return self.graph.broadcast(op.forward(*map(self._symbol, inputs), **params).node, shape)

    _reduction = _elementwise

    def _reshape(self, shape: Shape, op: Op, x: Node, /, **params: Any) -> Node:
        return self.graph.reshape(x, shape)

    def _view(self, shape: Shape, op: Op, x: Node, /, **params: Any) -> Node:
        return self.graph.view(x, shape, _view_index(op, x.shape, params))

    def _unview(self, shape: Shape, op: Op, x: Node, /, **params: Any) -> Node:
        assert op.view is not None
        del params["shape"]
        index = _view_index(op.view, shape, params)
        return self.graph.node("place", "add", [x], shape, x.dtype, (index,))

    def _join(self, shape: Shape, op: Op, /, *parts: Node, axis: int) -> Node:
        graph, dtype = self.graph, np.result_type(*{part.dtype for part in parts})
        pieces, indices, offset = [], [], 0
        for part in parts:
            if len(part.shape) < len(shape):  # stacked
                part = graph.reshape(part, (*shape[:axis], 1, *shape[axis + 1 :]))
            index = list(identity(part.shape))
            index[axis] = offset, index[axis][1]
            offset += part.shape[axis]
            pieces.append(graph.cast(part, dtype))
            indices.append(tuple(index))
        return graph.node("place", "set", pieces, shape, dtype, tuple(indices))

    def _gather(self, shape: Shape, op: Op, x: Node, /, *indices: Node) -> Node:
        checked, rest = self._indexing(x.shape, shape, indices)
        return self.graph.node("gather", "", [self.graph.stored(x), *checked], shape, x.dtype, rest)

    def _scatter(self, whole: Shape, op: Op, x: Node, /, *indices: Node, shape: Shape) -> Node:
        checked, rest = self._indexing(whole, x.shape, indices)
        return self.graph.node("scatter", "add", [x, *checked], whole, x.dtype, rest)

    def _indexing(
        self, whole: Shape, picked: Shape, indices: Sequence[Node]
    ) -> tuple[list[Node], Index]:
        """Checked indices for the first axes of `whole`, and the Index of the rest."""
        rest = whole[len(indices) :]
        leading = len(picked) - len(rest)
        checked = []
        for node, size in zip(indices, whole, strict=False):
            if (node.name, node.detail) != ("within", size):
                index = self._symbol(node)
                node = np.where(index < 0, index + size, index).within(size).node
            axes = range(leading - len(node.shape), leading)
            checked.append(self.graph.arranged(node, axes, picked))
        return checked, identity(rest, leading)

    def _product(self, shape: Shape, op: Op, a: Node, b: Node, /, **params: Any) -> Node:
        *terms, result = params.get("subscripts") or _matmul_subscripts(len(a.shape), len(b.shape))
        if np.result_type(a.dtype, b.dtype).kind == "b":
            raise UnsupportedError
        sizes = dict(zip(terms[0] + terms[1], a.shape + b.shape, strict=True))
        sizes |= zip(result, shape, strict=True)
        letters = result + "".join(letter for letter in sizes if letter not in result)
        space = tuple(sizes[letter] for letter in letters)
        dtype = np.result_type(a.dtype, b.dtype)
        factors = [
            self.graph.arranged(self.graph.cast(x, dtype), list(map(letters.index, term)), space)
            for x, term in zip((a, b), terms, strict=True)
        ]
        products = self.graph.map("multiply", factors, dtype)
        return self.graph.reduce("add", products, range(len(result), len(letters)))


def _read_in_place(batch: Entry, column: Column) -> bool:
    """Whether to read a batch from the data at each use, and not copy it first.

    A copy is aligned and can be transposed. But a copy of many long rows would have to travel
    between cores, and for one short row the copying takes as long as the work.
    """
    if len(batch.shape) != 2 or (column.strides[1], column.dtype) != (1, batch.dtype):
        return False
    rows, length = batch.shape
    return (rows >= 4 and length >= 128) or (rows == 1 and length <= 32)


def _matmul_subscripts(left: int, right: int) -> tuple[str, str, str]:
    batch = string.ascii_uppercase[: max(left, right, 2) - 2]
    row, column = "i" * (left > 1), "j" * (right > 1)
    return (batch + row + "k")[-left:], (batch + "k" + column)[-right:], batch + row + column


def _view_index(op: Op, shape: Shape, params: dict[str, Any]) -> Index:
    """Ask NumPy where a view looks: take it of arrays whose addresses count along one axis each."""
    index = []
    for axis, extent in enumerate(shape):
        counter = np.empty(extent, np.uint8)
        probe = as_strided(counter, shape, [int(i == axis) for i in range(len(shape))])
        view = op.forward(probe, **params)
        steps = [(i, step) for i, step in enumerate(view.strides) if view.shape[i] != 1]
        index.append(affine(view.ctypes.data - counter.ctypes.data, steps))
    return tuple(index)
