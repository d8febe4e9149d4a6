"""Runs a step over batches, eagerly or in machine code, and only ever leaves whole steps behind."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..compiler.batches import Batches
from ..engine.arrays import Array, all_finite
from ..engine.context import thread, using
from ..engine.value import Value, overwrite, peek
from .history import DivergenceError
from .task import Task

if TYPE_CHECKING:
    from ..compiler.machine import Machine
    from ..compiler.trace import Trace
    from .native import NativeTask

_FEWEST_STEPS = 40  # for which a trace, at the price of a few steps, is worth a look
_FEWEST_CHUNKS = 8  # the same, in a pass that is made once
_MANY_ELEMENTS = 1 << 22  # in a batch whose arithmetic dwarfs that price
_FIXED_BATCH_BYTES = 1 << 22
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
        leaves: Callable[[], Sequence[Value]],
        *,
        weights: Sequence[Value],
        user_code: Sequence[Any],
        steps: int,
        steps_between_checks: int | None = None,
        exact: bool = False,
    ) -> None:
        """`leaves()` lists what a failed step must restore; `weights` must stay finite.

        `user_code` is what the steps call into. `exact` asks for NumPy's rounding, bit for bit.
        """
        if backend not in ("auto", "native", "eager"):
            raise ValueError(f'backend is "auto", "native" or "eager", not {backend!r}')
        self.backend, self.reason = "eager", "no step was taken"
        self._asked, self._exact = backend, exact
        self._find_leaves, self._leaves, self._weights = leaves, leaves(), dict.fromkeys(weights)
        self._user_code = [(_name(code), code) for code in user_code]
        self._steps, self._between_checks = steps, steps_between_checks or steps
        self._main: Task | None = None
        self._machine: Machine | None = None
        self._native: dict[Task, NativeTask] = {}
        self._eager: set[Task] = set()
        self._unweighed: dict[Task, int] = {}  # steps to set against the cost of compiling

    def distrust(self) -> None:
        """User code has run, and may have changed what the steps do."""
        self._leaves = self._find_leaves()
        for native in self._native.values():
            native.distrust()

    def mean(self, task: Task, epoch: int, *, once: bool = False) -> float:
        """The mean result of a task that changes nothing, over all its rows."""
        if once and (self._main is None or task.steps < _FEWEST_CHUNKS):
            self._eager.add(task)
        elif once:
            self._unweighed[task] = task.steps
        return float(self.run(task, task.rows[None], np.zeros(1), first_epoch=epoch)[0])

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
        """An epoch for each order of rows, or until one's mean loss is at most `stop_at`."""
        if self._main is None and task not in self._eager:
            self._main = task
            if self._asked == "auto":
                self._unweighed[task] = self._steps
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
                if done % task.steps == 0 and totals[done // task.steps - 1] / rows <= stop_at:
                    break
        epochs = done // task.steps
        if task.dial is not None:
            overwrite(task.dial, settings[epochs - 1])
        return totals[:epochs] / rows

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
        self._give_up(task, "a step failed in machine code but not in NumPy")
        return 1

    def _step_eagerly(
        self, task: Task, batches: Batches, number: int, first_epoch: int, trace: Any = None
    ) -> Any:
        """Take one step. With `trace`, a class, watch it with a new one and return that."""
        epoch, step = divmod(number, task.steps)
        rows = batches.orders[epoch, step * task.batch_size :][: task.batch_size]
        batch = task.batch(rows)
        if task.dial is not None:
            overwrite(task.dial, batches.settings[epoch])
        before = list(map(peek, self._leaves))
        try:
            if trace is None:
                result = task.step(*batch)
            else:
                with using(observer=(trace := trace(batch, fixed_batch=_has_fixed_batch(task)))):
                    result = task.step(*batch)
                trace.finish(result)
            loss = peek(result).item()
            if not math.isfinite(loss):
                raise _divergence(f"the {task.name} became {loss}", first_epoch + epoch)
            if task is self._main and not all(all_finite(peek(w)) for w in self._weights):
                raise _divergence("a weight became NaN or infinite", first_epoch + epoch)
        except BaseException:
            for leaf, array in zip(self._leaves, before, strict=True):
                overwrite(leaf, array)
            raise
        batches.totals[epoch] += loss * len(rows)
        return trace

    def _trace(self, task: Task, batches: Batches, number: int, first_epoch: int) -> bool:
        """Take one step under watch. If it can be compiled, undo it, and return True."""
        from ..compiler.reach import Fingerprint
        from ..compiler.trace import Trace

        epoch, step = divmod(number, task.steps)
        started = time.monotonic()
        total, before = batches.totals[epoch], Fingerprint(self._user_code)
        trace: Trace = self._step_eagerly(task, batches, number, first_epoch, Trace)
        obstacle = trace.escape
        if obstacle is None and (changed := before.change(Fingerprint(self._user_code))):
            obstacle = f"the step changes {changed}"
        if obstacle is None and len(trace.entries) > _LONGEST_STEP:
            obstacle = f"the step has more than {_LONGEST_STEP:,} operations"
        if obstacle is None and _is_too_short(task, trace, self._unweighed.pop(task, math.inf)):
            self._give_up(task, "the job is too short to repay compilation")
            return False
        if obstacle is None:
            size = min(task.batch_size, len(task.rows) - step * task.batch_size)
            seconds = time.monotonic() - started
            obstacle = self._native_task(task).accept(trace, size, _has_fixed_batch(task), seconds)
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

    def _reason_not_to_trace(self, task: Task) -> str | None:
        if self._asked == "eager":
            return 'backend="eager" was asked for'
        if thread.context.observer is not None:
            return "the step is being watched, as by detect_anomaly"
        elements = task.batch_size * sum(column[0].size for column in task.columns)
        if self._asked == "auto" and self._steps < _FEWEST_STEPS and elements < _MANY_ELEMENTS:
            return "the job is too short to repay compilation"
        if self._asked == "auto" and self._between_checks < min(self._steps, 16):
            return "epochs are too short to repay tracing the step again after each callback"
        return None


def _is_too_short(task: Task, trace: Trace, steps: float) -> bool:
    """From counts and never from the clock or the cache, so that a run repeats exactly.

    The seconds were measured on one machine; only their ratios matter.
    """
    sizes = [math.prod(trace.entries[number].shape) for number in trace.calls]
    scalars = sizes.count(1)
    arrays = len(sizes) - scalars
    eager_step = 35e-6 + 1e-6 * arrays + 0.55e-6 * scalars + 0.45e-9 * sum(sizes)
    routines = 1.6 if len(task.rows) % task.batch_size else 1
    compilation = 0.05 + routines * (1.1e-3 * arrays + 0.1e-3 * scalars)
    return steps * eager_step < compilation


def _name(code: Any) -> str:
    return str(getattr(code, "__name__", type(code).__name__))


def _has_fixed_batch(task: Task) -> bool:
    """A small full batch is the same in every step, so it is laid out once, as a constant."""
    row_bytes = sum(column[0].nbytes for column in task.columns)
    return task.steps == 1 and row_bytes * len(task.rows) < _FIXED_BATCH_BYTES


def _divergence(what: str, epoch: int) -> DivergenceError:
    return DivergenceError(
        f"training diverged in epoch {epoch}: {what}. The model keeps its last finite weights; "
        "try a lower learning rate or scaled inputs, or find the cause with tg.detect_anomaly()"
    )
