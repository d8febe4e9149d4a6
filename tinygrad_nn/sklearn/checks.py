"""Estimators' arguments and data, checked in scikit-learn's manner."""

from __future__ import annotations

import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array, check_scalar

from ..engine.arrays import Array

MOST_DENSE_ELEMENTS = 1 << 28

_FLAG = (True, False)
_CHOICES: dict[str, tuple[Any, ...]] = {
    "activation": ("identity", "logistic", "tanh", "relu"),
    "solver": ("adam", "sgd", "lbfgs"),
    "learning_rate": ("constant", "invscaling", "adaptive"),
    "loss": ("squared_error", "poisson"),
    "penalty": (None, "l2", "l1", "elasticnet"),
    "backend": ("auto", "native", "eager"),
    "shuffle": _FLAG,
    "warm_start": _FLAG,
    "early_stopping": _FLAG,
    "nesterovs_momentum": _FLAG,
    "fit_intercept": _FLAG,
}
# The kind of number, its bounds, which of them it may equal, and then what else is allowed.
_COUNT = (Integral, 1, math.inf, "left")
_FROM_ZERO = (Real, 0, math.inf, "left")
_POSITIVE = (Real, 0, math.inf, "neither")
_FRACTION = (Real, 0, 1, "left")
_RANGES: dict[str, tuple[Any, ...]] = {
    "max_iter": _COUNT,
    "max_fun": _COUNT,
    "batch_size": (*_COUNT, "auto"),
    "n_iter_no_change": (*_COUNT, math.inf),
    "alpha": _FROM_ZERO,
    "power_t": _FROM_ZERO,
    "tol": (*_FROM_ZERO, None),
    "learning_rate_init": _POSITIVE,
    "epsilon": _POSITIVE,
    "eta0": _POSITIVE,
    "beta_1": _FRACTION,
    "beta_2": _FRACTION,
    "validation_fraction": _FRACTION,
    "momentum": (Real, 0, 1, "both"),
    "l1_ratio": (Real, 0, 1, "both"),
}


class ArgumentError(ValueError, TypeError):
    """An argument of the wrong type or value; both kinds at once, as scikit-learn's is."""


def check_arguments(arguments: Mapping[str, Any], partial: bool) -> None:
    if partial and arguments["early_stopping"]:
        raise ValueError("partial_fit does not support early_stopping=True")
    for name, given in arguments.items():
        if name in _CHOICES and given not in _CHOICES[name]:
            raise ArgumentError(f"{name} must be one of {list(_CHOICES[name])}, not {given!r}")
        if name in _RANGES and given not in _RANGES[name][4:]:
            kind, low, high, closed = _RANGES[name][:4]
            try:
                check_scalar(
                    given, name, kind, min_val=low, max_val=high, include_boundaries=closed
                )
            except (TypeError, ValueError) as error:
                raise ArgumentError(str(error)) from None
            if math.isnan(given):
                raise ArgumentError(f"{name} is NaN")


def dense(X: Any) -> Array:
    if not sparse.issparse(X):
        return np.asarray(X)
    if math.prod(X.shape) > MOST_DENSE_ELEMENTS:
        raise ValueError(
            f"training makes sparse input dense, and shape {X.shape} is past the limit of "
            f"{MOST_DENSE_ELEMENTS:,} elements; give it to partial_fit in pieces, or use fewer "
            "features"
        )
    return np.asarray(X.toarray(order="C"))


def row_weights(sample_weight: Any, rows: int, name: str = "sample_weight") -> Array | None:
    if sample_weight is None:
        return None
    if isinstance(sample_weight, Real):
        sample_weight = np.full(rows, sample_weight)
    weight: Array = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name=name)
    if weight.shape != (rows,):
        raise ValueError(f"{name} has shape {weight.shape}; expected {(rows,)}")
    if weight.min() < 0 or not weight.any():
        raise ValueError(f"{name} must be at least 0 in every row, and not zero in all")
    return weight
