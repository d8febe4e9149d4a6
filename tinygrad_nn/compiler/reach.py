"""A fingerprint of the Python state that a step can reach, to catch a step that changes it."""

from __future__ import annotations

import dis
import operator
import random
import sys
import threading
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    GeneratorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

from ..engine.value import Value

_PLAIN = (type(None), bool, int, str, bytes)
_LONG = 1000  # entries; a longer container is data, and only its own entries are watched
_ARRAY_SAMPLE = 1 << 18  # elements
_MOST_OBJECTS = 5000  # the nearest ones
_NUMPY_GENERATOR = "the global generator of np.random"

# (holder's path, step to the member), joined only when something has to be named.
Path = tuple[Any, str]


class Fingerprint:
    def __init__(self, roots: Iterable[Any]) -> None:
        self._marks: list[tuple[Path, Any]] = []
        self.elements = 0  # of arrays, that were looked at
        self._seen: dict[int, Any] = {}  # holds each object, so that no other takes its id
        pending: deque[tuple[Path, Any]] = deque(
            ((None, str(getattr(root, "__name__", type(root).__name__))), root) for root in roots
        )
        # In a pool of threads the others draw from it too; there it counts only where it is named.
        if threading.current_thread() is threading.main_thread():
            pending.appendleft(((None, _NUMPY_GENERATOR), _numpy_generator()))
        while pending:
            path, thing = pending.popleft()
            if isinstance(thing, _PLAIN):
                self._marks.append((path, thing))
            elif isinstance(thing, float | np.generic):
                self._marks.append((path, repr(thing)))
            elif isinstance(thing, Value):  # thousands of scalars must not crowd out the rest
                self._marks.append((path, (thing.serial, thing._tracked)))
            elif id(thing) in self._seen or len(self._seen) > _MOST_OBJECTS:
                self._marks.append((path, id(thing)))
            else:
                self._seen[id(thing)] = thing
                self._marks.append((path, _mark(thing)))
                pending.extend(((path, step), member) for step, member in _members(thing))
                if isinstance(thing, np.ndarray):
                    self.elements += min(thing.size, _ARRAY_SAMPLE)
        self.objects = len(self._marks)

    def change(self, later: Fingerprint) -> str | None:
        """The name of the first thing that differs."""
        for (path, mark), (_, later_mark) in zip(self._marks, later._marks, strict=False):
            if mark != later_mark:
                return _name(path)
        return None


def _numpy_generator() -> Any:
    return getattr(np.random.random, "__self__", None)


def _name(path: Path | None) -> str:
    steps = []
    while path is not None:
        path, step = path
        steps.append(step)
        if step[0] not in ".[":  # a variable has a name of its own
            break
    return "".join(reversed(steps))


def _state_mark(state: Any) -> Any:
    if isinstance(state, dict):
        return tuple(map(_state_mark, state.values()))
    return state.tobytes() if isinstance(state, np.ndarray) else state


