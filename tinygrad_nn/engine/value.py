"""Value: numbers that remember how they were computed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from .arrays import FLOAT64, fitted, held_type, real_array, snapshot
from .backward import gradients_of
from .constants import TRANSIENT, Plain, float_type_of, is_followed, keeps_history, promoted
from .context import model_float_type, thread
from .conversions import Conversions
from .gradients import add_gradients, get_gradient, set_gradient
from .op import NO_PARAMS, Op, next_serial
from .storage import is_lent, numbers_of, overwrite, peek


class Value(Conversions):
    """A scalar or an array, and a node of the graph that computed it.

    Its other operators and methods (`-`, `.sum()`, `.tanh()`, ...) are inherited from `ops/`.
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
        for operand in operands:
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
            if not tracked:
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
        add_gradients(self, gradients_of(self, grad))

    @property
    def grad(self) -> Any:
        """The gradient that backward passes have added up; zeros before the first."""
        if get_gradient(self) is None:
            if not self.shape:
                return self.dtype.type(0)
            set_gradient(self, np.zeros(self.shape, self.dtype))
        if not isinstance(self._grad, Value):
            self._grad = constant(self._grad)
        return numbers_of(self._grad, ".grad", owner=self)

    @grad.setter
    def grad(self, grad: Any) -> None:
        if grad is None or (isinstance(grad, int | float | np.number) and grad == 0):
            set_gradient(self, None)
        elif not (isinstance(self._grad, Value) and is_lent(self._grad, grad)):
            set_gradient(self, self._like(grad, "the gradient").detach())

    @property
    def data(self) -> Any:
        """The numbers: writable for a leaf, read-only for a result, a snapshot for a scalar."""
        return numbers_of(self, ".data")

    @data.setter
    def data(self, data: Any) -> None:
        if not is_lent(self, data):  # `-=` has written to a lent array already
            self.assign(data)

    def assign(self, data: Any) -> None:
        """Give a leaf new numbers."""
        if self.op is not None:
            raise ValueError(f"only a leaf can be changed; this Value is the result of {self.op}")
        source = self._like(data, "the new data")
        for observer in thread.context.observers:
            observer.assigning(self, source)
        overwrite(self, peek(source))

    @property
    def requires_grad(self) -> bool:
        return self._tracked

    @requires_grad.setter
    def requires_grad(self, tracked: bool) -> None:
        if tracked and self.dtype.kind != "f":
            raise TypeError(f"only floats have gradients; {self.dtype} needs requires_grad=False")
        self._tracked = bool(tracked)

    def labeled(self, label: str) -> Self:
        self.label = label
        return self

    def _like(self, data: Any, what: str) -> Value:
        """`data` as a Value of this one's type; an error unless it has this one's shape."""
        if not isinstance(data, Value):
            return constant(snapshot(fitted(data, self, what), self.dtype))
        if data.shape != self.shape:
            raise ValueError(f"{what} has shape {data.shape}; expected {self.shape}")
        return as_value(data).astype(self.dtype)

    def _lift(self, data: Any, dtype: np.dtype[Any] | None = None) -> Self:
        return as_value(data, dtype)  # type: ignore[return-value]

    def _apply_to_two(self, op: Op, a: Any, b: Any) -> Self:
        """`_apply`, cut short for floats: small networks spend their time in calls like this."""
        if (
            a.__class__ is Value
            and (x := a._array) is not None
            and (a._tracked or x.dtype.kind == "f")
        ):
            if b.__class__ is float:
                b = constant(x.dtype.type(b))
            if (
                b.__class__ is Value
                and (y := b._array) is not None
                and (b._tracked or y.dtype.kind == "f")
            ):
                tracked = a._tracked or b._tracked
                return self._record(op, (a, b), (x, y), NO_PARAMS, op.forward(x, y), tracked)
        return self._apply_to_mixed(op, (a, b), NO_PARAMS)

    def _apply_to_mixed(self, op: Op, operands: Sequence[Any], params: dict[str, Any]) -> Self:
        """`_apply` in general, where an operand may be a number, an array or of integers."""
        float_type, observers = float_type_of(operands), thread.context.observers
        inputs = promoted(self, op, operands, float_type)
        tracked = True in [node._tracked for node in inputs]
        if observers and (pending := observers[-1].defer(op, inputs, params)) is not None:
            saved = [
                source._holder if source._array is None else source._array for source in inputs
            ]
            node = self._record(op, inputs, saved, params, pending.array, tracked)
            pending.hold(node)
        else:
            arrays = [peek(source) for source in inputs]
            out = op.forward(*arrays, **params)
            if not tracked:  # NumPy answers some integer and boolean inputs in narrow types
                out = out.astype(held_type(out.dtype), copy=False)
            node = self._record(op, inputs, arrays, params, out, tracked)
        if float_type is None and node.dtype == FLOAT64 and op.rules and "dtype" not in params:
            return node.astype(model_float_type())  # floats from no floats, as in `pixels / 255`
        return node


_new = object.__new__


def constant(array: Any, leaf: Value | None = None) -> Value:
    """An untracked leaf around an array that nobody will write to."""
    leaf = _new(Value) if leaf is None else leaf
    leaf._array, leaf._tracked = array, False
    leaf._grad = leaf._holder = leaf.label = leaf.op = leaf.scope = None
    leaf.inputs = leaf._saved = ()
    leaf.params, leaf.serial = NO_PARAMS, next_serial()
    return leaf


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
