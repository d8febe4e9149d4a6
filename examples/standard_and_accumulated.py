"""Standard against accumulated BP, for equal work: an epoch of either visits each row once.

Accumulated BP descends the mean error, so at the same η it goes about 1/m as far in an epoch.

    python examples/standard_and_accumulated.py [moons | watermelon]
"""

import sys

import matplotlib.pyplot as plt

import tinygrad_nn as tg
from tinygrad_nn import datasets, nn, optim

RUNS = [("standard", 1, 0.5), ("accumulated", None, 0.5), ("accumulated", None, 10)]


def main(data="moons", epochs=3000, path="standard_and_accumulated.png"):
    sets = {"moons": datasets.moons(100, noise=0.15, seed=0), "watermelon": datasets.watermelon()}
    X, y = sets[data]
    figure, ax = plt.subplots(figsize=(7, 4.5), layout="constrained")
    errors = []
    for name, batch_size, eta in RUNS:
        model = nn.MLP([X.shape[1], 8, 1], seed=0)
        sgd = optim.SGD(model.parameters(), eta)
        history = tg.fit(model, X, y, optimizer=sgd, batch_size=batch_size, epochs=epochs, seed=0)
        errors.append(history.final_loss)
        label = f"{name} BP, η = {eta}"
        ax.loglog(range(1, epochs + 1), history.loss, lw=1, label=label)
        print(f"{label:24} {history.steps:7} updates, E = {history.final_loss:.5f}")
    ax.set(xlabel="epochs (equal work)", ylabel="E")
    ax.legend()
    figure.savefig(path)
    print(f"see {path}")
    return errors


if __name__ == "__main__":
    main(*sys.argv[1:2])
