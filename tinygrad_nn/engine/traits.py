"""What the compiler, the equations and the other readers of a graph know of an operation."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

# Operations of one family relate their axes in the same way; `axes.py` says how.
Family = Literal[
    "elementwise",  # each output element comes from the matching, broadcast, input elements
    "reduction",  # works along the tuple `axis`, and removes it if it has a `keepdims` to say so
    "reshape",
    "view",  # a strided view of its input
    "unview",  # adds its input into a view of zeros: the adjoint of the operation `view`
    "join",  # concatenate and stack
    "gather",  # (x, *integer indices)
    "scatter",  # the adjoint of gather
    "product",
    "opaque",  # only NumPy knows how to run it
]


@dataclass(frozen=True, eq=False, slots=True, repr=False, kw_only=True)
class Traits:
    symbol: str | None = None  # its Python operator
    title: str | None = None  # what a reader calls it, where not by its name
    linear: bool = False  # in each input that has a rule, so that rule ignores the input's numbers
    piecewise: bool = False  # its derivative jumps, and is constant between the jumps
    singular: bool = False  # its derivative is infinite or undefined at some finite inputs
    selects: bool = False  # it drops some input elements, which may be NaN
    passes_masks: bool = False  # it hands on the -inf that attention and pooling fill in
    view: Any = None  # for the family "unview"
