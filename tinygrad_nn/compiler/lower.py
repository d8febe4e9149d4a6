"""Turns a program into the compiler's graph, one family of operations at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..engine.arrays import INT
from ..engine.axes import Index, Shape, signature, view_index, viewed
from ..engine.op import Op
from ..engine.ops.elementwise import CHECK
from ..engine.program import Instruction, Program
from ..engine.symbols import Symbol, UnsupportedError, spelled_out
from .graph import Expression, Graph, identity
from .language import GraphLanguage
from .sparse import increments

# The roles of the graph's inputs. An input's `detail` is its slot, or a column's number.
LEAF, GIVEN, COLUMN, ROWS, EMPTY = "<leaf>", "<given>", "<column>", "<rows>", "<empty>"
DIRECT = "<direct>"  # names a batch that is read from its column at each use


class Column(NamedTuple):
    """How the array that a batch is taken from lies in memory."""

    dtype: np.dtype[Any]
    strides: tuple[int, ...]  # in elements


class Lowered(NamedTuple):
    graph: Graph
    outputs: list[Expression]  # the program's, and then any that only checks and increments need
    updates: dict[Expression, Expression]  # new contents -> leaf
    increments: dict[Expression, Expression]  # a scatter, of outputs alone -> the leaf to add it to


def lower(program: Program, columns: Sequence[Column], exact: bool) -> Lowered:
    """With `columns`, the arguments are some of their rows; otherwise they are given whole."""
    lowering = _Lowering(exact)
    graph, instructions = lowering.graph, program.instructions
    results = [*program.outputs, *program.assignments.values()]
    needed = set(program.needed(results))
    checks = [s for s, step in enumerate(instructions) if step.op is CHECK and s not in needed]
    nodes: dict[int, Expression] = {}
    for slot in program.needed([*results, *checks, *program.assignments]):
        step = instructions[slot]
        if not math.prod(step.shape):
            nodes[slot] = graph.node("input", EMPTY, (), step.shape, step.dtype)
        elif step.op is not None:
            nodes[slot] = lowering.operation(slot, step, [nodes[i] for i in step.inputs])
        elif columns and slot in program.arguments:
            number = program.arguments.index(slot)
            nodes[slot] = lowering.batch(step, number, columns[number])
        else:
            role = LEAF if slot in program.leaves else GIVEN
            nodes[slot] = graph.node("input", role, (), step.shape, step.dtype, slot)

    # Copies, so that each output is computed by the step and belongs to it alone.
    # An update may live in its leaf, where NumPy, which sees only the workspace, would miss it.
    updates: dict[Expression, Expression] = {}
    sparse: list[tuple[Expression, Expression]] = []
    handed_out = {x for node in graph.nodes if node.kind == "call" for x in node.inputs}
    for leaf, slot in program.assignments.items():
        if scatters := increments(graph, new := nodes[slot], nodes[leaf]):
            sparse += [(replace(scatter), nodes[leaf]) for scatter in scatters]
        elif new.size:
            own = new.kind in ("map", "reduce") and new not in updates and new not in handed_out
            updates[new if own else graph.copy(new, leaf)] = nodes[leaf]
    outputs = [nodes[slot] for slot in [*program.outputs, *checks]]
    outputs = [graph.copy(x, "output") if x.size else x for x in outputs]
    outputs += [x.inputs[0] if x.kind == "view" else x for s, _ in sparse for x in s.inputs]
    return Lowered(graph, outputs, updates, dict(sparse))


class _Lowering:
    def __init__(self, exact: bool) -> None:
        self.graph = Graph()
        self._language = GraphLanguage(self.graph, exact)

    def batch(self, argument: Instruction, number: int, column: Column) -> Expression:
        graph, shape = self.graph, argument.shape
        source = graph.node("input", COLUMN, (), (0, *shape[1:]), column.dtype, number)
        rows = graph.arranged(graph.node("input", ROWS, (), shape[:1], INT, 0), [0], shape)
        rest = identity(shape[1:], 1)
        direct = _read_in_place(argument, column)
        picked = graph.node("gather", DIRECT * direct, [source, rows], shape, column.dtype, rest)
        return graph.cast(picked, argument.dtype)

    def operation(self, slot: int, step: Instruction, inputs: list[Expression]) -> Expression:
        graph, op = self.graph, step.op
        assert op is not None
        if op.family != "opaque" and all(node.size for node in inputs):
            try:
                node = getattr(self, f"_{op.family}")(step.shape, op, *inputs, **step.params)
                return graph.cast(node, step.dtype)
            except UnsupportedError:
                pass
        # NumPy is handed views of the workspace, which the leaves lie outside of.
        stored = [graph.copy(x) if x.name == LEAF else graph.stored(x) for x in inputs]
        return graph.node("call", "", stored, step.shape, step.dtype, slot)

    def _elementwise(self, shape: Shape, op: Op, /, *inputs: Expression, **params: Any) -> Any:
        if op is CHECK:
            return self.graph.map("check", inputs, inputs[0].dtype)
        return self.graph.broadcast(spelled_out(op, self._language, inputs, params), shape)

    _reduction = _elementwise

    def _reshape(self, shape: Shape, op: Op, x: Expression, /, **params: Any) -> Expression:
        return self.graph.reshape(x, shape)

    def _view(self, shape: Shape, op: Op, x: Expression, /, **params: Any) -> Expression:
        return self.graph.view(x, shape, view_index(op, x.shape, params))

    def _unview(self, shape: Shape, op: Op, x: Expression, /, **params: Any) -> Expression:
        index = view_index(op.view, shape, viewed(params))
        return self.graph.node("place", "add", [x], shape, x.dtype, (index,))

    def _join(self, shape: Shape, op: Op, /, *parts: Expression, axis: int) -> Expression:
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

    def _gather(self, shape: Shape, op: Op, x: Expression, /, *indices: Expression) -> Expression:
        checked, rest = self._indexing(x.shape, shape, indices)
        return self.graph.node("gather", "", [self.graph.stored(x), *checked], shape, x.dtype, rest)

    def _scatter(self, whole: Shape, op: Op, x: Expression, /, *indices: Any, shape: Shape) -> Any:
        checked, rest = self._indexing(whole, x.shape, indices)
        return self.graph.node("scatter", "add", [x, *checked], whole, x.dtype, rest)

    def _indexing(
        self, whole: Shape, picked: Shape, indices: Sequence[Expression]
    ) -> tuple[list[Expression], Index]:
        """Indices that are safe for the first axes of `whole`, and the Index of the rest."""
        rest = whole[len(indices) :]
        leading = len(picked) - len(rest)
        checked = []
        for node, size in zip(indices, whole, strict=False):
            index: Any = Symbol(self._language, node)
            index = np.where(index < 0, index + size, index)
            inside = (index >= 0) & (index < size)
            safe: Any = np.where(inside, index, 0)  # a step runs on for a while after a failure
            node = self.graph.map("check", [safe.expression, inside.expression], INT)
            axes = range(leading - len(node.shape), leading)
            checked.append(self.graph.arranged(node, axes, picked))
        return checked, identity(rest, leading)

    def _product(self, shape: Shape, op: Op, a: Expression, b: Expression, /, **params: Any) -> Any:
        """The sum of the products of two views, over the axes that the signature sums."""
        graph, dtype = self.graph, np.result_type(a.dtype, b.dtype)
        if dtype.kind == "b":
            raise UnsupportedError(op.name)
        axes = signature(op, [a.shape, b.shape], params)
        assert axes is not None
        sizes = dict(zip(axes.inputs[0] + axes.inputs[1], a.shape + b.shape, strict=True))
        space = shape + tuple(
            sizes[label] for label in range(len(shape), len(sizes.keys() - {None}))
        )
        pairs = zip((a, b), axes.inputs, strict=True)
        factors = [graph.arranged(graph.cast(x, dtype), labels, space) for x, labels in pairs]
        products = graph.map("multiply", factors, dtype)
        return graph.reduce("add", products, range(len(shape), len(space)))


def _read_in_place(batch: Instruction, column: Column) -> bool:
    """Whether to read a batch from the data at each use, and not copy it first.

    A copy is aligned and can be transposed. But a copy of many long rows would have to travel
    between cores, and for one short row the copying takes as long as the work.
    """
    if len(batch.shape) != 2 or (column.strides[1], column.dtype) != (1, batch.dtype):
        return False
    rows, length = batch.shape
    return (rows >= 4 and length >= 128) or (rows == 1 and length <= 32)
