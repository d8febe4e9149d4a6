"""Cascade-correlation (Fahlman and Lebiere) grows a network until it separates two spirals.

Each new unit sees the inputs and every earlier unit. It is trained to covary with the error that
is left, and then frozen. Only the output's weights are trained again.
"""

import numpy as np

import tinygrad_nn as tg
from tinygrad_nn import datasets, nn, optim


def train_output(features, y):
    output = nn.Linear(features.shape[1], 1, init="zeros")
    lbfgs = optim.LBFGS(output.parameters(), line_search_fn="strong_wolfe")
    options = {"loss": nn.binary_cross_entropy, "regularizer": nn.l2(1e-5)}
    tg.fit(output, features, y, optimizer=lbfgs, epochs=5, **options)
    return tg.sigmoid(output.predict(features)).data[:, 0]


def covariances(units, errors):
    return abs((errors - errors.mean()) @ units) / len(errors)


def new_unit(features, errors, epochs, candidates=16):
    """The outputs of the best of several candidates, which train side by side."""
    pool = nn.MLP([features.shape[1], candidates], output="tanh")

    def loss(units, errors):
        return -covariances(units, errors).sum()

    adam = optim.Adam(pool.parameters(), 0.1)
    tg.fit(pool, features, errors, loss=loss, optimizer=adam, batch_size=None, epochs=epochs)
    units = pool.predict(features)
    return units[:, covariances(units, errors).argmax()]


def main(most_units=30, epochs=300):
    tg.seed(0)
    features, y = datasets.spirals(seed=0)
    for units in range(most_units + 1):
        prediction = train_output(features, y)
        accuracy = tg.accuracy(prediction, y)
        print(f"{units:2} hidden units: {accuracy:.1%} of the training rows")
        if accuracy == 1:
            break
        features = np.column_stack([features, new_unit(features, prediction - y, epochs)])
    return units, accuracy


if __name__ == "__main__":
    main()
