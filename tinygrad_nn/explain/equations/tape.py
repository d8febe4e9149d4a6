"""A graph's backward pass as a list of operations, made by running its rules on Values."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...engine.backward import backpropagate
from ...engine.context import Observer, observing
from ...engine.op import BUILT_IN, Op
from ...engine.ops.elementwise import GUARD, IDENTITY, WHERE
from ...engine.ops.reductions import CORNER
from ...engine.storage import peek
from ...engine.value import Value, constant

# Their rules use `where` only to step around a zero, as in x / where(x == 0, 1, x).
_SIDESTEP_ZERO = BUILT_IN["power"], BUILT_IN["norm"], GUARD


class Entry(NamedTuple):
    op: Op
    inputs: Sequence[Value]
    params: dict[str, Any]


class Share(NamedTuple):
    """What `node` sends back to its input at `position`."""

    node: Value
    position: int
    value: Value


class Tape(Observer):
    """Notes every operation, also those on constants, which the graph itself leaves out."""

    def __init__(self) -> None:
        self.entries: dict[Value, Entry] = {}
        self._fresh: list[Value] = []
        self._refused = False  # once refused, the running rule is working on plain arrays

    def run(self, function: Callable[[], Any]) -> Any:
        with observing(self, recording=True, scope=None), np.errstate(all="ignore"):
            return function()

    def computed(
        self,
        result: Value,
        op: Op,
        inputs: Sequence[Value],
        arrays: Sequence[Any],
        params: dict[str, Any],
    ) -> None:
        self.entries[result] = Entry(op, inputs, params)
        self._fresh.append(result)

    def exposed(self, value: Value, how: str) -> None:
        # Today's numbers would pass for constants. A user's rule answers this by staying opaque.
        if not self._refused:
            self._refused = True
            raise TypeError(f"{how} leaves the graph")

    def behind(self, results: Iterable[Value], known: Container[Value] = ()) -> list[Value]:
        """The entries that `results` need, in order, going no further back than `known`."""
        found: set[Value] = set()
        pending = list(results)
        while pending:
            value = pending.pop()
            if value in self.entries and value not in found and value not in known:
                found.add(value)
                pending += self.entries[value].inputs
        return sorted(found, key=lambda value: value.serial)


class BackwardTape(Tape):
    """The backward pass of the sum of `root`. It touches no `.grad`.

    Unless `exact`, the steps that only keep 0 · NaN and 0 · ∞ out of a gradient are skipped.
    Unless it `keeps_numbers`, an array shrinks to its first element, which is all that equations
    need; a weight that is used a thousand times would otherwise leave a thousand gradients.
    """

    def __init__(self, root: Value, *, exact: bool, keeps_numbers: bool = False) -> None:
        super().__init__()
        self.exact, self.keeps_numbers = exact, keeps_numbers
        self.shares: list[Share] = []
        self.gradients: dict[Value, Value] = {}
        self.seed = constant(np.ones(root.shape, root.dtype)[()])
        if root.requires_grad:
            self.gradients = self.run(lambda: backpropagate(root, self.seed, intercept=self._sent))

    def _sent(self, node: Value, position: int, gradient: Value, share: Value) -> Value:
        self.shares.append(Share(node, position, share))
        for value in self._fresh:
            op, inputs, _ = self.entries[value]
            is_precaution = op is GUARD or (op is WHERE and node.op in _SIDESTEP_ZERO)
            if op is CORNER:
                self.entries[value] = Entry(IDENTITY, inputs[:1], {})
            if is_precaution and not self.exact:
                self.entries[value] = Entry(IDENTITY, inputs[-1:], {})
            if not self.keeps_numbers and value.size > 1:
                value._array, value._saved = np.broadcast_to(peek(value).flat[0], value.shape), ()
        self._fresh.clear()
        self._refused = False
        return share
