"""MAML finds weights from which one gradient step fits any new sine wave."""

import numpy as np

import tinygrad_nn as tg
from tinygrad_nn import nn, optim


def sine_waves(rng, count):
    """For each wave, ten points to adapt to and ten to be tested on."""
    height, phase = rng.uniform(0.1, 5, (count, 1, 1)), rng.uniform(0, np.pi, (count, 1, 1))
    x = rng.uniform(-5, 5, (count, 20, 1))
    y = height * np.sin(x + phase)
    return x[:, :10], y[:, :10], x[:, 10:], y[:, 10:]


def main(steps=10_000):
    rng = np.random.default_rng(0)
    model = nn.MLP([1, 40, 40, 1], "relu", "linear", seed=0)
    weights, optimizer = dict(model.named_parameters()), optim.Adam(model.parameters(), 0.002)

    def error(weights, x, y):
        return nn.mse(tg.functional_call(model, weights, x), y)

    def error_after_a_step(x, y, new_x, new_y):
        slopes = tg.grad(error)(weights, x, y)
        return error({name: weights[name] - 0.01 * slopes[name] for name in weights}, new_x, new_y)

    @tg.jit
    def step(*waves):
        optimizer.zero_grad()
        tg.vmap(error_after_a_step)(*waves).mean().backward()
        optimizer.step()

    for _ in range(steps):
        step(*sine_waves(rng, 16))

    waves = sine_waves(rng, 500)
    before = error(weights, *waves[2:]).item()
    after = tg.vmap(error_after_a_step)(*waves).mean().item()
    print(
        f"{step.backend}: the error on new waves falls from {before:.2f} to {after:.2f} in a step"
    )
    return step.backend, before, after


if __name__ == "__main__":
    main()
