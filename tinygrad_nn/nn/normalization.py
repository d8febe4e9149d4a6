"""Layers that shift and scale: by the data's statistics, a sample's, or a batch's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..engine.arrays import FLOAT32, FLOAT64
from ..engine.context import no_grad
from ..engine.storage import peek
from ..engine.value import Value
from .linear import check_size
from .module import Module, float_type
from .rows import as_rows, chunk_rows


class Standardize(Module):
    """`(x - mean) / scale`, with the mean and standard deviation of each column of `X`.

    Both are frozen leaves, so they are saved and exported with the model. A constant column is
    only shifted.
    """

    def __init__(self, X: Any, *, dtype: DTypeLike | None = None) -> None:
        rows = as_rows(X, "X")
        if rows.ndim == 0 or rows.size == 0:
            raise ValueError(f"X needs rows and columns, but its shape is {rows.shape}")
        low, high = rows.min(axis=0), rows.max(axis=0)
        if not np.isfinite([low, high]).all():
            place = np.argwhere(~np.isfinite(rows))[0].tolist()
            column = f", column {', '.join(map(str, place[1:]))}" if place[1:] else ""
            raise ValueError(f"X holds {rows[tuple(place)]} at row {place[0]}{column}")
        mean = np.where(low == high, low, rows.mean(axis=0, dtype=FLOAT64))
        size = chunk_rows([rows])  # so that a large table is never copied whole
        chunks = (rows[start : start + size] for start in range(0, len(rows), size))
        unit = np.where(
            low == high, 1, np.maximum(high - mean, mean - low)
        )  # squares of these neither overflow nor vanish
        squares = sum(np.square((chunk - mean) / unit).sum(axis=0) for chunk in chunks)
        scale = unit * np.sqrt(squares / len(rows))
        if dtype is None:
            dtype = FLOAT32 if rows.dtype == FLOAT32 else FLOAT64
        scale = scale.astype(float_type(dtype))
        self.mean = Value(mean, requires_grad=False, dtype=dtype)
        self.scale = Value(np.where(scale == 0, 1, scale), requires_grad=False, dtype=dtype)

    def forward(self, x: Any) -> Value:
        given = self._floats(x)
        _check_trailing(self, given, self.mean.shape)
        return (given - self.mean.astype(given.dtype)) / self.scale.astype(given.dtype)

    def __repr__(self) -> str:
        return f"Standardize({' x '.join(map(str, self.mean.shape)) or 1} columns)"


class LayerNorm(Module):
    """Gives each sample mean 0 and variance 1 over its last axes, then a learned scale and bias."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        dtype: DTypeLike = np.float64,
    ) -> None:
        shape = tuple(
            check_size(n, "normalized_shape") for n in np.ravel(normalized_shape).tolist()
        )
        self.normalized_shape, self.eps = shape, _checked_eps(eps)
        self.weight = _filled(shape, 1, dtype) if elementwise_affine else None
        self.bias = _filled(shape, 0, dtype) if elementwise_affine and bias else None

    def forward(self, x: Any) -> Value:
        given = self._floats(x)
        _check_trailing(self, given, self.normalized_shape)
        _, deviations, variance = _moments(given, tuple(range(-len(self.normalized_shape), 0)))
        out = deviations * (1 / (variance + self.eps).sqrt())
        out = out if self.weight is None else out * self.weight
        return out if self.bias is None else out + self.bias

    def __repr__(self) -> str:
        return f"LayerNorm({', '.join(map(str, self.normalized_shape))})"


