"""tinygrad_nn, through its public names alone."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import tinygrad_nn as tg
from tinygrad_nn import Value, nn, optim

from ..net import MOMENTUM, Net
from . import Outcome, Rehearsed, Runs, Stopwatch, scalars

_OnBackend = Callable[[str, int], Outcome]  # a `Run` that takes the backend first

_HELD_OUT = 0.2  # validation rows for each training row


class _Elman(nn.Module):
    def __init__(self, n_in: int, hidden: int, n_out: int) -> None:
        self.input = nn.Linear(n_in, hidden, bias=False)
        self.recurrence = nn.Linear(hidden, hidden)
        self.output = nn.Linear(hidden, n_out)

    def forward(self, x: Any) -> Any:
        state = tg.tanh(self.input(x[:, 0]) + self.recurrence.bias)
        for t in range(1, x.shape[1]):
            state = tg.tanh(self.input(x[:, t]) + self.recurrence(state))
        return self.output(state)


class _Scalars(nn.Module):
    def __init__(self, net: Net) -> None:
        self.net, self.layers = net, scalars.build(net, Value)

    def forward(self, X: Any) -> Any:
        return tg.stack([tg.stack(scalars.forward(self.net, self.layers, list(x))) for x in X])


def build(net: Net) -> nn.Module:
    model: nn.Module
    match net.kind:
        case "scalars":
            return _Scalars(net)
        case "mlp":
            model = nn.MLP(net.sizes, net.activation, net.activations[-1])
        case _:
            model = _Elman(*net.sizes)
    for parameter, array in zip(model.astype(net.dtype).parameters(), net.weights(), strict=True):
        parameter.assign(array)
    return model


def make_optimizer(net: Net, model: nn.Module) -> optim.Optimizer:
    rules: dict[str, Callable[..., optim.Optimizer]] = {
        "sgd": optim.SGD,
        "momentum": partial(optim.SGD, momentum=MOMENTUM),
        "rmsprop": optim.RMSprop,
        "adam": optim.Adam,
    }
    return rules[net.optimizer](model.parameters(), net.lr)


def _by_default_backend(run: _OnBackend) -> Runs:
    """Short runs would stay eager, so the check and the sizing ask for the compiled code."""
    yield Rehearsed(partial(run, "native"), partial(run, "auto"))


def _fitting(net: Net, extras: bool = False) -> _OnBackend:
    X, y = net.data()

    def run(backend: str, epochs: int) -> Outcome:
        model, held = build(net), round(net.rows * _HELD_OUT)
        options: dict[str, Any] = {
            "loss": getattr(nn, net.loss),
            "optimizer": make_optimizer(net, model),
            "batch_size": net.batch,
            "shuffle": extras,
            "backend": backend,
        }
        if extras:
            options["validation"], options["patience"] = (X[:held], y[:held]), epochs
            options["schedule"] = lambda epoch: net.lr / (1 + epoch / 100)
        with Stopwatch() as watch:
            history = tg.fit(model, X, y, epochs=epochs, seed=net.seed, **options)
        if history.steps != epochs * len(net.batches):
            raise RuntimeError(f"fit stopped early: {history}")
        return Outcome(watch.seconds, history.final_loss, history.backend)

    return run


def fit(net: Net) -> Runs:
    return _by_default_backend(_fitting(net))


def auto(net: Net) -> Runs:
    yield partial(_fitting(net), "auto")


def native(net: Net) -> Runs:
    yield partial(_fitting(net), "native")


def eager(net: Net) -> Runs:
    yield partial(_fitting(net), "eager")


def fit_with_extras(net: Net) -> Runs:
    return _by_default_backend(_fitting(net, extras=True))


def fit_plus_arithmetic(net: Net) -> Runs:
    """Plain `fit`, plus the validation's multiplications at the rate of the training's."""
    products = [n_in * n_out for n_in, n_out in pairwise(net.sizes)]
    share = _HELD_OUT * sum(products) / (3 * sum(products) - products[0])
    plain = _fitting(net)

    def run(backend: str, epochs: int) -> Outcome:
        outcome = plain(backend, epochs)
        return outcome._replace(seconds=outcome.seconds * (1 + share))

    return _by_default_backend(run)


def loop(net: Net) -> Runs:
    X, y = net.data()
    batches, loss = [(X[rows], y[rows]) for rows in net.batches], getattr(nn, net.loss)

    def run(epochs: int) -> Outcome:
        optimizer = make_optimizer(net, model := build(net))
        with Stopwatch() as watch:
            for x, target in batches * epochs:
                optimizer.zero_grad()
                loss(model(x), target).backward()
                optimizer.step()
        return Outcome(watch.seconds, loss(model(X), y).item())

    yield run


def scalar_loop(net: Net) -> Runs:
    yield scalars.training(net, Value)


def predict(net: Net) -> Runs:
    X, model = net.data()[0], build(net)

    def run(calls: int) -> Outcome:
        with Stopwatch() as watch:
            for _ in range(calls):
                output = model.predict(X)
        return Outcome(watch.seconds, float(output.mean()))

    yield run


def perceptron(net: Net, pocket: bool = False) -> Runs:
    (X, y), (weight, bias) = net.data(), net.weights()

    def run(backend: str, epochs: int) -> Outcome:
        model = nn.Perceptron.from_weights(weight[:, 0], -bias[0])
        with Stopwatch() as watch:
            result = tg.fit_perceptron(
                model, X, y[:, 0], epochs=epochs, pocket=pocket, backend=backend
            )
        if len(result.mistakes) != epochs:
            raise RuntimeError("the perceptron stopped early")
        return Outcome(watch.seconds, float(abs(model.weight.data).sum()), result.backend)

    return _by_default_backend(run)


def pocket_perceptron(net: Net) -> Runs:
    return perceptron(net, pocket=True)


def estimator(net: Net) -> Runs:
    from tinygrad_nn.sklearn import MLPClassifier

    from . import with_sklearn

    yield with_sklearn.on_digits(net, MLPClassifier)


def _explaining(net: Net, explain: Callable[[Callable[[], Value], nn.Module], object]) -> Runs:
    (X, y), model = net.data(), build(net)

    def run(_: int) -> Outcome:
        with Stopwatch() as watch:
            explain(lambda: getattr(nn, net.loss)(model(Value(X, "x")), y), model)
        return Outcome(watch.seconds)

    yield run


def compare(net: Net) -> Runs:
    return _explaining(net, lambda loss, model: tg.compare(loss, model).assert_ok())


def draw(net: Net) -> Runs:
    return _explaining(net, lambda loss, _: tg.draw(loss()).svg())


def derive(net: Net) -> Runs:
    return _explaining(net, lambda loss, _: str(tg.derive(loss())))
