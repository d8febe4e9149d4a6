"""What the estimators share: a network made from their arrays, and scikit-learn's stopping rule."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.utils import gen_batches
from sklearn.utils.validation import check_is_fitted, validate_data

from ..engine.arrays import Array
from ..engine.storage import peek
from ..engine.value import Value, constant
from ..nn.activations import activate
from ..nn.module import Module
from ..nn.rows import chunk_rows
from ..train.fit import fit
from ..train.history import DivergenceError, History
from .checks import dense

FLOATS = (np.float64, np.float32)
# Cross-validation and searches fit an estimator many times, and those fits share their machine
# code. So `fit` weighs compilation against this many.
_USUAL_REFITS = 8

Layers = tuple[list[Array], list[Array]]  # weights and biases


class Rows(NamedTuple):
    X: Array
    target: Array
    weight: Array | None

    @property
    def mean_weight(self) -> float:
        return 1.0 if self.weight is None else float(self.weight.mean())

    def pick(self, rows: Array) -> Rows:
        weight = None if self.weight is None else self.weight[rows]
        return Rows(self.X.take(rows, 0), self.target[rows], weight)


class Network(Module):
    """Dense layers around an estimator's arrays, which stay the one record of its weights."""

    def __init__(
        self, weights: Sequence[Array], biases: Sequence[Array], activation: str, dtype: Any = None
    ) -> None:
        """With a `dtype` the layers are copies to train; without, views to predict with."""

        def leaf(array: Array) -> Value:
            return constant(np.asarray(array)) if dtype is None else Value(array, dtype=dtype)

        self.weights, self.biases = list(map(leaf, weights)), list(map(leaf, biases))
        self.activation = activation

    def forward(self, x: Value) -> Value:
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            x = (activate(self.activation, x) if depth else x) @ weight + bias
        return x

    def arrays(self) -> Layers:
        return [np.array(peek(w)) for w in self.weights], [np.array(peek(b)) for b in self.biases]


@dataclass
class Plateau:
    """Counts the epochs in a row whose score did not beat the best by `tol`."""

    best: float = -math.inf
    epochs: int = 0

    def add(self, score: float, tol: float | None) -> bool:
        """Whether `score` is the best yet."""
        self.epochs = self.epochs + 1 if tol is not None and score < self.best + tol else 0
        self.best, before = max(self.best, score), self.best
        return score > before


class Estimator(BaseEstimator):  # type: ignore[misc]
    """Subclasses have scikit-learn's arguments as attributes, and the two methods below."""

    loss_curve_: list[float]

    def _network(self, dtype: Any = None) -> Network:
        raise NotImplementedError

    def _keep(self, weights: list[Array], biases: list[Array]) -> None:
        raise NotImplementedError

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coefs_") or hasattr(self, "coef_")

    def _outputs(self, X: Any) -> Array:
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse="csr", dtype=FLOATS, reset=False)
        network = self._network()
        if not sparse.issparse(X):
            return network.predict(X)
        pieces = gen_batches(X.shape[0], chunk_rows([X]))
        return np.concatenate([network.predict(dense(X[piece])) for piece in pieces])

    def _split(
        self, rows: Rows, rng: np.random.RandomState, *, in_order: bool = False
    ) -> tuple[Rows, Rows | None]:
        """The rows to train on, and those that early stopping scores."""
        if not self.early_stopping:
            return rows, None
        count = len(rows.X)
        if (held := math.ceil(count * self.validation_fraction)) < 2:
            raise ValueError(
                f"The validation set is too small: validation_fraction={self.validation_fraction} "
                f"of n_samples={count} is {held}; early stopping needs at least 2"
            )
        classes = rows.target if is_classifier(self) and rows.target.ndim == 1 else None
        if classes is not None:  # a split by class needs each class on both sides
            _, sizes = np.unique(classes, return_counts=True)
            classes = classes if sizes.min() > 1 and len(sizes) <= min(held, count - held) else None
        parts = train_test_split(
            np.arange(count), test_size=held, stratify=classes, random_state=rng
        )
        training, held_out = (rows.pick(np.sort(part) if in_order else part) for part in parts)
        if held_out.mean_weight == 0:
            raise ValueError("the weights are zero in every validation row")
        return training, held_out

    def _descend(
        self,
        network: Network,
        rows: Rows,
        rng: np.random.RandomState,
        *,
        epochs: int,
        has_stalled: Callable[[float], bool],
        result: Callable[[], Layers],
        go_on: Callable[[], bool] = lambda: False,
        **options: Any,
    ) -> bool:
        """Train until `has_stalled(loss)` after an epoch, and say whether that came in time.

        `go_on` may then change the optimizer and ask for more. `result` gives the weights to keep.
        """
        self.n_iter_, stalled = 0, False

        def until(history: History) -> bool:
            nonlocal stalled
            self.n_iter_ += 1
            self.loss_curve_.append(loss := history.loss[-1])
            if self.verbose:
                print(f"Iteration {self.n_iter_}, loss = {loss:.8f}")
            stalled = has_stalled(loss)
            return stalled

        try:
            while self.n_iter_ < epochs:
                history = fit(
                    network,
                    rows.X,
                    rows.target,
                    sample_weight=rows.weight,
                    epochs=epochs - self.n_iter_,
                    repeats=_USUAL_REFITS if epochs > 1 else 1,
                    shuffle=bool(self.shuffle),
                    until=until,
                    seed=int(rng.randint(2**31 - 1)),
                    backend=self.backend,
                    progress=False,
                    **options,
                )
                self.backend_ = history.backend
                if stalled and not go_on():
                    return True
            return False
        except DivergenceError as error:
            cause = f"training diverged in epoch {error.epoch}: {error.cause}"
            raise ValueError(f"{cause}; scale the features, or lower the learning rate") from error
        finally:  # so that Ctrl-C keeps what was learnt
            self._keep(*result())

    def _warn_unconverged(self, stacklevel: int) -> None:
        warnings.warn(
            f"Maximum iterations ({self.max_iter}) reached and the optimization hasn't converged; "
            "raise max_iter or scale the features",
            ConvergenceWarning,
            stacklevel=stacklevel,
        )
