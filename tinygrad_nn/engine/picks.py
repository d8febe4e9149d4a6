"""Makes the backward pass of a loop over n rows cost n, and not n².

Each `x[i]` would send `x` a whole array of zeros around its one row. Past the first few, the picks
from one array send their shares together instead.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from .context import thread
from .op import Node
from .ops.indexing import GATHER, SCATTER, SLICE

_FEW_PICKS = 8


class Picks(dict[Node, list[Any]]):
    """For each array that is picked from often, the picks that wait to send their shares."""

    def __init__(self, picks: dict[Node, list[Any]]) -> None:
        super().__init__((x, p[:-_FEW_PICKS]) for x, p in picks.items() if len(p) > _FEW_PICKS)
        self._waiting = {pick for waiting in self.values() for pick in waiting}

    def postpones(self, node: Node, gradients: dict[Any, Any]) -> bool:
        """Complete the gradient of `node`, and say whether it must wait to pass it on."""
        if picks := [pick for pick in self.get(node, ()) if pick in gradients]:
            numbered = np.arange(node.size).reshape(node.shape)
            places = [p.op.forward(numbered, *p._saved[1:], **p.params).ravel() for p in picks]
            shares = np.concatenate([gradients[pick].ravel() for pick in picks])
            total = SCATTER(shares, np.concatenate(places), shape=(node.size,)).reshape(node.shape)
            gradients[node] = gradients[node] + total if node in gradients else total
        return node in self._waiting


def merged_picks(order: Sequence[Node]) -> Picks | None:
    # A tracer must see a gather's indices, which may differ in the next step.
    merged = (SLICE,) if thread.context.tracing else (SLICE, GATHER)
    picks = defaultdict(list)
    for pick in [node for node in order if node.op in merged]:
        picks[pick.inputs[0]].append(pick)
    return Picks(picks) if len(order) > _FEW_PICKS else None
