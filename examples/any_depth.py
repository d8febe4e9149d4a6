"""Back-propagation by hand through three hidden layers, with mixed units and a loss of our own."""

import numpy as np

import tinygrad_nn as tg
from tinygrad_nn import nn, textbook


def main():
    x, y = np.array([0.5, -1.0]), np.array([1.0, 0.0])
    hidden = [["tanh", "relu", "sin"], "softplus", ["sigmoid", "linear"]]
    model = nn.MLP([2, 3, 4, 2, 2], hidden, output="linear", seed=0)

    tg.log(tg.cosh(model(x) - y)).sum().backward()

    by_hand = textbook.layered_backprop(
        x,
        y,
        w=[layer.weight.data.T for layer in model.layers],  # w_ij is (out, in)
        b=[layer.bias.data for layer in model.layers],
        f=[*hidden, "linear"],
        loss=(
            lambda y_hat, y: np.log(np.cosh(y_hat - y)).sum(),
            lambda y_hat, y: np.tanh(y_hat - y),
        ),
    )

    gaps = []
    for i, layer in enumerate(model.layers):
        gaps.append(np.abs(by_hand.grad_w[i] - layer.weight.grad.T).max())
        delta = by_hand.delta[i].round(4)
        print(f"layer {i + 2}: ∂C/∂w is within {gaps[-1]:.0e} of autograd's; δ = {delta}")
    return gaps


if __name__ == "__main__":
    main()
