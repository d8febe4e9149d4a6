"""JAX, with the whole loop over epochs and batches inside one `jit`.

No unrolling and no layout of the weights is the best for every net, so four ways are timed.
"""

from __future__ import annotations

from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from ..net import Net
from . import Outcome, Run, Runs, Stopwatch, formulas

FUNCTIONS = {
    **formulas.functions(jnp),
    **{name: getattr(jax.nn, name) for name in ("sigmoid", "relu", "softplus", "log_softmax")},
}


def fit(net: Net) -> Runs:
    jax.config.update("jax_enable_x64", net.dtype == "float64")  # type: ignore[no-untyped-call]
    for unroll, transposed in product((1, 4), (False, True)):
        yield _way(net, unroll, transposed)


def _way(net: Net, unroll: int, transposed: bool) -> Run:
    def turned(arrays: Any) -> Any:
        return jax.tree.map(lambda array: array.T, arrays) if transposed else arrays

    def loss(weights: Any, x: Any, y: Any) -> Any:
        return formulas.loss(turned(weights), x, y, net, FUNCTIONS)

    size = net.batch or net.rows
    count, left = divmod(net.rows, size)
    data = formulas.dense_data(net)
    whole = jax.device_put([a[: count * size].reshape(count, size, -1) for a in data])
    short = jax.device_put([a[count * size :] for a in data])
    start = jax.device_put((*turned(formulas.start_state(net)), jnp.ones((), net.dtype)))

    def step(state: Any, batch: Any) -> tuple[Any, None]:
        return formulas.descend(net, jnp, state, jax.grad(loss)(state[0], *batch)), None

    @jax.jit
    def train(state: Any, whole: Any, short: Any, epochs: Any) -> Any:
        def epoch(_: Any, state: Any) -> Any:
            state, _ = lax.scan(step, state, whole, unroll=unroll)
            return step(state, short)[0] if left else state

        def several_epochs(_: Any, state: Any) -> Any:
            return lax.fori_loop(0, unroll, epoch, state, unroll=True)

        if count == 1 and unroll > 1:  # with one batch, it is the epochs that unroll
            state = lax.fori_loop(0, epochs // unroll, several_epochs, state)
            epochs %= unroll
        return lax.fori_loop(0, epochs, epoch, state)

    def run(epochs: int) -> Outcome:
        with Stopwatch() as watch:
            weights = train(start, whole, short, epochs)[0]
            for weight in weights:
                weight.block_until_ready()
        note = f"unroll {unroll}{', transposed' * transposed}"
        return Outcome(
            watch.seconds, formulas.final_loss(net, turned(jax.device_get(weights))), note
        )

    return run
