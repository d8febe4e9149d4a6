"""What `backend="auto"` chooses for short fits."""

import numpy as np

import tinygrad_nn as tg
from tinygrad_nn import nn, optim

X = np.random.default_rng(0).normal(size=(40, 3))
Y = np.sin(X[:, :1])


def start():
    tg.seed(0)
    model = nn.MLP([3, 8, 1], "tanh", "linear")
    return model, optim.Adam(model.parameters(), 0.01)


def chunks(model, optimizer, count, epochs=10):
    options = {"optimizer": optimizer, "epochs": epochs, "batch_size": 4, "seed": 0}
    return [tg.fit(model, X, Y, **options).backend for _ in range(count)]


def test_a_series_of_fits_comes_to_be_compiled_and_resumes_exactly(tmp_path):
    model, optimizer = start()
    assert set(chunks(model, optimizer, 3)) == {"eager"}
    tg.save(path := tmp_path / "model.safetensors", model, optimizer)
    backends = chunks(model, optimizer, 20)
    assert backends[-3:] == ["native"] * 3

    tg.load(path, *(resumed := start()))
    assert chunks(*resumed, 20) == backends
    np.testing.assert_array_equal(resumed[0].predict(X), model.predict(X))


def test_fits_too_short_to_repay_a_trace_stay_eager():
    assert set(chunks(*start(), 200, epochs=1)) == {"eager"}


def test_a_few_heavy_steps_are_compiled():
    class Spread(nn.Module):
        def __init__(self):
            self.weight = tg.Value(np.linspace(0, 1, 20_000))

        def forward(self, x):
            return tg.tanh(x[:, :1] * self.weight).mean(1, keepdims=True)

    assert tg.fit(Spread(), X, Y, epochs=60, batch_size=None).backend == "native"
    assert tg.fit(Spread(), X, Y, epochs=3, batch_size=None).backend == "eager"
