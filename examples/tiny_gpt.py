"""A tiny GPT learns to predict the next character, and then writes.

    python examples/tiny_gpt.py [TEXT_FILE]

With no file it learns sums such as "three and four make seven."
"""

import sys
from pathlib import Path

import numpy as np

import tinygrad_nn as tg
from tinygrad_nn import nn, optim

CONTEXT, BATCH = 32, 16
NUMBERS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight"]
SUMS = [f"{NUMBERS[a]} and {NUMBERS[b]} make {NUMBERS[a + b]}." for a, b in np.ndindex(5, 5)]


class Block(nn.Module):
    def __init__(self, width, heads):
        self.attention = nn.MultiheadAttention(width, heads)
        self.feed = nn.MLP([width, 4 * width, width], "gelu", "linear")
        self.norms = [nn.LayerNorm(width), nn.LayerNorm(width)]

    def forward(self, x):
        normed = self.norms[0](x)
        x = x + self.attention(normed, normed, normed, is_causal=True)[0]
        return x + self.feed(self.norms[1](x))


class GPT(nn.Module):
    def __init__(self, symbols, width=32, heads=4, layers=2):
        self.symbols, self.places = nn.Embedding(symbols, width), nn.Embedding(CONTEXT, width)
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(layers)))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, symbols))

    def forward(self, tokens):  # (rows, steps) -> logits for the next token, (rows, steps, symbols)
        x = self.symbols(tokens) + self.places(np.arange(tokens.shape[1]))
        return self.head(self.blocks(x))


def sample(model, tokens, count, temperature=0.7):
    tokens = list(tokens)
    for _ in range(count):
        logits = model.predict([tokens[-CONTEXT:]])[0, -1]
        tokens.append(tg.categorical(logits / temperature).item())
    return tokens[-count:]


def main(path=None, steps=2000):
    tg.seed(0)
    rng = np.random.default_rng(0)
    text = "\n".join(rng.choice(SUMS, 2000)) if path is None else Path(path).read_text("utf-8")
    alphabet, tokens = np.unique(list(text), return_inverse=True)
    starts = rng.integers(len(tokens) - CONTEXT, size=steps * BATCH)
    windows = tokens[starts[:, None] + np.arange(CONTEXT + 1)]

    model = GPT(len(alphabet)).astype(np.float32)
    adam = optim.AdamW(model.parameters(), lambda step: 0.01 * min(step / 50, 1 - step / steps))
    options = {"loss": nn.cross_entropy, "batch_size": BATCH, "epochs": 1, "clip_norm": 1.0}
    history = tg.fit(model, windows[:, :-1], windows[:, 1:], optimizer=adam, **options)
    print(f"{history.final_loss:.2f} nats a character ({history.backend})\n")
    written = "".join(alphabet[sample(model, tokens[:CONTEXT], 400)])
    print(written)
    return written


if __name__ == "__main__":
    main(*sys.argv[1:2])
