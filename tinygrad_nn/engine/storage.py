"""Where a node's numbers are when they are not in its `_array`.

Graphs share arrays and never write to them. So whoever may write must take the numbers away from
the node, and be its holder: the user through `.data`, or compiled code between two calls. The node
gets them back when it next needs them.
"""

from __future__ import annotations

import os
import sys
import threading
from typing import Any

import numpy as np

from .arrays import Array, snapshot
from .context import thread
from .op import Node

lock = threading.RLock()  # held while numbers pass between a node and its holder
if hasattr(os, "register_at_fork"):  # a child could never get a lock that another thread held
    os.register_at_fork(after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]


class Holder:
    array: Any  # has the node's shape and type, if not its numbers

    def fetch(self, node: Node) -> Any:
        """The numbers, in an array that nobody will write to."""
        raise NotImplementedError


class Loan(Holder):
    """The writable array that `.data` gave to the user."""

    def __init__(self, array: Array) -> None:
        self.array = array

    def references(self) -> int:
        return sys.getrefcount(self.array)

    def is_held(self) -> bool:
        """Whether the user still has the array, or a view of it."""
        return self.references() > _SOLE_OWNER

    def fetch(self, node: Node) -> Any:
        if self.is_held():
            return snapshot(self.array, self.array.dtype)
        overwrite(node, self.array)
        return self.array


_SOLE_OWNER = Loan(np.empty(1)).references()  # measured, since Python versions count differently


def peek(node: Any) -> Any:
    """For the library's own use: a node's array, never to be written to. Arrays pass through."""
    if not isinstance(node, Node):
        return node
    if (array := node._array) is not None:
        return array
    with lock:
        return node._holder.fetch(node) if node._array is None else node._array


def expose(node: Node, how: str) -> Any:
    """The one door from a node to plain Python, which a compiled step cannot go through."""
    for observer in thread.context.observers:
        observer.exposed(node, how)
    return peek(node)


def stand_in(node: Node, how: str, owner: Node | None = None) -> Any:
    """What a tracer gives Python in place of a node's numbers; None if it gets the numbers."""
    observers = thread.context.observers
    return (
        observers[-1].stand_in(node, how, node if owner is None else owner) if observers else None
    )


def overwrite(leaf: Node, array: Any) -> None:
    """`assign` without its checks, its copy or its observers."""
    leaf._array = array
    leaf._holder = None


def numbers_of(node: Node, how: str, owner: Node | None = None) -> Any:
    """For the user: writable for a leaf, read-only for a result, a copy for a scalar."""
    if (traced := stand_in(node, how, owner)) is not None:
        return traced
    for observer in thread.context.observers:
        observer.exposed(node, how)
    if not node.shape:
        return peek(node)[()]
    if node.op is not None:
        view = peek(node).view()
        view.flags.writeable = False
        return view
    with lock:
        if not isinstance(node._holder, Loan):
            loan = node._holder = Loan(peek(node))
            node._array = None
            in_use = loan.is_held() or loan.array.base is not None
            if in_use or not loan.array.flags.writeable:
                loan.array = loan.array.copy()
        return node._holder.array


def is_lent(node: Node, array: Any) -> bool:
    return isinstance(node._holder, Loan) and node._holder.array is array


def held_loan(node: Any) -> Loan | None:
    loan = getattr(node, "_holder", None)
    return loan if isinstance(loan, Loan) and loan.is_held() else None
