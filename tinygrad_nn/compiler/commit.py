"""Changes many leaves as one."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from ..engine.value import Value, overwrite


def commit(arrays: Collection[tuple[Value, Any]]) -> None:
    """Give each leaf its array. Ctrl-C does not leave some of them a step behind the others."""
    try:
        for leaf, array in arrays:
            overwrite(leaf, array)
    except BaseException:
        commit(arrays)
        raise
