"""Training: fit, the perceptron rules, restarts and annealing."""
