"""Reading and writing a Value's numbers and its gradient: `.data`, `.grad` and `assign`."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from .arrays import fitted, snapshot
from .context import thread
from .conversions import Conversions
from .gradients import get_gradient, set_gradient
from .op import Node
from .storage import is_lent, numbers_of, overwrite, peek


class Access(Conversions):
    __slots__ = ()

    @property
    def grad(self) -> Any:
        """The gradient that backward passes have added up; zeros before the first."""
        if get_gradient(self) is None:
            if not self.shape:
                return self.dtype.type(0)
            set_gradient(self, np.zeros(self.shape, self.dtype))
        if not isinstance(self._grad, Node):
            self._grad = self._constant(self._grad)
        return numbers_of(self._grad, ".grad", owner=self)

    @grad.setter
    def grad(self, grad: Any) -> None:
        if grad is None or (isinstance(grad, int | float | np.number) and grad == 0):
            set_gradient(self, None)
        elif not (isinstance(self._grad, Node) and is_lent(self._grad, grad)):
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

    def _like(self, data: Any, what: str) -> Self:
        """`data` as a Value of this one's type; an error unless it has this one's shape."""
        if not isinstance(data, Node):
            return self._constant(snapshot(fitted(data, self, what), self.dtype))  # type: ignore[no-any-return]
        if data.shape != self.shape:
            raise ValueError(f"{what} has shape {data.shape}; expected {self.shape}")
        return self._lift(data).astype(self.dtype)
