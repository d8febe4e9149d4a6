"""Layers for images of shape (rows, channels, height, width)."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..engine.ops.images import Sizes, conv_border, pair
from ..engine.random import numpy_generator
from ..engine.value import Value, as_value
from .linear import Init, check_size, initial_weights
from .module import Module, float_type, shown

_NUMPY_PAD_MODES = {"zeros": None, "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


class Conv2d(Module):
    """Learned kernels, `weight` of shape (out_channels, in_channels / groups, height, width)."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        *,
        init: Init = None,
        seed: int | None = None,
        dtype: DTypeLike = np.float64,
    ) -> None:
        self.in_channels = check_size(in_channels, "in_channels")
        self.out_channels = check_size(out_channels, "out_channels")
        self.groups = check_size(groups, "groups")
        if in_channels % groups or out_channels % groups:
            raise ValueError(
                f"groups={groups} must divide {in_channels} and {out_channels} channels"
            )
        if padding_mode not in _NUMPY_PAD_MODES:
            raise ValueError(f"padding_mode is one of {[*_NUMPY_PAD_MODES]}, not {padding_mode!r}")
        self.kernel_size = pair(kernel_size, "kernel_size")
        self.stride, self.dilation = pair(stride, "stride"), pair(dilation, "dilation")
        self.padding, self.padding_mode = padding, padding_mode
        self._border()  # a bad padding is an error now, not in the first pass

        shape = (out_channels, in_channels // groups, *self.kernel_size)
        fans = math.prod(shape[1:]), out_channels // groups * math.prod(self.kernel_size)
        kernels = initial_weights(init, numpy_generator(seed), shape, fans)
        self.weight = Value(kernels, dtype=float_type(dtype))
        self.bias = Value(np.zeros(out_channels), dtype=dtype) if bias else None

    def _border(self) -> list[tuple[int, int]]:
        return conv_border(self.padding, self.kernel_size, self.stride, self.dilation)

    def forward(self, x: Any) -> Value:
        images, padding = shown(as_value(x, self.weight.dtype)), self.padding
        if (mode := _NUMPY_PAD_MODES[self.padding_mode]) and images.ndim > 2:
            images, padding = images.pad([(0, 0)] * (images.ndim - 2) + self._border(), mode), 0
        return images.conv2d(
            self.weight, self.bias, self.stride, padding, self.dilation, self.groups
        )

    def __repr__(self) -> str:
        return f"Conv2d({self.in_channels}, {self.out_channels}, {self.kernel_size})"


class _Pool(Module):
    def __init__(
        self, kernel_size: Sizes, stride: Sizes | None, padding: Sizes, ceil_mode: bool
    ) -> None:
        self.kernel_size = pair(kernel_size, "kernel_size")
        self.stride = pair(kernel_size if stride is None else stride, "stride")
        self.padding, self.ceil_mode = pair(padding, "padding", least=0), ceil_mode

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.kernel_size})"


class MaxPool2d(_Pool):
    """The largest element of each window. Ties share the gradient."""

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.dilation = pair(dilation, "dilation")

    def forward(self, x: Any) -> Value:
        window = self.kernel_size, self.stride, self.padding
        return self._floats(x).max_pool2d(*window, self.dilation, self.ceil_mode)


class AvgPool2d(_Pool):
    """The mean of each window."""

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.count_include_pad = count_include_pad

    def forward(self, x: Any) -> Value:
        window = self.kernel_size, self.stride, self.padding
        return self._floats(x).avg_pool2d(*window, self.ceil_mode, self.count_include_pad)
