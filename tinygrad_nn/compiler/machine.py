"""Binds compiled steps to Values and data, and runs them."""

from __future__ import annotations

import ctypes
import math
import time
from collections.abc import Collection, Generator, Sequence
from contextlib import nullcontext
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from ..engine.arrays import FLOAT64, Array, all_finite
from ..engine.value import Value, peek
from .batches import Batches
from .commit import commit
from .jit import address_of, host, runtime
from .layout import Layout, aligned_bytes, array_in
from .lower import Column
from .program import CALLBACK, FAILED, FIRST_COLUMN, SHARE, TEAM, WORK, Region, compile_step
from .team import team
from .trace import Trace

_RUN = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 14, ctypes.c_double)
_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_int64)


class _Slot:
    """A leaf's numbers, as compiled code keeps them."""

    def __init__(self, leaf: Value, layout: Layout) -> None:
        self.leaf, self.layout = leaf, layout
        memory = aligned_bytes(layout.elements * leaf.dtype.itemsize)
        self.view = array_in(memory, 0, leaf.shape, leaf.dtype, layout)
        self.address = memory.ctypes.data
        self.holds: Any = None  # the leaf's array that `view` equals, if any


class Routine:
    """A compiled step with its own workspace."""

    def __init__(
        self, machine: Machine, trace: Trace, columns: Sequence[Array], seldom: bool
    ) -> None:
        self.trace = trace
        self._given, self._columns = columns, list(map(_readable, columns))
        shapes = [Column(c.dtype, tuple(s // c.itemsize for s in c.strides)) for c in self._columns]
        settled = [slot.layout if slot else None for slot in map(machine.slot, trace.leaves)]
        target = machine.target.in_brief() if seldom else machine.target
        self.program = program = compile_step(trace, shapes, settled, target, machine.exact)
        self._work = aligned_bytes(program.work_bytes)
        self.table = np.zeros(FIRST_COLUMN + len(columns) + len(trace.leaves), np.int64)
        self.table[WORK] = self._work.ctypes.data
        self.table[FIRST_COLUMN:][: len(columns)] = [c.ctypes.data for c in self._columns]
        slots = {i: machine.add(trace.leaves[i], layout) for i, layout in program.leaves.items()}
        for place, slot in slots.items():
            self.table[FIRST_COLUMN + len(columns) + place] = slot.address
        self.slots = list(slots.values())
        self.written = [slots[place] for place, _ in trace.updates if place in slots]
        self.addresses = program.code.address("step"), self.table.ctypes.data
        self._constants = {i: self._array(region) for i, region in program.constants.items()}
        self.interruptions: list[BaseException] = []
        self.retraced(trace)

    def fits(self, trace: Trace) -> bool:
        same_leaves = list(map(id, trace.leaves)) == list(map(id, self.trace.leaves))
        return same_leaves and trace.structure == self.trace.structure

    def retraced(self, trace: Trace) -> None:
        """Take the constants and the NumPy calls of a trace that fits."""
        self.trace = trace
        for place, array in self._constants.items():
            array[...] = trace.constants[place]
        if self.program.calls:
            arrays = {
                n: list(map(self._array, regions)) for n, regions in self.program.calls.items()
            }
            calls = _numpy_calls(trace, arrays, self.table, self.interruptions)
            next(calls)
            self._callback = _CALLBACK(calls.send)
            self.table[CALLBACK] = address_of(self._callback)

    def reread_data(self) -> None:
        """Bring up to date the copies of columns that machine code cannot read as they are."""
        for given, column in zip(self._given, self._columns, strict=True):
            if column is not given:
                column[...] = given

    def _array(self, region: Region) -> Array:
        return array_in(self._work, *region)


def _readable(column: Array) -> Array:
    if column.dtype.isnative and column.flags.aligned and column.dtype.char not in "eg":
        return column
    return column.astype(FLOAT64 if column.dtype.kind == "f" else column.dtype.newbyteorder("="))


def _numpy_calls(
    trace: Trace, arrays: dict[int, list[Array]], table: Array, interruptions: list[BaseException]
) -> Generator[None, int, None]:
    """Runs each entry that it is sent.

    A function would hear Ctrl-C on entry, ahead of any `try`, and ctypes would then drop it.
    """
    while True:
        try:
            while True:
                entry = yield
                op, params = trace.calls[entry]
                *inputs, out = arrays[entry]
                try:
                    result = op.forward(*inputs, **params)
                except Exception:  # the step will run again eagerly, and raise it there
                    continue
                if result.shape == out.shape:
                    out[...] = result
                    table[FAILED] = 0
        except GeneratorExit:
            return
        except BaseException as interruption:
            interruptions.append(interruption)


class Machine:
    """The leaves that a run's routines share. Between runs, the Values are the truth."""

    def __init__(self, exact: bool) -> None:
        self.target, self.exact = host(), exact
        # Routines own the slots, so a leaf that a callback has replaced is let go.
        self._slots: WeakValueDictionary[Value, _Slot] = WeakValueDictionary()
        self._loop = runtime("epochs")  # held: two threads may each have made one
        self._run = _RUN(self._loop.address("run"))
        self.seconds = 0.0  # that the last run spent in machine code
        self._unused_dial = ctypes.c_double()

    def slot(self, leaf: Value) -> _Slot | None:
        slot = self._slots.get(leaf)
        fits = slot is not None and (slot.view.shape, slot.view.dtype) == (leaf.shape, leaf.dtype)
        return slot if fits else None

    def add(self, leaf: Value, layout: Layout) -> _Slot:
        slot = self._slots[leaf] = self.slot(leaf) or _Slot(leaf, layout)
        return slot

    def run(
        self,
        routines: Sequence[Routine],
        batches: Batches,
        first: int,
        count: int,
        finite: Collection[Value],
        threads: int = 1,
    ) -> int:
        """Take up to `count` steps from step `first`, and return how many were taken.

        `routines` has the one for whole batches first, and the one for a short batch last. If a
        step fails, or a leaf in `finite` is no longer so, nothing changes and the answer is 0.
        """
        orders, size, totals, settings, dial, stop_at = batches
        written = dict.fromkeys(slot for routine in routines for slot in routine.written)
        for routine in routines:
            for slot in routine.slots:
                if slot.holds is not (array := peek(slot.leaf)):
                    slot.view[...] = slot.holds = array
        dial_address = ctypes.addressof(self._unused_dial)
        if dial is not None and (dial_slot := self._slots.get(dial)) is not None:
            dial_slot.holds, dial_address = None, dial_slot.address
        for slot in written:
            slot.holds = None

        rows = orders.shape[1]
        epoch, step = divmod(first, math.ceil(rows / size))
        before = totals[epoch]
        started = time.perf_counter()
        with team(threads) if threads > 1 else nullcontext((0, 0)) as helpers:
            for routine in routines:
                routine.table[TEAM], routine.table[SHARE] = helpers
                routine.table[FAILED] = 0
            taken: int = self._run(
                *routines[0].addresses,
                *routines[-1].addresses,
                *(orders.ctypes.data, orders.strides[0], rows, size, epoch, step * size, count),
                *(totals.ctypes.data, settings.ctypes.data, dial_address, stop_at),
            )
        self.seconds = time.perf_counter() - started
        for routine in routines:
            if routine.interruptions:
                raise routine.interruptions.pop()

        arrays = {slot: slot.view.copy() for slot in written} if taken > 0 else {}
        if taken < 0 or not all(all_finite(a) for s, a in arrays.items() if s.leaf in finite):
            totals[epoch], totals[epoch + 1 :] = before, 0
            return 0
        for slot, array in arrays.items():
            slot.holds = array if array.ndim else array[()]
        commit([(slot.leaf, slot.holds) for slot in arrays])
        return taken
