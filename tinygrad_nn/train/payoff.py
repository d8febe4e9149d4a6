"""Whether machine code repays its price.

The answer comes from counts, never from the clock or the cache, so that a run repeats exactly.
The seconds here were measured on one machine; only their ratios matter.
"""

from __future__ import annotations

import math

from ..engine.program import Program
from .task import Task

_FEWEST_STEPS = 80  # for which a trace, at the price of a dozen small steps, is worth a look
_MANY_ELEMENTS = 1 << 22  # in a batch whose arithmetic dwarfs that price
_STAKE = 0.1  # of an eager run's time, that may go on a step that keeps changing

_TOO_SHORT = "the job is too short to repay compilation"


class Payoff:
    """Weighs `steps` of a task."""

    def __init__(self, task: Task, steps: int) -> None:
        self._task, self._steps = task, steps
        self._structures: set[int] = set()
        self._spent = 0.0

    def objection_to_tracing(self) -> str | None:
        elements = self._task.batch_size * sum(column[0].size for column in self._task.columns)
        return _TOO_SHORT if self._steps < _FEWEST_STEPS and elements < _MANY_ELEMENTS else None

    def objection(self, program: Program, done: int) -> str | None:
        """Why not to compile `program`, which was traced after `done` steps."""
        task, is_first = self._task, not self._structures
        sizes = [math.prod(step.shape) for step in program.instructions if step.op is not None]
        scalars = sizes.count(1)
        arrays = len(sizes) - scalars
        interpreting = 35e-6 + 1e-6 * arrays + 0.55e-6 * scalars
        step = interpreting + 0.45e-9 * sum(sizes)
        compiling = 1.1e-3 * arrays + 0.1e-3 * scalars
        short_batch = task.rows % task.batch_size > 0

        self._spent += 2 * step + 12 * interpreting  # on tracing
        if (structure := hash(program.structure())) not in self._structures:
            self._structures.add(structure)
            self._spent += compiling * (len(self._structures) > 1 + short_batch)
        if is_first:
            price = 0.05 + (1 + 0.6 * short_batch) * compiling
            return _TOO_SHORT if self._steps * step < price else None
        if self._spent > (done + task.steps + _STAKE * self._steps) * step:
            return "the step changes too often to repay compiling it again"
        return None
