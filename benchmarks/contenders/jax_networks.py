"""The architectures in JAX: a whole run in one `jit`, or a `jit` step with donated buffers."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from ..networks import Network
from . import Outcome, Run, Runs, Stopwatch, formulas
from .layers import Layers

_LIGHT = 200e-6  # seconds of a step, below which unrolling can matter and Python's calls do


class Jax(Layers):
    key: Any  # set for each step

    def __init__(self, unroll: int = 1) -> None:
        super().__init__(jax.nn, jnp, jax)
        self.gelu, self._unroll = partial(jax.nn.gelu, approximate=False), unroll

    def layer_norm(self, x: Any, gain: Any, bias: Any) -> Any:
        return jax.nn.standardize(x, -1, epsilon=1e-5) * gain + bias

    def batch_norm(self, x: Any, gain: Any, bias: Any) -> Any:
        return jax.nn.standardize(x, tuple(range(x.ndim - 1)), epsilon=1e-5) * gain + bias

    def iterate(self, step: Callable[[Any], Any], state: Any, count: int) -> Any:
        return lax.scan(lambda s, _: (step(s), None), state, length=count, unroll=self._unroll)[0]

    def recur(self, cell: Callable[[Any, Any], Any], state: Any, x: Any, w: Any, b: Any) -> Any:
        drives = x.swapaxes(0, 1) @ w + b
        return lax.scan(
            lambda s, drive: (cell(s, drive), None), state, drives, unroll=self._unroll
        )[0]

    def laplacian(self, u: Callable[[Any], Any], x: Any) -> Any:
        def second(along: Any) -> Any:
            return jax.jvp(lambda x: jax.jvp(u, (x,), (along,))[1], (x,), (along,))[1][:, 0]

        return sum(second(jnp.zeros_like(x).at[:, i].set(1)) for i in range(2))

    def images(self, x: Any) -> Any:
        return x.transpose(0, 2, 3, 1)

    def conv2d(self, x: Any, kernels: Any, padding: str) -> Any:
        layouts = ("NHWC", "OIHW", "NHWC")
        return lax.conv_general_dilated(
            x, kernels, (1, 1), padding.upper(), dimension_numbers=layouts
        )

    def halved(self, x: Any) -> Any:
        rows, side, _, channels = x.shape  # the gradient of lax.reduce_window is far slower
        x = x[:, : side // 2 * 2, : side // 2 * 2]
        return x.reshape(rows, side // 2, 2, side // 2, 2, channels).max((2, 4))

    def flatten(self, x: Any) -> Any:
        return x.transpose(0, 3, 1, 2).reshape(len(x), -1)

    def dropout(self, x: Any, rate: float) -> Any:
        self.key, key = jax.random.split(self.key)
        return jnp.where(jax.random.bernoulli(key, 1 - rate, x.shape), x / (1 - rate), 0)

    def mean_of_pixels(self, x: Any) -> Any:
        return x.mean((1, 2))


def _loss(name: str, out: Any, y: Any) -> Any:
    if name == "mse":
        return ((out - y) ** 2).mean()
    return (
        -(jax.nn.one_hot(y, out.shape[-1], dtype=out.dtype) * jax.nn.log_softmax(out))
        .sum(-1)
        .mean()
    )


def fit(net: Network) -> Runs:
    jax.config.update("jax_enable_x64", net.dtype == "float64")
    yield (stepwise := _way(net, in_one_call=False))
    is_light = stepwise(1).seconds < _LIGHT * len(net.batches)
    yield _way(net, in_one_call=True)
    if is_light or {net.kind, *net.plan.split()} & {"lstm", "elman", "ode"}:
        yield _way(net, in_one_call=is_light, unroll=4 if is_light else 2)


def _way(net: Network, in_one_call: bool, unroll: int = 1) -> Run:
    forward, weights = net.build(xp := Jax(unroll))
    data = jax.device_put([a.reshape(len(net.batches), -1, *a.shape[1:]) for a in net.data()])
    batches = list(zip(*data, strict=True))

    def batch_loss(weights: Any, x: Any, y: Any) -> Any:
        return _loss(net.loss, forward(weights, x), y)

    def step(state: Any, batch: Any) -> tuple[Any, Any]:
        xp.key = jax.random.fold_in(jax.random.key(0), state[2].astype(jnp.uint32))
        loss, grads = jax.value_and_grad(batch_loss)(state[0], *batch)
        return formulas.descend(net, jnp, state, grads), loss

    @partial(jax.jit, donate_argnums=0)
    def scanned(state: Any, data: Any, epochs: Any) -> Any:
        def epoch(_: Any, carried: Any) -> Any:
            return lax.scan(step, carried[0], data, unroll=unroll)

        return lax.fori_loop(0, epochs, epoch, (state, jnp.zeros(len(batches), net.dtype)))

    compiled_step = jax.jit(step, donate_argnums=0)

    def stepped(state: Any, _: Any, epochs: int) -> Any:
        for _ in range(epochs):
            losses = []
            for batch in batches:
                state, loss = compiled_step(state, batch)
                losses.append(loss)
        return state, losses

    def run(epochs: int) -> Outcome:
        start = (*formulas.start_state(net, weights), jnp.ones((), net.dtype))
        start = jax.block_until_ready(jax.tree.map(jnp.array, start))
        with Stopwatch() as watch:
            _, losses = jax.block_until_ready(
                (scanned if in_one_call else stepped)(start, data, epochs)
            )
        note = ("scan" if in_one_call else "steps") + f", unroll {unroll}" * (unroll > 1)
        return Outcome(watch.seconds, float(sum(jax.device_get(losses))) / len(batches), note)

    return run
