"""SciPy fits a damped wave, with a compiled loss and gradient."""

import numpy as np
from scipy.optimize import minimize

import tinygrad_nn as tg


def wave(p, t):
    height, decay, frequency, phase = p
    return height * np.exp(-decay * t) * np.cos(frequency * t + phase)


def main():
    t = np.linspace(0, 6, 300)
    measured = wave([2.0, 0.4, 3.0, 0.5], t) + np.random.default_rng(0).normal(0, 0.05, len(t))

    objective = tg.jit(tg.value_and_grad(lambda p: ((wave(p, t) - measured) ** 2).sum()))
    found = minimize(objective, [1.0, 0.1, 2.7, 0.0], jac=True, method="L-BFGS-B")
    print(f"{objective.backend}: height, decay, frequency and phase are {found.x.round(2)}")
    return objective.backend, found.x


if __name__ == "__main__":
    main()
