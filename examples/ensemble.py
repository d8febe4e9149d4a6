"""Sixteen networks train as one, by vmap. Where they disagree, there were no data."""

import numpy as np

import tinygrad_nn as tg
from tinygrad_nn import Value, nn


class Ensemble(nn.Module):
    def __init__(self, build, count):
        states = [build(seed).state_dict() for seed in range(count)]
        self.weights = {name: Value([state[name] for state in states]) for name in states[0]}
        self.template = build(0)
        for parameter in self.template.parameters():
            parameter.requires_grad = False

    def forward(self, x):
        member = tg.vmap(lambda weights: tg.functional_call(self.template, weights, x), out_axes=1)
        return member(self.weights)[..., 0]  # a column for each member


def main(epochs=500):
    x = np.linspace(-2, 2, 64)[:, None]
    model = Ensemble(lambda seed: nn.MLP([1, 16, 16, 1], "tanh", "linear", seed=seed), 16)
    history = tg.fit(
        model, x, np.sin(2 * x), loss=lambda p, y: ((p - y) ** 2).mean(), epochs=epochs, seed=0
    )
    near, far = model.predict([[1.0], [6.0]]).std(axis=1)
    print(f"{history.backend}: the members differ by {near:.3f} among the data, {far:.3f} beyond")
    return history.backend, near, far


if __name__ == "__main__":
    main()
