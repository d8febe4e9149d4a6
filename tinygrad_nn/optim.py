"""Update rules, with PyTorch's formulas and defaults.

Each rule is one NumPy expression. It runs on arrays, or on Values while `fit` traces a step.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from .engine.context import check_cancelled, thread, using
from .engine.gradients import get_gradient, set_gradient
from .engine.ops.elementwise import check
from .engine.stand_in import StandIn
from .engine.storage import expose, overwrite, peek, stand_in
from .engine.value import Value, as_value, constant

State = dict[str, Any]


class Optimizer:
    """Subclasses write `update`, and name in `slots` what they keep for each parameter."""

    def __init__(self, params: Iterable[Value], lr: float) -> None:
        if isinstance(params, Value) or not isinstance(params, Iterable):
            raise TypeError("params is a list of Values, such as model.parameters()")
        self.params = list(dict.fromkeys(params))
        if not self.params:
            raise ValueError("the optimizer was given no parameters")
        for parameter in self.params:
            if not isinstance(parameter, Value):
                raise TypeError(f"a parameter is a Value, not {type(parameter).__name__}")
            if parameter.op is not None:
                raise ValueError(f"a parameter is a leaf Value, not the result of {parameter.op}")
        self.rate = constant(np.float64(0))  # a leaf, so compiled steps read it when they run
        self.lr = lr
        self._state: list[dict[str, Value]] = [{} for _ in self.params]

    @property
    def lr(self) -> float:
        traced = stand_in(self.rate, ".lr")
        return float(expose(self.rate, ".lr")) if traced is None else traced

    @lr.setter
    def lr(self, lr: Any) -> None:
        if not isinstance(lr, Value):
            return self.rate.assign(_non_negative(lr, "the learning rate"))
        message = "the learning rate must be at least 0 and below inf, not {}"
        rate = as_value(lr).detach()
        self.rate.assign(check(rate, lambda r: (r >= 0) & (r < math.inf), ValueError, message))

    def slots(self) -> dict[str, bool]:
        """The names of the state for each parameter, and whether each has its shape or is a scalar.

        All state starts at zero.
        """
        return {}

    def update(self, weight: Any, grad: Any, lr: Any, state: State) -> Any:
        """Return the new weight, and put new entries in `state`. Write to no array."""
        raise NotImplementedError

    def state(self) -> list[dict[str, Value]]:
        """The leaves that hold each parameter's state, made or recast where need be."""
        while len(self._state) < len(self.params):  # some were appended
            self._state.append({})
        if not (slots := self.slots()):
            return self._state
        for parameter, kept in zip(self.params, self._state, strict=True):
            for name, shaped in slots.items():
                dtype = parameter.dtype if shaped else np.dtype(np.float64)
                if name not in kept:
                    kept[name] = constant(np.zeros(parameter.shape if shaped else (), dtype)[()])
                elif kept[name].dtype != dtype:
                    overwrite(kept[name], peek(kept[name]).astype(dtype))
        return self._state

    _make_lazy_state = state

    def zero_grad(self) -> None:
        observed = thread.context.observers
        for parameter in self.params:
            if observed:
                set_gradient(parameter, None)
            parameter._grad = None

    def step(self) -> None:
        """Update each parameter that a backward pass has reached."""
        if (context := thread.context).cancelled is not None:
            check_cancelled()
        if context.tracing:
            with using(recording=False):
                self._step(as_value, _flushed, Value.assign)
        else:
            self._step(peek, peek, _assign_array if context.observers else overwrite)

    def _step(self, read: Any, read_state: Any, write: Any) -> None:
        rate, states = read(self.rate), self.state()
        dtype, observed = rate.dtype, thread.context.observers
        for i, parameter in enumerate(self.params):
            gradient = get_gradient(parameter) if observed else parameter._grad
            if gradient is None or not parameter._tracked:
                continue
            weight, kept = read(parameter), states[i]
            if weight.dtype is not dtype:
                rate = read(self.rate).astype(dtype := weight.dtype)
            state = {name: read_state(leaf) for name, leaf in kept.items()} if kept else {}
            new = self.update(weight, read(gradient), rate, state)
            # A setting that is a NumPy float64 would otherwise widen float32 weights.
            write(parameter, new if new.dtype is dtype else new.astype(dtype))
            for name in kept:
                write(kept[name], state[name])


def clip_grad_norm(params: Iterable[Value], max_norm: float) -> Any:
    """Scale the gradients down, together, until their 2-norm is at most `max_norm`.

    Returns the norm that they had.
    """
    if not max_norm >= 0:
        raise ValueError(f"max_norm must be at least 0, not {max_norm}")
    read = as_value if thread.context.tracing else peek
    found = {p: get_gradient(p) for p in ([params] if isinstance(params, Value) else params)}
    gradients = {p: read(gradient) for p, gradient in found.items() if gradient is not None}
    with using(recording=False):
        # In float64, where the square of a large float32 does not overflow.
        norm = np.sqrt(sum(np.square(g.astype(float)).sum() for g in gradients.values()))
        scale = np.minimum(max_norm / (norm + 1e-6), 1.0)
        for parameter, gradient in gradients.items():
            set_gradient(parameter, gradient * scale.astype(gradient.dtype))
    return (
        StandIn.of(norm, is_number=True, may_branch=True)
        if isinstance(norm, Value)
        else float(norm)
    )


