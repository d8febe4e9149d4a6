"""How a hint points at a place in the user's graph."""

from __future__ import annotations

from functools import cached_property

from ...engine.backward import ancestors
from ...engine.value import Value, peek
from ..names import node_names


class Phrases:
    """Short formulas in the user's names, for the nodes of a graph and for their `copies`."""

    def __init__(self, root: Value, names: dict[Value, str], copies: dict[Value, Value]) -> None:
        self._root, self._given = root, names
        self._originals = {copy: node for node, copy in copies.items()}

    @cached_property
    def _names(self) -> dict[Value, str]:
        nodes = ancestors([self._root])
        variables = {v for v in nodes if v.op is None and v.requires_grad}
        return node_names(nodes, only=variables) | self._given

    def equation(self, node: Value) -> str:
        """`h = tanh(z)`, or the right side alone for a node with no name."""
        node = self._originals.get(node, node)
        formula = self._formula(node, 3)
        return f"{self._names[node]} = {formula}" if node in self._names else formula

    def term(self, node: Value, depth: int = 2) -> str:
        node = self._originals.get(node, node)
        if node in self._names:
            return self._names[node]
        if node.op is None:
            return f"array[{'x'.join(map(str, node.shape))}]" if node.ndim else f"{peek(node):g}"
        return self._formula(node, depth) if depth else "..."

    def _formula(self, node: Value, depth: int) -> str:
        assert node.op is not None
        terms = [self.term(source, depth - 1) for source in node.inputs[:3]]
        if (symbol := node.op.symbol) is None:
            return f"{node.op}({', '.join(terms + ['...'] * (len(node.inputs) > 3))})"
        for i, source in enumerate(node.inputs):
            inner = None if source.op is None or source in self._names else source.op.symbol
            binds = symbol in "+-" and inner in ("*", "/", "@", "**")
            if inner is not None and depth > 1 and not binds:
                terms[i] = f"({terms[i]})"
        terms += map(str, node.params.values())  # a whole power's exponent
        return f" {symbol} ".join(terms) if len(terms) > 1 else symbol + terms[0]
