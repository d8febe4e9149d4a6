"""A model's forward pass as a list of steps, at one batch size."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...engine.arrays import Array
from ...engine.callers import user_line
from ...engine.context import Observer, observing
from ...engine.op import Op
from ...engine.random import UNIFORM
from ...engine.storage import peek
from ...engine.value import Value, as_value
from ...nn.module import Module


class ExportError(ValueError):
    """The model does something that an ONNX graph cannot."""


@dataclass
class Step:
    """An operation on earlier steps, a constant (with `array`), or else an input."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    op: Op | None = None
    inputs: tuple[int, ...] = ()
    params: dict[str, Any] = field(default_factory=dict)
    array: Array | None = None
    name: str | None = None
    line: str = ""  # the user's line that made it, or first used it


class Recording(Observer):
    """Runs `model` in eval mode. Operations that are not `exportable` may only act on constants."""

    traces = True  # so that a derivative taken inside `forward` is recorded too

    def __init__(
        self, model: Module, inputs: Sequence[Value], exportable: Callable[[Op], bool]
    ) -> None:
        self._exportable = exportable
        self._paths = {leaf: path for path, leaf in model.named_leaves()}
        self._places = {value: place for place, value in enumerate(inputs)}
        self._followed = set(inputs)
        self.steps = [Step(value.shape, value.dtype) for value in inputs]
        dtype = model._float_type()
        with observing(self, recording=False, evaluating=True), np.errstate(all="ignore"):
            result = model(*(v.astype(dtype) if v.dtype.kind == "f" else v for v in inputs))
            results = map(as_value, result if isinstance(result, tuple | list) else [result])
            self.outputs = [self._place(value, peek(value), "the result") for value in results]

    def _place(self, value: Value, array: Any, line: str) -> int:
        if value not in self._places:
            self._places[value] = len(self.steps)
            name = self._paths.get(value)
            self.steps.append(Step(value.shape, value.dtype, array=array, name=name, line=line))
        return self._places[value]

    def follows(self, value: Value) -> bool:
        return value in self._followed

    def computed(
        self,
        result: Value,
        op: Op,
        inputs: Sequence[Value],
        arrays: Sequence[Any],
        params: dict[str, Any],
    ) -> None:
        line = user_line()
        if op is UNIFORM:
            raise ExportError(f"the model draws random numbers in eval mode, at {line}")
        if not self._followed.isdisjoint(inputs):
            self._followed.add(result)
        if self._exportable(op):
            places = tuple(self._place(v, a, line) for v, a in zip(inputs, arrays, strict=True))
            self._places[result] = len(self.steps)
            self.steps.append(Step(result.shape, result.dtype, op, places, params, line=line))
        elif self.follows(result):
            raise ExportError(f"ONNX has no counterpart of the operation {op.name!r}, at {line}")

    def assigning(self, leaf: Value, source: Value) -> None:
        name = self._paths.get(leaf, "a Value")
        raise ExportError(f"the model assigns to {name} in eval mode, at {user_line()}")

    def exposed(self, value: Value, how: str) -> None:
        if self.follows(value):
            raise ExportError(
                f"Python reads numbers that depend on the input, through {how}, and the export "
                f"would freeze them; use Value operations such as tg.where, at {user_line()}"
            )
