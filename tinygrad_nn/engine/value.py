"""Value: numbers that remember how they were computed."""

from __future__ import annotations

import itertools
import math
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from .arrays import BOOL, FLOAT64, INT, Array, held_type, real_array, snapshot
from .context import Scope, model_float_type, thread
from .op import Op

NO_PARAMS: dict[str, Any] = {}
TRANSIENT = {"transient": True}  # the params of a leaf that is no state, even if a module keeps it
next_serial = itertools.count().__next__
_new = object.__new__
_lending = threading.RLock()


class _Method(Protocol):
    def __call__(self, *args: Any, **kwargs: Any) -> Value: ...


class Value:
    """A scalar or an array, and a node of the graph that computed it.

    The operators and methods (`+`, `.sum()`, `.tanh()`, ...) come from the records in `ops/`.
    """

    __slots__ = (
        "__weakref__",
        "_array",  # never written to, so graphs share it; None while the numbers are lent out
        "_followed",  # set on untracked results only: see `_worth_showing`
        "_grad",
        "_lent",  # the writable array that `.data` gave to the user
        "_lent_grad",
        "_saved",  # the arrays that the inputs held in the forward pass
        "_tracked",
        "inputs",
        "label",
        "op",
        "params",
        "scope",
        "serial",  # order of creation, which is an order of evaluation
    )
    _array: Any
    _followed: bool
    _grad: Any
    _lent: Any
    _lent_grad: Any
    _saved: Sequence[Any]
    _tracked: bool
    inputs: tuple[Value, ...]
    label: str | None
    op: Op | None
    params: dict[str, Any]
    scope: Scope | None
    serial: int

    __hash__ = object.__hash__
    __pandas_priority__ = 5000  # `series * value` comes here, as `array * value` does

    def __init__(
        self,
        data: Any,
        label: str | None = None,
        *,
        requires_grad: bool = True,
        dtype: DTypeLike | None = None,
    ) -> None:
        array = real_array(data)
        held = held_type(array.dtype if dtype is None else dtype)
        if requires_grad and dtype is None and held.kind != "f":
            held = FLOAT64
        constant(array.astype(held)[()] if array.ndim == 0 else array.astype(held), self)
        self.label = label
        self.requires_grad = requires_grad

    @property
    def data(self) -> Any:
        """The numbers: writable for a leaf, read-only for a result, a snapshot for a scalar."""
        array = self._expose(".data")
        if array.ndim == 0:
            return array[()]
        if self.op is not None:
            view = array.view()
            view.flags.writeable = False
            return view
        del array
        with _lending:
            if self._array is not None:
                self._lent, self._array = self._array, None
                shared = _lent_references(self) > _SOLE_OWNER or self._lent.base is not None
                if shared or not self._lent.flags.writeable:
                    self._lent = self._lent.copy()
            return self._lent

    @data.setter
    def data(self, data: Any) -> None:
        self._expose(".data")
        if self._array is not None or data is not self._lent:  # `-=` has written it already
            self.assign(data)

    @property
    def grad(self) -> Any:
        """The gradient that backward passes have added up; zeros before the first."""
        array = self._expose(".grad")
        if self._grad is None:
            zeros = np.zeros(array.shape, array.dtype)
            if array.ndim == 0:
                return zeros[()]
            self._grad = self._lent_grad = zeros
        elif self._grad is not getattr(self, "_lent_grad", None):
            # The backward pass shares arrays between nodes; the user gets one of their own.
            self._grad = self._lent_grad = np.array(peek(self._grad))
        grad: Any = self._grad
        return grad if array.ndim else grad[()]

    @grad.setter
    def grad(self, grad: Any) -> None:
        self._expose(".grad")
        if grad is None or (isinstance(grad, int | float | np.number) and grad == 0):
            self._grad = self._lent_grad = None
        elif grad is not self._grad:
            self._grad = self._lent_grad = self._fitted(grad, "the gradient").copy()

    @property
    def requires_grad(self) -> bool:
        return self._tracked

    @requires_grad.setter
    def requires_grad(self, tracked: bool) -> None:
        if tracked and self.dtype.kind != "f":
            raise TypeError(f"only floats have gradients; {self.dtype} needs requires_grad=False")
        self._tracked = bool(tracked)

    @property
    def shape(self) -> tuple[int, ...]:
        array = self._array
        return (peek(self) if array is None else array).shape  # type: ignore[no-any-return]

    @property
    def dtype(self) -> np.dtype[Any]:
        array = self._array
        return (peek(self) if array is None else array).dtype  # type: ignore[no-any-return]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> Value:
        return self.transpose()

    def assign(self, data: Any) -> None:
        """Give a leaf new numbers. Compiled training follows this, and not a write to `.data`."""
        if self.op is not None:
            raise ValueError(f"only a leaf can be changed; this Value is the result of {self.op}")
        if not isinstance(data, Value):
            data = constant(snapshot(self._fitted(data, "the new data"), self.dtype))
        elif data.shape != self.shape:
            raise ValueError(f"the new data has shape {data.shape}; expected {self.shape}")
        elif data.dtype != self.dtype:
            data = data.astype(self.dtype)
        old = peek(self)
        overwrite(self, peek(data))
        if (observer := thread.context.observer) is not None:
            observer.assigned(self, old, data)

    def labeled(self, label: str) -> Value:
        self.label = label
        return self

    def item(self) -> Any:
        """The one element, as a Python number."""
        if self.size != 1:
            raise ValueError(f".item() needs one element, but the shape is {self.shape}; use .data")
        return self._expose(".item()").item()

    def tolist(self) -> Any:
        return self._expose(".tolist()").tolist()

    def __len__(self) -> int:
        if not (shape := self.shape):
            raise TypeError("a scalar Value has no length")
        return shape[0]

    def __iter__(self) -> Iterator[Value]:
        return (self[row] for row in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self._expose("bool()"))

    def _expose(self, how: str) -> Any:
        """The one door from a Value to plain Python, which a compiled step cannot go through."""
        if (observer := thread.context.observer) is not None:
            observer.exposed(self, how)
        return self._lent if self._array is None else self._array

    def _fitted(self, data: Any, what: str) -> Array:
        array = real_array(data, what)
        if array.shape != self.shape:
            raise ValueError(f"{what} has shape {array.shape}; expected {self.shape}")
        return array.astype(self.dtype, casting="same_kind", copy=False)

    if TYPE_CHECKING:  # attached by `backward.py`, `conversions.py` and `ops/`

        def backward(self, grad: Any = None) -> None: ...
        def __float__(self) -> float: ...
        def __index__(self) -> int: ...
        def __array__(self) -> Array: ...
        def __getattr__(self, name: str) -> _Method: ...
        def __getitem__(self, key: Any) -> Value: ...
        def _unary(self) -> Value: ...
        def _binary(self, other: Any) -> Value: ...

        __neg__ = __pos__ = __abs__ = __invert__ = _unary
        __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _binary
        __truediv__ = __rtruediv__ = __pow__ = __rpow__ = __matmul__ = __rmatmul__ = _binary
        __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = _binary
        __lt__ = __le__ = __gt__ = __ge__ = _binary
        __eq__ = __ne__ = _binary  # type: ignore[assignment]


