"""Keeps a branch that was not taken from spoiling a gradient with 0 · NaN.

In `where(x > 0, sqrt(x), 0)` a negative `x` sends sqrt a gradient of 0, and sqrt's rule multiplies
it by NaN. So where g is 0 and the share is NaN, the share becomes 0.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .op import Node
from .ops.elementwise import GUARD
from .ops.reductions import with_axes_kept


def guarded_nodes(order: Sequence[Node]) -> set[Node]:
    """The nodes whose own derivative may be NaN, and those on a path to one that selects."""
    guarded: set[Node] = set()
    selected: set[Node] = set()
    for node in reversed(order):
        if (op := node.op) is None:
            continue
        if op.singular or (node in selected and not op.linear and op.family != "product"):
            guarded.add(node)
        if op.selects or node in selected:
            selected.update(node.inputs)
    return guarded


def without_unused_nan(node: Any, g: Any, share: Any) -> Any:
    if share is g or (not isinstance(share, Node) and not np.isnan(share).any()):
        return share
    if node.op.family == "reduction":
        g = with_axes_kept(g, share, node.params["axis"])
    elif node.op.family == "opaque" and g.shape != share.shape:
        return share
    return GUARD(g, share)
