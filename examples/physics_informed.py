"""A physics-informed network solves u'' + π² sin(πx) = 0 with u(0) = u(1) = 0, from no data.

The loss holds the network's second derivative, so training takes a third.
"""

import numpy as np

import tinygrad_nn as tg
from tinygrad_nn import nn


def derivative(f):
    """Rows do not interact, so the gradient of their sum holds each row's own derivative."""
    return tg.grad(lambda x: f(x).sum())


class Poisson(nn.Module):
    def __init__(self):
        self.net = nn.MLP([1, 16, 16, 1], "tanh", "linear", seed=0)

    def u(self, x):
        return x * (1 - x) * self.net(x)  # zero at both ends, whatever the weights

    def forward(self, x):
        """By how much the equation fails at each x."""
        return derivative(derivative(self.u))(x) + np.pi**2 * tg.sin(np.pi * x)


def main(epochs=3000, backend="auto"):
    model = Poisson()
    history = tg.fit(
        model,
        np.linspace(0, 1, 32)[:, None],
        loss=lambda residual: (residual**2).mean(),
        epochs=epochs,
        schedule=lambda epoch: 0.01 * (1 - epoch / epochs),
        backend=backend,
    )
    x = np.linspace(0, 1, 201)[:, None]
    error = np.abs(model.u(x).data - np.sin(np.pi * x)).max()
    print(f"largest distance from the solution sin(πx): {error:.1e} ({history.backend})")
    return error


if __name__ == "__main__":
    main()
