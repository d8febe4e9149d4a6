"""Regularisers: `(error, parameters) -> objective`. Biases count too."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import partial

from ..engine.value import Value

Regularizer = Callable[[Value, Iterable[Value]], Value]


def _penalised(
    share: float, alpha: float, size: str, error: Value, parameters: Iterable[Value]
) -> Value:
    objective = error if share == 1 else share * error
    for parameter in parameters:
        objective = objective + alpha * getattr(parameter, size)().sum()
    return objective


def _strength(alpha: float) -> float:
    if not 0 <= alpha < math.inf:
        raise ValueError(f"alpha must be a finite number from 0 up, not {alpha}")
    return alpha


def l2(alpha: float) -> Regularizer:
    """`error + alpha Σ w²`."""
    return partial(_penalised, 1, _strength(alpha), "square")


def l1(alpha: float) -> Regularizer:
    """`error + alpha Σ |w|`."""
    return partial(_penalised, 1, _strength(alpha), "abs")


def l2_tradeoff(lam: float) -> Regularizer:
    """`lam · error + (1 − lam) Σ w²`. A larger `lam` penalises less; useful ones are near 1."""
    if not 0 < lam < 1:
        raise ValueError(f"lam must lie strictly between 0 and 1, not {lam}")
    return partial(_penalised, lam, 1 - lam, "square")
