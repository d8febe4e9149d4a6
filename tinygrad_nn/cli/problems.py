"""The command's data: found by name or read from a file, and its targets understood."""

from __future__ import annotations

import math
import os
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from tokenize import TokenError

import numpy as np

from .. import datasets
from ..engine.arrays import FLOAT64, Array
from ..explain.words import counted
from ..train.data import checked_table

BUILT_IN: dict[str, Callable[..., tuple[Array, Array]]] = {
    "moons": partial(datasets.moons, 500),
    "circles": partial(datasets.circles, 500),
    "spirals": partial(datasets.spirals, 500),
    "xor": partial(datasets.xor, 500, noise=0.1),
}
SKLEARN = ("digits", "iris", "wine", "breast_cancer")

_LEAST_ROWS = 4
_MOST_CLASSES = 1000


@dataclass(frozen=True)
class Problem:
    name: str
    X: Array  # (rows, features)
    targets: Array  # (rows, outputs): 0/1, one-hot, or for regression the numbers themselves
    labels: Array | None  # each row's class as the user wrote it; None for regression

    def __str__(self) -> str:
        rows, features = self.X.shape
        outputs = self.targets.shape[1]
        aim = f"{max(outputs, 2)} classes"
        if self.labels is None:
            aim = counted(outputs, "regression target")
        return f"{self.name}: {rows:,} rows, {counted(features, 'feature')}, {aim}"


def load(source: str, seed: int) -> Problem:
    """Raises ValueError, with one line for the user, if `source` is no usable data set."""
    if source in BUILT_IN:
        X, y = BUILT_IN[source](seed=seed)
    elif source in SKLEARN:
        X, y = _from_sklearn(source)
    elif os.path.exists(source) or source.lower().endswith(".npz"):
        X, y = _from_file(source)
    else:
        names = ", ".join([*BUILT_IN, *SKLEARN])
        raise ValueError(f"unknown data {source!r}; give an .npz file or one of {names}")
    if X.ndim == 0 or y.ndim not in (1, 2):
        raise ValueError(f"X and y need a row for each sample, not shapes {X.shape} and {y.shape}")
    is_text = y.dtype.kind in "SU"
    table = checked_table(X, np.zeros(y.shape) if is_text else y, None, FLOAT64)
    if len(y) < _LEAST_ROWS:
        raise ValueError(f"{len(y)} rows are too few to hold some out; give {_LEAST_ROWS} or more")
    y = y.reshape(len(y), -1)
    if is_text and y.shape[1] > 1:
        raise ValueError(f"y needs one label a row, but has {y.shape[1]} columns of text")
    if (y == y[0]).all():
        raise ValueError("y is the same in every row, so there is nothing to learn")
    features = table.inputs[0].reshape(len(X), -1)
    return Problem(os.path.basename(source), features, *_targets(y))


def _from_sklearn(name: str) -> tuple[Array, Array]:
    try:
        from sklearn import datasets as bundled
    except ImportError:
        raise ValueError(f"{name} comes with scikit-learn: pip install scikit-learn") from None
    found = getattr(bundled, f"load_{name}")()
    return found.data, found.target_names[found.target]


def _from_file(path: str) -> tuple[Array, Array]:
    with open(path, "rb") as file:
        if not zipfile.is_zipfile(file):
            raise ValueError(f"{path} is not an .npz file; write one with np.savez(path, X=X, y=y)")
        file.seek(0)
        try:
            with np.load(file, allow_pickle=False) as archive:
                arrays = {name: np.asarray(archive[name]) for name in "Xy" if name in archive}
                names = list(archive)
        except (
            ValueError,
            EOFError,
            RuntimeError,  # encrypted, or compressed in an unknown way
            TokenError,
            zipfile.BadZipFile,
            zlib.error,
        ) as error:
            if "allow_pickle" in str(error):
                raise ValueError(
                    f"{path} holds Python objects, which are never unpickled; save X as numbers, "
                    "and y as numbers or as y.astype(str)"
                ) from None
            raise ValueError(f"{path} is damaged: {error}") from None
    if len(arrays) < 2:
        raise ValueError(f"{path} must hold arrays named X and y, but holds {names[:10]}")
    return arrays["X"], arrays["y"]


def _targets(y: Array) -> tuple[Array, Array | None]:
    """What the network should output for the columns `y`, and the labels if they are classes."""
    if y.shape[1] > 1:
        if not (np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all()):
            return y.astype(FLOAT64), None
        y = y.argmax(axis=1)
    labels = (np.char.decode(y, "utf-8", "backslashreplace") if y.dtype.kind == "S" else y).ravel()
    classes, numbers = np.unique(labels, return_inverse=True)
    few = len(classes) <= min(_MOST_CLASSES, max(10, 2 * math.sqrt(len(labels))))
    if labels.dtype.kind != "U":
        if len(classes) > 2 and not (few and (classes % 1 == 0).all()):
            return y.astype(FLOAT64), None
    elif len(classes) > min(_MOST_CLASSES, max(10, len(labels) / 2)):
        raise ValueError(f"y has {len(classes):,} different labels, too many to be classes")
    wanted = np.arange(len(classes)) if len(classes) > 2 else [1]
    return (numbers[:, None] == wanted).astype(FLOAT64), labels
