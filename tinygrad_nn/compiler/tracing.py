"""Traces a step for the compiler, with the gradients that it finds and leaves in `.grad`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..engine.context import observing
from ..engine.program import Program, Tracer
from ..engine.snapshot import Snapshot
from ..engine.storage import overwrite, peek
from ..engine.value import Value, as_value

LONGEST_STEP = 50_000  # instructions
MOST_BRANCHES = 8  # ways through one step that are compiled
_COMPARED = 1 << 16  # elements of each array, between a rehearsal and its trace


class Gradient(NamedTuple):
    """What a step does with the gradient of an older Value, which it keeps in `leaf`."""

    value: Value
    leaf: Value
    before: bool | None  # whether there was one; None if the step replaces it unread
    after: bool


class StepTracer(Tracer):
    def __init__(self, arguments: Sequence[Value], gradient_leaf: Callable[[Value], Value]) -> None:
        super().__init__(arguments, lean=True)
        self.arguments, self._gradient_leaf = arguments, gradient_leaf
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
    """Run a rehearsed step again under `tracer`, and say what stops it from being compiled.

    Either way the leaves end as the rehearsal left them.
    """
    after = Snapshot(before.arrays)
    after.gradients = {value: peek(value._grad) for value in before.gradients}
    try:
        before.restore()
        with observing(after, tracer):
            outputs = step()
            tracer.finish(outputs)
        rehearsed = [*expected, *after.arrays.values(), *after.gradients.values()]
        traced = [*outputs, *after.arrays, *(value._grad for value in after.gradients)]
        if not tracer.escape and not all(map(_agree, traced, rehearsed)):
            return "two runs of the step from the same state gave different numbers"
    except Exception as error:
        return tracer.escape or f"the step cannot be traced: {type(error).__name__}: {error}"
    finally:
        after.restore()
    return tracer.escape


def _agree(traced: Any, rehearsed: Any) -> bool:
    if traced is None or rehearsed is None:
        return traced is rehearsed
    a, b = (np.ravel(peek(x))[:_COMPARED] for x in (traced, rehearsed))
    rounding = np.finfo(b.dtype).eps ** 0.5 if b.dtype.kind == "f" else 0
    scale = np.abs(b[np.isfinite(b)].astype(float)).max(initial=0)
    return a.shape == b.shape and np.allclose(a, b, 0, rounding * scale + 1e-30, equal_nan=True)