class GroupNorm(Module):
    """Normalises each sample of (rows, channels, ...) over each of some groups of its channels."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        *,
        dtype: DTypeLike = np.float64,
    ) -> None:
        self.num_groups, self.eps = check_size(num_groups, "num_groups"), _checked_eps(eps)
        self.num_channels = check_size(num_channels, "num_channels")
        if num_channels % num_groups:
            raise ValueError(f"num_groups={num_groups} must divide num_channels={num_channels}")
        self.weight = _filled(num_channels, 1, dtype) if affine else None
        self.bias = _filled(num_channels, 0, dtype) if affine else None

    def forward(self, x: Any) -> Value:
        given, groups, channels = self._floats(x), self.num_groups, self.num_channels
        if (shape := given.shape)[1:2] != (channels,):
            raise ValueError(f"{self} takes shape (rows, {channels}, ...), not {shape}")
        grouped = given.reshape(shape[0], groups, channels // groups, *shape[2:])
        _, deviations, variance = _moments(grouped, tuple(range(2, grouped.ndim)))
        out = (deviations * (1 / (variance + self.eps).sqrt())).reshape(shape)
        if self.weight is None or self.bias is None:
            return out
        by_channel = (channels, *[1] * (given.ndim - 2))
        return out * self.weight.reshape(by_channel) + self.bias.reshape(by_channel)

    def __repr__(self) -> str:
        return f"GroupNorm({self.num_groups}, {self.num_channels})"


class BatchNorm(Module):
    """Normalises each channel of (rows, channels, ...): by the batch, or in eval mode by averages.

    A batch with one number for each channel has no variance. Once larger batches have left
    averages, as before an epoch's short last batch, it uses them and leaves them alone; until then
    it is refused. With `momentum=None` the averages weigh all batches equally.
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        dtype: DTypeLike = np.float64,
    ) -> None:
        if momentum is not None and not 0 <= momentum <= 1:
            raise ValueError(f"momentum must be from 0 to 1, or None, not {momentum}")
        self.num_features = size = check_size(num_features, "num_features")
        self.eps, self.momentum = _checked_eps(eps), momentum
        self.weight = _filled(size, 1, dtype) if affine else None
        self.bias = _filled(size, 0, dtype) if affine else None
        self.track_running_stats = track_running_stats
        if track_running_stats:
            self.running_mean = _filled(size, 0, dtype, requires_grad=False)
            self.running_var = _filled(size, 1, dtype, requires_grad=False)
            self.num_batches_tracked = Value(0, requires_grad=False)

    def forward(self, x: Any) -> Value:
        given = self._floats(x)
        if given.ndim == 0 or given.shape[min(1, given.ndim - 1)] != self.num_features:
            raise ValueError(
                f"{self} takes shape (rows, {self.num_features}, ...), not {given.shape}"
            )

        def by_channel(vector: Value) -> Value:
            return vector.reshape(-1, *[1] * (given.ndim - 2)) if given.ndim > 2 else vector

        count = given.size // self.num_features
        if count == 1 and not self._has_statistics():
            raise ValueError(
                f"{self} cannot normalise shape {given.shape}: one number for each channel has no "
                "variance, and there are no running averages to use instead. Give every batch at "
                "least 2 rows (batch_size), or use nn.LayerNorm; to predict, call model.predict"
            )
        if self.track_running_stats and (count < 2 or not self.training):
            deviations = given - by_channel(self.running_mean)
            variance = by_channel(self.running_var)
        else:
            axes = (0, *range(2, given.ndim)) if given.ndim > 1 else ()
            mean, deviations, variance = _moments(given, axes)
            if self.track_running_stats:
                self._remember(mean, variance, count)
        out = deviations * (1 / (variance + self.eps).sqrt())
        if self.weight is None or self.bias is None:
            return out
        return out * by_channel(self.weight) + by_channel(self.bias)

    def _has_statistics(self) -> bool:
        if not self.track_running_stats:
            return False
        # The count only grows, so a compiled step need not look at it again.
        return not self.training or bool(peek(self.num_batches_tracked))

    def _remember(self, mean: Value, variance: Value, count: int) -> None:
        with no_grad():
            batches = self.num_batches_tracked
            batches.assign(batches + 1)
            share = 1 / batches.astype(mean.dtype) if self.momentum is None else self.momentum
            unbiased = variance * (count / (count - 1))
            for running, new in ((self.running_mean, mean), (self.running_var, unbiased)):
                running.assign((1 - share) * running + share * new.ravel())

    def __repr__(self) -> str:
        return f"BatchNorm({self.num_features})"


def _moments(x: Value, axes: tuple[int, ...]) -> tuple[Value, Value, Value]:
    """The mean, the deviations from it, and the variance."""
    mean = x.mean(axes, keepdims=True)
    deviations = x - mean
    return mean, deviations, (deviations**2).mean(axes, keepdims=True)


def _filled(shape: Any, number: float, dtype: DTypeLike, requires_grad: bool = True) -> Value:
    return Value(np.full(shape, number, float_type(dtype)), requires_grad=requires_grad)


def _checked_eps(eps: float) -> float:
    if not eps >= 0:
        raise ValueError(f"eps must be at least 0, not {eps}")
    return eps


def _check_trailing(layer: Module, x: Value, shape: tuple[int, ...]) -> None:
    if shape and x.shape[-len(shape) :] != shape:
        raise ValueError(f"{layer} takes samples of shape {shape}, but was given shape {x.shape}")
