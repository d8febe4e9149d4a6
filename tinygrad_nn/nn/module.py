"""Module: a function that owns Values."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from ..engine.arrays import FLOAT32, FLOAT64, Array, real_array
from ..engine.context import thread
from ..engine.value import Value, as_value, overwrite, peek
from .rows import as_batch, as_inputs, check_columns, chunk_rows


class Module:
    """Subclass it, keep Values and other modules as attributes, and write `forward`."""

    columns: list[str] | None = None  # of the data frame that it was fitted on
    _training = True

    def _no_forward(self, *inputs: Any, **options: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward method")

    forward: Callable[..., Any] = _no_forward  # typed loosely, so that subclasses choose arguments

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        context = thread.context
        outer = context.scope
        context.scope = (self, outer)
        try:
            return self.forward(*inputs, **options) if options else self.forward(*inputs)
        finally:
            context.scope = outer

    def _members(self) -> Iterator[tuple[str, Module | Value]]:
        """The modules and leaf Values that this one holds, each once, with its path."""
        seen: set[int] = set()
        pending: list[tuple[str, Any]] = [("", self)]
        while pending:
            path, member = pending.pop()
            if id(member) in seen:
                continue
            seen.add(id(member))
            if isinstance(member, Value):
                if member.op is None:
                    yield path, member
                continue
            if isinstance(member, Module):
                yield path, member
                member = vars(member)
            entries = member.items() if isinstance(member, dict) else enumerate(member)
            prefix = path and path + "."
            held = [(f"{prefix}{key}", e) for key, e in entries if isinstance(e, _SEARCHED)]
            pending += reversed(held)

    def named_modules(self) -> list[tuple[str, Module]]:
        """This module, with the path "", and all those inside it."""
        return [(path, m) for path, m in self._members() if isinstance(m, Module)]

    def named_leaves(self) -> list[tuple[str, Value]]:
        """Every leaf Value: parameters, frozen ones and running statistics."""
        return [(path, m) for path, m in self._members() if isinstance(m, Value)]

    def named_parameters(self) -> list[tuple[str, Value]]:
        return [(path, leaf) for path, leaf in self.named_leaves() if leaf.requires_grad]

    def parameters(self) -> list[Value]:
        return [leaf for _, leaf in self.named_parameters()]

    def zero_grad(self) -> None:
        for _, leaf in self.named_leaves():
            leaf.grad = None

    @property
    def training(self) -> bool:
        return self._training and not thread.context.evaluating

    @training.setter
    def training(self, mode: bool) -> None:
        self._training = mode

    def train(self, mode: bool = True) -> Self:
        for _, module in self.named_modules():
            module._training = mode
        return self

    def eval(self) -> Self:
        return self.train(False)

    def state_dict(self) -> dict[str, Array]:
        """A copy of every leaf Value's numbers, by path."""
        leaves = self.named_leaves()
        state = {path: np.array(leaf._expose(".state_dict()")) for path, leaf in leaves}
        if len(state) < len(leaves):
            raise ValueError("two Values have the same path; give dict keys no dots")
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take all of `state`, or raise and take none of it."""
        load_leaves(dict(self.named_leaves()), state)

    def astype(self, dtype: DTypeLike) -> Self:
        """Change the type of every float leaf, in place."""
        wanted = float_type(dtype)
        for _, leaf in self.named_leaves():
            if leaf.dtype.kind == "f" and leaf.dtype != wanted:
                overwrite(leaf, peek(leaf).astype(wanted))
                leaf.grad = None
        return self

    def _float_type(self, default: np.dtype[Any] = FLOAT64) -> np.dtype[Any]:
        """The type of the first parameter, or failing that of the first float leaf."""
        leaf = _first_leaf(self, True, set())
        leaf = _first_leaf(self, False, set()) if leaf is None else leaf
        return default if leaf is None else leaf.dtype

    def _floats(self, x: Any) -> Value:
        """A layer's input. Arrays and integers take the float type of the whole running model."""
        if isinstance(x, Value) and x.dtype.kind == "f":
            return x
        model, scope = self, thread.context.scope
        while scope is not None:
            model, scope = scope
        given = as_value(x)
        dtype = model._float_type(given.dtype if given.dtype.kind == "f" else FLOAT64)
        return given.astype(dtype) if given is x else as_value(x, dtype).astype(dtype)

    def predict(self, X: Any) -> Array:
        """The output for each row of `X`, in eval mode and with no graph."""
        if self.columns is not None:
            check_columns(self.columns, X)
        arrays, dtype = as_inputs(X), self._float_type()
        context = thread.context
        before = context.recording, context.evaluating
        context.recording, context.evaluating = False, True
        try:
            if arrays[0].ndim < 2 or (rows := len(arrays[0])) < 2:
                return np.array(self._output(arrays, dtype))
            if any(array.shape[:1] != (rows,) for array in arrays):
                raise ValueError(f"the inputs differ in rows: {[a.shape for a in arrays]}")
            size = chunk_rows(arrays)
            chunks = ([a[start : start + size] for a in arrays] for start in range(0, rows, size))
            outputs = [self._output(chunk, dtype) for chunk in chunks]
            return np.array(outputs[0]) if len(outputs) == 1 else np.concatenate(outputs)
        finally:
            context.recording, context.evaluating = before

    def _output(self, arrays: list[Array], dtype: np.dtype[Any]) -> Any:
        return as_value(self(*[as_batch(array, dtype) for array in arrays]))._expose("predict")

    def __repr__(self) -> str:
        count = sum(parameter.size for parameter in self.parameters())
        return f"{type(self).__name__}({f'{count} parameters' if count else ''})"


