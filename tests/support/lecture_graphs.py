"""Graphs, names and outside tools that the tests of equations and pictures share."""

import numpy as np

import tinygrad_nn as tg
from tinygrad_nn import Value, nn

AWKWARD_NAMES = [
    '{a} | "b" <c> & d',
    "last\\",
    "\\N \\G \\n",
    "</script><script>window.broken = 1</script>",
    "$_%",
    "权重",
    "&amp; #1 ^ ~ -- 'q'",
    "np",
    "lambda",
    "__debug__",
]


def awkward_graph():
    """Each awkward name on a leaf, whose gradient is its place in the list, from 1."""
    leaves = [Value(1.0, name) for name in AWKWARD_NAMES]
    return sum(leaf * (i + 1) for i, leaf in enumerate(leaves)).labeled("<E>")


def used_twice():
    """y = (a + b) · a, with gradients 7 and 2."""
    a, b = Value(2.0, "a"), Value(3.0, "b")
    return ((a + b).labeled("c") * a).labeled("y")


def notes_network(*rows):
    """E for the book's network, in its letters."""
    rng = np.random.default_rng(0)
    x, y = (Value(rng.random((*rows, 2)), name, requires_grad=False) for name in "xy")
    shapes = {"v": (2, 3), "γ": 3, "w": (3, 2), "θ": 2}
    v, gamma, w, theta = (Value(rng.normal(size=shape), name) for name, shape in shapes.items())
    b = tg.sigmoid((x @ v).labeled("α") - gamma).labeled("b")
    y_hat = tg.sigmoid((b @ w).labeled("β") - theta).labeled("ŷ")
    return nn.squared_error(y_hat, y).labeled("E")


def doubled(times=60):
    y = Value(1.0, "x")
    for _ in range(times):
        y = y + y
    return y


def long_chain(steps=5000):
    """Two nodes a step, and one weight that every step uses."""
    y, w = Value(0.5, "x"), Value(1.01, "w")
    for _ in range(steps):
        y = tg.tanh(y * w)
    return y.labeled("y")
