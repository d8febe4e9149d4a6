"""An autoencoder squeezes a curve in 10 dimensions through one number, which PCA cannot."""

import numpy as np

import tinygrad_nn as tg
from tinygrad_nn import nn


def main(epochs=500, backend="auto"):
    tg.seed(0)
    rng = np.random.default_rng(0)
    t = rng.uniform(-2, 2, 1024)
    curve = np.column_stack([t, np.sin(2 * t), np.cos(2 * t)]) @ rng.normal(size=(3, 10))
    train, test = np.split(curve - curve.mean(axis=0), 2)

    encoder = nn.MLP([10, 32, 1], "tanh", "linear")
    decoder = nn.MLP([1, 32, 10], "tanh", "linear")
    model = nn.Sequential(encoder, decoder)
    tg.fit(model, train, train, loss=nn.mse, epochs=epochs, backend=backend)

    error = np.mean((decoder.predict(encoder.predict(test)) - test) ** 2)
    axis = np.linalg.svd(train, full_matrices=False).Vh[:1]
    linear_error = np.mean((test @ axis.T @ axis - test) ** 2)
    print(f"mean squared error on new points: autoencoder {error:.4f}, PCA {linear_error:.4f}")
    return error, linear_error


if __name__ == "__main__":
    main()
