"""A Gaussian process learns its length scale and its noise, through a Cholesky factorisation."""

import matplotlib.pyplot as plt
import numpy as np

import tinygrad_nn as tg
from tinygrad_nn import Value, optim


def kernel(a, b, length, height):
    return height**2 * np.exp(-0.5 * ((a[:, None] - b) / length) ** 2)


def whitened(x, columns, length, height, noise):
    """L⁻¹ columns, and L, where L Lᵀ is the covariance of the observations."""
    lower = np.linalg.cholesky(kernel(x, x, length, height) + noise**2 * np.eye(len(x)))
    return np.linalg.solve(lower, columns), lower


def main(rows=60, path="gaussian_process.png"):
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, rows)
    y = np.sin(2 * x) + rng.normal(0, 0.2, rows)
    logs = Value(np.zeros(3))  # of the length, the height and the noise, which keeps them positive
    lbfgs = optim.LBFGS([logs], line_search_fn="strong_wolfe")

    def negative_log_likelihood():
        lbfgs.zero_grad()
        white, lower = whitened(x, y, *tg.exp(logs))
        loss = white @ white / 2 + np.log(np.diag(lower)).sum()
        loss.backward()
        return loss

    for _ in range(3):
        lbfgs.step(negative_log_likelihood)
    length, height, noise = settings = np.exp(logs.data)
    print(f"length {length:.2f}, height {height:.2f}, noise {noise:.2f} (the data's is 0.2)")

    grid = np.linspace(-5, 5, 200)
    cross, _ = whitened(x, kernel(x, grid, length, height), *settings)
    mean, spread = cross.T @ whitened(x, y, *settings)[0], np.sqrt(height**2 - (cross**2).sum(0))
    figure, ax = plt.subplots(figsize=(7, 4), layout="constrained")
    ax.fill_between(grid, mean - 2 * spread, mean + 2 * spread, alpha=0.2, label="± 2 deviations")
    ax.plot(grid, mean, label="mean")
    ax.plot(x, y, "k.", label="observations")
    ax.legend()
    figure.savefig(path)
    print(f"see {path}")
    return noise, np.abs(mean - np.sin(2 * grid))[abs(grid) < 3].mean()


if __name__ == "__main__":
    main()
