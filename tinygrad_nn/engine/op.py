"""The record of one operation."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

# (g, out, *inputs, **params) -> gradient. On arrays it computes; on Values it records a graph.
Rule = Callable[..., Any]

Family = Literal[
    "elementwise",  # each output element comes from the matching, broadcast, input elements
    "reduction",  # works along `axis`
    "reshape",
    "view",  # a strided view of its input
    "unview",  # adds its input into a view of zeros: the adjoint of `Op.view`
    "join",  # concatenate and stack
    "gather",  # (x, *integer indices)
    "scatter",  # the adjoint of gather
    "product",
    "opaque",  # only NumPy knows how to run it
]

BUILT_IN: dict[str, Op] = {}


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Op:
    """A NumPy function and its derivatives.

    `rules` has one rule for each input; None, or a missing rule, sends that input nothing. With no
    rules at all the result tracks no gradient. An operation of any number of inputs has instead
    one rule that returns all their gradients.
    """

    name: str
    family: Family
    forward: Callable[..., Any]
    rules: tuple[Rule | None, ...] | Rule
    symbol: str | None = None  # how equations write it, where not by its name
    singular: bool = False  # its derivative is infinite or undefined at some finite inputs
    selects: bool = False  # it drops some input elements, which may be NaN
    view: Op | None = None

    def __repr__(self) -> str:
        return self.name

    def __reduce_ex__(self, protocol: Any) -> Any:
        if BUILT_IN.get(self.name) is self:
            return _built_in, (self.name,)
        return object.__reduce_ex__(self, protocol)


def _built_in(name: str) -> Op:
    return BUILT_IN[name]


def define(
    name: str,
    family: Family,
    forward: Callable[..., Any],
    rules: tuple[Rule | None, ...] | Rule = (),
    **traits: Any,
) -> Op:
    """Make a built-in operation."""
    BUILT_IN[name] = Op(name, family, forward, rules, **traits)
    return BUILT_IN[name]
