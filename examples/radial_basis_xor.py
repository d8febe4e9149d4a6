"""A radial basis network, Σ w exp(-β ‖x - c‖²), solves XOR with no hidden sigmoid."""

import tinygrad_nn as tg
from tinygrad_nn import datasets, nn


def main(units=6, epochs=3000, seed=0):
    tg.seed(seed)
    X, y = datasets.xor()
    model = nn.Sequential(nn.RBF(2, units), nn.Linear(units, 1, bias=False))
    history = tg.fit(model, X, y, epochs=epochs)
    outputs = model.predict(X).ravel()
    for row, output in zip(X, outputs, strict=True):
        print(f"{row[0]:.0f} xor {row[1]:.0f} = {output:6.3f}")
    print(f"loss {history.final_loss:.1e}, backend {history.backend}")
    return outputs


if __name__ == "__main__":
    main()
