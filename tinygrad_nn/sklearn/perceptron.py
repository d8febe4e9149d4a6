"""Perceptron, with scikit-learn's arguments and their meanings."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import validate_data

from ..engine.arrays import Array
from ..engine.storage import peek
from .base import FLOATS, Estimator, Layers, Network, Plateau, Rows
from .checks import check_arguments, row_weights
from .labels import Classifier
from .perceptron_rule import Rule, Units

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
        self.loss_curve_, self.t_ = [], 1.0
        converged = self._run_epochs(rows, self.max_iter, is_sparse=sparse.issparse(X))
        if not converged and self.tol is not None:
            self._warn_unconverged(stacklevel=3)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Train for one epoch. The first call lists all the `classes`."""
        first = not self.__sklearn_is_fitted__()
        rows = self._prepare(X, y, sample_weight, classes, first=first, partial=True)
        self._run_epochs(rows, 1, is_sparse=sparse.issparse(X))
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
        self._check_class_weight(partial)
        X, y = validate_data(self, X, y, accept_sparse="csr", dtype=FLOATS, reset=first)
        rows = self._labelled_rows(X, y, *rest, first=first, partial=partial)
        if first:
            outputs = self._output_count()
            self._keep([np.zeros((X.shape[1], outputs), X.dtype)], [np.zeros(outputs, X.dtype)])
            self.loss_curve_, self.t_ = [], 1.0
        return rows

    def _run_epochs(self, rows: Rows, epochs: int, *, is_sparse: bool) -> bool:
        rng, count = check_random_state(self.random_state), len(rows.X)
        by_class = None if self.class_weight is None else self._weight_of_each_class(rows)
        if by_class is not None:
            row_weights(by_class, len(by_class), "class_weight")
        rows, held_out = self._split(rows, rng, in_order=True)
        if self.shuffle:
            rows = _canonical(rows)
        l1_share = {"l2": 0, "l1": 1}.get(self.penalty or "", self.l1_ratio)
        strength = 0 if self.penalty is None else self.alpha
        units = Units(
            self.coef_,
            self.intercept_,
            by_class,
            l1=strength * l1_share,
            l2=strength * (1 - l1_share),
            is_sparse=is_sparse,
            adds_objective=self.tol is not None and held_out is None and epochs > 1,
        )
        units.biases[0].requires_grad = bool(self.fit_intercept)
        stops = _Stops(units, len(rows.X), held_out, self.tol, self.n_iter_no_change)
        # `fit` would divide the weights by their mean, so they travel with the labels.
        columns = [rows.target] if rows.weight is None else [rows.target, rows.weight]
        converged = self._descend(
            units,
            Rows(rows.X, np.column_stack(columns), None),
            rng,
            epochs=epochs,
            has_stalled=stops.have_all_stalled,
            result=stops.result,
            loss=units.criterion,
            optimizer=Rule(units, self.eta0),
            batch_size=1,
        )
        self.t_ += self.n_iter_ * count
        return converged


class _Stops:
    """The units learn in one pass, but each ends with the weights of the epoch when it stalled."""

    def __init__(
        self, units: Units, rows: int, held_out: Rows | None, tol: float | None, patience: int
    ) -> None:
        self._units, self._rows, self._held_out = units, rows, held_out
        self._tol, self._patience = tol, patience
        self._plateaus = {unit: Plateau() for unit in range(len(units.classes))}
        self._ended: dict[int, tuple[Array, Array]] = {}
        self._total: Any = 0.0

    def have_all_stalled(self, loss: float) -> bool:
        if self._tol is None:
            return False
        scores = self._scores().tolist()
        for unit, plateau in list(self._plateaus.items()):
            plateau.add(scores[unit], self._tol)
            if plateau.epochs >= self._patience:
                weights, biases = peek(self._units.weights[0]), peek(self._units.biases[0])
                self._ended[unit] = weights[:, unit].copy(), biases[unit]
                del self._plateaus[unit]
        return not self._plateaus

    def _scores(self) -> Array:
        """Each unit's accuracy on the held-out rows, or its mean objective, negated."""
        if (held := self._held_out) is not None:
            own = held.target[:, None] == self._units.classes
            return np.asarray(np.average((self._units.predict(held.X) > 0) == own, 0, held.weight))
        before, self._total = self._total, np.array(peek(self._units.objective))
        return np.asarray((before - self._total) / self._rows)

    def result(self) -> Layers:
        weights, biases = self._units.arrays()
        for unit, ended in self._ended.items():
            weights[0][:, unit], biases[0][unit] = ended
        return weights, biases


def _canonical(rows: Rows) -> Rows:
    """The rows in an order that they alone decide, with small whole weights turned into repeats.

    The rule depends on the rows' order. Shuffling from this one makes a weight of 2 the same as a
    row that is there twice.
    """
    direction = np.sin(np.arange(1.0, rows.X.shape[1] + 1))
    order = np.argsort(np.einsum("ij,j", np.ascontiguousarray(rows.X), direction) + rows.target)
    if rows.weight is None or (rows.weight % 1).any() or rows.mean_weight > _MOST_REPEATS:
        return rows.pick(order)
    return rows._replace(weight=None).pick(order.repeat(rows.weight[order].astype(int)))


def _shaped_like(present: Array, given: Any, name: str) -> Array:
    array = check_array(np.atleast_1d(given), ensure_2d=False, dtype=present.dtype, input_name=name)
    if array.squeeze().shape != present.squeeze().shape:
        raise ValueError(f"{name} has shape {array.shape}; expected {present.shape}")
    return np.array(array).reshape(present.shape)
