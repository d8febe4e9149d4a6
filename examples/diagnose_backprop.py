"""A student's back-propagation in NumPy, with a slip that still learns, and its diagnosis."""

import numpy as np

import tinygrad_nn as tg
from tinygrad_nn import nn


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def my_step(x, y, v, gamma, w, theta, eta):
    """One step of standard BP, in the book's letters. Can you see what is wrong?"""
    b = sigmoid(x @ v - gamma)
    y_hat = sigmoid(b @ w - theta)

    g = y_hat * (1 - y_hat) * (y - y_hat)
    delta_w, delta_theta = eta * np.outer(b, g), -eta * g
    w = w + delta_w

    e = b * (1 - b) * (w @ g)
    delta_v, delta_gamma = eta * np.outer(x, e), -eta * e
    return {"g": g, "w": delta_w, "theta": delta_theta, "e": e, "v": delta_v, "gamma": delta_gamma}


rng = np.random.default_rng(0)
v, gamma, w, theta = rng.random((3, 4)), rng.random(4), rng.random((4, 2)), rng.random(2)
x, y = np.array([0.7, 0.5, 0.2]), np.array([1.0, 0.0])

# The diagnosis, in three lines.
model = nn.MLP.from_textbook(v, gamma, w, theta)
mine = my_step(x, y, v, gamma, w, theta, eta=0.1)
print(tg.compare_textbook(model, x, y, mine, eta=0.1))
