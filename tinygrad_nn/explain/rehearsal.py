"""Runs users' code for its graph alone, and leaves no mark on the model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..engine.callers import user_line
from ..engine.context import observing
from ..engine.op import Op
from ..engine.random import UNIFORM
from ..engine.snapshot import Snapshot
from ..engine.storage import overwrite, peek
from ..engine.value import Value


class Rehearsal(Snapshot):
    """Puts back what a run assigns, such as running statistics and the generator's position.

    It also notes each place where numbers leave the graph, taking no gradient with them.
    """

    def __init__(self) -> None:
        super().__init__()
        self.cuts: dict[str, list[Value]] = {}  # the Values cut off, by the user's line
        self.drew = False  # random numbers

    def run(self, function: Callable[[], Any], trial: dict[Value, Any] | None = None) -> Any:
        """`function()`, with the numbers in `trial` standing in for those of its leaves."""
        # Copies would leave the user holding an array that is no longer the leaf's own.
        held = [(leaf, leaf._array, leaf._holder) for leaf in trial or ()]
        try:
            for leaf, array in (trial or {}).items():
                overwrite(leaf, array)
            with observing(self, recording=True):
                return function()
        finally:
            self.restore()
            for leaf, array, holder in held:
                leaf._array, leaf._holder = array, holder

    def exposed(self, value: Any, how: str) -> None:
        if value.requires_grad and how != "printing":
            self.cuts.setdefault(user_line(), []).append(value)

    def computed(
        self,
        result: Value,
        op: Op,
        inputs: Sequence[Value],
        arrays: Sequence[Any],
        params: dict[str, Any],
    ) -> None:
        self.drew |= op is UNIFORM
        if not result.requires_grad and peek(result).dtype.kind == "f":
            for source in inputs:
                self.exposed(source, "detach")
