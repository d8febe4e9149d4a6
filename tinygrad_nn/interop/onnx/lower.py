"""Each built-in operation as ONNX nodes."""

from __future__ import annotations

import math
import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ...engine.arrays import FLOAT32, INT
from ...engine.op import BUILT_IN, Op
from .elementwise import Formula, numeric
from .graph import Graph, Tensor
from .record import Step

_END = 2**62  # of any axis


@dataclass
class Node:
    """One step, as each recording saw it. Only shapes and slices may differ among `steps`."""

    graph: Graph
    steps: Sequence[Step]
    inputs: list[Node]
    tensor: Any = None

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [step.shape for step in self.steps]

    @property
    def ndim(self) -> int:
        return len(self.steps[0].shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.steps[0].dtype

    def __getitem__(self, param: str) -> Any:
        return self.steps[0].params[param]

    def operands(self) -> list[Tensor]:
        """The inputs, in the type in which the result is computed."""
        return [source.tensor.astype(numeric(self.dtype)) for source in self.inputs]

    def indices(self) -> list[Tensor]:
        return [source.tensor for source in self.inputs[1:]]


def _formula(n: Node) -> Tensor:
    step = n.steps[0]
    assert step.op is not None
    result: Formula = step.op.forward(*(Formula(x.tensor) for x in n.inputs), **step.params)
    return result.tensor


def _direct(kind: str, n: Node, **attributes: Any) -> Tensor:
    return n.graph.node(kind, *n.operands(), **attributes)


def _check(n: Node) -> Tensor:
    """ONNX has no assertions, but its Gather refuses an index past the end."""
    x, holds = (source.tensor for source in n.inputs)
    zero = n.graph.constant(np.zeros(1, numeric(x.dtype)))
    zeros = n.graph.node("Gather", zero, n.graph.node("Not", holds).astype(INT))
    return n.graph.node("Add", x.astype(zero.dtype), zeros)


def _reduce(kind: str, n: Node) -> Tensor:
    (x,) = n.operands()
    if not n["axis"]:  # which ONNX would take to mean every axis
        return n.graph.node("Abs", x) if kind == "ReduceL2" else x
    return n.graph.node(kind, x, n["axis"], keepdims=int(n["keepdims"]))


def _max(n: Node) -> Tensor:
    windows = n.inputs[0]
    if _are_image_windows(windows) and n["axis"] == (4, 5) and not n["keepdims"]:
        return _slide("MaxPool", windows)
    return _reduce("ReduceMax", n)


def _softmax(kind: str, n: Node) -> Tensor:
    graph, (x,), axes = n.graph, n.operands(), n["axis"]
    if len(axes) == 1:
        return graph.node(kind, x, axis=axes[0])
    logs = graph.node("Sub", x, graph.node("ReduceLogSumExp", x, axes) if axes else x)
    return logs if kind == "LogSoftmax" else graph.node("Exp", logs)


def _position(kind: str, n: Node) -> Tensor:
    x = n.inputs[0].tensor.astype(numeric(n.inputs[0].dtype))
    return n.graph.node(kind, x, dtype=INT, axis=n["axis"][0], keepdims=int(n["keepdims"]))


def _reshaped(x: Tensor, shapes: Sequence[tuple[int, ...]]) -> Tensor:
    growing = [len(set(sizes)) > 1 for sizes in zip(*shapes, strict=True)]
    if sum(growing) == 1 and 0 not in shapes[0]:
        return x.graph.node("Reshape", x, np.where(growing, -1, shapes[0]))
    return x.graph.node("Reshape", x, x.graph.ints(shapes), allowzero=1)


def _stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    graph = parts[0].graph
    return graph.node("Concat", *(graph.node("Unsqueeze", x, [axis]) for x in parts), axis=axis)


def _written_out(key: tuple[Any, ...], ndim: int) -> list[Any]:
    """`key` with a full slice for each axis that its Ellipsis stands for."""
    at = key.index(...)
    hidden = ndim - sum(entry is not None for entry in key) + 1
    return [*key[:at], *[slice(None)] * hidden, *key[at + 1 :]]


def _bounds(entry: int | slice, size: int) -> tuple[int, int, int]:
    if not isinstance(entry, slice):
        return entry, entry + 1 or _END, 1
    step = entry.step or 1
    start, stop = (0, _END) if step > 0 else (-1, -_END)
    if step < 0 and (entry.start or 0) < -size:  # empty in NumPy, but not in ONNX
        return 0, 0, 1
    start = start if entry.start is None else entry.start
    stop = stop if entry.stop is None else entry.stop
    return min(max(start, -_END), _END), min(max(stop, -_END), _END), step


def _slice(n: Node, x: Tensor, shapes: Sequence[tuple[int, ...]]) -> Tensor:
    graph, ndim = n.graph, len(shapes[0])
    keys = [_written_out(_key(step), ndim) for step in n.steps]
    used = [[entry for entry in key if entry is not None] for key in keys]
    if axes := [i for i in range(ndim) if any(key[i] != slice(None) for key in used)]:
        bounds = np.array(
            [[_bounds(key[i], s[i]) for i in axes] for key, s in zip(used, shapes, strict=True)]
        )
        starts, stops, steps = (graph.ints(list(bounds[..., i])) for i in range(3))
        x = graph.node("Slice", x, starts, stops, axes, steps)
    if dropped := [i for i, entry in enumerate(used[0]) if not isinstance(entry, slice)]:
        x = graph.node("Squeeze", x, dropped)
    kept = [entry for entry in keys[0] if entry is None or isinstance(entry, slice)]
    if added := [i for i, entry in enumerate(kept) if entry is None]:
        x = graph.node("Unsqueeze", x, added)
    return x


def _key(step: Step) -> tuple[Any, ...]:
    key: tuple[Any, ...] = step.params["key"]
    return key if ... in key else (*key, ...)


def _windows(n: Node, x: Tensor, shapes: Sequence[tuple[int, ...]]) -> Tensor:
    graph, lead = n.graph, len(shapes[0]) - 2
    for i in (1, 0):
        size, stride = n["size"][i], n["stride"][i]
        corners = [np.arange(0, shape[lead + i] - size + 1, stride) for shape in shapes]
        places = graph.ints([corner[:, None] + np.arange(size) for corner in corners])
        x = graph.node("Gather", x, places, axis=lead + i)
    return graph.node("Transpose", x, perm=[*range(lead), lead, lead + 2, lead + 1, lead + 3])


def _gather(n: Node, x: Tensor, shapes: Sequence[tuple[int, ...]]) -> Tensor:
    graph, indices = n.graph, n.indices()
    if len(indices) == 1:
        return graph.node("Gather", x, indices[0])
    each = zip(*(source.shapes for source in n.inputs[1:]), strict=True)
    common = graph.ints([np.broadcast_shapes(*index_shapes) for index_shapes in each])
    spread = [graph.node("Expand", index, common) for index in indices]
    return graph.node("GatherND", x, _stack(spread, -1))


Pick = Callable[[Node, Tensor, Sequence[tuple[int, ...]]], Tensor]


def _picked(pick: Pick, n: Node) -> Tensor:
    return pick(n, n.inputs[0].tensor, n.inputs[0].shapes)


def _added_back(pick: Pick, n: Node) -> Tensor:
    """The adjoint of `pick`: picking from numbered places tells where each element belongs."""
    graph, x = n.graph, n.inputs[0].tensor.astype(numeric(n.dtype))
    places = pick(n, graph.numbering(n.shapes), n.shapes)
    x = graph.node("Expand", x, graph.node("Shape", places))
    zeros = graph.by_batch([np.zeros(math.prod(shape), x.dtype) for shape in n.shapes])
    flat = [graph.node("Reshape", tensor, [-1]) for tensor in (places, x)]
    return _reshaped(graph.node("ScatterElements", zeros, *flat, reduction="add"), n.shapes)


def _unslice(n: Node) -> Tensor:
    keys = [_written_out(_key(step), n.ndim) for step in n.steps]
    if not n.ndim or not all(isinstance(e, slice) and e.step in (None, 1) for e in keys[0]):
        return _added_back(_slice, n)
    widths = []
    for key, whole, part in zip(keys, n.shapes, n.inputs[0].shapes, strict=True):
        before = [entry.indices(size)[0] for entry, size in zip(key, whole, strict=True)]
        widths.append([*before, *(np.subtract(whole, part) - before)])
    return n.graph.node("Pad", n.inputs[0].tensor, n.graph.ints(widths))


def _are_image_windows(n: Node) -> bool:
    """Whether Conv and MaxPool can stand for these. onnxruntime has no float64 Conv."""
    return n.steps[0].op is BUILT_IN["windows"] and n.ndim == 6 and n.dtype == FLOAT32


def _slide(kind: str, windows: Node, *kernels: Tensor) -> Tensor:
    images, size, stride = windows.inputs[0].tensor, windows["size"], windows["stride"]
    return windows.graph.node(kind, images, *kernels, kernel_shape=size, strides=stride)


def _einsum(n: Node) -> Tensor:
    equation = "{},{}->{}".format(*n["subscripts"])
    if equation == "nchwij,ocij->nohw" and _are_image_windows(n.inputs[0]) and n.dtype == FLOAT32:
        return _slide("Conv", n.inputs[0], n.operands()[1])
    letters = dict(zip(sorted(set(equation) - set(",->")), string.ascii_letters, strict=False))
    return _direct("Einsum", n, equation=equation.translate(str.maketrans(letters)))


_LOWERINGS: dict[str, Callable[[Node], Tensor]] = {
    "sigmoid": partial(_direct, "Sigmoid"),
    "relu": partial(_direct, "Relu"),
    "check": _check,
    "sum": partial(_reduce, "ReduceSum"),
    "max": _max,
    "min": partial(_reduce, "ReduceMin"),
    "logsumexp": partial(_reduce, "ReduceLogSumExp"),
    "norm": partial(_reduce, "ReduceL2"),
    "softmax": partial(_softmax, "Softmax"),
    "log_softmax": partial(_softmax, "LogSoftmax"),
    "cumsum": lambda n: n.graph.node("CumSum", *n.operands(), n["axis"][0]),
    "argmax": partial(_position, "ArgMax"),
    "argmin": partial(_position, "ArgMin"),
    "reshape": lambda n: _reshaped(n.inputs[0].tensor, n.shapes),
    "transpose": lambda n: _direct("Transpose", n, perm=n["axes"]) if n.ndim else n.operands()[0],
    "broadcast_to": lambda n: n.graph.node("Expand", n.inputs[0].tensor, n.graph.ints(n.shapes)),
    "concatenate": lambda n: _direct("Concat", n, axis=n["axis"]),
    "stack": lambda n: _stack(n.operands(), n["axis"]),
    "slice": partial(_picked, _slice),
    "unslice": _unslice,
    "windows": partial(_picked, _windows),
    "overlap_add": partial(_added_back, _windows),
    "gather": partial(_picked, _gather),
    "scatter": partial(_added_back, _gather),
    "matmul": partial(_direct, "MatMul"),
    "einsum": _einsum,
}


def exportable(op: Op) -> bool:
    return BUILT_IN.get(op.name) is op and (op.family == "elementwise" or op.name in _LOWERINGS)


def lower(n: Node, op: Op) -> Tensor:
    return _LOWERINGS.get(op.name, _formula)(n).astype(n.dtype)
