"""The progress bar."""

from __future__ import annotations

import sys
import time
from typing import Any

_LONG_RUN = 1.0  # seconds


def _watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class Progress:
    """A tqdm bar that, unless it is asked for, waits to see a long run and someone to watch it."""

    def __init__(self, steps: int, wanted: bool | None) -> None:
        self._steps = steps
        self._bar: Any = None
        self._due = None
        if wanted or (wanted is None and _watched()):
            self._due = time.monotonic() + (0 if wanted else _LONG_RUN)

    def show(self, done: int, loss: float | None = None) -> None:
        if self._due is None or time.monotonic() < self._due:
            return
        if self._bar is None:
            from tqdm.auto import tqdm

            self._bar = tqdm(total=self._steps, initial=done, unit="step", unit_scale=True)
        if loss is not None:
            self._bar.set_postfix_str(f"loss={loss:.4g}", refresh=False)
        self._bar.update(done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
