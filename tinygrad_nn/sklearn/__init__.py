"""Estimators that stand in for scikit-learn's own. They need the `sklearn` extra."""

from .mlp import MLPClassifier, MLPRegressor
from .perceptron import Perceptron

__all__ = ["MLPClassifier", "MLPRegressor", "Perceptron"]