_SEARCHED = (Value, Module, list, tuple, dict)


def _first_leaf(holder: Any, tracked: bool, seen: set[int]) -> Value | None:
    """A short cut through `named_leaves` to the first float one, since `predict` asks each time."""
    seen.add(id(holder))
    holder = holder.__dict__ if isinstance(holder, Module) else holder
    for member in holder.values() if isinstance(holder, dict) else holder:
        if member.__class__ in (int, str) or not isinstance(member, _SEARCHED):
            continue
        if isinstance(member, Value):
            if member.op is None and (member._tracked if tracked else member.dtype.kind == "f"):
                return member
        elif id(member) not in seen and (leaf := _first_leaf(member, tracked, seen)) is not None:
            return leaf
    return None


def float_type(dtype: DTypeLike) -> np.dtype[Any]:
    if (wanted := np.dtype(dtype)) not in (FLOAT32, FLOAT64):
        raise ValueError(f"dtype must be float32 or float64, not {wanted}")
    return wanted


def checked_state(leaves: Mapping[str, Value], state: Mapping[str, Any]) -> dict[Value, Array]:
    """The array of `state` for each leaf; an error unless all of them fit."""
    missing, extra = [k for k in leaves if k not in state], [k for k in state if k not in leaves]
    if missing or extra:
        raise ValueError(f"the state does not fit: missing {missing}, unexpected {extra}")
    return {
        leaf: leaf._fitted(real_array(peek(state[path]), path), path)
        for path, leaf in leaves.items()
    }


def load_leaves(leaves: Mapping[str, Value], state: Mapping[str, Any]) -> None:
    for leaf, array in checked_state(leaves, state).items():
        leaf.assign(array)


class Sequential(Module):
    """Modules or plain functions, applied one after another."""

    def __init__(self, *layers: Callable[..., Any]) -> None:
        for layer in layers:
            if isinstance(layer, type) or not callable(layer):
                raise TypeError(f"Sequential takes module instances and functions, not {layer!r}")
        self.layers = list(layers)

    def forward(self, *inputs: Any) -> Any:
        for layer in self.layers:
            inputs = (layer(*inputs),)
        return inputs[0]

    def __len__(self) -> int:
        return len(self.layers)

    def __getitem__(self, index: int | slice) -> Any:
        return Sequential(*self.layers[index]) if isinstance(index, slice) else self.layers[index]

    def __repr__(self) -> str:
        names = [getattr(layer, "__name__", None) or repr(layer) for layer in self.layers]
        return f"Sequential({', '.join(names)})"
