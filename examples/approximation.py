"""Universal approximation: the wider one sigmoid layer is, the closer it fits a function."""

import matplotlib.pyplot as plt
import numpy as np

import tinygrad_nn as tg
from tinygrad_nn import nn


def main(widths=(1, 2, 4, 8, 16, 32), epochs=20_000, path="approximation.png"):
    X = np.linspace(-3, 3, 128)[:, None]
    between = (X[1:] + X[:-1]) / 2

    def target(x):
        return np.sin(3 * x) + 0.3 * x

    figure, (fits, trend) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
    fits.plot(X, target(X), c="0.8", lw=6, label="sin 3x + 0.3x")
    errors = []
    for width in widths:
        model = nn.MLP([1, width, 1], output="linear", seed=0)
        tg.fit(
            model,
            X,
            target(X),
            epochs=epochs,
            batch_size=None,
            schedule=lambda epoch: 0.03 * (1 - epoch / epochs),
        )
        errors.append(np.sqrt(np.mean((model.predict(between) - target(between)) ** 2)))
        fits.plot(X, model.predict(X), lw=1.2, label=f"width {width}")
        print(f"width {width:2}: root mean square error {errors[-1]:.4f} between the samples")
    fits.legend(fontsize="small", ncols=2)
    trend.loglog(widths, errors, "o-")
    trend.set(xlabel="hidden units", ylabel="root mean square error")
    trend.set_xticks(widths, widths)
    trend.set_xticks([], minor=True)
    figure.savefig(path)
    print(f"see {path}")
    return errors


if __name__ == "__main__":
    main()
