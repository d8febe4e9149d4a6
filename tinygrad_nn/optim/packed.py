"""An eager step for a small model: all its parameters end to end, as if they were one.

A rule is a dozen calls to NumPy for each parameter, which cost more than their arithmetic. An
element-wise rule gives the same bits when it is called once.
"""

from __future__ import annotations

import itertools
import weakref
from operator import is_
from typing import Any

import numpy as np

from ..engine.storage import overwrite, peek
from ..engine.value import Value

_MOST_ELEMENTS = 1 << 14  # beyond which the copies cost more than the calls that they save


class _Pack:
    """The numbers that the last step left in the parameters and their state, in one piece each."""

    def __init__(self, params: list[Value], states: list[Any], slots: dict[str, bool]) -> None:
        ends = list(itertools.accumulate((p.size for p in params), initial=0))
        self._places = [(slice(*ends[i : i + 2]), p.shape) for i, p in enumerate(params)]
        self.slots, self.parts = slots, list[Any]()
        self.weight = _joined(params)
        self.state = {
            name: _joined([kept[name] for kept in states]) if shaped else peek(states[0][name])
            for name, shaped in slots.items()
        }

    def split(self, whole: Any) -> list[Any]:
        if not whole.ndim:
            return [whole] * len(self._places)
        return [whole[place].reshape(shape) for place, shape in self._places]


# Kept beside the optimizer, so that copies, pickles and compiled steps never meet it.
_packs: weakref.WeakKeyDictionary[Any, _Pack] = weakref.WeakKeyDictionary()


def packed_step(optimizer: Any, slots: dict[str, bool]) -> bool:
    """Take the step, or return False if the parameters differ too much to go together."""
    params = optimizer.params
    gradients = [p._grad for p in params if p._tracked and p._grad is not None]
    if len(gradients) < max(len(params), 2):
        return False
    pack = _packs.pop(optimizer, None)
    leaves = _leaves(params, optimizer._state, slots) if pack and pack.slots == slots else []
    arrays = [leaf._array for leaf in leaves]
    if pack is None or len(arrays) != len(pack.parts) or not all(map(is_, arrays, pack.parts)):
        if not _are_alike(params, states := optimizer.state(), slots):
            return False
        pack, leaves = _Pack(params, states, slots), _leaves(params, states, slots)
    dtype = pack.weight.dtype
    rate = peek(optimizer.rate).astype(dtype)
    new = optimizer.update(pack.weight, _joined(gradients), rate, pack.state)
    pack.weight = new.astype(dtype, copy=False)
    pack.parts = [x for whole in (pack.weight, *pack.state.values()) for x in pack.split(whole)]
    for leaf, part in zip(leaves, pack.parts, strict=True):
        overwrite(leaf, part)
    _packs[optimizer] = pack
    return True


def _leaves(params: list[Value], states: list[Any], slots: dict[str, bool]) -> list[Value]:
    return params + [kept[name] for name in slots for kept in states]


def _joined(values: list[Any]) -> Any:
    return np.concatenate([peek(value) for value in values], axis=None)


def _are_alike(params: list[Value], states: list[Any], slots: dict[str, bool]) -> bool:
    """Whether they are small arrays of one type, which have taken the same number of steps."""
    if sum(p.size for p in params) > _MOST_ELEMENTS or len(set(params)) < len(params):
        return False
    scalars = [name for name, shaped in slots.items() if not shaped]
    kinds = {
        (p.dtype, p.ndim > 0, *(peek(kept[name]) for name in scalars))
        for p, kept in zip(params, states, strict=True)
    }
    return len(kinds) == 1 and params[0].ndim > 0
