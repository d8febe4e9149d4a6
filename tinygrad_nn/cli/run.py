"""One training run of the command, and its results."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Sequence

import numpy as np

from .. import nn, optim
from ..engine.arrays import Array
from ..engine.backward import ancestors
from ..engine.value import Value
from ..explain.checking.comparison import Comparison
from ..explain.compare import compare
from ..explain.compare_textbook import compare_textbook, textbook_graph
from ..explain.words import counted
from ..nn.metrics import accuracy
from ..train.data import Table, split
from ..train.fit import fit
from ..train.history import History
from .problems import Problem

_HELD_OUT = 0.2
_STEPS = 10_000
_LEAST_EPOCHS = 10
_MOST_PARAMETERS = 20_000_000
_LETTERS = {"alpha": "α", "beta": "β", "gamma": "γ", "theta": "θ", "y_hat": "ŷ"}


class Run:
    """Trains an MLP on most of a problem's rows, and keeps the rest to score it."""

    def __init__(
        self,
        problem: Problem,
        *,
        hidden: Sequence[int] | None,
        activation: str,
        epochs: int | None,
        batch_size: int,
        lr: float,
        seed: int,
    ) -> None:
        self.problem, X, targets = problem, problem.X, problem.targets
        features, outputs = X.shape[1], targets.shape[1]
        sizes = [features, *(hidden or [min(max(4 * features, 12), 128)]), outputs]
        if (count := sum((a + 1) * b for a, b in itertools.pairwise(sizes))) > _MOST_PARAMETERS:
            raise ValueError(f"{count:,} parameters are over the limit of {_MOST_PARAMETERS:,}")
        training, held_out = (t.rows for t in split(Table([X], targets, None), _HELD_OUT, seed))
        self.held_out = held_out

        # Only the training rows set the scales, so the held-out rows tell the model nothing.
        is_regression = problem.labels is None
        if is_regression:
            targets = nn.Standardize(targets[training]).predict(targets)
        self._targets, rows = targets, X[training]
        self.scaling = nn.Standardize(rows, dtype=np.float64)
        self.network = nn.MLP(
            sizes, activation, "linear" if is_regression else "sigmoid", seed=seed
        )
        self.model = nn.Sequential(self.scaling, self.network)
        if epochs is None:
            epochs = max(_LEAST_EPOCHS, _STEPS // math.ceil(len(training) / batch_size))

        decay = min(0.002 * features, 0.1)  # more features, more ways to overfit
        self._clock = [time.perf_counter()]  # the start, and the end of each epoch

        def note_time(history: History) -> bool:
            self._clock.append(time.perf_counter())
            return False

        self.history = fit(
            self.model,
            rows,
            targets[training],
            optimizer=optim.AdamW(self.model.parameters(), lr, weight_decay=decay),
            epochs=epochs,
            batch_size=batch_size,
            schedule=lambda epoch: lr * min(1, 2 * (1 - epoch / epochs)),
            validation=(X[held_out], targets[held_out]),
            until=note_time,
            seed=seed,
        )
        self._predictions = self.model.predict(X[held_out])

    @property
    def is_textbook(self) -> bool:
        return self.network.activations == ["sigmoid", "sigmoid"]

    def sample(self) -> tuple[Array, Array]:
        """The scaled held-out row whose outputs are least sure, so that its gradients show."""
        outputs, targets = self._predictions, self._targets[self.held_out]
        slopes = 1 if self.problem.labels is None else outputs * (1 - outputs)
        row = self.held_out[np.abs(slopes * (targets - outputs)).sum(axis=1).argmax()]
        return self.scaling.predict(self.problem.X[[row]])[0], self._targets[row]

    def error(self) -> Value:
        """The graph of the error on that sample."""
        x, y = self.sample()
        if self.is_textbook:
            error = textbook_graph(self.network, x, y)
            for node in ancestors([error]):
                node.label = _LETTERS.get(node.label or "", node.label)
            return error
        return nn.squared_error(self.network(x), y).labeled("E")

    def gradients(self) -> Comparison:
        if self.is_textbook:
            return compare_textbook(self.network, *self.sample())
        return compare(self.error, self.network)

    def setup(self) -> list[tuple[str, str]]:
        hidden, output = self.network.activations[0], self.network.activations[-1]
        units = hidden if hidden == output else f"{hidden} with {output} output"
        count = sum(parameter.size for parameter in self.network.parameters())
        return [
            ("data", f"{self.problem}; {len(self.held_out):,} rows held out"),
            ("network", f"{'-'.join(map(str, self.network.sizes))}, {units}, {count:,} parameters"),
        ]

    def results(self) -> list[tuple[str, str]]:
        history, outputs, targets = self.history, self._predictions, self._targets[self.held_out]
        if self.problem.labels is not None:
            score = "held-out accuracy", f"{accuracy(outputs, targets):.1%}"
        elif spread := targets.var(axis=0).sum():
            score = (
                "held-out R^2",
                f"{1 - ((outputs - targets) ** 2).mean(axis=0).sum() / spread:.3f}",
            )
        else:
            score = "held-out loss", f"{history.val_loss[-1]:.4g}"
        trained = f"{history.final_loss:.4g} after {counted(history.epochs, 'epoch')}"
        return [score, ("training loss", trained), ("speed", self._speed())]

    def _speed(self) -> str:
        """The first epoch traces and compiles, so the rate is that of the others."""
        history, (start, first), end = self.history, self._clock[:2], self._clock[-1]
        steps, seconds = history.steps, end - start
        total = f"{counted(steps, 'step')} in {seconds:.3f} s"
        if history.backend == "native":
            total += ", with compilation"
            if end > first:
                steps, seconds = steps - steps // history.epochs, end - first
                total = f"after {first - start:.2f} s for compilation and the first epoch"
        return f"{steps / seconds:,.0f} steps per second on the {history.backend} backend ({total})"
