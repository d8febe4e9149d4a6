"""Activations by name, by function, or one for each unit."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..engine.functions import concatenate
from ..engine.value import Value

Function = Callable[[Value], Value]
Activation = str | Function | Sequence[str | Function]

_ELEMENTWISE = ("sigmoid", "tanh", "relu", "leaky_relu", "gelu", "silu", "elu", "softplus", "sin")
NAMED: dict[str, Function] = {
    "linear": lambda x: x.copy() if x.op or x._tracked else x,  # in a graph, a node for its label
    **{
        name: getattr(Value, name)
        for name in (*_ELEMENTWISE, "step", "sign", "softmax", "log_softmax")
    },
}


def check_activation(activation: Any, units: int) -> Activation:
    if isinstance(activation, list | tuple):
        if len(activation) != units:
            raise ValueError(f"a layer of {units} units was given {len(activation)} activations")
        return [_check_one(entry) for entry in activation]
    return _check_one(activation)


def _check_one(activation: Any) -> str | Function:
    if isinstance(activation, str) and activation in NAMED:
        return activation
    if callable(activation) and not isinstance(activation, type):
        method = getattr(activation, "__wrapped__", activation)  # of `tg.tanh` and the like
        return next((name for name, f in NAMED.items() if f is method), activation)
    raise ValueError(f"unknown activation {activation!r}; give a function or one of {list(NAMED)}")


def activate(activation: Activation, x: Value) -> Value:
    if isinstance(activation, str):
        return NAMED[activation](x)
    if callable(activation):
        return activation(x)
    # Each function sees only its own units, which may be all that it is defined on.
    groups: dict[Any, list[int]] = {}
    for unit, entry in enumerate(activation):
        groups.setdefault(entry, []).append(unit)
    joined = concatenate([activate(entry, x[..., units]) for entry, units in groups.items()], -1)
    return joined[..., np.argsort(np.concatenate(list(groups.values())))]