def constant(array: Any, leaf: Value | None = None) -> Value:
    """An untracked leaf around an array of a held type that nobody will write to."""
    leaf = _new(Value) if leaf is None else leaf
    leaf._array = array
    leaf._tracked = False
    leaf._grad = leaf.label = leaf.op = leaf.scope = None
    leaf.inputs = leaf._saved = ()
    leaf.params = NO_PARAMS
    leaf.serial = next_serial()
    return leaf


def as_value(data: Any, dtype: np.dtype[Any] | None = None) -> Value:
    """`data` itself if it is a Value; otherwise a constant, its numbers cast to `dtype`."""
    if isinstance(data, Value):
        return data
    if dtype is not None and type(data) in (int, float):
        return constant(dtype.type(data))
    array = real_array(data, "an operand")
    if dtype is None or array.dtype.kind == "b":
        dtype = held_type(array.dtype)
    return constant(snapshot(array, dtype))


def _lent_references(value: Value) -> int:
    return sys.getrefcount(value._lent)


def _count_sole_owner() -> int:
    probe = constant(None)
    probe._lent = np.empty(1)
    return _lent_references(probe)


_SOLE_OWNER = _count_sole_owner()  # measured, since Python versions count differently


def peek(value: Any) -> Any:
    """For the library's own use: a Value's array, never to be written to. Arrays pass through."""
    if not isinstance(value, Value):
        return value
    if (array := value._array) is not None:
        return array
    with _lending:
        if value._array is None:
            if _lent_references(value) > _SOLE_OWNER:  # the user still holds it, or a view of it
                return snapshot(value._lent, value._lent.dtype)
            value._array, value._lent = value._lent, None
        return value._array


