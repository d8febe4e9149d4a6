"""A learning rate that follows the loss: up a little while it falls, down a lot when it rises.

    python examples/adaptive_rate.py [TABLE]

TABLE is a file of rows with a class in each, such as a UCI data set. The default is the two moons.
"""

import sys

import matplotlib.pyplot as plt

import tinygrad_nn as tg
from tinygrad_nn import datasets, nn, optim


def follow_the_loss(epoch, history):
    if epoch > 0:
        factor = 1.05 if history.loss[-1] < history.loss[-2] else 0.5
        # Without a ceiling, one long step can saturate the sigmoids for good.
        history.optimizer.lr = min(factor * history.optimizer.lr, 50)


def main(table=None, epochs=1000, path="adaptive_rate.png"):
    X, y = datasets.moons(200, noise=0.2, seed=0)
    if table is not None:
        X, y = datasets.read_table(table)
        X, y = nn.Standardize(X).predict(X), tg.one_hot(y)
    figure, (losses, rates) = plt.subplots(2, figsize=(7, 6), sharex=True, layout="constrained")
    errors = {}
    for name, callback in [("fixed", None), ("following the loss", follow_the_loss)]:
        model = nn.MLP([X.shape[1], 8, y[0].size], seed=0)
        sgd = optim.SGD(model.parameters(), lr=0.5)
        history = tg.fit(
            model, X, y, optimizer=sgd, batch_size=None, epochs=epochs, callback=callback
        )
        errors[name] = history.final_loss
        tg.plot.history(history, ax=losses, label=name)
        rates.semilogy(history.lr)
        print(f"{name}: E = {history.final_loss:.6f} after {epochs} epochs of accumulated BP")
    rates.set(xlabel="epoch", ylabel="learning rate")
    losses.label_outer()
    figure.savefig(path)
    print(f"see {path}")
    return errors


if __name__ == "__main__":
    main(*sys.argv[1:2])
