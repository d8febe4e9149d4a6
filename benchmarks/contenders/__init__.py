"""One module for each library. A contender is a function of a `Net` that yields `Run`s.

Each `Run` is one way to do the job, and the fastest counts. It starts from the net's starting
weights every time, and times only the library's own work.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from typing import NamedTuple, Self


class Outcome(NamedTuple):
    seconds: float
    loss: float | None = None  # or any other figure that all contenders must agree on
    note: str = ""


Run = Callable[[int], Outcome]  # takes the number of epochs


class Rehearsed(NamedTuple):
    """A way whose first call, and the search for a run's length, are made by another `Run`."""

    rehearsal: Run
    timed: Run


Runs = Iterator[Run | Rehearsed]  # none, if the library cannot do the job


class Stopwatch:
    def __enter__(self) -> Self:
        self._start = time.perf_counter()
        return self

    def __exit__(self, *_: object) -> None:
        self.seconds = time.perf_counter() - self._start
