"""Keeps a branch that was not taken from poisoning a gradient with 0 · NaN."""

from __future__ import annotations

from typing import Any

import numpy as np

from .op import Op
from .ops.elementwise import GUARD
from .ops.reductions import MAX, MIN, SUM, with_axes_kept
from .value import Value, compute


def multiplies(op: Op) -> bool:
    """Whether its rules compute with the forward pass's numbers, and so may meet a NaN there."""
    return op.family in ("elementwise", "reduction", "opaque") and op not in (SUM, MAX, MIN)


def unpoisoned(node: Value, g: Any, share: Any) -> Any:
    """`share` without the NaN that an element with no gradient made of 0 · NaN."""
    assert node.op is not None
    if not isinstance(share, Value) and not np.isnan(share).any():
        return share
    if node.op.family == "reduction":
        g = with_axes_kept(g, share, node.params["axis"])
    elif node.op.family == "opaque" and g.shape != share.shape:
        return share
    return compute(GUARD, g, share)
