"""A large network on a few noisy rows: with no remedy, with early stopping, and with penalties."""

import matplotlib.pyplot as plt

import tinygrad_nn as tg
from tinygrad_nn import datasets, nn

REMEDIES = {
    "no remedy": {},
    "early stopping": {"validation": 0.3, "patience": 200},  # its rows come out of the same 60
    "l2_tradeoff(0.9999)": {"regularizer": nn.l2_tradeoff(0.9999)},
    "l2(0.00003)": {"regularizer": nn.l2(0.00003)},
    "l1(0.0002)": {"regularizer": nn.l1(0.0002)},
}


def main(epochs=10_000, path="overfitting.png"):
    X, y = datasets.moons(60, noise=0.35, seed=0)
    X_new, y_new = datasets.moons(5000, noise=0.35, seed=1)
    figure, axes = plt.subplots(2, 3, figsize=(12, 7), layout="constrained")
    curves, *pictures = axes.flat
    errors = {}
    print(f"{'':20} E on the 60 rows   E on new rows   accuracy on new rows")
    for ax, (name, remedy) in zip(pictures, REMEDIES.items(), strict=True):
        model = nn.MLP([2, 32, 1], seed=0)
        history = tg.fit(model, X, y, epochs=epochs, batch_size=None, seed=0, **remedy)
        seen = nn.squared_error(model(X), y).item()
        errors[name] = nn.squared_error(model(X_new), y_new).item()
        accuracy = tg.accuracy(model.predict(X_new), y_new)
        print(f"{name:20} {seen:16.4f} {errors[name]:15.4f} {accuracy:22.1%}")
        tg.plot.boundary(model, X, y, ax=ax).set_title(f"{name}: {accuracy:.1%} on new rows")
        if history.val_loss:
            tg.plot.history(history, ax=curves).set_title("where early stopping stops")
    figure.savefig(path)
    print(f"see {path}")
    return errors


if __name__ == "__main__":
    main()
