"""Emits a loop nest, tile by tile. Element-wise work, sums and products all come through here."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from ..engine.arrays import INT
from .fuse import Nest
from .ir import Builder, Vec, vector_type
from .layout import Layout
from .llvm import Target
from .memory import Address, Position, shifted
from .points import Evaluator, Point, code_size
from .sums import Sums
from .tiling import Tiling, stride_along

_SHARES = 8  # enough pieces of a nest to deal out evenly among threads
_BLOCK_BYTES = 1 << 18  # half of the smallest second-level cache in common use


class Loops:
    def __init__(
        self, nest: Nest, layouts: tuple[Layout, ...], tiling: Tiling, target: Target, exact: bool
    ) -> None:
        self.nest, self.layouts, self.tiling = nest, layouts, tiling
        self.target, self.exact = target, exact
        numbers = [i for i, term in enumerate(nest.terms) if term.kind == "store"]
        self.stores = [nest.terms[i] for i in numbers]
        self.reductions = [i for i, term in enumerate(nest.terms) if term.kind == "reduce"]
        self.epilogue_size = code_size(nest, nest.beneath(*numbers, into_reductions=False))

        # Each axis is `count` units (rows, or vectors) long, and a tile takes `step` of them.
        self.count: dict[int | None, int] = {axis: nest.extents[axis] for axis in nest.outer}
        self.step: dict[int | None, int] = dict.fromkeys(nest.outer, 1)
        if tiling.lane is not None:
            count = self.count[tiling.lane] = -(-nest.extents[tiling.lane] // tiling.width)
            fitting = range(1, min(8, target.unrolled // self.epilogue_size) + 1)
            unrolled = max((n for n in fitting if count % n == 0), default=1)
            self.step[tiling.lane] = tiling.vectors if self.reductions else unrolled
        self.step[tiling.row] = tiling.rows
        self.count[None] = self.step[None] = 1
        self.order = sorted((a for a in nest.outer if self.tiles(a) > 1), key=self._depth)

    def tiles(self, axis: int) -> int:
        return -(-self.count[axis] // self.step[axis])

    def _depth(self, axis: int) -> tuple[int, int]:
        """A product keeps its tile's larger operand in the cache while the other streams by."""
        tiling, store = self.tiling, self.stores[-1]
        places = {tiling.lane: 1}
        if tiling.row is not None:
            taller = tiling.across and tiling.rows >= tiling.width
            kept, streamed = (tiling.row, tiling.lane) if taller else (tiling.lane, tiling.row)
            places = {kept: -1, streamed: 1}
        place = places.get(axis, 0)
        return place, -abs(stride_along(self.nest, store, self.layouts[store.slot], axis) or 0)

    def _block(self) -> int | None:
        """How many tiles of the innermost loop to take at a time, if not all.

        A tile that sums across its vectors reads both operands at a rate that only the
        second-level cache can keep up, so the streamed one goes by in blocks that fit there.
        """
        nest, tiling = self.nest, self.tiling
        if not tiling.across or not {tiling.row, tiling.lane} <= {*self.order}:
            return None
        streamed = self.order[-1]
        sums = [nest.terms[i] for i in self.reductions]
        line = sum(math.prod(nest.extents[a] for a in s.detail) * s.dtype.itemsize for s in sums)
        blocks = -(-line * nest.extents[streamed] // _BLOCK_BYTES)
        return -(-self.tiles(streamed) // blocks) if blocks > 1 else None

    def axis_to_share(self, preferred: int | None) -> int | None:
        """An axis whose tiles threads can divide: no two of them add into the same element."""
        store = self.stores[-1]
        alone = [[a for a, _ in entry] for entry in store.detail if not isinstance(entry, int)]
        apart = [axis for axis in self.order if store.name != "add" or [axis] in alone]
        if preferred in apart:
            return preferred
        return max(apart, key=lambda axis: min(self.tiles(axis), _SHARES), default=None)

    def emit(
        self, builder: Builder, arrays: list[str], shared: int | None, span: list[str]
    ) -> None:
        """Along `shared`, only the tiles in `span`. The last of `arrays` is the failure flag."""
        nest = self.nest
        terms = Evaluator(builder, nest, self.layouts, dict(enumerate(arrays[:-1])), arrays[-1])
        for number, term in enumerate(nest.terms):
            inputs = () if term.axes else map(nest.terms.__getitem__, nest.beneath(number))
            if not term.axes and all(t.kind not in ("reduce", "store") for t in inputs):
                terms.value(number, Point({}))  # once, outside all loops

        ranges: dict[int, Sequence[Any]] = {axis: (0, self.tiles(axis)) for axis in self.order}
        if shared is not None:
            ranges[shared] = [Vec(builder, end, INT, 1) for end in span]

        def over(tile: dict[int, Vec]) -> None:
            if len(tile) == len(self.order):
                return self._tile(terms, tile)
            first, stop = ranges[axis := self.order[len(tile)]]
            builder.loop(first, stop, lambda i, _: over({**tile, axis: i}))

        if (block := self._block()) is None:
            return over({})
        first, stop = ranges[self.order[-1]]

        def over_block(number: Vec, _: list[Vec]) -> None:
            start = number * block + first
            ranges[self.order[-1]] = start, (start + block).intrinsic("smin", stop)
            over({})

        blocks = (builder.constant(block - 1, INT) + stop - first).binary("sdiv", block)
        builder.loop(0, blocks, over_block)

    def _point(self, corner: dict[int, Vec], row: Vec | int, vector: Vec | int) -> Point:
        """A place in the tile that starts at `corner`."""
        tiling = self.tiling
        at: dict[int, Position] = {axis: (corner.get(axis), 0) for axis in self.nest.outer}
        for axis, offset in ((tiling.row, row), (tiling.lane, vector * tiling.width)):
            if axis is not None:
                at[axis] = shifted(at[axis], offset)
        last = not isinstance(vector, int) or vector == self.step[tiling.lane] - 1
        ragged = tiling.lane is not None and self.nest.extents[tiling.lane] % tiling.width != 0
        return Point(at, tiling.lane, tiling.width, ragged and last)

    def _points(self, corner: dict[int, Vec]) -> list[Point]:
        places = itertools.product(range(self.tiling.rows), range(self.step[self.tiling.lane]))
        return [self._point(corner, *place) for place in places]

    def _sums(self, terms: Evaluator, number: int, corner: dict[int, Vec]) -> list[Vec]:
        sums = Sums(terms, self.tiling, self.target, self.exact)
        return sums.at(self.nest.terms[number], self._points(corner))

    def _tile(self, terms: Evaluator, tile: dict[int, Vec]) -> None:
        """A last tile that would overhang moves back, and stores only the part that is new."""
        tiling, builder = self.tiling, terms.builder
        corner: dict[int, Vec] = {}
        repeated: dict[int | None, Vec] = {}
        for axis, number in tile.items():
            start = wanted = number * self.step[axis]
            if self.count[axis] % self.step[axis]:
                start = wanted.intrinsic("smin", self.count[axis] - self.step[axis])
                repeated[axis] = wanted - start
            corner[axis] = start * tiling.width if axis == tiling.lane else start

        def finish(point: Point, totals: Sequence[Vec]) -> None:
            for number, total in zip(self.reductions, totals, strict=True):
                if tiling.lane not in self.nest.terms[number].axes and total.width > 1:
                    total = total.shuffle(total, [0])
                builder.known[terms.key(number, point)] = total
            terms.store(self.stores, point)

        vectors = self.step[tiling.lane]
        size = tiling.rows * vectors
        short = size <= 2 or size * self.epilogue_size <= self.target.unrolled
        if short and not repeated and len(self.reductions) <= 2:
            sums = [self._sums(terms, number, corner) for number in self.reductions]
            for i, point in enumerate(self._points(corner)):
                finish(point, [totals[i] for totals in sums])
            return

        # A long epilogue is written once, in a loop over the sums, which wait on the stack.
        fetches = [self._parked(terms, number, corner) for number in self.reductions]

        def each(axis: int | None, body: Callable[[Vec | int], Any]) -> None:
            unrolls = (
                axis == tiling.lane and vectors * self.epilogue_size <= self.target.unrolled // 2
            )
            if self.step[axis] == 1 or (unrolls and axis not in repeated):
                for i in range(self.step[axis]):
                    body(i)
            else:
                builder.loop(repeated.get(axis, 0), self.step[axis], lambda i, _: body(i))

        def finish_parked(row: Vec | int, vector: Vec | int) -> None:
            totals = [fetch(row * vectors + vector) for fetch in fetches]
            finish(self._point(corner, row, vector), totals)

        each(tiling.row, lambda row: each(tiling.lane, lambda vector: finish_parked(row, vector)))

    def _parked(
        self, terms: Evaluator, number: int, corner: dict[int, Vec]
    ) -> Callable[[Vec | int], Vec]:
        """Sum a tile onto the stack, and return the way to fetch each of its vectors.

        The sums get a function of their own: inline, they would lose registers to the epilogue's
        constants. The many like sums of an unrolled recurrence then share it, too.
        """
        nest, width, dtype = self.nest, self.tiling.width, self.nest.terms[number].dtype
        slots = [slot for i in nest.beneath(number) if (slot := nest.terms[i].slot) >= 0]
        size = self.tiling.rows * self.step[self.tiling.lane]
        stack = terms.builder.allocate(vector_type(dtype, width), size)

        def address(builder: Builder, base: str, i: Vec | int) -> Address:
            return Address(builder, base, dtype, [(shifted((None, 0), i), width)])

        def emit(builder: Builder, names: list[str]) -> None:
            out, failed, *rest = names
            inner = Evaluator(
                builder, nest, self.layouts, dict(zip(slots, rest, strict=False)), failed
            )
            start = {
                a: Vec(builder, n, INT, 1) for a, n in zip(corner, rest[len(slots) :], strict=True)
            }
            for i, total in enumerate(self._sums(inner, number, start)):
                address(builder, out, i).store(total)

        pointers = [stack, terms.failed, *(terms.arrays[slot] for slot in slots)]
        arguments = [("ptr", p) for p in pointers] + [("i64", v.text) for v in corner.values()]
        terms.builder.invoke(
            terms.builder.module.function([t for t, _ in arguments], emit), arguments
        )
        return lambda i: address(terms.builder, stack, i).load(width)
