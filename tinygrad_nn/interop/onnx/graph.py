"""An ONNX graph under construction, whose constants may follow the batch size."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ...engine.arrays import INT, Array
from .record import ExportError

# The model is recorded at each. The first two give a line, and the last tests it.
BATCH_SIZES = (5, 6, 19)


@dataclass(frozen=True, eq=False)
class Tensor:
    graph: Graph
    name: str
    dtype: np.dtype[Any]

    def astype(self, dtype: Any) -> Tensor:
        if (dtype := np.dtype(dtype)) == self.dtype:
            return self
        return self.graph.node("Cast", self, dtype=dtype, to=helper.np_dtype_to_tensor_dtype(dtype))


class Graph:
    def __init__(self, inputs: Sequence[tuple[str, np.dtype[Any]]]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.arrays: dict[str, Array] = {}
        self._numbers: dict[tuple[Any, ...], Tensor] = {}
        self.inputs = [Tensor(self, name, dtype) for name, dtype in inputs]
        self._rows = self.node("Gather", self.node("Shape", self.inputs[0], dtype=INT), 0)

    def node(self, kind: str, *inputs: Any, dtype: Any = None, **attributes: Any) -> Tensor:
        """Plain inputs are integers. The result has the first input's type, unless told."""
        tensors = [x if isinstance(x, Tensor) else self.constant(np.array(x, INT)) for x in inputs]
        name = f"{kind}:{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, [t.name for t in tensors], [name], **attributes))
        return Tensor(self, name, tensors[0].dtype if dtype is None else np.dtype(dtype))

    def constant(self, array: Any, name: str | None = None) -> Tensor:
        array = np.asarray(array)
        shared = name is None and array.size <= 8
        if shared and (key := (array.dtype, array.shape, array.tobytes())) in self._numbers:
            return self._numbers[key]
        tensor = Tensor(self, name or f"constant:{len(self.arrays)}", array.dtype)
        self.arrays[tensor.name] = array
        if shared:
            self._numbers[key] = tensor
        return tensor

    def ints(self, each: Sequence[Any]) -> Tensor:
        return self.by_batch([np.array(numbers, INT) for numbers in each])

    def by_batch(self, arrays: Sequence[Any], name: str | None = None) -> Tensor:
        """The tensor that is `arrays[i]` at `BATCH_SIZES[i]`, by a rule that holds at any size."""
        arrays = [np.asarray(array) for array in arrays]
        first = arrays[0]
        if all(_same(first, array) for array in arrays):
            return self.constant(first, name)
        if len({array.shape for array in arrays}) == 1:
            return self._linear(arrays)
        if len({array.ndim for array in arrays}) > 1:
            raise _tied("a shape's number of axes")

        # An axis that grows with the batch must repeat one entry, or count up as np.arange does.
        axis = next(i for i in range(first.ndim) if len({a.shape[i] for a in arrays}) > 1)
        heads = [array[(slice(None),) * axis + (slice(1),)] for array in arrays]
        trailing = (1,) * (first.ndim - axis - 1)
        sizes = [(array.shape[axis], *trailing) for array in arrays]
        if all(_same(a, np.broadcast_to(h, a.shape)) for a, h in zip(arrays, heads, strict=True)):
            return self.node("Expand", self.by_batch(heads), self.ints(sizes))
        ramps = [np.arange(size[0]).reshape(size) for size in sizes]
        if all(_same(a, h + ramp) for a, h, ramp in zip(arrays, heads, ramps, strict=True)):
            return self.node("Add", self.by_batch(heads), self.numbering(sizes).astype(first.dtype))
        raise _tied("an array")

    def numbering(self, shapes: Sequence[tuple[int, ...]]) -> Tensor:
        """0, 1, 2, … in the given shape."""
        shape = self.ints(shapes)
        size = self.node("ReduceProd", shape, keepdims=0)
        return self.node("Reshape", self.node("Range", 0, size, 1), shape, allowzero=1)

    def _linear(self, arrays: Sequence[Array]) -> Tensor:
        if arrays[0].dtype.kind == "b":
            raise _tied("a truth value")
        with np.errstate(all="ignore"):
            slope = arrays[1] - arrays[0]
            offset = arrays[0] - slope * BATCH_SIZES[0]
            lined_up = [offset + slope * rows for rows in BATCH_SIZES]
        if not all(map(_same, arrays, lined_up)):
            raise _tied("a number")
        grown = self.node("Mul", self._rows.astype(slope.dtype), self.constant(slope))
        return self.node("Add", grown, self.constant(offset))

    def needed_for(self, outputs: Sequence[str]) -> tuple[list[Any], list[Any]]:
        """The nodes and the initializers that `outputs` depend on."""
        needed, nodes = set(outputs), []
        for node in reversed(self.nodes):
            if node.output[0] in needed:
                needed.update(node.input)
                nodes.append(node)
        arrays = [
            numpy_helper.from_array(a, key) for key, a in self.arrays.items() if key in needed
        ]
        return nodes[::-1], arrays


def _same(a: Any, b: Any) -> bool:
    return a is b or np.array_equal(a, b, equal_nan=True)


def _tied(what: str) -> ExportError:
    return ExportError(
        f"{what} changes from one call to the next, and not in proportion to the batch size, so "
        "the batch dimension cannot be left free"
    )
