"""Pickle and deepcopy of a Value with its graph, as a flat list so that depth does not matter."""

from __future__ import annotations

from typing import Any

import numpy as np

from .backward import ancestors
from .value import Value, constant, peek


def _fields(node: Value) -> tuple[Any, ...]:
    grad = None if node._grad is None else np.array(peek(node._grad))
    return peek(node), node.label, node._tracked, grad


def _restore(array: Any, label: str | None, tracked: bool, grad: Any) -> Value:
    node = constant(array)
    node.label, node._tracked, node._grad = label, tracked, grad
    return node


def _restore_graph(leaves: list[Value], results: list[tuple[Any, ...]]) -> Value:
    nodes = list(leaves)
    for fields, op, places, saved, params in results:
        node = _restore(*fields)
        node.op, node._saved, node.params = op, saved, params
        node.inputs = tuple(nodes[place] for place in places)
        nodes.append(node)
    return nodes[-1]


def _reduce(value: Value) -> tuple[Any, ...]:
    if value.op is None:
        return _restore, _fields(value)
    graph = ancestors([value])
    # Leaves go as objects, so a model and its loss that are copied together still share them.
    leaves = [node for node in graph if node.op is None]
    results = [node for node in graph if node.op is not None]
    place = {node: i for i, node in enumerate(leaves + results)}
    return _restore_graph, (
        leaves,
        [(_fields(n), n.op, [place[v] for v in n.inputs], n._saved, n.params) for n in results],
    )


Value.__reduce__ = _reduce  # type: ignore[method-assign, assignment]
