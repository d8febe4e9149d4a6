"""What the running thread is doing: recording, observing, evaluating."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any

from .arrays import FLOAT64

if TYPE_CHECKING:
    import numpy as np

    from .op import Op
    from .random import Generator
    from .value import Value

# The module call that made a Value, and the call around that one: (module, outer scope).
Scope = tuple[Any, "Scope | None"]


class Observer:
    """Sees every operation of a thread, recorded or not. Subclasses override what they need."""

    # A tracer needs the backward pass and the updates to run on Values, so that it sees them too.
    traces = False

    def computed(
        self,
        result: Value,
        op: Op,
        inputs: Sequence[Value],
        arrays: Sequence[Any],
        params: dict[str, Any],
    ) -> None:
        """`op` made `result` from `inputs`, which held `arrays`."""

    def propagated(self, node: Value, position: int, gradient: Any, share: Any) -> Any:
        """A backward pass sends `share` to one input of `node`. Returns what to send."""
        return share

    def assigned(self, leaf: Value, old: Any, source: Value) -> None:
        """`leaf`, which held the array `old`, took the numbers of `source`."""

    def exposed(self, value: Value, how: str) -> None:
        """Python code reads or writes the numbers of `value`."""

    def follows(self, value: Value) -> bool:
        """Whether `value` depends on something that this observer traces."""
        return False


class Context:
    __slots__ = ("batched", "evaluating", "generator", "observer", "recording", "scope")

    def __init__(self) -> None:
        self.recording = True
        self.evaluating = False  # every module behaves as in eval mode
        self.batched = False  # a prediction's first axis is rows, even a vector's
        self.observer: Observer | None = None
        self.scope: Scope | None = None
        self.generator: Generator | None = None

    @property
    def tracing(self) -> bool:
        return self.observer is not None and self.observer.traces


class _Thread(threading.local):
    def __init__(self) -> None:
        self.context = Context()


thread = _Thread()


def model_float_type(default: np.dtype[Any] = FLOAT64) -> np.dtype[Any]:
    """The type for floats whose type nobody chose: that of the model which is running, if any."""
    model, scope = None, thread.context.scope
    while scope is not None:
        model, scope = scope
    return default if model is None else model._float_type(default)


@contextmanager
def using(**settings: Any) -> Iterator[None]:
    """Change fields of this thread's context for a block."""
    context = thread.context
    before = [(name, getattr(context, name)) for name in settings]
    try:
        for name, setting in settings.items():
            setattr(context, name, setting)
        yield
    finally:
        for name, setting in before:
            setattr(context, name, setting)


def no_grad() -> AbstractContextManager[None]:
    """Record no graph in this thread for a block."""
    return using(recording=False)
