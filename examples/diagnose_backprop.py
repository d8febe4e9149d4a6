"""A student's back-propagation in plain NumPy, with two slips that still learn, and their fixes."""

import numpy as np

import tinygrad_nn as tg


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def my_backprop(params, X, y):
    """One hidden layer of tanh, a sigmoid output and cross-entropy. Can you see what is wrong?"""
    m = len(X)
    A1 = np.tanh(X.dot(params["W1"]) + params["b1"])
    A2 = sigmoid(A1.dot(params["W2"]) + params["b2"])
    cost = -np.mean(y * np.log(A2) + (1 - y) * np.log(1 - A2))

    dZ2 = (A2 - y) / m
    dW2 = A1.T.dot(dZ2)
    db2 = dZ2.mean(axis=0)
    dZ1 = dZ2.dot(params["W2"].T) * (1 - A1) ** 2
    dW1 = X.T.dot(dZ1)
    db1 = dZ1.sum(axis=0)
    return float(cost), {"dW1": dW1, "db1": db1, "dW2": dW2, "db2": db2}


rng = np.random.default_rng(0)
X, y = rng.normal(size=(8, 2)), rng.integers(0, 2, (8, 1))
params = {"W1": rng.normal(size=(2, 4)), "b1": np.zeros(4)}
params |= {"W2": rng.normal(size=(4, 1)), "b2": np.zeros(1)}

print(tg.check_backprop(my_backprop, params, X, y))
