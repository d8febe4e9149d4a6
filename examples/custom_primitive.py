"""A new operation, from a NumPy function and its derivative: Lambert's W, where W eᵂ = x.

The forward pass iterates. The rule does not go back through that loop: it comes from the equation.
"""

import numpy as np

import tinygrad_nn as tg
from tinygrad_nn import Value, nn


def newton(x):
    w = np.log1p(x)
    for _ in range(20):
        w = w - (w - x * np.exp(-w)) / (1 + w)
    return w


# np.exp runs on Values too, so this rule can be differentiated again.
lambert = tg.primitive(newton, lambda g, out, x: g * np.exp(-out) / (1 + out), name="lambert")


class Curve(nn.Module):
    def __init__(self):
        self.log_rate = Value(0.0)

    def forward(self, x):
        return lambert(self.log_rate.exp() * x)


def main(epochs=1000, backend="auto"):
    x = np.linspace(0.1, 5, 20)
    tg.gradcheck(lambert, x, order=2).assert_ok()
    print(f"W(1) = {lambert(1.0):.6f}, W''(0) = {tg.grad(tg.grad(lambert))(0.0):.0f}")

    model = Curve()
    history = tg.fit(model, x, newton(3 * x), epochs=epochs, backend=backend)
    rate = model.log_rate.exp().item()
    print(f"fitted W({rate:.4f} x) to samples of W(3 x) ({history.backend})")
    return rate


if __name__ == "__main__":
    main()
