"""Helper threads for large kernels. They change how fast a step runs, never what it computes."""

from __future__ import annotations

import ctypes
import math
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from .jit import address_of, runtime
from .layout import aligned_bytes

_MOST_THREADS = 8
_WORDS = 32 + 16 * 8 * _MOST_THREADS  # see team.ll
_JOB, _THREADS, _YIELD = 0, 4, 5
_HELP = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


def usable_cores() -> int:
    """The cores that this process may use, by affinity, container quota and OMP_NUM_THREADS."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()]
    with suppress(ValueError):
        limits.append(int(os.environ.get("OMP_NUM_THREADS", "")))
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # no such group, or no quota
            text = " ".join(Path("/sys/fs/cgroup", name).read_text() for name in files)
            quota, period = map(int, text.split())
            limits.append(max(1, quota // period) if quota > 0 else None)
    return min((limit for limit in limits if limit and limit > 0), default=1)


@contextmanager
def team(threads: int) -> Iterator[tuple[int, int]]:
    """The addresses of a team and of its `share`. No thread outlives the block, so fork is safe."""
    code = runtime("team")
    words = aligned_bytes(8 * _WORDS)[: 8 * _WORDS].view(np.int64)
    if sys.platform == "win32":
        give_way = ctypes.windll.kernel32.SwitchToThread
    else:
        give_way = ctypes.CDLL(None).sched_yield
    words[_THREADS], words[_YIELD] = threads, address_of(give_way)

    def help_out(thread: int) -> None:  # its closure keeps `words` alive
        _HELP(code.address("help"))(words.ctypes.data, thread, threads)

    helpers = []
    try:
        for thread in range(1, threads):
            helpers.append(threading.Thread(target=help_out, args=(thread,), daemon=True))
            helpers[-1].start()
        yield words.ctypes.data, code.address("share")
    finally:
        words[_JOB] = -1
        for helper in helpers:
            if helper.is_alive():
                helper.join()


class Crew:
    """Decides how many threads to use, by timing: on busy cores, helpers only get in the way."""

    def __init__(self) -> None:
        self._most = min(usable_cores(), _MOST_THREADS)
        self._seconds = {self._most: 0.0, 1: math.inf}  # a step, as last measured
        self._calls = 0

    def threads(self) -> int:
        self._calls += 1
        ranked = sorted(self._seconds, key=self._seconds.__getitem__)
        return ranked[-1] if self._calls % 32 == 4 else ranked[0]

    def measured(self, threads: int, seconds_a_step: float) -> None:
        self._seconds[threads] = seconds_a_step
