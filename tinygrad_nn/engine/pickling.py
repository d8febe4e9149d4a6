"""Pickle and deepcopy of a Value with its graph, at any depth."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from .backward import ancestors
from .constants import AnyNode
from .op import Node, next_serial
from .storage import expose, overwrite, peek


class _Result:
    """Stands for one computed node, and is stored after its inputs, so that nothing recurses.

    A node has one stand-in at a time, so Values that are copied together share what they shared.
    """

    def __init__(self, node: Node) -> None:
        self.node = node

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, _fields(self.node, tuple(map(_stand_in, self.node.inputs)))


_stand_ins: weakref.WeakValueDictionary[int, _Result] = weakref.WeakValueDictionary()


def _stand_in(node: Node) -> Node | _Result:
    return node if node.op is None else _stand_ins.setdefault(node.serial, _Result(node))


def _fields(node: Node, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    grad = None if node._grad is None else np.array(peek(node._grad))
    history = node.op, inputs, node._saved, node.params
    return type(node), expose(node, "copying"), node.label, node._tracked, grad, *history


def _restore(kind: type[AnyNode], array: Any, *fields: Any) -> AnyNode:
    node = object.__new__(kind)
    overwrite(node, array)
    node.serial, node.scope = next_serial(), None
    node.label, node._tracked, node._grad, node.op, node.inputs, node._saved, node.params = fields
    return node


def _last(nodes: list[Node]) -> Node:
    return nodes[-1]


def copied(value: AnyNode) -> AnyNode:
    copy: AnyNode = _restore(*_fields(value, value.inputs))
    getattr(copy, "__dict__", {}).update(getattr(value, "__dict__", {}))
    return copy


def reduced(value: Node) -> tuple[Any, ...]:
    if value.op is None:
        return _restore, _fields(value, ()), getattr(value, "__dict__", None)  # of a subclass
    return _last, (list(map(_stand_in, ancestors([value]))),)
