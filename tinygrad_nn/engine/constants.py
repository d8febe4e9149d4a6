"""Constants in a graph: the type that they take, and how much of their history is kept."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from .arrays import BOOL, INT
from .op import Node, Op

AnyNode = TypeVar("AnyNode", bound=Node)

TRANSIENT = {"transient": True}  # the params of a leaf that is no state, even if a module keeps it
BATCH = {"transient": True}  # likewise, and its first axis is rows even if it has no other


class Plain:
    """Marks a node that stands for a plain array or number, and so is promoted like one."""

    __slots__ = ()

    def as_value(self, dtype: np.dtype[Any] | None) -> Any:
        raise NotImplementedError


def float_type_of(operands: Sequence[Any]) -> np.dtype[Any] | None:
    """The widest float type among the Values. Arrays and numbers have no say."""
    widest = None
    for operand in operands:
        if isinstance(operand, Node) and not isinstance(operand, Plain):
            dtype = operand.dtype
            if dtype.kind == "f" and (widest is None or dtype.itemsize == 8):
                widest = dtype
    return widest


def promoted(like: Any, op: Op, operands: Sequence[Any], float_type: Any) -> tuple[Any, ...]:
    """The operands as nodes. Numbers, arrays and integer Values take `float_type`."""
    if op.family in ("gather", "scatter"):  # their integers are indices
        return tuple(map(like._lift, operands))
    inputs = []
    for operand in operands:
        node = like._lift(operand, float_type)
        whole = float_type is not None and node.dtype == INT
        inputs.append(node.astype(float_type) if whole else node)
    return tuple(inputs)


def lifted(like: AnyNode, *operands: Any) -> list[AnyNode]:
    """Operands as nodes, the plain ones in the float type of the others."""
    float_type = float_type_of(operands)
    return [like._lift(operand, float_type) for operand in operands]


def keeps_history(inputs: Sequence[Node], out: Any) -> bool:
    """Whether pictures and equations need an operation that no gradient passes through.

    A labelled Value is followed as far as a gradient would be. Other untracked scalars end the
    graph, so that a running count of hits does not keep every batch.
    """
    continues = out.ndim > 0 or out.dtype == BOOL
    return any(is_followed(node) or (continues and node.op is not None) for node in inputs)


def is_followed(node: Node) -> bool:
    return node.label is not None or getattr(node, "_followed", False)
