"""Keeps compiled steps true to the Python that they came from."""

from __future__ import annotations

import math
import time
from collections.abc import Collection

from ..compiler.batches import Batches
from ..compiler.machine import Machine, Routine
from ..compiler.team import Crew
from ..compiler.trace import Trace
from ..engine.value import Value
from .task import Task

# Seconds between returns to Python, for Ctrl-C and the progress bar. A large model, whose weights
# take a while to copy out, gets longer.
_SLICE, _LONGEST_SLICE, _TRIAL = 0.05, 0.2, 0.004
_SMALL_SHARE = 0.05  # of an epoch's rows
_CHECKING = 0.01  # the most of the time that spot checks may take
_WORTH_A_TEAM = 4e6  # cycles in one call; starting a thread takes about a tenth of this


class NativeTask:
    """The routines of one task, by batch size, and how far each can be trusted.

    A routine is trusted once two traces in a row agree, until user code runs or a spot check falls
    due. Until then it is good for the one step that was just traced.
    """

    def __init__(self, task: Task, machine: Machine, finite: Collection[Value]) -> None:
        self._task, self._machine, self._finite = task, machine, finite
        self._routines: dict[int, Routine] = {}
        self._trusted: set[int] = set()
        self._proven = False
        self._user_code_ran: set[int] = set()
        self._crew: Crew | None = None
        self._seconds_a_step, self._slice = math.inf, _SLICE
        self._check_every, self._check_due = 0.1, math.inf

    def distrust(self) -> None:
        self._trusted.clear()
        self._user_code_ran = set(self._routines)

    def trusted_steps(self, step: int, most: int) -> int:
        """How many steps from `step` can run with no new trace."""
        task, now = self._task, time.monotonic()
        if now > self._check_due:
            self._trusted.discard(task.batch_size)
            self._check_every, self._check_due = min(2 * self._check_every, 2.0), math.inf
        whole, last = divmod(len(task.rows), task.batch_size)
        step %= task.steps
        if task.batch_size not in self._trusted:
            return int(step == whole and last in self._trusted)
        return most if not last or last in self._trusted else min(most, whole - step)

    def accept(self, trace: Trace, size: int, seconds: float) -> str | None:
        """Take a trace of a batch of `size` rows, which took `seconds`, or say what is wrong."""
        routine = self._routines.get(size)
        if routine is not None:
            difference = routine.trace.difference(trace)
            if size not in self._user_code_ran and difference is not None:
                return difference
            self._proven = difference is None and (self._proven or size not in self._user_code_ran)
        if routine is not None and routine.fits(trace):
            routine.retraced(trace)
            if size in self._user_code_ran:
                routine.reread_data()
        else:
            columns = () if self._task.has_fixed_batch else self._task.columns
            seldom = size < self._task.batch_size and size < _SMALL_SHARE * len(self._task.rows)
            self._routines[size] = Routine(self._machine, trace, columns, seldom)
        self._user_code_ran.discard(size)
        if self._proven:
            self._trusted.add(size)
            self._check_due = time.monotonic() + max(self._check_every, seconds / _CHECKING)
        return None

    def run(self, batches: Batches, first: int, most: int) -> tuple[int, int]:
        """Run for one slice of time; return the steps tried, and those taken (0 on failure)."""
        task, threads, seconds = self._task, 1, self._slice
        whole, last = divmod(len(task.rows), task.batch_size)
        step = first % task.steps
        leading = task.batch_size if step < whole or most > 1 else last
        if self._routines[leading].program.shared_cycles * most > _WORTH_A_TEAM:
            self._crew = crew = self._crew or Crew()
            threads, is_trial = crew.choose()
            seconds = _TRIAL if is_trial else seconds
        else:
            crew = None
        count = max(1, min(most, int(seconds / self._seconds_a_step)))
        sizes = [task.batch_size] if step < whole or count > 1 else []
        if last and step + count > whole:
            sizes.append(last)

        started, machine = time.perf_counter(), self._machine
        routines = [self._routines[size] for size in sizes]
        taken = machine.run(routines, batches, first, count, self._finite, threads)
        if taken and (step < whole or taken > 1):  # a short batch says nothing of the pace
            self._seconds_a_step = machine.seconds / taken
            overhead = time.perf_counter() - started - machine.seconds
            self._slice = min(max(_SLICE, 50 * overhead), _LONGEST_SLICE)
            if crew is not None:
                crew.measured(threads, machine.seconds, taken)
        return count, taken
