"""Watches one real step, and writes down what it did."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..engine.callers import user_line
from ..engine.context import Observer
from ..engine.op import Op
from ..engine.ops.elementwise import IDENTITY
from ..engine.value import Value, next_serial, peek
from .commit import commit

BATCH, LEAF, CONSTANT = "<batch>", "<leaf>", "<constant>"


class Entry(NamedTuple):
    """An operation on earlier entries, or with no inputs, the next of a step's own inputs."""

    name: str
    inputs: tuple[int, ...]
    params: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class Trace(Observer):
    """A step as a pure function from leaves, constants and a batch to new leaves and a result.

    `structure` is all that machine code depends on; the numbers are supplied when it runs.
    """

    traces = True

    def __init__(self, batch: Sequence[Value], *, fixed_batch: bool = False) -> None:
        self.entries: list[Entry] = []
        self.calls: dict[int, tuple[Op, dict[str, Any]]] = {}  # by entry
        self.leaves: list[Value] = []
        self.constants: list[Any] = []
        self.escape: str | None = None  # how numbers got out to Python, if they did
        self.result = -1
        self._updates: dict[Value, int] = {}
        self._originals: dict[Value, Any] = {}
        self._leaf_entries: dict[Value, int] = {}
        self._varying: set[int] = set()
        # A leaf has a version for each array that it has held.
        self._versions: dict[tuple[Value, int], int] = {}
        self._alive: list[Any] = []
        for value in batch:
            array = peek(value)
            entry = self._constant(array) if fixed_batch else self._add(BATCH, array)
            self._varying.add(entry)
            self._remember(value, array, entry)
        self._start = next_serial()

    def computed(
        self,
        result: Value,
        op: Op,
        inputs: Sequence[Value],
        arrays: Sequence[Any],
        params: dict[str, Any],
    ) -> None:
        sources = tuple(map(self._entry, inputs, arrays))
        array = peek(result)
        varies = op.family == "opaque" or not self._varying.isdisjoint(sources)
        if op is IDENTITY:  # there are more of these while a user holds a leaf's `.data`
            entry = sources[0]
        elif varies or op.family == "view":  # a broadcast constant should stay small
            entry = self._add(op.name, array, sources, repr(params) if params else "")
            self.calls[entry] = op, params
            if varies:
                self._varying.add(entry)
        else:
            entry = self._constant(array)
        self._remember(result, array, entry)

    def assigned(self, leaf: Value, old: Any, source: Value) -> None:
        new = peek(leaf)
        entry = self._entry(source, old if source is leaf else new)
        if leaf.serial < self._start:
            self._leaf(leaf, old)
            self._originals.setdefault(leaf, old)
            self._updates[leaf] = entry
        self._remember(leaf, new, entry)

    def exposed(self, value: Value, how: str) -> None:
        if self.escape is None and (how == ".grad" or self.follows(value)):
            self.escape = f"{how} takes a Value's numbers to Python, at {user_line()}"

    def follows(self, value: Value) -> bool:
        if value.serial < self._start:
            return True
        return self._versions.get((value, id(value._array))) in self._varying

    def finish(self, result: Value) -> None:
        """End the trace, and let go of the step's arrays."""
        self.result = self._entry(result, peek(result))
        self.updates = tuple(
            (i, self._updates[leaf]) for i, leaf in enumerate(self.leaves) if leaf in self._updates
        )
        self.structure = tuple(self.entries), self.updates, self.result
        self._versions.clear()
        self._alive.clear()

    def undo(self) -> None:
        """Give the leaves back what they held before the step."""
        commit(self._originals.items())
        self._originals.clear()

    def difference(self, other: Trace) -> str | None:
        """How another trace of the same step differs from this one."""
        if self.structure != other.structure:
            for ours, theirs in zip(self.entries, other.entries, strict=False):
                if ours != theirs:
                    return f"one step ran {_describe(ours)} where another ran {_describe(theirs)}"
            return "two steps ran different operations"
        if any(a is not b for a, b in zip(self.leaves, other.leaves, strict=True)):
            return "two steps used different leaf Values"
        for ours, theirs in zip(self.constants, other.constants, strict=True):
            if ours.tobytes() != theirs.tobytes():
                what = f"of shape {ours.shape}" if ours.ndim else f"({ours:g}, then {theirs:g})"
                return f"a constant {what} changed from one step to the next"
        return None

    def _entry(self, value: Value, array: Any) -> int:
        entry = self._versions.get((value, id(array)))
        if entry is None:
            current = value._array is array or value._array is None
            if value.serial < self._start and current:
                entry = self._leaf(value, array)
            else:
                entry = self._constant(array)
            self._remember(value, array, entry)
        return entry

    def _leaf(self, leaf: Value, array: Any) -> int:
        if leaf not in self._leaf_entries:
            self.leaves.append(leaf)
            self._leaf_entries[leaf] = self._add(LEAF, array)
            self._varying.add(self._leaf_entries[leaf])
        return self._leaf_entries[leaf]

    def _constant(self, array: Any) -> int:
        self.constants.append(array)
        return self._add(CONSTANT, array)

    def _add(self, name: str, array: Any, inputs: tuple[int, ...] = (), params: str = "") -> int:
        self.entries.append(Entry(name, inputs, params, array.shape, array.dtype))
        return len(self.entries) - 1

    def _remember(self, value: Value, array: Any, entry: int) -> None:
        self._versions[value, id(array)] = entry
        self._alive.append(array)


def _describe(entry: Entry) -> str:
    return f"{entry.name.strip('<>')}{entry.params} of shape {entry.shape}"
