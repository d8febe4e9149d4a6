"""Whether machine code repays its price.

The answer comes from counts, never from the clock or the cache, so that a run repeats exactly.
The seconds here were measured on one machine; only their ratios matter.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from .task import Task

if TYPE_CHECKING:
    from ..compiler.reach import Fingerprint
    from ..compiler.trace import Trace

_FEWEST_STEPS = 80  # for which a trace, at the price of a dozen small steps, is worth a look
_FEWEST_BETWEEN_CHECKS = 16
_MANY_ELEMENTS = 1 << 22  # in a batch whose arithmetic dwarfs that price
_STAKE = 0.1  # of an eager run's time, that may go on compiling a step that keeps changing

_TOO_SHORT = "the job is too short to repay compilation"
_TOO_OFTEN = "epochs are too short to repay tracing the step again after each callback or scoring"


class Payoff:
    """Weighs `steps` of a task. If `rechecked`, user code runs after each of its epochs."""

    def __init__(self, task: Task, steps: int, rechecked: bool = False) -> None:
        self._task, self._steps = task, steps
        self._checks = max(0, steps // task.steps - 1) if rechecked else 0
        self._structures: set[int] = set()
        self._compiling = 0.0

    def objection_to_tracing(self) -> str | None:
        task = self._task
        elements = task.batch_size * sum(column[0].size for column in task.columns)
        if self._steps < _FEWEST_STEPS and elements < _MANY_ELEMENTS:
            return _TOO_SHORT
        return _TOO_OFTEN if self._checks and task.steps < _FEWEST_BETWEEN_CHECKS else None

    def objection(self, trace: Trace, state: Fingerprint, done: int) -> str | None:
        """Why not to compile `trace`, which was taken after `done` steps."""
        if (structure := hash(trace.structure)) in self._structures:
            return None
        self._structures.add(structure)
        task = self._task
        sizes = [math.prod(trace.entries[number].shape) for number in trace.calls]
        scalars = sizes.count(1)
        arrays = len(sizes) - scalars
        interpreting = 35e-6 + 1e-6 * arrays + 0.55e-6 * scalars
        step = interpreting + 0.45e-9 * sum(sizes)
        compiling = 1.1e-3 * arrays + 0.1e-3 * scalars
        short_batch = len(task.rows) % task.batch_size > 0

        if len(self._structures) == 1:
            self._compiling = 0.05 + (1 + 0.6 * short_batch) * compiling
            if (saving := self._steps * step - self._compiling) < 0:
                return _TOO_SHORT
            tracing = step + 7 * interpreting + 2e-6 * state.objects + 2e-8 * state.elements
            # One trace for each size of batch, and one for scoring or for a number that changed.
            return _TOO_OFTEN if saving < self._checks * (2 + short_batch) * tracing else None
        if len(self._structures) > 1 + short_batch:
            self._compiling += compiling
            affordable = (done + task.steps + _STAKE * self._steps) * step
            if self._compiling > affordable:
                return "the step changes too often to repay compiling it again"
        return None
