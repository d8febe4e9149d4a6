"""A GAN learns to draw points on a circle. Both players' updates are one compiled step."""

import numpy as np

import tinygrad_nn as tg
from tinygrad_nn import nn, optim


def main(steps=8000, batch=64):
    tg.seed(0)
    rng = np.random.default_rng(0)
    generator = nn.MLP([4, 32, 32, 2], "tanh", "linear")
    critic = nn.MLP([2, 32, 32, 1], "leaky_relu", "linear")
    generating = optim.Adam(generator.parameters(), 0.001, betas=(0.5, 0.999))
    judging = optim.Adam(critic.parameters(), 0.002, betas=(0.5, 0.999))
    yes, no = np.ones(batch), np.zeros(batch)

    @tg.jit
    def step(real):
        fake = generator(tg.randn(batch, 4))
        judging.zero_grad()
        nn.binary_cross_entropy(critic(real), yes).backward()
        nn.binary_cross_entropy(critic(fake.detach()), no).backward()
        judging.step()
        generating.zero_grad()
        nn.binary_cross_entropy(critic(fake), yes).backward()
        generating.step()

    for _ in range(steps):
        angles = rng.uniform(0, 2 * np.pi, batch)
        step(np.column_stack([np.cos(angles), np.sin(angles)]))

    x, y = generator.predict(rng.normal(size=(2000, 4))).T
    miss = np.median(abs(np.hypot(x, y) - 1))
    sectors = np.histogram(np.arctan2(y, x), 8, (-np.pi, np.pi))[0] / len(x)
    print(f"{step.backend}: half the points lie within {miss:.3f} of the circle")
    print("the share in each eighth of it:", sectors.round(2))
    return step.backend, miss, sectors.min()


if __name__ == "__main__":
    main()
