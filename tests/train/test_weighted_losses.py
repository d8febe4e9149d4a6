"""Which argument of a loss gets `sample_weight`."""

from functools import partial

import numpy as np
import pytest

import tinygrad_nn as tg
from tinygrad_nn import nn, optim

X, Y, WEIGHTS = np.ones((3, 1)), np.array([[0.0], [1.0], [50.0]]), [1, 3, 0]


def huber(p, t, delta=1.0):
    miss = abs(p - t)
    return tg.where(miss < delta, miss**2 / 2, delta * (miss - delta / 2)).mean()


class Scaled(nn.Module):
    def forward(self, p, t, scale=2.0):
        return scale * nn.mse(p, t)


class Weighted(nn.Module):
    def forward(self, p, t, w):
        return nn.mse(p, t, w)


def fit(model, loss, backend):
    options = {"batch_size": None, "epochs": 100, "backend": backend, "sample_weight": WEIGHTS}
    tg.fit(model, X, Y, loss=loss, optimizer=optim.SGD(model.parameters(), 0.1), **options)


@pytest.mark.parametrize(
    "loss",
    [
        huber,
        partial(huber, delta=2.0),
        Scaled(),
        lambda p, t, delta=None: huber(p, t),
        lambda p, t, weight=0.3: weight * nn.mse(p, t),
        lambda p, t, **ignored: nn.mse(p, t),
        lambda p, t: nn.mse(p, t),
    ],
)
def test_a_setting_is_not_mistaken_for_the_weights(loss, backend):
    model = nn.Linear(1, 1, init="zeros")
    with pytest.raises(ValueError, match="add an argument weight=None"):
        fit(model, loss, backend)
    assert model.predict([1.0]) == 0


@pytest.mark.parametrize(
    "loss",
    [
        Weighted(),
        lambda p, t, importance: nn.mse(p, t, importance),
        lambda p, t, w=None: nn.mse(p, t, w),
        lambda p, t, power=2, sample_weight=None: ((p - t)[:, 0] ** power * sample_weight).mean(),
        lambda p, t, *, weight: nn.mse(p, t, weight),
    ],
)
def test_the_weights_reach_their_argument(loss, backend):
    fit(model := nn.Linear(1, 1), loss, backend)
    assert model.predict([1.0]) == pytest.approx(np.average(Y[:, 0], weights=WEIGHTS))
