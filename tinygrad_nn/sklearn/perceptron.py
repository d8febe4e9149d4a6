"""Perceptron, with scikit-learn's arguments and their meanings."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import validate_data

from ..engine.arrays import Array
from ..engine.ops.elementwise import where
from ..engine.value import Value
from ..optim import Optimizer, State
from .base import FLOATS, Estimator, Network, Rows
from .checks import check_arguments
from .labels import Classifier

_MOST_REPEATS = 4  # of a row, on average


@dataclass(eq=False, repr=False, kw_only=True)
class Perceptron(Classifier, Estimator):
    """scikit-learn's `Perceptron`: the reward-and-punishment rule, each class against the rest.

    All classes learn in one pass over the rows, so `n_jobs` has nothing left to do.
    """

    penalty: str | None = None
    alpha: float = 0.0001
    l1_ratio: float = 0.15
    fit_intercept: bool = True
    max_iter: int = 1000
    tol: float | None = 1e-3
    shuffle: bool = True
    verbose: int = 0
    eta0: float = 1.0
    n_jobs: int | None = None
    random_state: Any = 0
    early_stopping: bool = False
    validation_fraction: float = 0.1
    n_iter_no_change: int = 5
    class_weight: Any = None
    warm_start: bool = False
    backend: str = "auto"

    def fit(
        self,
        X: Any,
        y: Any,
        coef_init: Any = None,
        intercept_init: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Train from zero, from the given weights, or with `warm_start` from the present ones."""
        first = not (self.warm_start and self.__sklearn_is_fitted__())
        rows = self._prepare(X, y, sample_weight, None, first=first, partial=False)
        if coef_init is not None:
            self.coef_: Array = _shaped_like(self.coef_, coef_init, "coef_init")
        if intercept_init is not None:
            self.intercept_: Array = _shaped_like(self.intercept_, intercept_init, "intercept_init")
        self._start_records()
        self.t_ = 1.0
        if not self._run_epochs(rows, self.max_iter) and self.tol is not None:
            self._warn_unconverged(stacklevel=3)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Train for one epoch. The first call lists all the `classes`."""
        first = not self.__sklearn_is_fitted__()
        self._run_epochs(self._prepare(X, y, sample_weight, classes, first=first, partial=True), 1)
        return self

    def decision_function(self, X: Any) -> Array:
        """Each row's score for each class, or with two classes for the second."""
        scores = self._outputs(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def _network(self, dtype: Any = None) -> Network:
        return Network([np.transpose(self.coef_)], [self.intercept_], "linear", dtype)

    def _keep(self, weights: list[Array], biases: list[Array]) -> None:
        self.coef_ = np.ascontiguousarray(weights[0].T)
        self.intercept_ = biases[0]

    def _prepare(self, X: Any, y: Any, *rest: Any, first: bool, partial: bool) -> Rows:
        check_arguments(vars(self), partial)
        X, y = validate_data(self, X, y, accept_sparse="csr", dtype=FLOATS, reset=first)
        rows = self._labelled_rows(X, y, *rest, first=first, partial=partial)
        if first:
            outputs = self._output_count()
            self._keep([np.zeros((X.shape[1], outputs), X.dtype)], [np.zeros(outputs, X.dtype)])
            self._start_records()
            self.t_ = 1.0
        return rows

    def _run_epochs(self, rows: Rows, epochs: int) -> bool:
        rng = check_random_state(self.random_state)
        rows, held_out = self._split(rows, rng)
        count = len(rows.X)
        if self.shuffle:
            rows = _canonical(rows)
        network = self._network(self.coef_.dtype)
        network.biases[0].requires_grad = bool(self.fit_intercept)
        l1_share = {"l2": 0, "l1": 1}.get(self.penalty or "", self.l1_ratio)
        # `fit` divides the weights by their mean, and here a weight of 2 is to double the update.
        rate = self.eta0 * rows.mean_weight
        strength = 0 if self.penalty is None else self.alpha
        rule = _Shrinking(
            network.parameters(), rate, strength * l1_share, strength * (1 - l1_share)
        )
        converged = self._descend(
            network,
            rows,
            held_out,
            rng,
            epochs=epochs,
            patience=self.n_iter_no_change,
            loss=_criterion,
            optimizer=rule,
            batch_size=1,
        )
        self.t_ += self.n_iter_ * count
        return converged


def _criterion(scores: Value, labels: Value, weight: Any = None) -> Value:
    """Σ δ · score over the mistakes, where δ is −1 for a row's own class. 0 is a mistake."""
    outputs = scores.shape[1]
    own = labels[:, None] == (np.arange(outputs) if outputs > 1 else 1)
    wrongness = where(own, -scores, scores)
    losses: Value = where(wrongness >= 0, wrongness, 0).sum(1)
    return (losses if weight is None else losses * weight).mean()


class _Shrinking(Optimizer):
    """Gradient descent with the penalties applied to the weights, so L1 reaches exact zeros."""

    def __init__(self, params: list[Value], lr: float, l1: float, l2: float) -> None:
        super().__init__(params, lr)
        self.l1, self.l2 = l1, l2

    def update(self, weight: Any, grad: Any, lr: Any, state: State) -> Any:
        penalised = weight.ndim == 2  # the intercepts are not
        if penalised and self.l2:
            weight = weight * np.maximum(1 - lr * self.l2, 0)
        weight = weight - lr * grad
        if penalised and self.l1:
            weight = weight - np.clip(weight, -lr * self.l1, lr * self.l1)
        return weight


def _canonical(rows: Rows) -> Rows:
    """The rows in an order that they alone decide, with small whole weights turned into repeats.

    The rule depends on the rows' order. Shuffling from this one makes a weight of 2 the same as a
    row that is there twice.
    """
    direction = np.cos(np.arange(1.0, rows.X.shape[1] + 1))
    order = np.argsort(np.einsum("ij,j", np.ascontiguousarray(rows.X), direction) + rows.target)
    if rows.weight is None or (rows.weight % 1).any() or rows.mean_weight > _MOST_REPEATS:
        return rows.pick(order)
    return rows._replace(weight=None).pick(order.repeat(rows.weight[order].astype(int)))


def _shaped_like(present: Array, given: Any, name: str) -> Array:
    array = check_array(np.atleast_1d(given), ensure_2d=False, dtype=present.dtype, input_name=name)
    if array.squeeze().shape != present.squeeze().shape:
        raise ValueError(f"{name} has shape {array.shape}; expected {present.shape}")
    return np.array(array).reshape(present.shape)
