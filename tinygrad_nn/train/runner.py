"""Runs a step over batches, eagerly or in machine code, and only ever leaves whole steps behind."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np

from ..compiler.batches import Batches
from ..compiler.commit import commit
from ..engine.arrays import Array, all_finite
from ..engine.context import thread, using
from ..engine.value import Value, overwrite, peek
from .blas import one_blas_thread
from .history import DivergenceError
from .payoff import Payoff
from .task import Holdings, Task

if TYPE_CHECKING:
    from ..compiler.machine import Machine
    from ..compiler.trace import Trace
    from .native import NativeTask

_FEWEST_CHUNKS = 8  # for which a pass that is made once is worth a trace
_MOST_MISHAPS = 3  # steps that may fail in machine code alone, as on the brink of overflow
_THREADED_PRODUCTS = 1 << 21  # multiplications in a step that helper threads will share
_LONGEST_STEP = 50_000  # operations


class CompileError(RuntimeError):
    """`backend="native"` met a step that cannot be compiled."""


class Runner:
    """Runs the tasks of one job. The first task that it is given decides the backend.

    Python code runs once for each traced step. The step's numbers are then undone and computed
    natively, so that no result depends on when traces were taken.
    """

    def __init__(
        self,
        backend: str,
        survey: Callable[[], Holdings],
        *,
        steps: int,
        rechecked: bool = False,
        exact: bool = False,
    ) -> None:
        """`rechecked` if user code runs after each epoch. `exact` asks for NumPy's rounding."""
        if backend not in ("auto", "native", "eager"):
            raise ValueError(f'backend is "auto", "native" or "eager", not {backend!r}')
        self.backend, self.reason = "eager", "no step was taken"
        self._asked, self._exact = backend, exact
        self._survey, self._steps, self._rechecked = survey, steps, rechecked
        self._weights: dict[Value, None] = {}
        self._main: Task | None = None
        self._machine: Machine | None = None
        self._native: dict[Task, NativeTask] = {}
        self._eager: set[Task] = set()
        self._payoffs: dict[Task, Payoff] = {}  # of the tasks that compile only if it pays
        self._traced: set[tuple[Task, int]] = set()  # with each size of batch
        self._mishaps: Counter[Task] = Counter()
        self.distrust()

    def distrust(self) -> None:
        """User code has run, and may have changed what the steps do."""
        self.leaves, weights, self._user_code = self._survey()
        self._weights.clear()  # native tasks share it
        self._weights.update(dict.fromkeys(weights))
        for native in self._native.values():
            native.distrust()

    def mean(self, task: Task, epoch: int, *, once: bool = False) -> float:
        """The mean result of a task that changes nothing, over all its rows."""
        if once and (self._main is None or task.steps < _FEWEST_CHUNKS):
            self._eager.add(task)
        elif once:
            self._payoffs[task] = Payoff(task, task.steps)
        try:
            return float(self.run(task, task.rows[None], np.zeros(1), first_epoch=epoch)[0])
        except (ValueError, IndexError):
            if self._main is None or task.batch_size <= self._main.batch_size:
                raise
        # The model may be written for batches no larger than those that it trains on.
        self._native.pop(task, None)
        task.set_batch_size(self._main.batch_size)
        return self.mean(task, epoch, once=once)

    def run(
        self,
        task: Task,
        orders: Array,
        settings: Array,
        *,
        first_epoch: int = 0,
        stop_at: float = -math.inf,
        report: Callable[[int], None] | None = None,
    ) -> Array:
        """An epoch for each order of rows, or until one's mean loss is at most `stop_at`.

        A step that turns the task's dial ends the run with its epoch: later settings are stale.
        """
        if self._main is None and task not in self._eager:
            self._main = task
            if self._asked == "auto":
                self._payoffs[task] = Payoff(task, self._steps, self._rechecked)
            if (reason := self._reason_not_to_trace(task)) is not None:
                self._give_up(task, reason)
        totals = np.zeros(len(orders))
        batches = Batches(orders, task.batch_size, totals, settings, task.dial, stop_at)
        done, end, rows = 0, len(orders) * task.steps, len(task.rows)
        with np.errstate(all="ignore"):  # NaN and infinity are reported as divergence
            while done < end:
                done += self._advance(task, batches, done, end - done, first_epoch)
                if report is not None:
                    report(done)
                epochs, step = divmod(done, task.steps)
                if step == 0 and (
                    totals[epochs - 1] / rows <= stop_at or self._turned(task, settings[epochs - 1])
                ):
                    break
        if task.dial is not None and task not in self._eager:
            overwrite(task.dial, settings[epochs - 1])
        return totals[:epochs] / rows

    def _turned(self, task: Task, setting: float) -> bool:
        return task.dial is not None and task in self._eager and peek(task.dial) != setting

    def _advance(self, task: Task, batches: Batches, first: int, most: int, epoch: int) -> int:
        """Take at least one step, and return how many."""
        if task in self._eager or self._main in self._eager:
            self._step_eagerly(task, batches, first, epoch)
            if self._native:
                self.distrust()
            return 1
        native = self._native.get(task)
        count = 0 if native is None else native.trusted_steps(first, most)
        if count == 0:
            if not self._trace(task, batches, first, epoch):
                return 1
            native, count = self._native[task], 1
        assert native is not None
        while count:  # close in on a step that fails
            tried, taken = native.run(batches, first, count)
            if taken:
                return taken
            count = tried // 2
        self._step_eagerly(task, batches, first, epoch)  # raises the error, in NumPy's words
        self._mishaps[task] += 1
        if self._mishaps[task] > _MOST_MISHAPS:
            self._give_up(task, "steps failed in machine code but not in NumPy")
        return 1

    def _step_eagerly(
        self, task: Task, batches: Batches, number: int, first_epoch: int, trace: Any = None
    ) -> Any:
        """Take one step. With `trace`, a class, watch it with a new one and return that."""
        epoch, step = divmod(number, task.steps)
        rows = batches.orders[epoch, step * task.batch_size :][: task.batch_size]
        batch = task.batch(rows)
        if task.dial is not None and (step == 0 or task not in self._eager):
            overwrite(task.dial, batches.settings[epoch])
        before = list(map(peek, self.leaves))
        try:
            if trace is not None:
                trace = trace(batch, fixed_batch=task.has_fixed_batch)
                with using(observer=trace), self._sparing_the_cores(task):
                    result = task.step(*batch)
                trace.finish(result)
            elif self._native and task.steps < _FEWEST_CHUNKS:
                with self._sparing_the_cores(task):
                    result = task.step(*batch)
            else:
                result = task.step(*batch)
            loss = peek(result).item()
            if not math.isfinite(loss):
                raise _divergence(f"the {task.name} became {loss}", first_epoch + epoch)
            if task is self._main and not all(all_finite(peek(w)) for w in self._weights):
                raise _divergence("a weight became NaN or infinite", first_epoch + epoch)
        except BaseException:
            commit(list(zip(self.leaves, before, strict=True)))
            raise
        batches.totals[epoch] += loss * len(rows)
        return trace

    def _sparing_the_cores(self, task: Task) -> AbstractContextManager[None]:
        products = task.batch_size * sum(weight.size for weight in self._weights)
        return one_blas_thread() if products > _THREADED_PRODUCTS else nullcontext()

    def _trace(self, task: Task, batches: Batches, number: int, first_epoch: int) -> bool:
        """Take one step under watch. If it can be compiled, undo it, and return True."""
        from ..compiler.reach import Fingerprint
        from ..compiler.trace import Trace

        epoch, step = divmod(number, task.steps)
        size = min(task.batch_size, len(task.rows) - step * task.batch_size)
        is_first = (task, size) not in self._traced
        self._traced.add((task, size))
        started = time.monotonic()
        total, before = batches.totals[epoch], Fingerprint(self._user_code)
        trace: Trace = self._step_eagerly(task, batches, number, first_epoch, Trace)
        obstacle = trace.escape
        if obstacle is None and any(trace.leaves[i] is task.dial for i, _ in trace.updates):
            obstacle = "the step sets the learning rate"
        if obstacle is None and len(trace.entries) > _LONGEST_STEP:
            obstacle = f"the step has more than {_LONGEST_STEP:,} operations"
        if obstacle is None and (changed := before.change(Fingerprint(self._user_code))):
            obstacle = f"the step changes {changed}"
            if is_first:  # it may only have filled a cache; the next trace will tell
                self.reason = obstacle if self.backend == "eager" else self.reason
                self.distrust()
                return False
        if obstacle is None and task in self._payoffs:
            obstacle = self._payoffs[task].objection(
                trace, before, first_epoch * task.steps + number
            )
        if obstacle is None:
            obstacle = self._native_task(task).accept(trace, size, time.monotonic() - started)
        if obstacle is not None:
            self._give_up(task, obstacle)
            return False
        trace.undo()
        batches.totals[epoch] = total
        if task is self._main:
            self.backend, self.reason = "native", "the step was compiled"
        return True

    def _native_task(self, task: Task) -> NativeTask:
        from ..compiler.machine import Machine
        from .native import NativeTask

        self._machine = self._machine or Machine(self._exact)
        if task not in self._native:
            self._native[task] = NativeTask(task, self._machine, self._weights)
        return self._native[task]

    def _give_up(self, task: Task, reason: str) -> None:
        self._eager.add(task)
        self._native.pop(task, None)
        if task is self._main:
            if self._asked == "native":
                raise CompileError(f'backend="native" cannot run this step: {reason}')
            self.backend, self.reason = "eager", reason
            self._native.clear()
        elif self._main in self._payoffs:  # user code now runs unwatched between its epochs
            assert self._main is not None
            self._payoffs[self._main] = Payoff(self._main, self._steps, rechecked=True)
            self.distrust()

    def _reason_not_to_trace(self, task: Task) -> str | None:
        if self._asked == "eager":
            return 'backend="eager" was asked for'
        if thread.context.observer is not None:
            return "the step is being watched, as by detect_anomaly"
        return self._payoffs[task].objection_to_tracing() if task in self._payoffs else None


def _divergence(what: str, epoch: int) -> DivergenceError:
    return DivergenceError(
        f"training diverged in epoch {epoch}: {what}. The model keeps its last finite weights; "
        "try a lower learning rate or scaled inputs, or find the cause with tg.detect_anomaly()"
    )
