"""Emits a loop nest, tile by tile. Element-wise work, sums and products all come through here."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .functions import FUNCTIONS
from .fuse import Nest, Term
from .ir import Builder, Vec
from .jit import Target
from .layout import Layout, lanes_for
from .memory import Address, Position, as_register, fold_lanes
from .terms import Point, Terms
from .tiling import Tiling, full_width, stride_along, sum_axis, ways

_UNROLLED = 130  # instructions; compilation time grows with them
_SHARES = 16  # enough pieces of a nest to deal out evenly among threads


class Loops:
    def __init__(
        self, nest: Nest, layouts: tuple[Layout, ...], tiling: Tiling, target: Target, exact: bool
    ) -> None:
        self.nest, self.layouts, self.tiling = nest, layouts, tiling
        self.target, self.exact = target, exact
        numbers = [i for i, term in enumerate(nest.terms) if term.kind == "store"]
        self.stores = [nest.terms[i] for i in numbers]
        self.reductions = [i for i, term in enumerate(nest.terms) if term.kind == "reduce"]
        self.epilogue_size = self._size(nest.beneath(*numbers, into_reductions=False))

        # Each axis is `count` units (rows, or vectors) long, and a tile takes `step` of them.
        self.count: dict[int | None, int] = {axis: nest.extents[axis] for axis in nest.outer}
        self.step: dict[int | None, int] = dict.fromkeys(nest.outer, 1)
        if tiling.lane is not None:
            count = self.count[tiling.lane] = -(-nest.extents[tiling.lane] // tiling.width)
            fitting = range(1, min(8, _UNROLLED // self.epilogue_size) + 1)
            unrolled = max((n for n in fitting if count % n == 0), default=1)
            self.step[tiling.lane] = tiling.vectors if self.reductions else unrolled
        self.step[tiling.row] = tiling.rows
        self.count[None] = self.step[None] = 1
        self.order, self.shared = self._order()

    def _size(self, numbers: Sequence[int]) -> int:
        terms = [self.nest.terms[i] for i in numbers]
        sizes = (FUNCTIONS[t.name].size if t.name in FUNCTIONS else 1 for t in terms if t.axes)
        return max(1, sum(sizes))

    def _tiles(self, axis: int) -> int:
        return -(-self.count[axis] // self.step[axis])

    def _order(self) -> tuple[list[int], int]:
        """The loops from the outside in, and how many of the first can be shared among threads."""
        tiling, store = self.tiling, self.stores[-1]

        def apart(axis: int) -> bool:
            """Whether different places on this axis never add into the same element."""
            return store.name != "add" or any(
                not isinstance(entry, int) and [a for a, _ in entry] == [axis]
                for entry in store.detail
            )

        def rank(axis: int) -> tuple[bool, int, int]:
            # A product keeps one panel of vectors in the cache while the rows stream by.
            panel = -1 if tiling.row is not None else 1
            place = panel if axis == tiling.lane else int(axis == tiling.row)
            stride = stride_along(self.nest, store, self.layouts[store.slot], axis)
            return not apart(axis), place, -abs(stride or 0)

        order = sorted((axis for axis in self.nest.outer if self._tiles(axis) > 1), key=rank)
        shared = 0
        while (
            shared < len(order) and apart(order[shared]) and self.shares(order[:shared]) < _SHARES
        ):
            shared += 1
        return order, shared

    def shares(self, axes: Sequence[int] | None = None) -> int:
        """Into how many independent pieces the work falls."""
        return math.prod(map(self._tiles, self.order[: self.shared] if axes is None else axes))

    def emit(self, builder: Builder, span: tuple[Vec, Vec] | None) -> None:
        """All the work, or the pieces in `span`."""
        self.builder, self.terms = builder, Terms(builder, self.nest, self.layouts)
        for number, term in enumerate(self.nest.terms):
            inputs = (self.nest.terms[i] for i in self.nest.beneath(number))
            if not term.axes and all(t.kind not in ("reduce", "store") for t in inputs):
                self.terms.value(number, Point({}))  # once, outside all loops

        def piece(number: Vec, _: list[Vec]) -> None:
            tile = {}
            for axis in reversed(self.order[: self.shared]):
                tile[axis] = number.binary("urem", self._tiles(axis))
                number = number.binary("udiv", self._tiles(axis))
            self._over(tile)

        if span is None:
            self._over({})
        else:
            builder.loop(*span, piece)

    def _over(self, tile: dict[int, Vec]) -> None:
        if len(tile) == len(self.order):
            return self._tile(tile)
        axis = self.order[len(tile)]
        self.builder.loop(0, self._tiles(axis), lambda i, _: self._over({**tile, axis: i}))

    def _tile(self, tile: dict[int, Vec]) -> None:
        """A last tile that would overhang moves back, and stores only the part that is new."""
        tiling, builder = self.tiling, self.builder
        starts: dict[int, Position] = dict.fromkeys(self.nest.outer, (None, 0))
        repeated: dict[int | None, Vec] = {}
        for axis, number in tile.items():
            start = wanted = number * self.step[axis]
            if self.count[axis] % self.step[axis]:
                start = wanted.intrinsic("smin", self.count[axis] - self.step[axis])
                repeated[axis] = wanted - start
            starts[axis] = start * tiling.width if axis == tiling.lane else start, 0
        rows, vectors = tiling.rows, self.step[tiling.lane]
        ragged = tiling.lane is not None and self.nest.extents[tiling.lane] % tiling.width != 0

        def point(row: Vec | int, vector: Vec | int) -> Point:
            last = not isinstance(vector, int) or vector == vectors - 1
            here = Point(starts, tiling.lane, tiling.width, ragged and last)
            for axis, offset in ((tiling.row, row), (tiling.lane, vector * tiling.width)):
                if axis is not None:
                    here = here.moved(axis, self._shifted(starts[axis], offset))
            return here

        points = [point(row, vector) for row in range(rows) for vector in range(vectors)]
        sums = {number: self._reduce(self.nest.terms[number], points) for number in self.reductions}

        def finish(here: Point, totals: Sequence[Vec]) -> None:
            for number, total in zip(sums, totals, strict=True):
                if tiling.lane not in self.nest.terms[number].axes and total.width > 1:
                    total = total.shuffle(total, [0])
                builder.known[self.terms.key(number, here)] = total
            self.terms.store(self.stores, here)

        if not repeated and (len(points) <= 2 or len(points) * self.epilogue_size <= _UNROLLED):
            for i, here in enumerate(points):
                finish(here, [totals[i] for totals in sums.values()])
            return

        # A long epilogue is written once, in a loop over the sums, which wait on the stack.
        fetches = [self._parked(totals) for totals in sums.values()]

        def each(axis: int | None, body: Callable[[Vec | int], Any]) -> None:
            if self.step[axis] == 1:
                body(0)
            else:
                builder.loop(repeated.get(axis, 0), self.step[axis], lambda i, _: body(i))

        def finish_parked(row: Vec | int, vector: Vec | int) -> None:
            finish(point(row, vector), [fetch(row * vectors + vector) for fetch in fetches])

        each(tiling.row, lambda row: each(tiling.lane, lambda vector: finish_parked(row, vector)))

    def _shifted(self, position: Position, offset: Vec | int) -> Position:
        if isinstance(offset, int):
            return position[0], position[1] + offset
        return offset if position[0] is None else position[0] + offset, position[1]

    def _parked(self, vectors: list[Vec]) -> Callable[[Vec | int], Vec]:
        first = vectors[0]
        stack = self.builder.allocate(first.type, len(vectors))

        def address(i: Vec | int) -> Address:
            steps = [(self._shifted((None, 0), i), first.width)]
            return Address(self.builder, stack, first.dtype, steps)

        for i, vector in enumerate(vectors):
            address(i).store(vector)
        return lambda i: address(i).load(first.width)

    def _reduce(self, term: Term, points: list[Point]) -> list[Vec]:
        """The reduction at each point of a tile."""
        tiling = self.tiling
        axis = sum_axis(self.nest, term, self.layouts)
        if not tiling.across:
            return self._accumulate(term, points, axis, tiling.width, 1)
        width = lanes_for(self.nest.extents[axis], full_width(term, self.target))
        singles = [
            self._one_lane(point, lane)._replace(lane=axis, width=width, ragged=False)
            for point in points
            for lane in range(tiling.width)
        ]
        totals = self._accumulate(term, singles, axis, width, width)
        groups = (totals[i : i + tiling.width] for i in range(0, len(totals), tiling.width))
        return [fold_lanes(group, FUNCTIONS[term.name].emit) for group in groups]

    def _one_lane(self, point: Point, lane: int) -> Point:
        """Lanes past the end repeat the last one."""
        if point.lane is None:
            return point
        register, offset = position = self._shifted(point.at[point.lane], lane)
        extent = self.nest.extents[point.lane]
        if register is None:
            position = None, min(offset, extent - 1)
        elif point.ragged and lane >= extent % point.width:
            position = as_register(self.builder, position).intrinsic("smin", extent - 1), 0
        return point.moved(point.lane, position)

    def _accumulate(
        self, term: Term, points: list[Point], inner: int, width: int, stride: int
    ) -> list[Vec]:
        """Run over the reduced axes; `inner` innermost, `stride` elements at a time."""
        builder, extents = self.builder, self.nest.extents
        combine, neutral = FUNCTIONS[term.name].emit, _neutral(term)
        steps = -(-extents[inner] // stride)
        whole_steps = extents[inner] // stride
        split = 1 if self.exact else ways(len(points), steps)
        size = len(points) * max(1, self._size(self.nest.beneath(*term.args)) - 2)
        if size * steps <= _UNROLLED:
            rounds = 0
        else:
            split = split if size * split <= _UNROLLED else 1
            rounds = whole_steps // split
        start = builder.constant(neutral, term.dtype, width)

        def advance(sums: list[Vec], at: dict[int, Position], way: int, ragged: bool) -> None:
            for i, point in enumerate(points, way * len(points)):
                here = point._replace(at=point.at | at, ragged=point.ragged or ragged)
                value = self.terms.value(term.args[0], here).spread(width)
                if ragged and (mask := self.terms.mask(here)) is not None:
                    value = mask.choose(value, neutral)
                sums[i] = value if sums[i] is start else combine(sums[i], value)

        def over(axes: list[int], at: dict[int, Position], sums: list[Vec]) -> list[Vec]:
            if axes:
                deeper = lambda i, sums: over(axes[1:], at | {axes[0]: (i, 0)}, sums)  # noqa: E731
                return builder.loop(0, extents[axes[0]], deeper, sums)

            def one_round(i: Vec, sums: list[Vec]) -> list[Vec]:
                for way in range(split):
                    advance(sums, at | {inner: (i * (split * stride), way * stride)}, way, False)
                return sums

            sums = builder.loop(0, rounds, one_round, sums) if rounds else list(sums)
            for step in range(rounds * split, steps):
                advance(
                    sums, at | {inner: (None, step * stride)}, step % split, step == whole_steps
                )
            return sums

        others = [axis for axis in term.detail if axis != inner]
        sums = over(others, {}, [start] * (split * len(points)))
        partial = [sums[i : i + len(points)] for i in range(0, len(sums), len(points))]
        while len(partial) > 1:
            partial = [*partial[2:], list(map(combine, partial[0], partial[1]))]
        return partial[0]


def _neutral(term: Term) -> float:
    if term.name == "add":
        return 0
    highest = np.iinfo(np.int64).max if term.dtype.kind == "i" else math.inf
    return highest if term.name == "minimum" else -highest
