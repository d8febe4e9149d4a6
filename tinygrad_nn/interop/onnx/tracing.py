"""A model's forward pass as a program, at each of several batch sizes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...engine.arrays import Array, held_type
from ...engine.callers import user_line
from ...engine.context import observing
from ...engine.op import Op
from ...engine.program import Instruction, Tracer
from ...engine.random import UNIFORM
from ...engine.value import Value, as_value, constant
from ...nn.module import Module
from .builder import ExportError

_SIZES = (5, 6, 19)  # the first two give a line, and the last tests it


class Trace(Tracer):
    """Runs `model` in eval mode. What it computes from weights alone may be any Python at all."""

    def __init__(self, model: Module, batch: Sequence[Value]) -> None:
        super().__init__(batch)
        self._followed, dtype = {value.serial for value in batch}, model._float_type()
        with observing(self, recording=False, evaluating=True):
            result = model(*(x.astype(dtype) if x.dtype.kind == "f" else x for x in batch))
            self.finish(map(as_value, result if isinstance(result, tuple | list) else [result]))

    def follows(self, value: Value) -> bool:
        return value.serial in self._followed

    def computed(self, result: Value, op: Op, inputs: Sequence[Value], *rest: Any) -> None:
        if op is UNIFORM:
            raise ExportError(f"the model draws random numbers in eval mode, at {user_line()}")
        if any(map(self.follows, inputs)):
            self._followed.add(result.serial)
        if op.family != "opaque":
            super().computed(result, op, inputs, *rest)
        elif self.follows(result):
            raise ExportError(f"ONNX has no counterpart of the operation '{op}', at {user_line()}")

    def assigning(self, leaf: Value, source: Value) -> None:
        raise ExportError(f"the model assigns to a Value in eval mode, at {user_line()}")

    def exposed(self, value: Value, how: str) -> None:
        if self.follows(value):
            raise ExportError(
                f"Python reads numbers that depend on the input, through {how}, and the export "
                f"would freeze them; use Value operations such as tg.where, at {user_line()}"
            )


def traces_of(model: Module, example: Sequence[Array]) -> dict[int, Trace]:
    """By batch size. They differ in nothing but shapes, slices and constants."""

    def trace(rows: int) -> Trace:
        batch = [a[np.arange(rows) % len(a)].astype(held_type(a.dtype)) for a in example]
        try:
            return Trace(model, list(map(constant, batch)))
        except ExportError:
            raise
        except (ValueError, IndexError) as error:
            raise ExportError(
                f"the first axis of example is the batch, and the model fails on a batch of {rows} "
                f"rows, with shapes {[a.shape for a in batch]}: {error}"
            ) from error

    trace(_SIZES[0])  # a first call may fill a cache
    traces = {rows: trace(rows) for rows in _SIZES}
    expected = _outline(traces[_SIZES[0]])
    for other in traces.values():
        if (found := _outline(other)) != expected:
            slot = next(i for i, (a, b) in enumerate(zip(found, expected, strict=False)) if a != b)
            raise ExportError(
                "the model runs other operations for another batch size, as a Python loop over the "
                "rows does, so the batch dimension cannot be left free, at "
                + other.lines[min(slot, len(found) - 2)]
            )
    return traces


def _outline(trace: Trace) -> list[Any]:
    """What must not depend on the batch size."""

    def outline(step: Instruction) -> Any:
        params = {**step.params, "shape": None, "key": list(map(type, step.params.get("key", ())))}
        return step.op, step.inputs, step.dtype, len(step.shape), params

    return [*map(outline, trace.program.instructions), trace.program.outputs]