def overwrite(leaf: Value, array: Any) -> None:
    """`assign` without its checks, copy or tracing."""
    leaf._array = array
    leaf._lent = None


def apply(op: Op, *operands: Any, **params: Any) -> Value:
    """Run an operation on Values, arrays or numbers, and record it."""
    arrays, tracked = [], False
    for operand in operands:
        if operand.__class__ is not Value or (array := operand._array) is None:
            return _apply_to_mixed(op, operands, params)
        if operand._tracked:
            tracked = True
        elif array.dtype.kind != "f":
            return _apply_to_mixed(op, operands, params)
        arrays.append(array)
    out = op.forward(*arrays, **params) if params else op.forward(*arrays)
    return record(op, operands, arrays, params or NO_PARAMS, out, tracked)


def compute(op: Op, *operands: Any, **params: Any) -> Any:
    """For rules: `apply` given a Value, and the bare NumPy function otherwise."""
    for operand in operands:
        if isinstance(operand, Value):
            return apply(op, *operands, **params)
    return op.forward(*operands, **params)


def _apply_to_mixed(op: Op, operands: Sequence[Any], params: dict[str, Any]) -> Value:
    """Numbers, arrays and integer Values take the float type of the Values that they meet."""
    float_type = None
    if mixes := op.family not in ("gather", "scatter"):  # their integers are indices
        for operand in operands:
            if isinstance(operand, Value) and (dtype := operand.dtype).kind == "f":
                float_type = dtype if float_type is None or dtype.itemsize == 8 else float_type
    inputs, arrays, tracked = [], [], False
    for operand in operands:
        value = as_value(operand, float_type)
        if value._tracked:
            tracked = True
        elif float_type is not None and value.dtype == INT:
            value = value.astype(float_type)
        inputs.append(value)
        arrays.append(peek(value))
    out = op.forward(*arrays, **params)
    if not tracked:  # NumPy answers some integer and boolean inputs in narrow types
        out = out.astype(held_type(out.dtype), copy=False)
    node = record(op, tuple(inputs), arrays, params, out, tracked)
    if mixes and float_type is None and out.dtype == FLOAT64 and op.rules and "dtype" not in params:
        return node.astype(model_float_type())  # floats from no floats, as in `pixels / 255`
    return node


def record(
    op: Op,
    inputs: tuple[Value, ...],
    arrays: Sequence[Any],
    params: dict[str, Any],
    out: Any,
    tracked: bool = True,
) -> Value:
    """The node for `out`, which `op` computed from `arrays`; `tracked` if any input is."""
    context = thread.context
    if context.recording and (tracked or _worth_showing(inputs, out)):
        node = _new(Value)
        node._array = out
        node._tracked = tracked and op.rules != ()
        node._grad = node.label = None
        node.op = op
        node.inputs = inputs
        node._saved = arrays
        node.params = params
        node.scope = context.scope
        node.serial = next_serial()
        if not tracked:
            node._followed = op.rules != () and any(map(_is_followed, inputs))
    else:
        node = constant(out)
        if context.evaluating:
            node.params = TRANSIENT
    if context.observer is not None:
        context.observer.computed(node, op, inputs, arrays, params)
    return node


def _worth_showing(inputs: Sequence[Value], out: Any) -> bool:
    """Whether pictures and equations need an operation that no gradient passes through.

    A labelled Value is followed as far as a gradient would be. Other untracked scalars end the
    graph, so that a running count of hits does not keep every batch.
    """
    continues = out.ndim > 0 or out.dtype == BOOL
    return any(_is_followed(v) or (continues and v.op is not None) for v in inputs)


def _is_followed(value: Value) -> bool:
    return value.label is not None or getattr(value, "_followed", False)
