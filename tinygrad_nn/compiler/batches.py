"""What a run of steps works through."""

from __future__ import annotations

from typing import NamedTuple

from ..engine.arrays import Array
from ..engine.value import Value


class Batches(NamedTuple):
    """Some epochs' worth of batches, and where their losses add up."""

    orders: Array  # the row numbers, for each epoch
    size: int
    totals: Array
    settings: Array  # of the dial, for each epoch
    dial: Value | None
    stop_at: float
