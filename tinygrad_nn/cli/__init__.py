"""The command `tinygrad-nn`."""

from .command import main

__all__ = ["main"]
