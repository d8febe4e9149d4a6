"""Modules, layers and losses."""

from .linear import MLP, Linear
from .losses import binary_cross_entropy, cross_entropy, mse, squared_error
from .module import Module, Sequential
from .perceptron import Perceptron, gate, polyhedra_network
from .regularizers import l1, l2, l2_tradeoff

__all__ = [
    "MLP",
    "Linear",
    "Module",
    "Perceptron",
    "Sequential",
    "binary_cross_entropy",
    "cross_entropy",
    "gate",
    "l1",
    "l2",
    "l2_tradeoff",
    "mse",
    "polyhedra_network",
    "squared_error",
]
