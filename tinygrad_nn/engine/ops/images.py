"""Convolution and pooling, as products and reductions over a view of sliding windows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..op import Op, define
from ..value import Value, apply, as_value, compute
from .products import EINSUM
from .shape import pad

Pair = tuple[int, int]
Sizes = int | Sequence[int]


def _windows(x: Any, size: Pair, stride: Pair) -> Any:
    return sliding_window_view(x, size, axis=(-2, -1))[..., :: stride[0], :: stride[1], :, :]


def _overlap_add(windows: Any, size: Pair, stride: Pair, shape: tuple[int, ...]) -> Any:
    image = np.zeros(shape, windows.dtype)
    rows, columns = windows.shape[-4:-2]
    for i, j in np.ndindex(*size):
        image[..., i :: stride[0], j :: stride[1]][..., :rows, :columns] += windows[..., i, j]
    return image


# (..., height, width) -> (..., rows of windows, columns of windows, *size)
WINDOWS = define(
    "windows",
    "view",
    _windows,
    (lambda g, out, x, **window: compute(OVERLAP_ADD, g, shape=x.shape, **window),),
)
OVERLAP_ADD: Op = define(
    "overlap_add",
    "unview",
    _overlap_add,
    (lambda g, out, x, shape, **window: compute(WINDOWS, g, **window),),
    view=WINDOWS,
)


def pair(sizes: Sizes, name: str, least: int = 1) -> Pair:
    """One size for both directions, or one for each."""
    both = np.ravel(sizes)
    if both.size not in (1, 2) or both.dtype.kind not in "iu" or both.min() < least:
        raise ValueError(f"{name} must be one or two whole numbers from {least} up, not {sizes!r}")
    return int(both[0]), int(both[-1])


def _padded_windows(x: Value, size: Pair, stride: Sizes, border: list[Pair], fill: float) -> Value:
    if x.ndim < 2:
        raise ValueError(f"an image needs a height and a width, but the shape is {x.shape}")
    if np.any(border):
        x = pad(x, [(0, 0)] * (x.ndim - 2) + border, constant_values=fill)
    if size[0] > x.shape[-2] or size[1] > x.shape[-1]:
        raise ValueError(f"a window of {size} does not fit an image of {x.shape[-2:]}")
    return apply(WINDOWS, x, size=size, stride=pair(stride, "stride"))


def _border(padding: Sizes) -> list[Pair]:
    return [(width, width) for width in pair(padding, "padding", least=0)]


def conv2d(
    x: Any, weight: Any, bias: Any = None, stride: Sizes = 1, padding: Sizes | str = 0
) -> Value:
    """Cross-correlate images (batch, channels, height, width) with kernels (out, channels, h, w).

    `padding` is a width, "valid" or "same". One image may come without its batch axis.
    """
    weight = as_value(weight, x.dtype if isinstance(x, Value) and x.dtype.kind == "f" else None)
    x = as_value(x, weight.dtype if weight.dtype.kind == "f" else None)
    if weight.ndim != 4 or x.ndim not in (3, 4) or x.shape[-3] != weight.shape[1]:
        raise ValueError(
            "conv2d takes images (batch, channels, height, width) and kernels (out, channels, "
            f"height, width) with the same channels, not {x.shape} and {weight.shape}"
        )
    size = weight.shape[2], weight.shape[3]
    if not isinstance(padding, str):
        border = _border(padding)
    elif padding == "valid":
        border = _border(0)
    elif padding == "same" and pair(stride, "stride") == (1, 1):
        border = [((n - 1) // 2, n // 2) for n in size]
    else:
        raise ValueError(f"padding is a width, 'valid', or 'same' at stride 1, not {padding!r}")
    batch = "n" * (x.ndim - 3)
    windows = _padded_windows(x, size, stride, border, 0)
    out = apply(EINSUM, windows, weight, subscripts=(batch + "chwij", "ocij", batch + "ohw"))
    return out if bias is None else out + as_value(bias, out.dtype).reshape(-1, 1, 1)


def _pools(x: Any, kernel_size: Sizes, stride: Sizes | None, padding: Sizes, fill: float) -> Value:
    x, size, border = as_value(x), pair(kernel_size, "kernel_size"), _border(padding)
    if any(2 * width > n for (width, _), n in zip(border, size, strict=True)):
        raise ValueError(f"padding {padding} is more than half of the kernel size {kernel_size}")
    x = x if x.dtype.kind == "f" else x.astype(np.float64)
    return _padded_windows(x, size, size if stride is None else stride, border, fill)


def max_pool2d(
    x: Any, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0
) -> Value:
    """The largest element of each window over the last two axes."""
    return _pools(x, kernel_size, stride, padding, -np.inf).max((-2, -1))


def avg_pool2d(
    x: Any, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0
) -> Value:
    """The mean of each window over the last two axes; padding counts as zeros."""
    return _pools(x, kernel_size, stride, padding, 0).mean((-2, -1))
