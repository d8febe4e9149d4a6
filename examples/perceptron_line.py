"""The perceptron's line, epoch by epoch, as it swings round to separate two classes."""

import matplotlib.pyplot as plt
import numpy as np

import tinygrad_nn as tg
from tinygrad_nn import nn


def main(rule="online", path="perceptron_line.png"):
    X = np.random.default_rng(0).uniform(-1, 1, (60, 2))
    X = X[abs(X.sum(axis=1) - 0.3) > 0.15]  # leave a gap between the classes
    y = X.sum(axis=1) > 0.3

    model, lines, mistakes = nn.Perceptron.from_weights([-1.0, 0.4], 0.2), [], []
    while 0 not in mistakes:  # it ends, because the classes are separable
        lines.append((*model.weight.data, model.threshold.item()))
        mistakes += tg.fit_perceptron(model, X, y, rule=rule, lr=0.01, epochs=1).mistakes

    figure, ax = plt.subplots(figsize=(5.5, 5.5), layout="constrained")
    for (w1, w2, theta), shade in zip(lines, np.linspace(0.8, 0, len(lines)), strict=True):
        foot = np.array([w1, w2]) * theta / (w1**2 + w2**2)
        ax.axline(foot, foot + np.array([-w2, w1]), c=str(shade), lw=1 if shade else 2.5)
    ax.scatter(*X[~y].T, marker="o", zorder=3)
    ax.scatter(*X[y].T, marker="^", zorder=3)
    ax.set(xlabel="x₁", ylabel="x₂", xlim=(-1.1, 1.1), ylim=(-1.1, 1.1))
    ax.set_title("w · x = θ in each epoch, from pale to black")
    figure.savefig(path)
    print(f"mistakes in each epoch: {mistakes}; see {path}")
    return mistakes


if __name__ == "__main__":
    main()
