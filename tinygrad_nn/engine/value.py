"""Value: numbers that remember how they were computed.

`_apply` is the forward pass of one operation, and `_record` adds its result to the graph. Unlike
micrograd's, a node keeps no `_backward` closure: its `op` has the derivative rules.

An *observer* is a tool that watches a computation, such as the compiler's tracer. Ordinarily there
is none, so skip those lines on a first reading.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from .arrays import FLOAT64, held_type, real_array, snapshot
from .backward import gradients_of
from .constants import TRANSIENT, Plain, is_followed, keeps_history
from .context import thread
from .gradients import add_gradients
from .op import NO_PARAMS, Op, next_serial
from .operands import Operands
from .storage import peek


class Value(Operands):
    """A scalar or an array, and a node of the graph that computed it.

    It inherits `.data` and `.grad` from `access.py`, and `-`, `.sum()` and the rest from `ops/`.
    """

    __slots__ = ()

    def __init__(
        self,
        data: Any,
        label: str | None = None,
        *,
        requires_grad: bool = True,
        dtype: DTypeLike | None = None,
    ) -> None:
        is_value = isinstance(data, Value) and not data._tracked
        array = real_array(peek(data) if is_value else data)
        held = held_type(array.dtype if dtype is None else dtype)
        if requires_grad and dtype is None and held.kind != "f":
            held = FLOAT64
        constant(array.astype(held)[()] if array.ndim == 0 else array.astype(held), self)
        self.label, self.requires_grad = label, requires_grad
        if is_value:  # so that a tracer sees where the numbers came from
            self.assign(data)

    def _apply(self, op: Op, /, *operands: Any, **params: Any) -> Self:
        """The forward pass of one operation: compute with NumPy, and record a node."""
        arrays, tracked = [], False
        for operand in operands:  # anything but a Value of floats is converted first
            if operand.__class__ is not Value or (array := operand._array) is None:
                return self._apply_to_mixed(op, operands, params)
            if operand._tracked:
                tracked = True
            elif array.dtype.kind != "f":
                return self._apply_to_mixed(op, operands, params)
            arrays.append(array)
        out = op.forward(*arrays, **params) if params else op.forward(*arrays)
        return self._record(op, operands, arrays, params or NO_PARAMS, out, tracked)

    def _record(
        self, op: Op, inputs: Any, arrays: Sequence[Any], params: Any, out: Any, tracked: bool
    ) -> Self:
        """The node for `out`, which `op` computed from `arrays`; `tracked` if any input is."""
        context = thread.context
        node: Any
        if context.recording and (tracked or keeps_history(inputs, out)):
            node = _new(Value)
            node._array = out
            node.op = op
            node.inputs = inputs
            node._saved = arrays
            node.params = params
            node.scope = context.scope
            node.serial = next_serial()
            node._tracked = tracked and op.rules != ()
            node._grad = node._holder = node.label = None
            if not tracked:  # it is kept only for pictures and equations
                node._followed = op.rules != () and any(map(is_followed, inputs))
        else:  # no gradient will come this way, so the graph need not hold on to the inputs
            node = constant(out)
            node.params = TRANSIENT if context.evaluating else NO_PARAMS
        if context.observers:
            for observer in context.observers:
                observer.computed(node, op, inputs, arrays, params)
        return node  # type: ignore[no-any-return]

    def backward(self, grad: Any = None) -> None:
        """Add this Value's gradient to the `.grad` of everything that it was computed from."""
        if not self._tracked:
            raise RuntimeError(
                "this Value tracks no gradient: it was computed under no_grad(), or from "
                "constants, comparisons or detached Values alone"
            )
        if grad is not None:
            grad = as_value(grad, self.dtype).astype(self.dtype)
            if grad.shape != self.shape:
                raise ValueError(f"grad has shape {grad.shape}; the result has shape {self.shape}")
        elif peek(self).size != 1:
            raise ValueError(
                f"backward() of a result of shape {self.shape} needs grad=; or .sum() it first"
            )
        add_gradients(self, gradients_of(self, grad))  # node.grad += gradient, for each node

    def _lift(self, data: Any, dtype: np.dtype[Any] | None = None) -> Self:
        return as_value(data, dtype)  # type: ignore[return-value]


_new = object.__new__


def constant(array: Any, leaf: Value | None = None) -> Value:
    """An untracked leaf around an array that nobody will write to."""
    leaf = _new(Value) if leaf is None else leaf
    leaf._array, leaf._tracked = array, False
    leaf._grad = leaf._holder = leaf.label = leaf.op = leaf.scope = None
    leaf.inputs = leaf._saved = ()
    leaf.params, leaf.serial = NO_PARAMS, next_serial()
    return leaf


Value._constant = staticmethod(constant)


def as_value(data: Any, dtype: np.dtype[Any] | None = None) -> Value:
    """`data` itself if it is a Value; otherwise a constant, its numbers cast to `dtype`."""
    if isinstance(data, Value):
        return data.as_value(dtype) if isinstance(data, Plain) else data
    if dtype is not None and type(data) in (int, float):
        return constant(dtype.type(data))
    if data.__class__ is np.ndarray and data.dtype is dtype and data.ndim > 0 and data.size < 1024:
        return constant(data.copy())  # the usual case, cut short
    array = real_array(data, "an operand")
    if dtype is None or array.dtype.kind == "b":
        dtype = held_type(array.dtype)
    return constant(snapshot(array, dtype))
