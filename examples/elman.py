"""An Elman network learns to remember: at each step it gives the XOR of its last two inputs.

Back-propagation through time needs no code of its own. The loop unrolls into one graph.
"""

import numpy as np

import tinygrad_nn as tg
from tinygrad_nn import nn


class Elman(nn.Module):
    def __init__(self, n_in, n_hidden, n_out):
        self.read = nn.Linear(n_in, n_hidden)
        self.recur = nn.Linear(n_hidden, n_hidden, bias=False)
        self.write = nn.Linear(n_hidden, n_out)

    def forward(self, x):  # (rows, steps, inputs)
        states = [self.read(x[:, 0]).tanh()]
        for t in range(1, x.shape[1]):
            states.append((self.read(x[:, t]) + self.recur(states[-1])).tanh())
        return self.write(tg.stack(states, axis=1))


def sequences(rng, rows, steps):
    bits = rng.integers(2, size=(rows, steps, 1))
    previous = np.pad(bits, [(0, 0), (1, 0), (0, 0)])[:, :-1]
    return bits.astype(float), (bits ^ previous).astype(float)


def main(epochs=100, backend="auto"):
    tg.seed(0)
    rng = np.random.default_rng(0)
    model = Elman(1, 8, 1)
    X, y = sequences(rng, rows=256, steps=8)
    history = tg.fit(model, X, y, loss=nn.binary_cross_entropy, epochs=epochs, backend=backend)

    X, y = sequences(rng, rows=200, steps=40)
    accuracy = tg.accuracy(model.predict(X).ravel(), y.ravel(), threshold=0)
    print(f"trained on 8 steps ({history.backend}); right on {accuracy:.1%} of new 40-step runs")
    return accuracy


if __name__ == "__main__":
    main()
