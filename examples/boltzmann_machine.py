"""A restricted Boltzmann machine learns 4 × 4 pictures of bars, and then dreams up its own.

Contrastive divergence lowers the free energy of the data, and raises that of the samples which a
few rounds of Gibbs sampling lead to. The gradient of that difference is the book's v hᵀ − v′ h′ᵀ.
"""

import itertools

import numpy as np

import tinygrad_nn as tg
from tinygrad_nn import Value, nn


def draw(scores):
    return (tg.rand(*scores.shape) < scores.sigmoid()).astype(float)


class RBM(nn.Module):
    def __init__(self, visible, hidden, rounds=5):
        self.up, self.visible_bias = nn.Linear(visible, hidden), Value(np.zeros(visible))
        self.rounds = rounds

    def free_energy(self, v):
        return -(v @ self.visible_bias) - self.up(v).softplus().sum(-1)

    def gibbs(self, v, rounds):
        for _ in range(rounds):
            v = draw(draw(self.up(v)) @ self.up.weight.T + self.visible_bias)
        return v

    def forward(self, v):
        return self.free_energy(v) - self.free_energy(self.gibbs(v, self.rounds))


def bars():
    """Each row is all on or all off, or else each column is: 30 of the 65,536 pictures."""
    rows = np.repeat(list(itertools.product([0.0, 1.0], repeat=4)), 4).reshape(-1, 4, 4)
    return np.unique(np.concatenate([rows, rows.swapaxes(1, 2)]).reshape(-1, 16), axis=0)


def main(epochs=5000, backend="auto"):
    tg.seed(0)
    X, model = bars(), RBM(16, 16)
    tg.fit(model, X, loss=tg.mean, epochs=epochs, backend=backend)

    with tg.no_grad():
        dreams = model.gibbs(draw(Value(np.zeros((500, 16)))), 200).data
    for row in dreams[:8].reshape(8, 4, 4).swapaxes(0, 1):
        print("   ".join("".join(".#"[int(pixel)] for pixel in part) for part in row))
    valid = (dreams[:, None] == X).all(-1).any(-1).mean()
    print(f"{valid:.0%} of the pictures sampled from noise are bars; by chance, 0.05% would be")
    return valid


if __name__ == "__main__":
    main()
