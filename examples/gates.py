"""One neuron makes AND, OR and NOT, and can learn them. XOR needs a hidden layer."""

import tinygrad_nn as tg
from tinygrad_nn import datasets, nn


def main(epochs=1000):
    X, _ = datasets.xor()
    learned = {}
    print("gate  00 01 10 11  a perceptron, trained on that table")
    for name in ("and", "or", "not", "xor"):
        truth = nn.gate(name).predict(X).ravel()
        result = tg.fit_perceptron(nn.Perceptron(2, seed=0), X, truth, epochs=epochs)
        learned[name] = result.converged
        outcome = "converges in" if result.converged else "still errs after"
        print(f"{name:4}", *(f"{bit:2.0f}" for bit in truth), f" {outcome} {result.epochs} epochs")
    return learned


if __name__ == "__main__":
    main()
