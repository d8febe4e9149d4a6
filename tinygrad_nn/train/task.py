"""A step and the rows that it runs on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..engine.arrays import Array
from ..engine.value import Value
from ..nn.rows import as_batch


@dataclass(eq=False)
class Task:
    """A function of one batch of `columns` that returns its loss, and may assign to leaves."""

    step: Callable[..., Value]
    columns: Sequence[Array]
    rows: Array
    batch_size: int
    float_type: np.dtype[Any]
    dial: Value | None = None  # a float64 leaf that is set for each epoch, such as a learning rate
    name: str = "loss"

    def __post_init__(self) -> None:
        self.batch_size = min(self.batch_size, len(self.rows))
        self.steps = -(-len(self.rows) // self.batch_size)  # in one epoch

    def batch(self, rows: Array) -> list[Value]:
        if len(rows) > 256 and rows[-1] - rows[0] == len(rows) - 1 and (np.diff(rows) == 1).all():
            parts = [column[rows[0] : rows[-1] + 1] for column in self.columns]  # no copy
        else:
            parts = [column[rows] for column in self.columns]
        return [as_batch(part, self.float_type) for part in parts]
