"""Modules, layers and losses."""

from .images import AvgPool2d, Conv2d, MaxPool2d
from .layers import RBF, Dropout, Embedding, Flatten, ReLU, Sigmoid, Tanh
from .linear import MLP, Linear
from .losses import binary_cross_entropy, cross_entropy, mse, squared_error
from .module import Module, Sequential
from .normalization import BatchNorm, LayerNorm, Standardize
from .perceptron import Perceptron, gate, polyhedra_network
from .regularizers import l1, l2, l2_tradeoff

__all__ = [
    "MLP",
    "RBF",
    "AvgPool2d",
    "BatchNorm",
    "Conv2d",
    "Dropout",
    "Embedding",
    "Flatten",
    "LayerNorm",
    "Linear",
    "MaxPool2d",
    "Module",
    "Perceptron",
    "ReLU",
    "Sequential",
    "Sigmoid",
    "Standardize",
    "Tanh",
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
