"""Kohonen's self-organising map spreads a grid of units over the melons' density and sugar.

The unit nearest to a sample wins. It and its neighbours on the grid move towards the sample, so
units that are close on the grid come to stand for samples that are alike. No gradient is needed.
"""

import matplotlib.pyplot as plt
import numpy as np

import tinygrad_nn as tg
from tinygrad_nn import Value, datasets


def train(X, side, steps):
    grid = np.indices((side, side)).reshape(2, -1).T
    apart = Value(((grid[:, None] - grid) ** 2).sum(-1) * 1.0, requires_grad=False)
    weights = Value(X.mean(0) + 0.01 * tg.randn(side**2, 2), requires_grad=False)
    samples = Value(X, requires_grad=False)

    @tg.jit
    def step(rate, radius):
        offsets = samples[tg.randint(len(X))] - weights
        winner = (offsets**2).sum(1).argmin()
        pull = (-apart[winner] / (2 * radius**2)).exp()
        weights.assign(weights + rate * pull[:, None] * offsets)

    for rate, radius in np.geomspace([0.5, side / 2], [0.02, 0.5], steps):
        step(rate, radius)
    return weights.data, apart.data


def main(side=5, steps=3000, path="self_organising_map.png"):
    tg.seed(0)
    melons = datasets.watermelon()
    X, y = melons.X[:, -2:], melons.y  # the book's data set 3.0α
    weights, apart = train(X, side, steps)

    distances = np.linalg.norm(X[:, None] - weights, axis=-1)
    best, second = distances.argsort(1)[:, :2].T
    error, ordered = distances.min(1).mean(), np.mean(apart[best, second] <= 2)
    print(f"a melon is {error:.3f} from its unit; for {ordered:.0%} the next best is a neighbour")

    figure, ax = plt.subplots(figsize=(6, 4.5), layout="constrained")
    mesh = weights.reshape(side, side, 2)
    for lines in mesh, mesh.swapaxes(0, 1):
        ax.plot(lines[..., 0], lines[..., 1], ".-", color="0.6", lw=0.8, zorder=0)
    for label, name, marker in [(1, "good", "o"), (0, "bad", "x")]:
        ax.scatter(*X[y == label].T, marker=marker, label=name)
    ax.set(xlabel="density", ylabel="sugar")
    ax.legend(loc="upper left")
    figure.savefig(path)
    print(f"see {path}")
    return error, ordered


if __name__ == "__main__":
    main()
