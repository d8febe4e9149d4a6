"""Random numbers as a hash of a counter, so that eager and compiled steps draw the same ones."""

from __future__ import annotations

import math
import threading
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .context import model_float_type, thread
from .op import define
from .ops.shape import Ints, as_ints
from .storage import expose, peek
from .value import Value, constant


def _signed(word: int) -> int:
    return word - (1 << 64)


def _stir(word: Any, shift: int) -> Any:
    return word ^ ((word >> shift) & ((1 << (64 - shift)) - 1))


def _uniform(position: Any, element: Any) -> Any:
    """SplitMix64 (Steele, Lea and Flood) at a place in its sequence, as a float in [0, 1)."""
    word = np.multiply(np.add(position, element), _signed(0x9E3779B97F4A7C15))
    word = np.multiply(_stir(word, 30), _signed(0xBF58476D1CE4E5B9))
    word = np.multiply(_stir(word, 27), _signed(0x94D049BB133111EB))
    return ((_stir(word, 31) >> 11) & ((1 << 53) - 1)) * 2.0**-53


UNIFORM = define("uniform", "elementwise", _uniform)

_drawing = threading.RLock()


class Generator:
    """A stream of random Values. Its whole state is one leaf, so `fit` can compile its draws."""

    def __init__(self, seed: int | None = None) -> None:
        self.position = constant(_start(new_seed() if seed is None else seed))

    @classmethod
    def at(cls, position: Value) -> Generator:
        """The stream whose state is the leaf `position`."""
        stream = cls.__new__(cls)
        stream.position = position
        return stream

    def uniform(self, shape: tuple[int, ...] = (), dtype: DTypeLike = np.float64) -> Value:
        """Draws from [0, 1)."""
        size = math.prod(shape)
        with _drawing:
            draws: Value = UNIFORM(self.position, constant(np.arange(size).reshape(shape)))
            self.position.assign(self.position + size)
        if np.dtype(dtype) == np.float32:  # rounding must not reach 1
            draws = draws.minimum(1 - 2.0**-24)
        return draws.astype(dtype)

    def normal(self, shape: tuple[int, ...] = (), dtype: DTypeLike = np.float64) -> Value:
        """Standard normal draws, by the Box-Muller transform."""
        radius = (-2 * (1 - self.uniform(shape)).log()).sqrt()
        return (radius * (2 * math.pi * self.uniform(shape)).cos()).astype(dtype)


def _start(seed: int | None) -> np.int64:
    if seed is not None and (not isinstance(seed, int | np.integer) or seed < 0):
        raise ValueError(f"a seed is a whole number from 0 up, not {seed!r}")
    return np.int64(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0] >> np.uint64(2))


_default: list[Generator] = []  # made on first use: importing numpy.random takes a while


def generator() -> Generator:
    """The generator of the running `fit` or `multistart`, or else the default one."""
    if (own := thread.context.generator) is not None:
        return own  # type: ignore[no-any-return]
    with _drawing:
        if not _default:
            _default.append(Generator(int(_start(None))))
    return _default[0]


def seed(n: int) -> None:
    """Seed the default generator."""
    generator().position.assign(_start(n))


def new_seed() -> int:
    """A seed drawn from the current generator."""
    return int(expose(generator().uniform(), "drawing a seed") * 2**53)


def numpy_generator(seed: int | None) -> np.random.Generator:
    """A NumPy generator for work outside a training step, such as drawing initial weights."""
    return np.random.default_rng(int(peek(Generator(seed).position)))


def rand(*shape: Ints, dtype: DTypeLike | None = None, seed: int | None = None) -> Value:
    """Uniform draws from [0, 1). Unlike NumPy's, they let a training step compile."""
    dtype = model_float_type() if dtype is None else dtype
    return (generator() if seed is None else Generator(seed)).uniform(as_ints(shape), dtype)


def randn(*shape: Ints, dtype: DTypeLike | None = None, seed: int | None = None) -> Value:
    """Standard normal draws. Unlike NumPy's, they let a training step compile."""
    dtype = model_float_type() if dtype is None else dtype
    return (generator() if seed is None else Generator(seed)).normal(as_ints(shape), dtype)
