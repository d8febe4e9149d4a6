"""Functions under `tg.jit`, called one at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import tinygrad_nn as tg
from tinygrad_nn import nn

from ..net import Net
from ..networks import Network
from . import Outcome, Runs, calls
from .ours import build, make_optimizer
from .ours_networks import Model


def _jitted(function: Callable[..., Any], inputs: Sequence[tuple[Any, ...]]) -> Runs:
    loop = calls.looped(compiled := tg.jit(function), inputs)

    def run(epochs: int) -> Outcome:
        outcome = loop(epochs)
        reason = "" if compiled.backend == "native" else f": {compiled.backend_reason}"
        return outcome._replace(note=compiled.backend + reason)

    yield run


def step(net: Net) -> Runs:
    optimizer = make_optimizer(net, model := build(net))

    def train(x: Any, y: Any) -> Any:
        optimizer.zero_grad()
        (loss := nn.squared_error(model(x), y)).backward()
        optimizer.step()
        return loss

    return _jitted(train, calls.batches(net))


def rosenbrock(net: Net) -> Runs:
    return _jitted(tg.value_and_grad(calls.rosenbrock), calls.points(net))


def forward(net: Net) -> Runs:
    return _jitted(build(net).predict, calls.inputs(net))


def predict(net: Net) -> Runs:
    """Without `jit`."""
    yield calls.looped(build(net).predict, calls.inputs(net))


def gan(net: Net) -> Runs:
    generator, critic = build(net), build(calls.critic_of(net))
    for_generator, for_critic = make_optimizer(net, generator), make_optimizer(net, critic)

    def train(noise: Any, real: Any) -> Any:
        fake = generator(noise)
        for_critic.zero_grad()
        critic_loss = tg.softplus(-critic(real)).mean() + tg.softplus(critic(fake.detach())).mean()
        critic_loss.backward()
        for_critic.step()
        for_generator.zero_grad()
        (generator_loss := tg.softplus(-critic(fake)).mean()).backward()
        for_generator.step()
        return critic_loss, generator_loss

    return _jitted(train, calls.batches(net))


def per_sample(net: Net) -> Runs:
    model = build(net)
    weights = {name: leaf.detach() for name, leaf in model.named_parameters()}

    def loss(weights: Any, x: Any, y: Any) -> Any:
        return nn.mse(tg.functional_call(model, weights, x), y)

    each = tg.vmap(tg.grad(loss), in_axes=(None, 0, 0))
    return _jitted(lambda x, y: list(each(weights, x, y).values()), calls.batches(net))


def gpt(net: Network) -> Runs:
    return _jitted(Model(net).predict, calls.inputs(net))
