"""One run of the loss that is being checked."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ...engine.arrays import FLOAT32, FLOAT64, Array
from ...engine.backward import ancestors
from ...engine.op import next_serial
from ...engine.storage import peek
from ...engine.value import Value
from ..rehearsal import Rehearsal


class Recording:
    """The graph of one run of `loss()`, and the means to run it again with other numbers."""

    def __init__(self, loss: Callable[[], Any], leaves: Sequence[Value]) -> None:
        self._loss, self._leaves, self._start = loss, leaves, next_serial()
        rehearsal = Rehearsal()
        root = rehearsal.run(loss)
        if not isinstance(root, Value):
            raise TypeError(f"the loss must return a Value, not {type(root).__name__}")
        if root.size != 1 or root.dtype.kind != "f":
            given = f"{root.dtype} of shape {root.shape}"
            raise ValueError(
                f"the loss must be a single float, not {given}; sum it, or take a mean"
            )
        self.root, self.drew = root, rehearsal.drew
        self._behind = {
            line: set(ancestors(values, tracked_only=True))
            for line, values in rehearsal.cuts.items()
        }

    def cuts_after(self, node: Value) -> list[str]:
        """The lines at which something that depends on the leaf `node` left the graph."""
        return [line for line, behind in self._behind.items() if node.op is None and node in behind]

    @cached_property
    def _in_float64(self) -> dict[Value, Any]:
        return {leaf: peek(leaf).astype(FLOAT64) for leaf in self._leaves if leaf.op is None}

    @cached_property
    def repeats_in(self) -> np.dtype[Any] | None:
        """The precision of `loss_with`; None if the loss is random, or reuses an older graph."""
        first, second = (Rehearsal().run(self._loss, self._in_float64) for _ in range(2))
        results = [v for v in ancestors([first], tracked_only=True) if v.op is not None]
        if peek(first) != peek(second) or any(v.serial < self._start for v in results):
            return None
        return FLOAT32 if any(v.dtype == FLOAT32 for v in results) else FLOAT64

    def loss_with(self, leaf: Value, numbers: Array) -> float:
        try:
            loss = Rehearsal().run(self._loss, self._in_float64 | {leaf: numbers[()]})
        except (ValueError, ArithmeticError):  # a step out of the function's domain
            return math.nan
        return float(peek(loss).item())
