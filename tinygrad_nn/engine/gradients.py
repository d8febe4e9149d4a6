"""The gradients that nodes gather in `.grad`. They are state, so observers see each use."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .arrays import same_bits
from .context import thread, using
from .op import Node, next_serial
from .storage import peek

_latest_pass = 0  # the serial number at which the last backward pass ran


def add_gradients(root: Node, gradients: Mapping[Any, Any]) -> None:
    """Add what a backward pass from `root` found to each node's `.grad`."""
    global _latest_pass
    is_new, _latest_pass = root.serial > _latest_pass, next_serial()
    for node in gradients if is_new else ():
        if node._grad is not None and node.op is not None:
            _refuse_if_stale(node)
    if not thread.context.observers:
        for node, gradient in gradients.items():
            node._grad = gradient if node._grad is None else peek(node._grad) + gradient
        return
    with using(recording=False):
        for node, gradient in gradients.items():
            total = get_gradient(node)
            set_gradient(node, gradient if total is None else _plus(total, gradient))


def get_gradient(node: Node) -> Any:
    for observer in thread.context.observers:
        observer.using_grad(node, reads=True)
    return node._grad


def set_gradient(node: Node, gradient: Any) -> None:
    for observer in thread.context.observers:
        observer.using_grad(node, reads=False)
    node._grad = gradient


def _plus(total: Any, gradient: Any) -> Any:
    return gradient + (total if isinstance(gradient, Node) else peek(total))


def _refuse_if_stale(node: Node) -> None:
    """For a result that had a backward pass before, and that a new graph has built on since."""
    for source, saved in zip(node.inputs, node._saved, strict=True):
        if source.op is None and source._tracked and not same_bits(peek(source), saved):
            raise RuntimeError(stale_result(node))


def stale_result(node: Node) -> str:
    name = f"{node.label}, a" if node.label else "a"
    return (
        f"the loss uses {name} result of {node.op} of shape {node.shape} that was computed once, "
        "and does not follow its weights as they change. Compute it anew in each step, as in "
        "forward; or if it is a state that is carried over, keep its .detach()"
    )
