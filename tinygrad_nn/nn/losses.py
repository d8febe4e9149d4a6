"""Losses: `(prediction, target, weight=None)`, where weights make the mean over rows weighted."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..engine.context import thread
from ..engine.operands import as_floats
from ..engine.ops.elementwise import WEIGH, where
from ..engine.ops.indexing import checked_index
from ..engine.ops.operators import WHOLE_POWER
from ..engine.value import Value, apply, as_value, peek


def squared_error(prediction: object, target: object, weight: Any = None) -> Value:
    """The mean over rows of ½ Σ (ŷ − y)². Two vectors are one sample."""
    prediction, target = _values(prediction, target)
    if (shape := prediction.shape) != target.shape:
        prediction, target = _aligned(prediction, target)
        shape = prediction.shape
    errors = apply(WHOLE_POWER, prediction - target, exponent=2)
    if len(shape) < 2 and not thread.context.batched:
        if weight is None:
            return errors.sum() * 0.5
        errors = errors.reshape(1, -1)
    return _mean_over_rows(errors, weight, 0.5)


def mse(prediction: Any, target: Any, weight: Any = None) -> Value:
    """The mean of (ŷ − y)² over all elements."""
    prediction, target = _aligned(*_values(prediction, target))
    return _mean_over_elements((prediction - target) ** 2, weight)


def binary_cross_entropy(logits: Any, target: Any, weight: Any = None) -> Value:
    """The mean cross-entropy between `sigmoid(logits)` and targets from 0 to 1."""
    logits, target = _aligned(*_values(logits, target))
    _check_logits(logits, "binary_cross_entropy")
    check_probabilities(peek(target), "binary_cross_entropy")
    return _mean_over_elements(logits.softplus() - target * logits, weight)


def cross_entropy(logits: Any, target: Any, weight: Any = None) -> Value:
    """The mean over rows of −Σ p log softmax(logits), for class numbers or probabilities.

    The classes lie along the last axis.
    """
    logits = as_value(logits)
    target = as_value(target)
    _check_logits(logits, "cross_entropy")
    if logits.ndim == 0 or logits.shape[-1] < 2:
        raise ValueError(
            f"cross_entropy needs a logit for each class, not shape {logits.shape}; "
            "for one output use binary_cross_entropy"
        )
    rows, classes = logits.shape[:-1], logits.shape[-1]
    if target.shape in (rows, (*rows, 1)):
        labels = checked_index(target, classes, "class number")
        target = labels.reshape(*rows, 1) == np.arange(classes)
    elif target.shape == logits.shape:
        check_probabilities(peek(target), "cross_entropy")
    else:
        raise ValueError(
            f"logits of shape {logits.shape} need class numbers of shape {rows} or probabilities "
            f"of the same shape, not {target.shape}"
        )
    logs = logits.log_softmax()
    terms = apply(WEIGH, target.astype(logs.dtype), logs)
    return _mean_over_elements(terms if rows else terms[None], weight, -classes)


def _values(prediction: Any, target: Any) -> tuple[Value, Value]:
    prediction = as_floats(prediction)
    dtype = prediction.dtype
    target = as_value(target, dtype)
    return prediction, target if target.dtype == dtype else target.astype(dtype)


def _aligned(prediction: Value, target: Value) -> tuple[Value, Value]:
    """A column beside a vector is so many rows. Nothing else is ever broadcast."""
    ours, theirs = prediction.shape, target.shape
    if ours == theirs:
        return prediction, target
    if ours == (*theirs, 1):
        return prediction, target.reshape(ours)
    if theirs == (*ours, 1):
        return prediction.reshape(theirs), target
    one_for_each_row = ours and theirs in (ours[:-1], (*ours[:-1], 1))
    advice = "; turn class numbers into rows with tg.one_hot(y)" if one_for_each_row else ""
    raise ValueError(f"the prediction has shape {ours}, but the target has shape {theirs}{advice}")


def _mean_over_elements(terms: Value, weight: Any, scale: float = 1.0) -> Value:
    terms = terms if terms.ndim else terms[None]
    return _mean_over_rows(terms, weight, scale * len(terms) / max(terms.size, 1))


def _mean_over_rows(terms: Value, weight: object, scale: float) -> Value:
    """`scale` times the mean, over the first axis, of each row's sum."""
    if 0 in (shape := terms.shape):
        raise ValueError(f"a loss needs at least one element, but the shape is {shape}")
    rows = shape[0]
    if weight is None:
        return terms.sum() * (scale / rows)
    weight = as_value(weight, terms.dtype)
    if weight.size != rows or weight.shape not in ((), (rows,), (rows, 1)):
        raise ValueError(f"weight has shape {weight.shape}; expected one for each of {rows} rows")
    if not (peek(weight) >= 0).all():
        raise ValueError("a row's weight cannot be negative or NaN")
    weight = weight.astype(terms.dtype).reshape(rows, *[1] * (terms.ndim - 1))
    total = weight.sum()
    divisor: Value = where(total == 0, 1, total)
    return apply(WEIGH, weight, terms).sum() * (scale / divisor)


def last_operation(value: Value) -> str | None:
    """The name of the last operation that did more to `value` than rearrange it."""
    while value.op is not None and (
        value.op.family in ("reshape", "view") or value.op.name in ("identity", "cast")
    ):
        value = value.inputs[0]
    return None if value.op is None else value.op.name


def _check_logits(logits: Value, loss: str) -> None:
    if (name := last_operation(logits)) in ("sigmoid", "softmax"):
        raise ValueError(
            f"{loss} takes logits, but was given the output of a {name}; "
            f'leave the {name} out, as with nn.MLP(..., output="linear")'
        )


def check_probabilities(target: Any, user: str) -> None:
    if target.size and (target.min() < 0 or target.max() > 1):
        raise ValueError(
            f"{user} needs targets from 0 to 1, but they run from {target.min():g} to "
            f"{target.max():g}"
        )
