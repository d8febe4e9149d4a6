"""Functions under `jax.jit`, called one at a time. Fixed weights are compiled in as constants."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..net import Net
from ..networks import Network
from . import Run, Runs, calls, formulas
from .jax_networks import Jax
from .with_jax import FUNCTIONS

# Each result is awaited at once, so a hand-over to another thread would only add time.
jax.config.update("jax_cpu_enable_async_dispatch", False)


def _set_precision(net: Net) -> None:
    jax.config.update("jax_enable_x64", net.dtype == "float64")


def _start(net: Net) -> Any:
    return jax.tree.map(jnp.array, (*formulas.start_state(net), jnp.ones((), net.dtype)))


def _training(net: Net, train: Callable[..., Any], start: Callable[[], Any]) -> Runs:
    """`train(state, *batch)` gives the next state and one array of losses."""

    def way(donated: tuple[int, ...]) -> Run:
        compiled, state = jax.jit(train, donate_argnums=donated), start()

        def call(*batch: Any) -> Any:
            nonlocal state
            state, losses = compiled(state, *batch)
            return np.asarray(losses)

        return calls.looped(call, calls.batches(net), "donated" * bool(donated))

    _set_precision(net)
    return map(way, [(0,), ()])


def step(net: Net) -> Runs:
    def train(weights: Any, x: Any, y: Any) -> Any:
        loss, grads = jax.value_and_grad(formulas.loss)(weights, x, y, net, FUNCTIONS)
        return [w - net.lr * g for w, g in zip(weights, grads, strict=True)], loss

    return _training(net, train, lambda: _start(net)[0])


def rosenbrock(net: Net) -> Runs:
    _set_precision(net)
    both = jax.jit(jax.value_and_grad(calls.rosenbrock))
    yield calls.looped(lambda x: [*map(np.asarray, both(x))], calls.points(net))


def forward(net: Net) -> Runs:
    compiled = jax.jit(partial(formulas.forward, net.weights(), net=net, f=FUNCTIONS))
    yield calls.looped(lambda x: np.asarray(compiled(x)), calls.inputs(net))


def gan(net: Net) -> Runs:
    run = partial(formulas.forward, net=net, f=FUNCTIONS)

    def critic_loss(weights: Any, real: Any, fake: Any) -> Any:
        return (
            jax.nn.softplus(-run(weights, real)).mean() + jax.nn.softplus(run(weights, fake)).mean()
        )

    def generator_loss(weights: Any, critic: Any, noise: Any) -> Any:
        return jax.nn.softplus(-run(critic, run(weights, noise))).mean()

    def train(state: Any, noise: Any, real: Any) -> Any:
        generator, critic = state
        first, grads = jax.value_and_grad(critic_loss)(critic[0], real, run(generator[0], noise))
        critic = formulas.descend(net, jnp, critic, grads)
        second, grads = jax.value_and_grad(generator_loss)(generator[0], critic[0], noise)
        return (formulas.descend(net, jnp, generator, grads), critic), jnp.stack([first, second])

    return _training(net, train, lambda: (_start(net), _start(calls.critic_of(net))))


def per_sample(net: Net) -> Runs:
    gradient = jax.grad(partial(formulas.loss, net=net, f=FUNCTIONS))
    each = jax.jit(jax.vmap(partial(gradient, net.weights())))
    yield calls.looped(lambda x, y: [*map(np.asarray, each(x, y))], calls.batches(net))


def gpt(net: Network) -> Runs:
    forward, weights = net.build(Jax())
    compiled = jax.jit(partial(forward, jax.device_put(weights)))
    yield calls.looped(lambda x: np.asarray(compiled(x)), calls.inputs(net))
