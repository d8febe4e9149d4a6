"""The time of an import, in an interpreter that has imported nothing else."""

from __future__ import annotations

import subprocess
import sys

from ..net import Net
from . import Outcome, Runs


def _importing(module: str) -> Runs:
    code = f"from time import perf_counter as now; t = now(); import {module}; print(now() - t)"
    yield lambda _: Outcome(float(subprocess.check_output([sys.executable, "-c", code])))


def ours(_: Net) -> Runs:
    return _importing("tinygrad_nn")


def numpy(_: Net) -> Runs:
    return _importing("numpy")
