"""Traces a step for the compiler, with the gradients that it finds and leaves in `.grad`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..engine.arrays import Array
from ..engine.context import observing
from ..engine.program import Program, Tracer
from ..engine.snapshot import Snapshot
from ..engine.storage import overwrite, peek
from ..engine.value import Value, as_value

LONGEST_STEP = 50_000  # instructions
MOST_BRANCHES = 8  # ways through one step that are compiled
_COMPARED = 1 << 12  # elements of each array, between a rehearsal and its trace


class Gradient(NamedTuple):
    """What a step does with the gradient of an older Value, which it keeps in `leaf`."""

    value: Value
    leaf: Value
    before: bool | None  # whether there was one; None if the step replaces it unread
    after: bool


class StepTracer(Tracer):
    def __init__(self, arguments: Sequence[Value], gradient_leaf: Callable[[Value], Value]) -> None:
        super().__init__(arguments, lean=True)
        self._gradient_leaf = gradient_leaf
        self.branches: list[str] = []
        self._found: dict[Value, Gradient] = {}
        self.gradients: list[Gradient] = []

    def using_grad(self, value: Value, *, reads: bool) -> None:
        if value.serial < self._start and value not in self._found:
            leaf, before = self._gradient_leaf(value), value._grad is not None if reads else None
            self._found[value] = Gradient(value, leaf, before, False)
            if before:
                overwrite(leaf, peek(value._grad))
                value._grad = leaf
            self.add_leaf(leaf)

    def finish(self, outputs: Iterable[Value]) -> Program:
        for value, leaf, before, _ in self._found.values():
            if value._grad is not None and value._grad is not leaf:
                self.assigning(leaf, as_value(value._grad))
            self.gradients.append(Gradient(value, leaf, before, value._grad is not None))
        if len(self.program.instructions) > LONGEST_STEP:
            self.escape = self.escape or f"the step has more than {LONGEST_STEP:,} operations"
        return super().finish(outputs)


def rehearse(step: Callable[[], Any]) -> tuple[Any, Snapshot]:
    """Run a step as it is. Gives its result, and a snapshot that takes it back."""
    before = Snapshot()
    try:
        with observing(before):
            return step(), before
    except BaseException:
        before.restore()
        raise


def trace(
    tracer: StepTracer, step: Callable[[], list[Any]], expected: list[Any], before: Snapshot
) -> str | None:
    """Take back a rehearsed step, and run it under `tracer`. Say what stops it from being compiled.

    The leaves end as they were `before` the rehearsal, which gave the outputs `expected`.
    """
    leaves, gradients = list(before.arrays), list(before.gradients)

    def outcome(outputs: list[Any]) -> list[Any]:
        found = [*outputs, *leaves, *(value._grad for value in gradients)]
        return [None if x is None else np.asarray(peek(x)).flat[:_COMPARED] for x in found]

    try:
        rehearsed = outcome(expected)
        before.restore()
        with observing(before, tracer):
            tracer.finish(outputs := step())
        if not tracer.escape and not all(map(_agree, outcome(outputs), rehearsed)):
            return "two runs of the step from the same state gave different numbers"
    except Exception as error:
        return tracer.escape or f"the step cannot be traced: {type(error).__name__}: {error}"
    finally:
        before.restore()
    return tracer.escape


def _agree(a: Array | None, b: Array | None) -> bool:
    if a is None or b is None or a.shape != b.shape:
        return a is b
    rounding = np.finfo(b.dtype).eps ** 0.5 if b.dtype.kind == "f" else 0
    scale = np.abs(b[np.isfinite(b)].astype(float)).max(initial=0)
    return np.allclose(a, b, 0, rounding * scale + 1e-30, equal_nan=True)
