"""One attention block learns to reverse a sequence of digits."""

import numpy as np

import tinygrad_nn as tg
from tinygrad_nn import Value, nn

DIGITS, LENGTH = 10, 6


class Block(nn.Module):
    def __init__(self, width=24, heads=2):
        self.heads = heads
        self.embed = nn.Embedding(DIGITS, width)
        self.places = Value(tg.randn(LENGTH, width))
        self.project = nn.Linear(width, 3 * width)
        self.merge = nn.Linear(width, width)
        self.feed = nn.MLP([width, 2 * width, width], "relu", "linear")
        self.norms = [nn.LayerNorm(width), nn.LayerNorm(width)]
        self.classify = nn.Linear(width, DIGITS)

    def attend(self, x):
        by_head = self.project(x).reshape(*x.shape[:2], self.heads, -1)
        query, key, value = tg.split(by_head, 3, axis=-1)
        scores = tg.einsum("nqhd,nkhd->nhqk", query, key) / np.sqrt(key.shape[-1])
        mixed = tg.einsum("nhqk,nkhd->nqhd", scores.softmax(), value)
        return self.merge(mixed.reshape(x.shape))

    def forward(self, digits):  # (rows, LENGTH) -> logits (rows, LENGTH, DIGITS)
        x = self.embed(digits) + self.places
        x = x + self.attend(self.norms[0](x))
        x = x + self.feed(self.norms[1](x))
        return self.classify(x)


def main(epochs=20, backend="auto"):
    tg.seed(0)
    train, test = np.random.default_rng(0).integers(DIGITS, size=(2, 1024, LENGTH))
    model = Block()
    history = tg.fit(
        model, train, train[:, ::-1], loss=nn.cross_entropy, epochs=epochs, backend=backend
    )
    answers = model.predict(test).argmax(axis=-1)
    accuracy = np.mean(answers == test[:, ::-1])
    print(f"{test[0]} -> {answers[0]}")
    print(f"{accuracy:.1%} of the digits of new sequences are right ({history.backend})")
    return accuracy


if __name__ == "__main__":
    main()
