"""Element-wise operations in ONNX. Most need no entry: their NumPy forward runs on `Formula`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ...engine.arrays import BOOL, FLOAT32, INT, held_type
from .graph import Graph, Tensor
from .record import ExportError

_KINDS = {
    **{name: name.title() for name in ("exp", "log", "sqrt", "sin", "cos", "tanh", "sign")},
    **{"floor": "Floor", "ceil": "Ceil", "rint": "Round"},
    **{"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "power": "Pow"},
    **{"negative": "Neg", "absolute": "Abs", "maximum": "Max", "minimum": "Min"},
    **{"less": "Less", "less_equal": "LessOrEqual", "equal": "Equal"},
    **{"greater": "Greater", "greater_equal": "GreaterOrEqual"},
}
_LOGIC = {"bitwise_and": "And", "bitwise_or": "Or", "bitwise_xor": "Xor", "invert": "Not"}
_FLOAT32_KINDS = {"tan": "Tan", "arctan": "Atan", "sinh": "Sinh", "cosh": "Cosh"}


def _log1p(x: Any) -> Any:
    rounded = 1 + x
    lost = (x - (rounded - 1)) / rounded
    return np.log(rounded) + np.where(np.abs(lost) < np.inf, lost, 0)


def _arctan(x: Any) -> Any:
    """The float32 angle, plus the tangent of what it misses."""
    x = np.where(np.abs(x) > 1e30, np.sign(x) * 1e30, x)
    angle = np.arctan(x.astype(FLOAT32)).astype(x.dtype)
    sin, cos = np.sin(angle), np.cos(angle)
    return angle + (x * cos - sin) / (cos + x * sin)


# What ONNX lacks, and what onnxruntime lacks in float64.
_FORMULAS: dict[str, Callable[..., Any]] = {
    "not_equal": lambda a, b: ~(a == b),
    "trunc": lambda x: np.where(x < 0, np.ceil(x), np.floor(x)),
    "square": lambda x: x * x,
    "expm1": lambda x: np.tanh(x / 2) * (np.exp(x) + 1),
    "log1p": _log1p,
    "tan": lambda x: np.sin(x) / np.cos(x),
    "arctan": _arctan,
    "sinh": lambda x: np.tanh(x) * np.cosh(x),
    "cosh": lambda x: (np.exp(x) + np.exp(-x)) / 2,
}


class Formula(NDArrayOperatorsMixin):
    """Stands in for an array in a NumPy expression, and adds a node for each function it meets."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.dtype = tensor, tensor.dtype

    def astype(self, dtype: Any) -> Formula:
        return Formula(self.tensor.astype(dtype))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        name, graph = ufunc.__name__, self.tensor.graph
        given = [getattr(operand, "dtype", type(operand)) for operand in operands]
        *types, out = map(held_type, ufunc.resolve_dtypes((*given, None)))
        if name in _LOGIC:
            kind = _LOGIC[name] if out == BOOL else "Bitwise" + _LOGIC[name]
            return Formula(graph.node(kind, *_tensors(graph, operands, out)))
        tensors = _tensors(graph, operands, numeric(types[0]))
        kinds = _KINDS | _FLOAT32_KINDS if out == FLOAT32 else _KINDS
        if name in kinds:
            compares = name.startswith(("less", "greater", "equal"))
            result = graph.node(kinds[name], *tensors, dtype=BOOL if compares else None)
            return Formula(result.astype(out))
        if name in _FORMULAS:
            return _FORMULAS[name](*map(Formula, tensors))
        raise ExportError(f"ONNX has no counterpart of np.{name}")

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is not np.where:
            raise ExportError(f"ONNX has no counterpart of np.{function.__name__}")
        graph, (condition, *branches) = self.tensor.graph, args
        out = np.result_type(*(getattr(branch, "dtype", branch) for branch in branches))
        tensors = _tensors(graph, [condition], BOOL) + _tensors(graph, branches, numeric(out))
        return Formula(graph.node("Where", *tensors, dtype=numeric(out)).astype(out))


def numeric(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """ONNX does no arithmetic on booleans."""
    return INT if dtype == BOOL else dtype


def _tensors(graph: Graph, operands: Any, dtype: np.dtype[Any]) -> list[Tensor]:
    return [
        x.tensor.astype(dtype) if isinstance(x, Formula) else graph.constant(np.array(x, dtype))
        for x in operands
    ]
