"""Optimizers, with PyTorch's formulas and defaults."""

from .lbfgs import LBFGS
from .optimizer import Optimizer, State, clip_grad_norm
from .rules import SGD, Adam, AdamW, RMSprop

__all__ = ["LBFGS", "SGD", "Adam", "AdamW", "Optimizer", "RMSprop", "State", "clip_grad_norm"]
