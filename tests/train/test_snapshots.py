import pickle

import numpy as np
import pytest

import tinygrad_nn as tg
from tinygrad_nn import datasets, nn

X, y = datasets.moons(n=40, seed=0)


def fitted(**options):
    model = nn.MLP([2, 3, 1], seed=0)
    return model, tg.fit(model, X, y, batch_size=16, seed=0, **{"epochs": 100, **options})


def same(weights, model):
    return all(np.array_equal(weights[name], array) for name, array in model.state_dict().items())


def test_a_snapshot_is_what_a_shorter_run_ends_on_and_changes_nothing(backend):
    model, history = fitted(snapshots=12, backend=backend)
    plain_model, plain = fitted(backend=backend)
    assert history.backend == backend and history.loss == plain.loss
    epochs = [frame.epoch for frame in history.snapshots]
    gaps = np.diff(epochs)
    assert len(epochs) == 12 and epochs[::11] == [0, 100] and 0 < gaps[0] < gaps[-1] / 10
    assert same(history.snapshots[0].weights, nn.MLP([2, 3, 1], seed=0))
    assert same(history.snapshots[7].weights, fitted(epochs=epochs[7], backend=backend)[0])
    assert same(history.snapshots[-1].weights, plain_model) and plain.snapshots is None
    history.snapshots[-1].weights["layers.0.bias"][:] = 0
    assert same(model.state_dict(), plain_model)


def test_short_and_stopped_runs_end_on_their_last_epoch():
    assert [frame.epoch for frame in fitted(snapshots=60, epochs=3)[1].snapshots] == [0, 1, 2, 3]
    history = fitted(snapshots=4, until=lambda history: history.epochs == 9)[1]
    assert pickle.loads(pickle.dumps(history)).snapshots[-1].epoch == 9


@pytest.mark.parametrize("count", [0, 1, 2.5, True])
def test_a_bad_count_is_refused(count):
    with pytest.raises(ValueError, match="snapshots"):
        fitted(snapshots=count)


def test_the_perceptron_and_annealing_run_as_without_them(backend):
    def runs(**options):
        neuron, model = nn.Perceptron(2, seed=0), nn.MLP([2, 2, 1], seed=0)
        options |= {"seed": 0, "backend": backend}
        first = tg.fit_perceptron(neuron, X, y, epochs=30, shuffle=True, pocket=False, **options)
        second = tg.anneal(lambda: nn.squared_error(model(X), y), model, steps=200, **options)
        return neuron, first, second

    neuron, perceptron, annealing = runs(snapshots=9)
    assert (perceptron, annealing) == runs()[1:]
    assert perceptron.backend == annealing.backend == backend
    assert np.array_equal(perceptron.snapshots[-1].weights["weight"], neuron.weight.data)
    assert len(perceptron.snapshots) == len(annealing.snapshots) == 9
    for step, weights in annealing.snapshots[1:]:
        model = nn.MLP([2, 2, 1])
        model.load_state_dict(weights)
        assert nn.squared_error(model(X), y).item() == pytest.approx(annealing.loss[step - 1])
