"""Two variations on `Value._apply`: a short cut for two floats, and the long way for any mix."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from .access import Access
from .arrays import FLOAT64, held_type
from .constants import float_type_of, promoted
from .context import model_float_type, thread
from .op import NO_PARAMS, Op
from .storage import peek


class Operands(Access):
    __slots__ = ()

    def _record(
        self, op: Op, inputs: Any, arrays: Sequence[Any], params: Any, out: Any, tracked: bool
    ) -> Self:
        raise NotImplementedError

    def _apply_to_two(self, op: Op, a: Any, b: Any) -> Self:
        """`_apply`, cut short for floats: small networks spend their time in calls like this."""
        kind: Any = self.__class__
        if (
            a.__class__ is kind
            and (x := a._array) is not None
            and (a._tracked or x.dtype.kind == "f")
        ):
            if b.__class__ is float:
                b = self._constant(x.dtype.type(b))
            if (
                b.__class__ is kind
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
