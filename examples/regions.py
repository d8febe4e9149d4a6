"""Three lines cut the plane into seven cells. Which unions of cells can step units pick out?

A hidden unit for each line sends each cell to a corner of a cube, and one output unit can only cut
that cube with a plane. A second hidden layer, an AND for each cell, removes the limit.
"""

from itertools import combinations, product

import matplotlib.pyplot as plt
import numpy as np

import tinygrad_nn as tg
from tinygrad_nn import nn

A, b = np.array([[1, 0], [0, 1], [-1, -1]]), np.array([0, 0, -1])  # x₁ ≥ 0, x₂ ≥ 0, x₁ + x₂ ≤ 1
CELLS = [corner for corner in product((0, 1), repeat=3) if any(corner)]  # no point gives 000
EASY, HARD = [(1, 1, 1), (1, 1, 0), (1, 0, 1)], [(1, 1, 1), (1, 0, 0)]


def one_hidden_layer(union, epochs):
    """The lines, then the best output unit that the perceptron rule finds."""
    lines = nn.Linear(2, 3)
    lines.load_state_dict({"weight": A.T, "bias": -b})
    output = nn.Perceptron(3, seed=0)
    tg.fit_perceptron(output, CELLS, [cell in union for cell in CELLS], epochs=epochs)
    return nn.Sequential(lines, tg.step, output)


def two_hidden_layers(union):
    sides = 2 * np.array(union) - 1
    return nn.polyhedra_network([(side[:, None] * A, side * b) for side in sides])


def obstacle(union):
    """Two corners inside and two outside with one midpoint, which no plane has on both sides."""
    others = [cell for cell in CELLS if cell not in union]
    for inside, outside in product(combinations(union, 2), combinations(others, 2)):
        if (np.add(*inside) == np.add(*outside)).all():
            return inside, outside
    return None


def main(epochs=1000, path="regions.png"):
    X = np.random.default_rng(0).uniform(-1, 2, (150, 2))
    cells = [tuple(corner) for corner in (b <= X @ A.T).tolist()]
    trials = [
        ("one hidden layer, an easy union", EASY, one_hidden_layer(EASY, epochs)),
        ("one hidden layer, a hard union", HARD, one_hidden_layer(HARD, epochs)),
        ("two hidden layers, the hard union", HARD, two_hidden_layers(HARD)),
    ]
    figure, axes = plt.subplots(1, 3, figsize=(12, 4), layout="constrained")
    scores = []
    for ax, (title, union, model) in zip(axes, trials, strict=True):
        y = np.array([cell in union for cell in cells], int)
        wrong = {cells[row] for row in np.flatnonzero(model.predict(X).ravel() != y)}
        scores.append(len(CELLS) - len(wrong))
        print(f"{title}: {scores[-1]} of 7 cells right")
        tg.plot.boundary(model, X, y, ax=ax).set_title(f"{title}\n{scores[-1]} of 7 cells right")
        for through in [((0, 0), (0, 1)), ((0, 0), (1, 0)), ((0, 1), (1, 0))]:
            ax.axline(*through, c="0.4", ls=":", lw=1)
    figure.savefig(path)
    inside, outside = obstacle(HARD)
    print(f"No plane cuts the hard union's {inside} from {outside}: the midpoints are equal.")
    print(f"see {path}")
    return scores


if __name__ == "__main__":
    main()