def _mark(thing: Any) -> Any:
    """What can change about an object itself, apart from its members."""
    if isinstance(thing, ModuleType):  # it may grow, by importing a part of itself on first use
        return id(thing)
    if isinstance(thing, np.ndarray):
        sample = thing.flat[:: thing.size // _ARRAY_SAMPLE + 1]
        return thing.shape, zlib.crc32(sample.tobytes())
    if isinstance(thing, np.random.Generator):
        return _state_mark(thing.bit_generator.state)
    if isinstance(thing, np.random.RandomState):
        return _state_mark(thing.get_state(legacy=False))
    if isinstance(thing, random.Random):
        return object() if isinstance(thing, random.SystemRandom) else thing.getstate()
    if isinstance(thing, dict | list | tuple | set | deque):
        entries = thing.values() if isinstance(thing, dict) else thing
        return len(thing), hash(tuple(map(id, entries))) if len(thing) > _LONG else None
    if isinstance(thing, GeneratorType):
        return thing.gi_frame and thing.gi_frame.f_lasti
    if isinstance(thing, Iterator):
        return repr(thing), operator.length_hint(thing)
    return type(thing), len(getattr(thing, "__dict__", ()))


def _members(thing: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(thing, np.ndarray | ModuleType):
        return
    if isinstance(thing, dict | list | tuple | set | deque):
        if len(thing) <= _LONG:
            entries = thing.items() if isinstance(thing, dict) else enumerate(thing)
            yield from [(f"[{k!r}]" if isinstance(k, _PLAIN) else "[...]", e) for k, e in entries]
    elif isinstance(thing, FunctionType):
        yield from _variables(thing)
    elif isinstance(thing, MethodType | BuiltinMethodType | staticmethod | classmethod | property):
        for name in ("__self__", "__func__", "fget"):
            yield f".{name}", getattr(thing, name, None)
    elif isinstance(thing, partial):
        yield from ((".func", thing.func), (".args", thing.args), (".keywords", thing.keywords))
    elif isinstance(thing, GeneratorType):
        yield from list(thing.gi_frame.f_locals.items()) if thing.gi_frame else ()
    elif isinstance(thing, type):
        for base in filter(_is_users, thing.__mro__):
            for name, member in list(vars(base).items()):
                if name != "__init__" and (callable(member) or not name.startswith("__")):
                    yield f"{base.__name__}.{name}", member
    elif type(thing).__module__ != "logging":  # a logger reaches every stream and other logger
        yield from _attributes(thing)


def _attributes(thing: Any) -> Iterator[tuple[str, Any]]:
    kind = type(thing)
    yield from [(f".{name}", member) for name, member in getattr(thing, "__dict__", {}).items()]
    if hasattr(kind, "__slots__"):
        for base in kind.__mro__:
            for name, slot in vars(base).items():
                if isinstance(slot, MemberDescriptorType):
                    yield f".{name}", getattr(thing, name, None)
    if _is_users(kind):
        yield kind.__name__, kind


def _is_users(definition: Any) -> bool:
    return not _is_library(str(definition.__module__))


@lru_cache(maxsize=1024)
def _is_library(module: str) -> bool:
    """A library's globals and classes hold nothing of the user's; its instances and closures may.

    An installed module that builds on this package is the user's.
    """
    package = module.partition(".")[0]
    if package == "tinygrad_nn" or (package in sys.stdlib_module_names and package != "__main__"):
        return True
    names = getattr(sys.modules.get(module), "__dict__", {})
    return "-packages" in str(names.get("__file__")) and not any(
        str(vars(thing).get("__module__", thing.__name__)).startswith("tinygrad_nn")
        for thing in list(names.values())
        if type(thing) in (ModuleType, type)
    )


def _variables(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """A function's closure, defaults and attributes, and the globals that its code names."""
    code = function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield name, cell.cell_contents
        except ValueError:  # not yet bound
            yield name, None
    if not _is_users(function):
        return
    yield ".__defaults__", function.__defaults__
    yield ".__kwdefaults__", function.__kwdefaults__
    yield f"{function.__name__}.__dict__", function.__dict__
    variables, attributes = _names(code)
    # Only where it is named: other threads, such as Dask's, draw from it all the time.
    if "random" in attributes or any(function.__globals__.get(n) is random for n in variables):
        yield "the global generator of random", random.random
    if "random" in attributes:
        yield _NUMPY_GENERATOR, _numpy_generator()
    for name in variables:
        yield name, (found := function.__globals__.get(name))
        if isinstance(found, ModuleType) and not _is_library(found.__name__):
            yield from ((f"{name}.{a}", vars(found)[a]) for a in attributes if a in vars(found))


@lru_cache(maxsize=1024)
def _names(code: CodeType) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The global variables that code names, and all its names; nested functions' too."""
    variables = [i.argval for i in dis.get_instructions(code) if i.opname.endswith("_GLOBAL")]
    names = list(code.co_names)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            variables += _names(inner)[0]
            names += _names(inner)[1]
    return tuple(dict.fromkeys(variables)), tuple(dict.fromkeys(names))
