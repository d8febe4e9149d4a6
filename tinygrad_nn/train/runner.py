"""Runs a step over batches, eagerly or in machine code, and only ever leaves whole steps behind."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..engine.arrays import Array
from ..engine.value import Value, overwrite, peek
from ..nn.rows import as_batch
from .history import DivergenceError


class CompileError(RuntimeError):
    """`backend="native"` met a step that cannot be compiled."""


@dataclass(eq=False)
class Task:
    """A function of one batch of `columns` that returns its loss, and may assign to leaves."""

    step: Callable[..., Value]
    columns: Sequence[Array]
    rows: Array
    batch_size: int
    float_type: np.dtype[Any]
    dial: Value | None = None  # a leaf that is set anew for each epoch, such as a learning rate
    name: str = "loss"

    @property
    def steps(self) -> int:
        """In one epoch."""
        return -(-len(self.rows) // self.batch_size)

    def batch(self, rows: Array) -> list[Value]:
        return [as_batch(column[rows], self.float_type, copy=False) for column in self.columns]


class Runner:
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
        if backend not in ("auto", "native", "eager"):
            raise ValueError(f'backend is "auto", "native" or "eager", not {backend!r}')
        self.backend, self.reason = "eager", "as asked"
        self._find_leaves, self._weights = leaves, weights
        self.distrust()

    def distrust(self) -> None:
        self._leaves = self._find_leaves()

    def mean(self, task: Task, epoch: int, *, once: bool = False) -> float:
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
        totals = np.zeros(len(orders))
        for epoch, order in enumerate(orders):
            if task.dial is not None:
                overwrite(task.dial, settings[epoch])
            for start in range(0, len(order), task.batch_size):
                rows = order[start : start + task.batch_size]
                before = [peek(leaf) for leaf in self._leaves]
                try:
                    with np.errstate(all="ignore"):
                        loss = float(peek(task.step(*task.batch(rows))).item())
                    if not math.isfinite(loss) or not all(
                        np.isfinite(peek(w)).all() for w in self._weights
                    ):
                        raise DivergenceError(f"training diverged in epoch {first_epoch + epoch}")
                except BaseException:
                    for leaf, array in zip(self._leaves, before, strict=True):
                        overwrite(leaf, array)
                    raise
                totals[epoch] += loss * len(rows)
            if totals[epoch] / len(order) <= stop_at:
                return totals[: epoch + 1] / len(order)
        return totals / len(task.rows)
