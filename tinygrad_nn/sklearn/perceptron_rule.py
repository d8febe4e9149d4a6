"""One row's step of scikit-learn's perceptron, for a unit of each class at once."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..engine.arrays import FLOAT64, Array
from ..engine.context import no_grad
from ..engine.functions import where
from ..engine.value import Value
from ..optim import Optimizer, State
from .base import Network

_SPARSE_INTERCEPT_RATE = 0.01  # every row moves the intercept, but few move a sparse feature


class Units(Network):
    """Each class against the rest, or the second of two against the first.

    What a step remembers is kept in leaves, so that the step compiles.
    """

    def __init__(
        self,
        coef: Array,
        intercept: Array,
        class_weights: Array | None,
        *,
        l1: float,
        l2: float,
        is_sparse: bool,
        adds_objective: bool,
    ) -> None:
        super().__init__([np.transpose(coef)], [intercept], "linear", coef.dtype)
        units, features = coef.shape
        self.classes = np.arange(units) if units > 1 else np.ones(1, int)
        self.own_weight = self.other_weight = None
        if class_weights is not None:
            self.own_weight = class_weights[self.classes].astype(coef.dtype)
            self.other_weight = float(class_weights[0]) if units == 1 else 1.0
        self.l1, self.l2, self.is_sparse, self.adds_objective = l1, l2, is_sparse, adds_objective

        self.objective = _state(np.zeros(units))  # summed over all steps, without the rows' weights
        self.corrected = _state(np.zeros(units, bool))  # by the present row
        self.present = _state(np.ones((features, 1), bool))  # the features that are not 0 in it
        self.squares, self.sizes = _state((coef**2).sum(1)), _state(abs(coef).sum(1))
        # The cumulative L1 penalty of Tsuruoka, Tsujii and Ananiadou (2009): how far a weight
        # could have been pulled towards 0 by now, and how far each one has been.
        self.l1_due = _state(np.zeros((), coef.dtype))
        self.l1_paid = _state(np.zeros((features, units) if l1 else (), coef.dtype))

    @property
    def follows_norms(self) -> bool:
        return self.adds_objective and bool(self.l1 or self.l2)

    def forward(self, x: Value) -> Value:
        if self.training and self.is_sparse and (self.l1 or self.follows_norms):
            self.present.assign(x.T != 0)
        return super().forward(x)

    def criterion(self, scores: Value, target: Value) -> Value:
        """Σ δ · score over the mistakes, where δ is −1 for a row's own class. 0 is a mistake.

        `target` has a column of labels, and may have one of weights.
        """
        own = target[:, :1] == self.classes
        wrongness = where(own, -scores, scores)
        wrong = wrongness >= 0
        losses: Value = where(wrong, wrongness, 0)
        weight: Any = None
        if self.own_weight is not None:
            weight = where(own, self.own_weight, self.other_weight)
        if target.shape[1] > 1:
            weight = target[:, 1:] if weight is None else weight * target[:, 1:]
        if self.training and self.adds_objective:
            with no_grad():
                objective = losses[0]
                if self.follows_norms:
                    objective = objective + self.l2 / 2 * self.squares + self.l1 * self.sizes
                    self.corrected.assign((wrong if weight is None else wrong & (weight != 0))[0])
                self.objective.assign(self.objective + objective.astype(FLOAT64))
        weighted: Value = losses if weight is None else losses * weight
        return weighted.sum()


class Rule(Optimizer):
    """Shrink by L2, correct the mistakes, then pull towards 0 by L1. Intercepts go unpenalised."""

    def __init__(self, units: Units, lr: float) -> None:
        super().__init__(units.parameters(), lr)
        self.units = units
        self.kept = max(1 - float(lr * units.l2), 0)
        self.pull = float(lr * units.l1)

    def update(self, weight: Any, grad: Any, lr: Any, state: State) -> Any:
        if weight.ndim == 1:
            return weight - lr * grad * (_SPARSE_INTERCEPT_RATE if self.units.is_sparse else 1)
        return (weight * self.kept if self.units.l2 else weight) - lr * grad

    def step(self) -> None:
        super().step()
        with no_grad():
            if self.units.follows_norms:
                self._measure_norms(self.units)
            if self.units.l1:
                self._pull_to_zero(self.units)

    def _measure_norms(self, units: Units) -> None:
        """The penalty's part of the objective, which decides the last epoch.

        scikit-learn measures it only when it corrects a unit, and only on the row's features.
        """
        weight = where(units.present, units.weights[0], 0) if units.is_sparse else units.weights[0]
        if units.l2:
            squares = (weight * weight).sum(0)
            units.squares.assign(where(units.corrected, squares, units.squares * self.kept**2))
        if units.l1:
            units.sizes.assign(where(units.corrected, abs(weight).sum(0), units.sizes * self.kept))

    def _pull_to_zero(self, units: Units) -> None:
        weight, due, paid = units.weights[0], units.l1_due, units.l1_paid
        due.assign(due + self.pull)
        least, most = -due - paid, due - paid
        pull = where(weight < least, least, where(weight > most, most, weight))  # `clip` is slower
        if units.is_sparse:
            pull = where(units.present, pull, 0)
        paid.assign(paid + pull)
        weight.assign(weight - pull)


def _state(array: Array) -> Value:
    return Value(array, requires_grad=False)
