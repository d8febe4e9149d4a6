"""From a graph to equations: which quantities get a line of their own, and which are written in."""

from __future__ import annotations

import itertools
from collections import ChainMap, Counter, defaultdict
from collections.abc import Collection, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

from ...engine.primitive import UserForward
from ...engine.storage import peek
from ...engine.value import Value
from ..names import given_names
from ..nodes import forward_arrays, is_users
from .tape import BackwardTape, Entry, Share, Tape
from .terms import Algebra, Term, parts, plain_number, unspread

# Sizes of terms: one this small is repeated rather than named, and none grows far past the limits.
_SMALL, _FORWARD_LIMIT, _BACKWARD_LIMIT = 3, 12, 18


class Equation(NamedTuple):
    left: Term
    right: Term


class Translator:
    """Turns operations on Values into terms.

    A symbol's params hold its `node`, and `gradient` if it stands for that node's gradient. A
    symbol that stands for no node has a `name`, and an `array` if it is a constant.
    """

    def __init__(self, nodes: Sequence[Value], *, exact: bool = False) -> None:
        self.nodes = nodes
        self.algebra = Algebra(exact)
        self.arrays = forward_arrays(nodes)
        self.given = given_names(nodes)
        self.terms: dict[Value, Term] = {}
        self.constants: list[Term] = []  # arrays that users' primitives brought along
        taken = set(self.given.values())
        self._spare_names = (f"u{n}" for n in itertools.count(1) if f"u{n}" not in taken)

    def is_literal(self, node: Value) -> bool:
        """Whether `node` is written as a number, not by a name."""
        return not (node.op or node.requires_grad or node.shape or node in self.given)

    def symbol(self, node: Value, *, gradient: bool = False) -> Term:
        if self.is_literal(node):
            return self.algebra.number(plain_number(self.arrays[node]))
        return Term("symbol", (), node.shape, {"node": node, "gradient": gradient})

    def temporary(self, value: Value, **params: Any) -> Term:
        return Term("symbol", (), value.shape, {"name": next(self._spare_names), **params})

    def translate(self, result: Value, entry: Entry, terms: MutableMapping[Value, Term]) -> Term:
        op, inputs, params = entry
        args = []
        for position, source in enumerate(inputs):
            if source not in terms:
                terms[source] = self._constant(source)
            term = terms[source]
            is_condition = op.name == "where" and position == 0
            if source.dtype.kind == "b" != result.dtype.kind and not is_condition:
                term = self.algebra.spread(self.algebra.indicator(unspread(term)), term.shape)
            args.append(term)
        if not is_users(op):
            return self.algebra.apply(op.name, args, params, peek(result))
        return Term(
            "primitive", tuple(args), result.shape, {"name": op.name}, 1 + sum(a.size for a in args)
        )

    def formula(self, node: Value) -> Term:
        """What `node` computes, from the terms of its inputs."""
        assert node.op is not None
        self.algebra.rearranges = False
        return self.translate(node, Entry(node.op, node.inputs, node.params), self.terms)

    def _constant(self, value: Value) -> Term:
        array = peek(value)
        if array.size and (array == array.flat[0]).all():
            return self.algebra.spread(
                self.algebra.number(plain_number(array.flat[0])), array.shape
            )
        self.constants.append(self.temporary(value, array=array))
        return self.constants[-1]

    def _through(self, tape: Tape, result: Value, known: Mapping[Value, Term]) -> Term:
        terms = ChainMap(dict(known), self.terms)
        for value in tape.behind([result], terms):
            terms[value] = self.translate(value, tape.entries[value], terms)
        return terms[result] if result in terms else self._constant(result)


class LocalRules(Translator):
    """Each operation on its own: its formula, and the rule for each of its inputs."""

    def __init__(self, nodes: Sequence[Value]) -> None:
        super().__init__(nodes)
        self.terms = {node: self.symbol(node) for node in nodes}

    def rule(self, tape: BackwardTape, share: Share) -> Term:
        self.algebra.rearranges = True
        incoming = {tape.gradients[share.node]: self.symbol(share.node, gradient=True)}
        return self._through(tape, share.value, incoming)


class Equations(Translator):
    """The lines of both passes. Nodes that are `named` get lines; so do those that need them."""

    def __init__(
        self, nodes: Sequence[Value], tape: BackwardTape, named: Collection[Value] = ()
    ) -> None:
        super().__init__(nodes, exact=tape.exact)
        self.named = {*named, *self.given, nodes[-1]}
        self.unnamed_gradients: set[Value] = set()  # whose nodes should be named on a second try
        self.forward: list[Equation] = []
        self.backward: list[Equation] = []
        steps = tape.behind(tape.gradients.values())
        self._uses = Counter(v for step in steps for v in tape.entries[step].inputs)
        self._uses.update(v for node in nodes for v in node.inputs)
        for node in nodes:
            self._write_forward(node)

        # A sum hands its gradient on unchanged, so one Value can be the gradient of several nodes.
        owners = defaultdict(list)
        for node in reversed(nodes):
            if node in tape.gradients:
                owners[tape.gradients[node]].append(node)
        self.algebra.rearranges = True
        for value in [*(v for v in owners if v not in tape.entries), *steps]:
            if value in tape.entries:
                term = self.translate(value, tape.entries[value], self.terms)
            else:
                term = self._through(tape, value, {})
            self.terms[value] = self._write_backward(value, term, owners.get(value, []))

    def _write_forward(self, node: Value) -> None:
        if node.op is None:
            self.terms[node] = self.symbol(node)
            if not self.is_literal(node):
                self.named.add(node)
            return
        inside = self.algebra.exact and isinstance(node.op.forward, UserForward)
        self.terms[node] = term = self._look_inside(node) if inside else self.formula(node)
        if node in self.named or term.size > (_SMALL if self._uses[node] > 1 else _FORWARD_LIMIT):
            self.named.add(node)
            self.terms[node] = self.symbol(node)
            self.forward.append(Equation(self.terms[node], term))

    def _look_inside(self, node: Value) -> Term:
        """A user's primitive as built-in operations, if its function runs on Values."""
        assert node.op is not None and isinstance(node.op.forward, UserForward)
        tape, function = Tape(), node.op.forward.function
        try:
            result = tape.run(lambda: function(*node.inputs))
        except (TypeError, AttributeError, ValueError):
            result = None
        return self._through(tape, result, {}) if isinstance(result, Value) else self.formula(node)

    def _write_backward(self, value: Value, term: Term, owners: list[Value]) -> Term:
        """Add the lines that `value` is due. Returns how later lines refer to it."""
        named = [n for n in owners if n in self.named and (n is not self.nodes[-1] or not n.op)]
        repeated = self._uses[value] + len(named) > 1
        limit = _BACKWARD_LIMIT * (2 if term.op == "add" else 1)  # a long sum still reads well
        if not (named or repeated or term.size > limit):
            return term
        if not _is_light(term, shared=bool(named) and self._uses[value] > 1):
            if named and (named[0].op is not None or not self._uses[value]):
                symbol = self.symbol(named.pop(0), gradient=True)
            else:
                symbol = self.temporary(value)
                self.unnamed_gradients.update(owners[:1])
            self.backward.append(Equation(symbol, term))
            term = symbol
        self.backward += [Equation(self.symbol(node, gradient=True), term) for node in named]
        return term


def _is_light(term: Term, *, shared: bool) -> bool:
    """Whether to write `term` out wherever it is used: ŷ − y says more than ∂E/∂ŷ does."""
    if shared or not 1 < term.size <= _SMALL:
        return term.size == 1
    return not any(part.params.get("gradient") for part in parts(term))
