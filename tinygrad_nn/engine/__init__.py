"""Reverse-mode differentiation. Read op.py, value.py and backward.py, in that order."""

from . import numpy_functions as numpy_functions  # makes `np.f(value)` work
