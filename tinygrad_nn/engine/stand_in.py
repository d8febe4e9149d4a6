"""What traced code gets where it would have had a NumPy array or a Python number."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .arrays import FLOAT64
from .constants import Plain
from .context import thread, using
from .op import NO_PARAMS, Op
from .ops.elementwise import IDENTITY
from .storage import expose, peek
from .value import Value, as_value, constant


def _in_place(name: str) -> Callable[[StandIn, Any], Any]:
    def method(self: StandIn, other: Any) -> Any:
        result = getattr(self, f"__{name}__")(other)
        if self.is_number or not self.shape:  # which Python cannot change either
            return result
        self.write(result)
        return self

    return method


class StandIn(Value, Plain):
    """A Value that is promoted and written to as the array or number that it stands for.

    Whatever else an array can do takes the numbers to Python, or raises if it would write.
    """

    __slots__ = ("is_number", "may_branch", "on_write")

    is_number: bool
    may_branch: bool  # an `if` on it picks one of a few compiled ways through the step
    on_write: Callable[[StandIn], None] | None  # None if it shares its memory with another

    @staticmethod
    def of(
        value: Value,
        *,
        is_number: bool = False,
        may_branch: bool = False,
        on_write: Callable[[StandIn], None] | None = lambda _: None,
    ) -> StandIn:
        stand_in = _copy_of(value, object.__new__(StandIn))
        stand_in.is_number, stand_in.may_branch, stand_in.on_write = is_number, may_branch, on_write
        return stand_in  # type: ignore[no-any-return]

    def as_value(self, dtype: np.dtype[Any] | None) -> Any:
        value = _copy_of(self, object.__new__(Value))
        return value if dtype is None or self.dtype.kind == "b" else value.astype(dtype)

    def _apply_to_two(self, op: Op, a: Any, b: Any) -> Any:
        return self._apply_to_mixed(op, (a, b), NO_PARAMS)

    def _apply_to_mixed(self, op: Op, operands: Sequence[Any], params: dict[str, Any]) -> Any:
        stand_ins = [x for x in operands if isinstance(x, StandIn)]
        if len(stand_ins) < sum(isinstance(x, Value) for x in operands):
            return super()._apply_to_mixed(op, operands, params)
        if op.family not in ("gather", "scatter"):
            dtype = np.result_type(*map(_for_promotion, operands))
            operands = [as_value(x, dtype if dtype.kind == "f" else None) for x in operands]
        with using(scope=None):  # a model's float type means nothing to NumPy
            result = super()._apply_to_mixed(op, operands, params)
        if shares := op.family in ("view", "reshape"):
            self.on_write = None
        return StandIn.of(
            result,
            is_number=all(_is_number(x) for x in stand_ins) and not result.shape,
            may_branch=all(x.may_branch for x in stand_ins),
            on_write=None if shares else lambda _: None,
        )

    def write(self, new: Any) -> None:
        if self.on_write is None:
            raise TypeError("the step writes to an argument, or to an array that has a view")
        self.assign(new)
        self.may_branch &= getattr(new, "may_branch", not isinstance(new, Value))
        self.on_write(self)

    __iadd__, __isub__ = _in_place("add"), _in_place("sub")
    __imul__, __itruediv__, __ipow__ = _in_place("mul"), _in_place("truediv"), _in_place("pow")
    __iand__, __ior__, __ixor__ = _in_place("and"), _in_place("or"), _in_place("xor")

    def __setitem__(self, key: Any, new: Any) -> None:
        is_mask = isinstance(key, Value | np.ndarray) and (key.dtype, key.shape) == (
            bool,
            self.shape,
        )
        if is_mask and not np.ndim(new):
            return self.write(np.where(key, new, self))
        if key is not Ellipsis and not (isinstance(key, slice) and key == slice(None)):
            raise TypeError("the step writes to a part of an array")
        self.write(np.broadcast_to(new, self.shape))

    def __hash__(self) -> int:
        return object.__hash__(self) if self.shape else hash(expose(self, "hash()").item())

    def fill(self, number: Any) -> None:
        self[...] = number

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if isinstance(out := kwargs.get("out", (None,))[0], StandIn):
            out.write(getattr(ufunc, method)(*args))
            return out
        return super().__array_ufunc__(ufunc, method, *args, **kwargs)

    def clip(self, a_min: Any = None, a_max: Any = None, out: Any = None, **bounds: Any) -> Any:
        clipped = super().clip(a_min, a_max, **bounds)
        return clipped if out is None else (out.write(clipped), out)[1]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"a NumPy array has no attribute {name!r}")
        view = np.asarray(expose(self, f".{name}")).view()
        view.flags.writeable = False
        return getattr(view, name)


def _copy_of(value: Value, node: Any) -> Any:
    """Make `node` an untracked copy of `value`, and tell the observers so."""
    constant(array := peek(value), node)
    with using(recording=False):
        for observer in thread.context.observers:
            observer.computed(node, IDENTITY, (value,), (array,), NO_PARAMS)
    return node


def _is_number(x: Any) -> bool:
    return x.is_number if isinstance(x, StandIn) else type(x) in (bool, int, float)


def _for_promotion(x: Any) -> Any:
    """A Python number takes the type of the array that it meets."""
    if isinstance(x, StandIn):
        return x.dtype.type(0).item() if x.is_number else x.dtype
    return x if _is_number(x) else getattr(x, "dtype", FLOAT64)


def is_value(thing: Any) -> bool:
    """Whether it is a Value in the user's eyes."""
    return isinstance(thing, Value) and not isinstance(thing, StandIn)


def as_plain(value: Value, how: str) -> Any:
    """An array of the caller's own, or a stand-in for it while its numbers are being traced."""
    if not (observers := thread.context.observers):
        return np.array(peek(value))
    if any(observer.follows(value) for observer in observers):
        return StandIn.of(value)
    return np.array(expose(value, how))
