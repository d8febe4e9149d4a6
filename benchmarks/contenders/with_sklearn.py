"""scikit-learn's multilayer and single perceptrons."""

from __future__ import annotations

import warnings
from typing import Any

from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Perceptron
from sklearn.neural_network import MLPClassifier

from ..net import MOMENTUM, Net
from . import Outcome, Run, Runs, Stopwatch, formulas
from .with_numpy import on_all_threads_and_one

warnings.simplefilter("ignore", ConvergenceWarning)

_ACTIVATIONS = {"sigmoid": "logistic", "tanh": "tanh", "relu": "relu"}


def fit(net: Net) -> Runs:
    if net.loss != "cross_entropy" or net.sizes[-1] < 3 or net.activation not in _ACTIVATIONS:
        return
    # Its Adam adds epsilon at another place, which shows in float64.
    if net.optimizer == "rmsprop" or (net.optimizer, net.dtype) == ("adam", "float64"):
        return
    X, y = net.data()
    if len(set(y)) < net.sizes[-1]:
        return

    def run(epochs: int) -> Outcome:
        model = MLPClassifier(
            net.sizes[1:-1],
            _ACTIVATIONS[net.activation],
            solver="adam" if net.optimizer == "adam" else "sgd",
            alpha=0,
            batch_size=net.batch or net.rows,
            learning_rate_init=net.lr,
            momentum=MOMENTUM * (net.optimizer == "momentum"),
            nesterovs_momentum=False,
            shuffle=False,
            warm_start=True,
            max_iter=1,
            n_iter_no_change=epochs + 1,
        ).fit(X, y)  # only a fitted model takes starting weights
        weights = net.weights()
        model.coefs_, model.intercepts_, model.max_iter = weights[::2], weights[1::2], epochs
        with Stopwatch() as watch:
            model.fit(X, y)
        return Outcome(watch.seconds, formulas.final_loss(net, weights))  # trained in place

    yield from on_all_threads_and_one(run)


def on_digits(net: Net, classifier: Any) -> Run:
    """The defaults on digits. Each library draws its own weights, so accuracies are compared."""
    X, y = load_digits(return_X_y=True)
    X /= 16

    def run(epochs: int) -> Outcome:
        model = classifier(
            net.sizes[1:-1], max_iter=epochs, n_iter_no_change=epochs, random_state=net.seed
        )
        with Stopwatch() as watch:
            model.fit(X, y)
        if model.n_iter_ != epochs:
            raise RuntimeError(f"the estimator ran {model.n_iter_} epochs of {epochs}")
        return Outcome(watch.seconds, model.score(X, y))

    return run


def estimator(net: Net) -> Runs:
    return on_all_threads_and_one(on_digits(net, MLPClassifier))


def perceptron(net: Net) -> Runs:
    X, y = net.data()

    def run(epochs: int) -> Outcome:
        model, (weight, bias) = Perceptron(max_iter=epochs, tol=None, shuffle=False), net.weights()
        with Stopwatch() as watch:
            model.fit(X, y[:, 0], coef_init=weight.T, intercept_init=bias)
        return Outcome(watch.seconds, float(abs(model.coef_).sum()))

    yield run
