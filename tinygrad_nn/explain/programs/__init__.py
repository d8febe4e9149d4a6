"""The parts of `check_backprop`: running a NumPy program, differentiating it, and mending it."""
