"""What the formulas share: checked arguments and the sigmoid."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


def checked(data: Any, name: str, *shape: int | str) -> Array:
    """A float64 copy of `data`, which must have `shape`; a letter stands for any length.

    NumPy would broadcast many a wrong shape into a wrong answer. A last axis of length 1 may be
    left out.
    """
    array: Array = np.array(data, np.float64)
    given = array.shape
    if shape[-1:] == (1,) and array.ndim == len(shape) - 1:
        array = array[..., None]
    if array.ndim != len(shape) or any(
        isinstance(wanted, int) and wanted != length
        for wanted, length in zip(shape, array.shape, strict=True)
    ):
        expected = str(shape).replace("'", "")
        raise ValueError(f"{name} has shape {given}; expected {expected}")
    return array


def sigmoid(z: Any) -> Any:
    with np.errstate(over="ignore"):  # 1 / (1 + ∞) is the right answer
        return 1 / (1 + np.exp(-z))
