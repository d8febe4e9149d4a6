"""Every weight that a model uses is trained and saved, or else refused."""

import collections
import dataclasses
import functools
import types

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tinygrad_nn as tg
from tinygrad_nn import Value, datasets, nn, optim

X, Y = datasets.moons(64, seed=0)


@dataclasses.dataclass
class Parts:
    layer: nn.Linear


@dataclasses.dataclass(frozen=True, slots=True)
class Slotted:
    layer: nn.Linear


class Plain:
    def __init__(self, layer):
        self.inner = {"deep": [types.SimpleNamespace(layer=layer)]}


# How a layer is put away, and how it is got back.
HIDING_PLACES = {
    "dataclass": (Parts, lambda held: held.layer),
    "slots": (Slotted, lambda held: held.layer),
    "plain object": (Plain, lambda held: held.inner["deep"][0].layer),
    "deque": (lambda layer: collections.deque([layer]), lambda held: held[0]),
    "object array": (lambda layer: np.array([layer]), lambda held: held[0]),
    "closure": (lambda layer: lambda x: layer(x), lambda held: held),
    "partial": (functools.partial, lambda held: held),
    "bound method": (lambda layer: layer.forward, lambda held: held),
}


class Hiding(nn.Module):
    def __init__(self, held, find):
        self.held, self.find, self.head = held, find, nn.Linear(3, 1, seed=1)

    def forward(self, x):
        return self.head(self.find(self.held)(x).tanh())


@pytest.mark.parametrize("place", HIDING_PLACES)
def test_a_layer_is_trained_and_saved_wherever_it_is_held(place, backend, tmp_path):
    hide, find = HIDING_PLACES[place]
    layer, plain = nn.Linear(2, 3, seed=0), nn.Linear(2, 3, seed=0)
    model = Hiding(hide(layer), find)
    for each in (model, Hiding(plain, lambda held: held)):
        tg.fit(each, X, Y, epochs=3, seed=0, backend=backend)
    np.testing.assert_allclose(layer.weight.data, plain.weight.data, rtol=1e-12)
    tg.save(tmp_path / "model", model)
    tg.load(tmp_path / "model", restored := Hiding(hide(nn.Linear(2, 3)), find))
    assert_array_equal(restored.predict(X), model.predict(X))


def test_a_class_attribute_is_a_member_and_a_set_is_refused():
    class Shared(nn.Module):
        layer = nn.Linear(2, 1)

    assert list(Shared().state_dict()) == ["layer.weight", "layer.bias"]
    with pytest.raises(TypeError, match="held is a set"):
        Hiding({nn.Linear(2, 3)}, None).parameters()


OUTSIDE = nn.Linear(2, 3, seed=0)


def test_a_global_layer_is_refused_unless_it_is_frozen(backend):
    model = Hiding(None, lambda held: OUTSIDE)
    before = model.head.weight.data.copy()
    with pytest.raises(ValueError, match="neither trained nor saved"):
        tg.fit(model, X, Y, epochs=2, backend=backend)
    assert_array_equal(model.head.weight.data, before)


def test_a_loss_may_use_a_critic_that_is_not_trained(backend):
    critic = nn.Linear(1, 1, seed=0)
    fixed = critic(np.ones(1))
    loss = lambda p, t: nn.mse(critic(p) + fixed, t)  # noqa: E731
    history = tg.fit(nn.Linear(2, 1, seed=0), X, Y, loss=loss, epochs=20, backend=backend)
    assert history.loss[-1] < history.loss[0]


class Tied(nn.Module):
    def __init__(self, derive):
        self.enc = nn.Linear(2, 2, seed=0)
        self.wt = [derive(self.enc)]

    def forward(self, x):
        return self.enc(x).tanh() @ self.wt[0]


ONCE = {
    "transposed": lambda enc: enc.weight.T,
    "scaled": lambda enc: Value(np.ones((2, 2))) * 0.1,
    "drawn and masked": lambda enc: Value(np.ones((2, 2))) * np.eye(2),
    "masked": lambda enc: enc.weight * np.eye(2),
    "called": lambda enc: enc(np.eye(2)),
}


@pytest.mark.parametrize("name", ONCE)
def test_fit_refuses_a_result_that_is_kept_as_a_weight(name, backend):
    model = Tied(ONCE[name])
    with pytest.raises(ValueError, match="computed once"):
        tg.fit(model, X, X, epochs=2, backend=backend)
    assert_array_equal(model.enc.weight.data, nn.Linear(2, 2, seed=0).weight.data)


@pytest.mark.parametrize("name", ONCE)
def test_a_hand_written_loop_takes_no_step_on_stale_numbers(name):
    model, steps = Tied(ONCE[name]), 0
    with pytest.raises((ValueError, RuntimeError), match="computed once"):
        optimizer = optim.SGD(model.parameters(), 0.1)
        for steps in range(3):  # noqa: B007
            optimizer.zero_grad()
            nn.mse(model(X), X).backward()
            optimizer.step()
    assert steps <= 1  # the first step's numbers are still fresh


def test_bare_values_are_refused_too_but_an_old_graph_keeps_its_gradient():
    w = Value([1.0, 2.0])
    doubled = 2 * w
    first, second = doubled.sum(), (doubled * doubled).sum()
    first.backward()
    w.data -= w.grad
    second.backward()
    assert_array_equal(w.grad, [10, 18])
    with pytest.raises(RuntimeError, match=r"computed once.*detach"):
        (doubled * w).sum().backward()


def test_results_that_forward_keeps_are_no_weights():
    class Student(nn.Module):
        def __init__(self):
            self.w = Value(np.ones((2, 1)))

        def forward(self, x):
            self.positive = self.w.exp()
            self.cache = {"z": x @ self.positive}
            return self.cache["z"]

    model = Student()
    model.last_loss = model.forward(X).sum()
    assert list(model.state_dict()) == ["w"]
