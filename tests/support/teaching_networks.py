"""The losses of the networks that a course derives by hand."""

import numpy as np

import tinygrad_nn as tg
from tinygrad_nn import Value, nn


def data(*shape):
    return np.random.default_rng(shape).normal(size=shape)


class Elman(nn.Module):
    def __init__(self):
        self.read, self.recur = nn.Linear(2, 3, seed=0), nn.Linear(3, 3, bias=False, seed=1)
        self.write = nn.Linear(3, 2, seed=2)

    def forward(self, x):
        h = self.read(x[0]).tanh()
        for step in x[1:]:
            h = (self.read(step) + self.recur(h)).tanh()
        return self.write(h)


class Attention(nn.Module):
    def __init__(self):
        self.Q, self.K, self.V = (nn.Linear(3, 4, bias=False, seed=i) for i in range(3))

    def forward(self, x):
        q, k, v = self.Q(x), self.K(x), self.V(x)
        return (q @ k.swapaxes(-1, -2) / 2).softmax() @ v


def labelled_rnn():
    U, W, h = Value(data(2, 3), "U"), Value(data(3, 3), "W"), None
    for x in data(3, 2):
        h = tg.tanh(x @ U if h is None else x @ U + h @ W).labeled("h")
    return nn.squared_error(h, data(3))


def softmax_by_hand():
    W, y = Value(data(3, 4), "W"), tg.one_hot([0, 3, 1, 1, 2])
    p = (data(5, 3) @ W).labeled("z").softmax().labeled("p")
    return -(y * p.log()).sum(axis=1).mean()


def softmax_by_class_number():
    p = (data(5, 3) @ Value(data(3, 4), "W")).labeled("z").softmax().labeled("p")
    return -p[np.arange(5), [0, 3, 1, 1, 2]].log().mean()


def sigmoid_by_hand():
    w, y = Value(data(3), "w"), Value([1.0, 0, 0, 1, 1], "y", requires_grad=False)
    p = (data(5, 3) @ w).labeled("z").sigmoid().labeled("p")
    return -(y * p.log() + (1 - y) * (1 - p).log()).mean()


def sigmoid_in_numpy():
    z, y = (data(5, 3) @ Value(data(3), "w")).labeled("z"), np.array([1.0, 0, 0, 1, 1])
    p = (1 / (1 + np.exp(-z))).labeled("p")
    return -np.mean(y * np.log(p) + (1 - y) * np.log(1 - p))


def softmax_in_numpy():
    z = data(5, 3) @ Value(data(3, 4), "W")
    exps = np.exp(z - np.max(z, axis=1, keepdims=True))
    return -np.sum(np.eye(4)[[0, 3, 1, 1, 2]] * np.log(exps / exps.sum(1, keepdims=True))) / 5


def fitted(model, *shape):
    out = model(data(*shape))
    return nn.squared_error(out, data(*out.shape) / 2)


NETWORKS = {
    "three layers": lambda: fitted(nn.MLP([3, 4, 5, 2], seed=0), 6, 3),
    "softmax regression": lambda: nn.cross_entropy(nn.Linear(3, 4)(data(5, 3)), [0, 3, 1, 1, 2]),
    "softmax by hand": softmax_by_hand,
    "softmax by class number": softmax_by_class_number,
    "logistic regression": lambda: nn.binary_cross_entropy(nn.Linear(3, 1)(data(2, 3)), [0, 1]),
    "sigmoid by hand": sigmoid_by_hand,
    "sigmoid in NumPy": sigmoid_in_numpy,
    "softmax in NumPy": softmax_in_numpy,
    "Elman": lambda: fitted(Elman(), 3, 2),
    "labelled RNN": labelled_rnn,
    "batch norm": lambda: fitted(nn.Sequential(nn.Linear(2, 3), nn.BatchNorm(3)), 5, 2),
    "RBF": lambda: fitted(nn.Sequential(nn.RBF(2, 3), nn.Linear(3, 1, bias=False)), 4, 2),
    "convolution": lambda: fitted(
        nn.Sequential(nn.Conv2d(2, 3, 2, padding=1), tg.relu, nn.Conv2d(3, 2, 2)), 2, 2, 3, 4
    ),
    "pooling": lambda: fitted(
        nn.Sequential(nn.Conv2d(1, 2, 2), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8, 2)),
        2,
        1,
        5,
        5,
    ),
    "attention": lambda: fitted(Attention(), 5, 3),
}