def _assign_array(leaf: Value, array: Any) -> None:
    leaf.assign(constant(array))


def _flushed(moment: Value) -> Any:
    """A decaying moment would settle among the denormals, which some processors do very slowly."""
    return np.where(abs(moment) < np.finfo(moment.dtype).tiny, 0, moment) if moment.ndim else moment


def _non_negative(number: float, name: str, below: float = math.inf) -> float:
    if not 0 <= number < below:
        raise ValueError(f"{name} must be at least 0 and below {below}, not {number}")
    return float(number)


def _decayed(grad: Any, weight: Any, weight_decay: float) -> Any:
    return grad + weight_decay * weight if weight_decay else grad


class SGD(Optimizer):
    """Gradient descent, with optional momentum."""

    def __init__(
        self,
        params: Iterable[Value],
        lr: float = 0.001,
        momentum: float = 0,
        nesterov: bool = False,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(params, lr)
        if nesterov and not momentum:
            raise ValueError("nesterov needs a momentum above 0")
        self.momentum = _non_negative(momentum, "momentum")
        self.nesterov = nesterov
        self.weight_decay = _non_negative(weight_decay, "weight_decay")

    def slots(self) -> dict[str, bool]:
        return {"velocity": True} if self.momentum else {}

    def update(self, weight: Any, grad: Any, lr: Any, state: State) -> Any:
        grad = _decayed(grad, weight, self.weight_decay)
        if self.momentum:
            velocity = state["velocity"] = self.momentum * state["velocity"] + grad
            grad = grad + self.momentum * velocity if self.nesterov else velocity
        return grad * -lr + weight  # in this order NumPy reuses the temporary


class Adam(Optimizer):
    """Steps scaled by running means of the gradient and of its square."""

    def __init__(
        self,
        params: Iterable[Value],
        lr: float = 0.001,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(params, lr)
        first, second = (_non_negative(beta, "each of betas", below=1) for beta in betas)
        self.betas = first, second
        self.eps = _non_negative(eps, "eps")
        self.weight_decay = _non_negative(weight_decay, "weight_decay")

    def slots(self) -> dict[str, bool]:
        return {"mean": True, "square": True, "mean_mass": False, "square_mass": False}

    def update(self, weight: Any, grad: Any, lr: Any, state: State) -> Any:
        return weight - self._move(_decayed(grad, weight, self.weight_decay), lr, state)

    def _move(self, grad: Any, lr: Any, state: State) -> Any:
        first, second = self.betas
        mean = state["mean"] = first * state["mean"] + (1 - first) * grad
        square = state["square"] = second * state["square"] + (1 - second) * grad * grad
        # The bias corrections 1 − βᵗ are the same running means, of the number 1.
        state["mean_mass"] = first * state["mean_mass"] + (1 - first)
        state["square_mass"] = second * state["square_mass"] + (1 - second)
        size = lr / state["mean_mass"].astype(grad.dtype)
        scale = (1 / np.sqrt(state["square_mass"])).astype(grad.dtype)
        return size * mean / (np.sqrt(square) * scale + self.eps)


class AdamW(Adam):
    """Adam, with the weight decay applied to the weights and not to the gradient."""

    def __init__(
        self,
        params: Iterable[Value],
        lr: float = 0.001,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay)

    def update(self, weight: Any, grad: Any, lr: Any, state: State) -> Any:
        return weight * (1 - lr * self.weight_decay) - self._move(grad, lr, state)


class RMSprop(Optimizer):
    """Steps scaled by a running mean of the gradient's square."""

    def __init__(
        self,
        params: Iterable[Value],
        lr: float = 0.01,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
    ) -> None:
        super().__init__(params, lr)
        self.alpha = _non_negative(alpha, "alpha", below=1)
        self.eps = _non_negative(eps, "eps")
        self.weight_decay = _non_negative(weight_decay, "weight_decay")
        self.momentum = _non_negative(momentum, "momentum")
        self.centered = centered

    def slots(self) -> dict[str, bool]:
        needed = {"square": True, "mean": self.centered, "velocity": self.momentum}
        return {name: True for name, used in needed.items() if used}

    def update(self, weight: Any, grad: Any, lr: Any, state: State) -> Any:
        grad, alpha = _decayed(grad, weight, self.weight_decay), self.alpha
        spread = state["square"] = alpha * state["square"] + (1 - alpha) * grad * grad
        if self.centered:
            mean = state["mean"] = alpha * state["mean"] + (1 - alpha) * grad
            spread = np.maximum(spread - mean * mean, 0)  # rounding can take it below 0
        move = grad / (np.sqrt(spread) + self.eps)
        if self.momentum:
            move = state["velocity"] = self.momentum * state["velocity"] + move
        return weight - lr * move
