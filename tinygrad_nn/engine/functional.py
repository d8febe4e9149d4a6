"""Derivatives as functions, nestable to any order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .arrays import FLOAT64
from .backward import ancestors, backpropagate
from .context import thread, using
from .functions import stack
from .op import next_serial
from .storage import peek
from .value import Value, as_value, constant

Argnums = int | Sequence[int]


class _Call:
    """One call of a function, with some of its arguments replaced by fresh variables.

    The variables are new nodes, so an inner derivative never mistakes an outer one's for its own.
    """

    def __init__(
        self, f: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], argnums: Argnums
    ) -> None:
        self.single = isinstance(argnums, int | np.integer)
        positions = [int(i) for i in np.atleast_1d(argnums)]
        if not all(-len(args) <= i < len(args) for i in positions):
            raise ValueError(f"argnums is {argnums}, but the call has {len(args)} arguments")
        positions = [i % len(args) for i in positions]
        start = next_serial()
        with using(recording=True, nested=True):
            fresh = {i: _variable(args[i]) for i in positions}
            out = f(*(fresh.get(i, arg) for i, arg in enumerate(args)), **kwargs)
        if isinstance(out, list | tuple):
            raise TypeError("the function must return one Value; join several with tg.stack")
        self.variables = [fresh[i] for i in positions]
        self.out = as_value(out)

        graph = ancestors([self.out], tracked_only=True, since=start)
        self.within = _descendants(self.variables, graph)
        self.outer = any(node._tracked and node.serial < start for node in graph)
        self.gives_values = (
            self.outer
            or any(isinstance(arg, Value) for arg in (*args, *kwargs.values()))
            or any(observer.follows(self.out) for observer in thread.context.observers)
        )

    def pull(self, seed: Any) -> list[Value]:
        """The gradient of `sum(out * seed)` for each variable."""
        context = thread.context
        if context.tracing or (self.outer and context.recording):
            seed = as_value(seed)
        return _gradients(self.out, seed, self.variables, self.within)

    def result(self, value: Value) -> Any:
        if not self.gives_values:
            return np.array(peek(value))[()]
        return value if self.outer and thread.context.recording else value.detach()

    def results(self, values: Sequence[Value]) -> Any:
        return self.result(values[0]) if self.single else tuple(map(self.result, values))


def _variable(argument: Any) -> Value:
    if not isinstance(argument, Value):
        return Value(argument)
    variable = (argument if argument.dtype.kind == "f" else argument.astype(FLOAT64)).copy()
    variable.requires_grad = True
    return variable


def _descendants(variables: Sequence[Value], graph: Sequence[Value]) -> set[Value]:
    found = set(variables)
    for node in graph:
        if not found.isdisjoint(node.inputs):
            found.add(node)
    return found


def _gradients(out: Value, seed: Any, variables: list[Value], within: set[Value]) -> list[Value]:
    found = backpropagate(out, seed, within=within) if out in within else {}
    gradients = [found[v] if v in found else np.zeros(v.shape, v.dtype) for v in variables]
    return [g if isinstance(g, Value) else constant(g) for g in gradients]


def value_and_grad(f: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """The function that gives a scalar function's value, and its gradient for `argnums`."""

    def value_and_gradient(*args: Any, **kwargs: Any) -> Any:
        call = _Call(f, args, kwargs, argnums)
        if call.out.size != 1:
            raise ValueError(
                f"grad needs a function with one output, not of shape {call.out.shape}; "
                "sum it, or use tg.jacobian"
            )
        gradients = call.pull(np.ones(call.out.shape, call.out.dtype))
        return call.result(call.out), call.results(gradients)

    return value_and_gradient


def grad(f: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """The function that gives a scalar function's gradient for the arguments `argnums`."""
    both = value_and_grad(f, argnums)
    return lambda *args, **kwargs: both(*args, **kwargs)[1]


def jacobian(f: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """The function that gives every derivative of `f`, in shape `output.shape + input.shape`."""

    def derivatives(*args: Any, **kwargs: Any) -> Any:
        call = _Call(f, args, kwargs, argnums)
        out = call.out
        rows = [
            call.pull(np.eye(1, out.size, i, out.dtype).reshape(out.shape)) for i in range(out.size)
        ]
        blocks = []
        for i, variable in enumerate(call.variables):
            block = (
                stack([row[i] for row in rows]) if rows else constant(np.zeros(0, variable.dtype))
            )
            blocks.append(block.reshape(out.shape + variable.shape))
        return call.results(blocks)

    return derivatives


def hessian(f: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """The function that gives the second derivatives; for several arguments, rows of blocks."""
    if isinstance(argnums, int | np.integer):
        return jacobian(jacobian(f, argnums), argnums)
    rows = [jacobian(jacobian(f, i), argnums) for i in argnums]
    return lambda *args, **kwargs: tuple(row(*args, **kwargs) for row in rows)


def jvp(f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """`f(*primals)`, and its derivative in the direction `tangents`."""
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError("jvp takes tuples of primals and tangents, as in jvp(f, (x,), (v,))")
    shapes = [np.shape(p) for p in primals], [np.shape(t) for t in tangents]
    if shapes[0] != shapes[1]:
        raise ValueError(f"the primals have shapes {shapes[0]}, but the tangents {shapes[1]}")
    call = _Call(f, primals, {}, range(len(primals)))
    given = [t for t in tangents if isinstance(t, Value)]
    call.outer |= any(t.requires_grad for t in given)
    call.gives_values |= bool(given)

    # The backward pass is linear in its seed, so its own gradient there is forward mode.
    seed = Value(np.ones(call.out.shape, call.out.dtype))
    with using(recording=True), np.errstate(all="ignore"):  # only the gradient of `along` counts
        pulled = _gradients(call.out, seed, call.variables, call.within)
        along = as_value(sum((g * t).sum() for g, t in zip(pulled, tangents, strict=True)))
    within = _descendants([seed], ancestors([along], tracked_only=True, since=seed.serial))
    (tangent,) = _gradients(along, constant(along.dtype.type(1)), [seed], within)
    return call.result(call.out), call.result(tangent)
