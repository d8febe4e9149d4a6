"""Value, the operation record and the backward walk."""

from . import conversions, ops, pickling
from .backward import ancestors, backpropagate
from .context import no_grad
from .op import Op
from .value import Value

__all__ = ["Op", "Value", "ancestors", "backpropagate", "conversions", "no_grad", "ops", "pickling"]
