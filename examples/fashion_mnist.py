"""A dense or a convolutional network on Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017).

    python examples/fashion_mnist.py FOLDER --network conv

FOLDER holds the four IDX files, gzipped or not. Debian's package dataset-fashion-mnist puts them in
/usr/share/datasets/fashion-mnist.
"""

import argparse
import gzip
import time
from pathlib import Path

import numpy as np

import tinygrad_nn as tg
from tinygrad_nn import nn, optim

EPOCHS = {"dense": 10, "conv": 5}


def read_idx(path):
    """An IDX file of bytes: two zeros, the type 8, the number of axes, their sizes, the data."""
    zipped = path.with_name(path.name + ".gz")
    raw = gzip.decompress(zipped.read_bytes()) if zipped.exists() else path.read_bytes()
    if raw[:3] != b"\0\0\x08":
        raise ValueError(f"{path} is not an IDX file of bytes")
    shape = np.frombuffer(raw, ">u4", count=raw[3], offset=4)
    return np.frombuffer(raw, np.uint8, offset=4 + shape.nbytes).reshape(shape)


def load(folder, part):
    images = read_idx(Path(folder, f"{part}-images-idx3-ubyte"))
    labels = read_idx(Path(folder, f"{part}-labels-idx1-ubyte"))
    return images[:, None] / np.float32(255), labels


def build(network):
    if network == "dense":
        return nn.Sequential(nn.Flatten(), nn.MLP([784, 128, 10], "relu", "linear"))
    return nn.Sequential(
        nn.Conv2d(1, 8, 5, init="he"),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(8, 16, 5, init="he"),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(16 * 4 * 4, 10),
    )


def main(folder, network="conv", epochs=None, backend="auto"):
    tg.seed(0)
    (X, y), (X_test, y_test) = load(folder, "train"), load(folder, "t10k")
    model = build(network).astype(np.float32)
    start = time.perf_counter()
    history = tg.fit(
        model,
        X,
        y,
        loss=nn.cross_entropy,
        optimizer=optim.Adam(model.parameters(), 0.001),
        epochs=EPOCHS[network] if epochs is None else epochs,
        batch_size=64,
        backend=backend,
    )
    print(f"{len(history.loss)} epochs in {time.perf_counter() - start:.1f} s ({history.backend})")
    accuracy = tg.accuracy(model.predict(X_test), y_test)
    print(f"test accuracy {accuracy:.1%}")
    return accuracy


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", help="where the four IDX files are")
    parser.add_argument("--network", choices=EPOCHS, default="conv")
    parser.add_argument("--epochs", type=int)
    main(**vars(parser.parse_args()))
