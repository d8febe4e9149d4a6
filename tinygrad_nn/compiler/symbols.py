"""Stand-ins for arrays: running an operation's NumPy forward on them builds its graph."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ..engine.arrays import BOOL, FLOAT32, FLOAT64, INT
from .functions import supports
from .graph import Graph, Node, affine, identity

_LONGEST_EXACT = 4096  # terms; the code for NumPy's order of summation grows with them


class UnsupportedError(Exception):
    """Machine code cannot do this, so NumPy will."""


class Symbol(NDArrayOperatorsMixin):
    def __init__(self, graph: Graph, node: Node, exact: bool = False) -> None:
        self.graph, self.node, self.exact = graph, node, exact
        self.shape, self.dtype, self.ndim = node.shape, node.dtype, len(node.shape)

    def _new(self, node: Node) -> Symbol:
        return Symbol(self.graph, node, self.exact)

    def _operand(self, operand: Any, dtype: np.dtype[Any]) -> Node:
        if dtype not in (BOOL, INT, FLOAT32, FLOAT64):
            raise UnsupportedError
        if isinstance(operand, Symbol):
            return self.graph.cast(operand.node, dtype)
        if np.ndim(operand):
            raise UnsupportedError
        return self.graph.literal(operand, dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if method == "reduce" and ufunc in (np.add, np.maximum, np.minimum):
            return self._reduce(ufunc.__name__, **options)
        if method != "__call__" or options or ufunc.nout != 1:
            raise UnsupportedError
        kinds = [getattr(operand, "dtype", type(operand)) for operand in operands]
        *dtypes, result = ufunc.resolve_dtypes((*kinds, None))
        if not supports(ufunc.__name__, dtypes[0]):
            raise UnsupportedError
        nodes = list(map(self._operand, operands, dtypes))
        return self._new(self.graph.map(ufunc.__name__, nodes, result))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is not np.where:
            raise UnsupportedError
        condition, *branches = args
        dtype = np.result_type(*(getattr(branch, "dtype", branch) for branch in branches))
        nodes = [self._operand(condition, BOOL), *(self._operand(b, dtype) for b in branches)]
        return self._new(self.graph.map("where", nodes, dtype))

    def __pow__(self, exponent: Any) -> Any:
        if not isinstance(exponent, int) or exponent < 0:
            return np.power(self, exponent)
        if exponent == 0:
            return self._new(self.graph.broadcast(self.graph.literal(1, self.dtype), self.shape))
        if exponent == 1:
            return self
        root = self ** (exponent // 2)
        return root * root * self if exponent % 2 else root * root

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name) if name.startswith("__") else UnsupportedError

    def astype(self, dtype: Any) -> Symbol:
        return self._new(self._operand(self, np.dtype(dtype)))

    def reshape(self, shape: tuple[int, ...]) -> Symbol:
        return self._new(self.graph.reshape(self.node, shape))

    def within(self, size: int) -> Symbol:
        """This index; the step fails if it is not in [0, size)."""
        return self._new(self.graph.map("within", [self.node], INT, size))

    def _reduce(
        self, name: str, axis: tuple[int, ...], keepdims: bool = False, initial: Any = None
    ) -> Any:
        if initial not in (None, -np.inf if name == "maximum" else None):
            raise UnsupportedError
        terms = self.astype(INT) if self.dtype == BOOL else self
        kept = tuple(n for i, n in enumerate(self.shape) if i not in axis)
        contiguous = len(axis) == 1 and math.prod(self.shape[axis[0] + 1 :]) == 1
        if self.exact and name == "add" and contiguous and self.shape[axis[0]] <= _LONGEST_EXACT:
            rows = terms.reshape(self.shape[: axis[0] + 1])
            total = rows._sum_as_numpy(0, rows.shape[-1]).reshape(kept)
        else:
            total = self._new(self.graph.reduce(name, terms.node, axis))
        if keepdims:
            return total.reshape(tuple(1 if i in axis else n for i, n in enumerate(self.shape)))
        return total

    def _sum_as_numpy(self, start: int, stop: int) -> Any:
        """A sum along the last axis that rounds as NumPy's does: pairwise, in eight lanes."""
        count, last = stop - start, self.ndim - 1
        if count > 128:
            middle = start + count // 16 * 8
            return self._sum_as_numpy(start, middle) + self._sum_as_numpy(middle, stop)
        rest = [self._part(i) for i in range(stop - count % 8, stop)]
        if count < 8:
            return sum(rest[1:], rest[0])
        blocks = self._part(start, (count // 8, 8), (8, 1))
        lanes = self._new(self.graph.reduce("add", blocks.node, [last]))
        sums = [lanes._part(i) for i in range(8)]
        while len(sums) > 1:
            sums = [a + b for a, b in zip(sums[::2], sums[1::2], strict=True)]
        return sum(rest, sums[0])

    def _part(self, start: int, shape: tuple[int, ...] = (), steps: tuple[int, ...] = ()) -> Any:
        """Elements of the last axis from `start`, in `shape`."""
        rows = self.shape[:-1]
        terms = [(len(rows) + i, step) for i, step in enumerate(steps) if shape[i] != 1]
        index = (*identity(rows), affine(start, terms))
        return self._new(self.graph.view(self.node, rows + shape, index))
