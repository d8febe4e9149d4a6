"""Networks beyond the MLP, each written once over `xp`, a namespace that every library fills.

An architecture takes a `Builder` and its sizes, and returns `forward(weights, x)`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

Layer = Callable[[Sequence[Any], Any], Any]  # of all the weights, and an input


class Builder:
    """Draws the starting weights. A layer remembers where in the list its own are."""

    def __init__(self, xp: Any, seed: int, plan: str = "") -> None:
        self.xp, self.rng, self.plan = xp, np.random.default_rng([seed, 1]), plan.split()
        self.weights: list[Any] = []

    def weight(self, shape: tuple[int, ...], spread: float, mean: float = 0) -> int:
        self.weights.append(self.rng.normal(mean, spread, shape))
        return len(self.weights) - 1

    def linear(self, n_in: int, n_out: int) -> Layer:
        xp, w, b = self.xp, self.weight((n_in, n_out), n_in**-0.5), self.weight((n_out,), 0.1)
        return lambda p, x: xp.linear(x, p[w], p[b])

    def mlp(self, sizes: Sequence[int], activation: Callable[[Any], Any]) -> Layer:
        between = _weightless(activation)
        return _chain([f for pair in pairwise(sizes) for f in (between, self.linear(*pair))][1:])

    def embedding(self, words: int, width: int) -> Layer:
        xp, table = self.xp, self.weight((words, width), 1)
        return lambda p, x: xp.embedding(x, p[table])

    def norm(self, normalise: Callable[..., Any], width: int) -> Layer:
        gain, bias = self.weight((width,), 0, 1), self.weight((width,), 0)
        return lambda p, x: normalise(x, p[gain], p[bias])

    def conv(self, n_in: int, n_out: int, side: int = 3, padding: str = "same") -> Layer:
        xp, w = self.xp, self.weight((n_out, n_in, side, side), n_in**-0.5 / side)
        return lambda p, x: xp.conv2d(x, p[w], padding)

    def attention(self, width: int, heads: int) -> Layer:
        xp, project, merge = self.xp, self.linear(width, 3 * width), self.linear(width, width)

        def forward(p: Any, x: Any) -> Any:
            qkv = project(p, x).reshape(*x.shape[:2], 3, heads, width // heads)
            mixed = xp.causal_attention(*(qkv[:, :, i].swapaxes(1, 2) for i in range(3)))
            return merge(p, mixed.swapaxes(1, 2).reshape(x.shape))

        return forward

    def recurrence(self, cell: str, n_in: int, units: int) -> Layer:
        """The last state of an "lstm" or an "elman" network."""
        run, gates = getattr(self.xp, cell), units * (4 if cell == "lstm" else 1)
        w, u = self.weight((n_in, gates), n_in**-0.5), self.weight((units, gates), units**-0.5 / 2)
        b = self.weight((gates,), 0.1)
        return lambda p, x: run(x, p[w], p[u], p[b])


def _chain(layers: Sequence[Layer]) -> Layer:
    def forward(p: Any, x: Any) -> Any:
        for layer in layers:
            x = layer(p, x)
        return x

    return forward


def _weightless(function: Callable[[Any], Any]) -> Layer:
    return lambda _, x: function(x)


def _residual(branch: Layer) -> Layer:
    return lambda p, x: x + branch(p, x)


def gpt(b: Builder, words: int, context: int, head_width: int, heads: int, blocks: int) -> Layer:
    xp, width = b.xp, head_width * heads
    embed, places = b.embedding(words, width), b.weight((context, width), 0.1)
    branches = []
    for _ in range(blocks):
        branches.append((b.norm(xp.layer_norm, width), b.attention(width, heads)))
        branches.append((b.norm(xp.layer_norm, width), b.mlp((width, 4 * width, width), xp.gelu)))
    last_norm, head = b.norm(xp.layer_norm, width), b.linear(width, words)

    def forward(p: Any, tokens: Any) -> Any:
        x = embed(p, tokens) + p[places]
        for norm, branch in branches:
            x = x + branch(p, norm(p, x))
        return head(p, last_norm(p, x))

    return forward


def characters(b: Builder, letters: int, context: int, width: int, units: int) -> Layer:
    xp, embed, hidden = b.xp, b.embedding(letters, width), b.linear(context * width, units)
    norm, head = b.norm(xp.batch_norm, units), b.linear(units, letters)
    return lambda p, x: head(p, xp.tanh(norm(p, hidden(p, embed(p, x).reshape(len(x), -1)))))


def words(b: Builder, vocabulary: int, width: int) -> Layer:
    embed, head = b.embedding(vocabulary, width), b.linear(width, 1)
    return lambda p, x: head(p, embed(p, x))


def lstm(b: Builder, steps: int, n_in: int, units: int) -> Layer:
    last_state, head = b.recurrence("lstm", n_in, units), b.linear(units, 1)
    return lambda p, x: head(p, last_state(p, x))


def ode(b: Builder, steps: int, units: int) -> Layer:
    xp, slope, h = b.xp, b.mlp((2, units, 2), b.xp.tanh), 1 / steps

    def forward(p: Any, start: Any) -> Any:
        def runge_kutta(y: Any) -> Any:
            k1 = slope(p, y)
            k2 = slope(p, y + h / 2 * k1)
            k3 = slope(p, y + h / 2 * k2)
            k4 = slope(p, y + h * k3)
            return y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)

        return xp.iterate(runge_kutta, start, steps)

    return forward


def pinn(b: Builder, units: int) -> Layer:
    xp, u = b.xp, b.mlp((2, units, units, 1), b.xp.tanh)
    return lambda p, points: xp.laplacian(lambda x: u(p, x), points)


def maml(b: Builder, shots: int, units: int) -> Layer:
    """A row is a task: the inputs and the outputs to adapt on, and the inputs to predict for."""
    xp, net = b.xp, b.mlp((1, units, units, 1), b.xp.relu)

    def forward(p: Any, tasks: Any) -> Any:
        def adapted(task: Any) -> Any:
            gradients = xp.grad(lambda p: ((net(p, task[0]) - task[1]) ** 2).mean())(p)
            return net([w - 0.01 * g for w, g in zip(p, gradients, strict=True)], task[2])

        return xp.vmap(adapted)(tasks)

    return forward


def diffusion(b: Builder, frequencies: int, units: int) -> Layer:
    """A row is a point, its noise and a time. The noise is drawn beforehand, the same for all."""
    xp, net = b.xp, b.mlp((2 + 2 * frequencies, units, units, 2), b.xp.silu)
    rates = xp.asarray(np.geomspace(1, 100, frequencies, dtype=np.float32))

    def forward(p: Any, rows: Any) -> Any:
        t = rows[:, 4:]
        noisy = xp.cos(math.pi / 2 * t) * rows[:, :2] + xp.sin(math.pi / 2 * t) * rows[:, 2:4]
        return net(p, xp.concatenate([noisy, xp.sin(t * rates), xp.cos(t * rates)], 1))

    return forward


def messages(b: Builder, nodes: int, edges: int, width: int) -> Layer:
    xp, head = b.xp, b.linear(width, 4)
    senders, receivers = map(xp.asarray, b.rng.integers(nodes, size=(2, edges)))
    rounds = [(b.linear(width, width), b.linear(width, width)) for _ in range(2)]

    def forward(p: Any, x: Any) -> Any:
        for message, update in rounds:
            sent = xp.embedding(senders, message(p, x))
            x = xp.relu(xp.add_at(update(p, x), receivers, 0.2 * sent))
        return head(p, x)

    return forward


def ensemble(b: Builder, members: int, n_in: int, units: int) -> Layer:
    xp = b.xp
    layers = [
        (b.weight((members, n, m), n**-0.5), b.weight((members, 1, m), 0.1))
        for n, m in pairwise((n_in, units, units, 1))
    ]

    def forward(p: Any, x: Any) -> Any:
        for depth, (w, bias) in enumerate(layers):
            x = (xp.tanh(x) if depth else x) @ p[w] + p[bias]
        return x[:, :, 0].T

    return forward


def resnet(b: Builder, side: int, channels: int, blocks: int) -> Layer:
    xp = b.xp

    def normalised_conv(n_in: int) -> Layer:
        conv, norm = b.conv(n_in, channels), b.norm(xp.batch_norm, channels)
        return lambda p, x: norm(p, conv(p, x))

    stem, head = normalised_conv(3), b.linear(channels, 10)
    pairs = [(normalised_conv(channels), normalised_conv(channels)) for _ in range(blocks)]

    def forward(p: Any, images: Any) -> Any:
        x = xp.relu(stem(p, xp.images(images)))
        for first, second in pairs:
            x = xp.relu(x + second(p, xp.relu(first(p, x))))
        return head(p, xp.mean_of_pixels(x))

    return forward


def elman(b: Builder, steps: int, n_in: int, units: int) -> Layer:
    return _chain([b.recurrence("elman", n_in, units), b.linear(units, 4)])


def conv(b: Builder, side: int, first: int, second: int) -> Layer:
    """Two pooled 5 × 5 convolutions, with so many channels."""
    xp, layers = b.xp, [_weightless(b.xp.images)]
    for n_in, n_out in pairwise((1, first, second)):
        layers += [b.conv(n_in, n_out, 5, "valid"), _weightless(lambda x: xp.relu(xp.halved(x)))]
        side = (side - 4) // 2
    return _chain([*layers, _weightless(xp.flatten), b.linear(second * side * side, 10)])


def dropout(b: Builder, n_in: int, units: int) -> Layer:
    xp, layers = b.xp, []
    for n in (n_in, units):
        layers += [b.linear(n, units), b.norm(xp.layer_norm, units)]
        layers.append(_weightless(lambda x: xp.dropout(xp.relu(x), 0.1)))
    return _chain([*layers, b.linear(units, 10)])


def mixed(b: Builder, n_in: int, length: int, width: int, heads: int, classes: int) -> Layer:
    """The layers that the plan names, on "tokens", "vectors" or "images" of a side `length`."""
    xp = b.xp
    makers: dict[str, Callable[[], Layer]] = {
        "tokens": lambda: b.embedding(n_in, width),
        "vectors": lambda: b.linear(n_in, width),
        "images": lambda: _chain([_weightless(xp.images), b.conv(n_in, width)]),
        "attention": lambda: _residual(b.attention(width, heads)),
        "dense": lambda: b.linear(width, width),
        "conv": lambda: b.conv(width, width),
        "layer_norm": lambda: b.norm(xp.layer_norm, width),
        "batch_norm": lambda: b.norm(xp.batch_norm, width),
        "lstm": lambda: b.recurrence("lstm", width, width),
        "elman": lambda: b.recurrence("elman", width, width),
        "mean": lambda: _weightless(lambda x: x.mean(1)),
    }
    layers = [
        makers[name]() if name in makers else _weightless(getattr(xp, name)) for name in b.plan
    ]
    return _chain([*layers, b.linear(width, classes)])
