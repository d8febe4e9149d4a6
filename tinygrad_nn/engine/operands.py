"""Arguments of operations as Values of the right type."""

from __future__ import annotations

from typing import Any

from .context import model_float_type
from .value import Value, as_value


def as_floats(x: Any) -> Value:
    """`x` as a Value of floats."""
    value = as_value(x)
    return value if value.dtype.kind == "f" else value.astype(model_float_type())


def as_values(*operands: Any) -> list[Value]:
    """Operands as Values, the plain ones in the float type of the others."""
    floats = [x.dtype for x in operands if isinstance(x, Value) and x.dtype.kind == "f"]
    return [as_value(x, max(floats, default=None)) for x in operands]
