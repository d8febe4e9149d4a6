"""fit: train any Module on a table."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from ..compiler.commit import commit
from ..engine.context import thread, using
from ..engine.random import Generator, new_seed
from ..engine.value import Value, peek
from ..nn.linear import check_size
from ..nn.losses import squared_error
from ..nn.module import Module
from ..nn.regularizers import Regularizer
from ..nn.rows import check_columns, chunk_rows, column_names
from ..optim import Adam, Optimizer
from .data import Table, checked_table, split
from .epochs import Epochs, descend
from .history import History
from .objective import BatchLoss, Loss
from .runner import CompileError, Runner
from .task import Holdings, Task

_DEFAULT_STEPS = 5000
_DEFAULT_LEAST_EPOCHS = 10
_DEFAULT_RATE = 0.01
_SCORED_ELEMENTS = 1 << 22  # in the widest layer, for one chunk of a pass that only scores


def fit(
    model: Module,
    X: Any,
    y: Any = None,
    *,
    loss: Loss = squared_error,
    optimizer: Optimizer | None = None,
    epochs: int | None = None,
    batch_size: int | None = 32,
    shuffle: bool = True,
    sample_weight: Any = None,
    schedule: Callable[[int], float] | None = None,
    regularizer: Regularizer | None = None,
    validation: Any = None,
    patience: int | None = None,
    min_delta: float = 0.0,
    target_loss: float | None = None,
    until: Callable[[History], bool] | None = None,
    callback: Callable[[int, History], Any] | None = None,
    seed: int | None = None,
    backend: str = "auto",
    progress: bool | None = None,
) -> History:
    """Train `model` in place, in machine code where that pays, and return the run's history.

    By default Adam at 0.01 takes about 5,000 steps. With `optim.SGD`, `batch_size=1` is standard
    back-propagation and `batch_size=None` is accumulated back-propagation.

    `schedule(epoch)` gives the learning rate. `validation` is `(X, y)` or a fraction of the rows;
    with `patience`, training stops after that many epochs without a validation loss lower by more
    than `min_delta`, and the model ends on its best epoch. `callback(epoch, history)` runs after
    each epoch; True stops. So does `until(history)`, which must change nothing and so costs less.
    `backend` is "auto", "native" or "eager".
    """
    history = History(_checked_optimizer(model, optimizer))
    default_optimizer = history.optimizer if optimizer is None else None
    if not callable(loss):
        raise TypeError(f"loss is a function such as nn.cross_entropy, not {loss!r}")
    if patience is not None and check_size(patience, "patience") and validation is None:
        raise ValueError("patience needs validation data")
    check_columns(model.columns, X)
    seed = new_seed() if seed is None else seed
    generator, dtype = Generator(seed), model._float_type()
    table, held_out = _tables(X, y, sample_weight, validation, dtype, seed)

    rows = len(table.rows)
    size = rows if batch_size is None else min(check_size(batch_size, "batch_size"), rows)
    if epochs is None:
        epochs = max(_DEFAULT_LEAST_EPOCHS, math.ceil(_DEFAULT_STEPS / math.ceil(rows / size)))
    elif epochs != 0:
        check_size(epochs, "epochs")
    batch_loss = BatchLoss(model, loss, table)
    parameters: list[Value] = []

    def survey() -> Holdings:
        named, current = model.named_leaves(), _checked_type(history.optimizer)
        parameters[:] = [leaf for _, leaf in named if leaf.requires_grad]
        if current is default_optimizer:  # it also trains what a callback adds or thaws
            current.params = list(dict.fromkeys([*current.params, *parameters]))
        moments = [leaf for kept in current.state() for leaf in kept.values()]
        leaves = [*(leaf for _, leaf in named), *current.params, *moments, generator.position]
        user_code = [model, loss, regularizer, current]
        return Holdings(list(dict.fromkeys(leaves)), current.params, user_code)

    def step(*batch: Value) -> Value:
        error = batch_loss(*batch)
        objective = error if regularizer is None else regularizer(error, list(parameters))
        descend(objective, history.optimizer)
        return error

    def scoring(part: Table, score: BatchLoss, name: str) -> Task:
        chunk = max(size, min(chunk_rows(part.columns), _SCORED_ELEMENTS // batch_loss.widest))
        return Task(_evaluating(score), part.columns, part.rows, chunk, dtype, name=name)

    training = Task(step, table.columns, table.rows, size, dtype, dial=history.optimizer.rate)
    runner = Runner(backend, survey, steps=epochs * training.steps, rechecked=callback is not None)
    loop = Epochs(
        runner,
        training,
        history,
        epochs,
        seed if shuffle and size < rows else None,
        schedule=schedule,
        target_loss=target_loss,
        until=until,
        patience=patience,
        min_delta=min_delta,
        callback=callback,
        progress=progress,
    )
    # Naming the observer puts it back, even if Ctrl-C strikes just as a trace begins or ends.
    settings = {"recording": True, "evaluating": False, "observer": thread.context.observer}
    with _training_mode(model), using(generator=generator, **settings):
        if held_out is not None:
            score = BatchLoss(model, loss, held_out)
            loop.scoring = partial(scoring, held_out, score, "validation loss")
        start = [(leaf, peek(leaf)) for leaf in runner.leaves]
        try:
            loop.run()
        except (ValueError, IndexError, CompileError) as error:
            # Bad input, such as an index out of range, that only the first epoch could reveal.
            if held_out is not None:
                at_outset = not history.val_loss
            elif isinstance(error, CompileError):
                at_outset = not history.epochs
            else:
                at_outset = loop.steps_taken < training.steps
            if at_outset:
                commit(start)
                loop.steps_taken = 0
            raise
        finally:
            if loop.steps_taken:
                model.columns = column_names(X) or model.columns
        final = scoring(table, batch_loss, "final loss")
        history.final_loss = runner.mean(final, max(history.epochs - 1, 0), once=True)
    return history


def _checked_optimizer(model: Module, optimizer: Optimizer | None) -> Optimizer:
    if not isinstance(model, Module):
        raise TypeError(f"fit trains an nn.Module, not {type(model).__name__}")
    if not (parameters := model.parameters()):
        raise ValueError("the model has no parameters that track gradients")
    if optimizer is None:
        return Adam(parameters, _DEFAULT_RATE)
    if set(parameters).isdisjoint(_checked_type(optimizer).params):
        raise ValueError("the optimizer holds none of the model's parameters")
    return optimizer


def _checked_type(optimizer: Any) -> Optimizer:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"optimizer is, say, optim.SGD(model.parameters(), 0.1), not {optimizer!r}")
    return optimizer


def _tables(
    X: Any, y: Any, sample_weight: Any, validation: Any, dtype: Any, seed: int
) -> tuple[Table, Table | None]:
    """The rows to train on and the rows to validate on."""
    table = checked_table(X, y, sample_weight, dtype)
    if validation is None:
        return table, None
    if not isinstance(validation, tuple | list):
        return split(table, validation, seed)
    if len(validation) != 2:
        raise ValueError("validation is (X, y) or a fraction of the rows")
    check_columns(column_names(X), validation[0])
    held_out = checked_table(validation[0], validation[1], None, dtype, "the validation ")
    if (held_out.target is None) != (y is None) or len(held_out.inputs) != len(table.inputs):
        raise ValueError("the validation data must have the same parts as X and y")
    return table, held_out


def _evaluating(function: Callable[..., Value]) -> Callable[..., Value]:
    def evaluate(*batch: Value) -> Value:
        with using(recording=False, evaluating=True):
            return function(*batch)

    return evaluate


@contextmanager
def _training_mode(model: Module) -> Iterator[None]:
    """A model in eval mode trains in train mode. One in train mode keeps its frozen parts."""
    if model._training:
        yield
        return
    modes = [(module, module._training) for _, module in model.named_modules()]
    try:
        model.train()
        yield
    finally:
        for module, mode in modes:
            module._training = mode
