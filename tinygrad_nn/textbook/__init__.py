"""The books' formulas, written by hand on NumPy.

Nothing here imports the rest of the package, so it can check autograd; nothing changes its
arguments. The two books' letters clash, so each module keeps to one notation.
"""

from .any_depth import LayeredBackprop, layered_backprop
from .one_hidden_layer import Backprop, accumulated_bp, backprop, standard_bp
from .perceptron import batch_update, online_update, reward_punishment_update

__all__ = [
    "Backprop",
    "LayeredBackprop",
    "accumulated_bp",
    "backprop",
    "batch_update",
    "layered_backprop",
    "online_update",
    "reward_punishment_update",
    "standard_bp",
]
