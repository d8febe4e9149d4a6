import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_nn as tg
from tinygrad_nn import Value, datasets, nn

each_backend = pytest.mark.parametrize("backend", ["eager", "native"])


def double_well(x):
    return (x * x - 1) ** 2 + 0.3 * x


DEEP_MINIMUM = min(np.roots([4, 0, -4, 0.3]))  # the shallow one is near +1


@each_backend
def test_heat_carries_it_over_a_barrier_that_stops_a_cold_walk(backend):
    hot, cold = Value(1.0), Value(1.0)
    options = {"steps": 1500, "step_size": 0.3, "seed": 0, "backend": backend}
    result = tg.anneal(lambda: double_well(hot), [hot], **options)
    assert result.backend == backend
    assert hot.item() == pytest.approx(DEEP_MINIMUM, abs=0.02)
    assert result.best_loss == min(result.loss) == pytest.approx(double_well(hot.item()))
    assert len(result.loss) == 1500
    assert result.accepted_worse == np.sum(np.diff([double_well(1.0), *result.loss]) > 0) > 0

    result = tg.anneal(lambda: double_well(cold), [cold], temperature=0, **options)
    assert (cold.item() > 0, result.accepted_worse) == (True, 0)


@each_backend
def test_a_worse_point_is_accepted_with_probability_exp_of_minus_the_rise_over_t(backend):
    """On two levels that are proposed equally often, the shares of time are 1 : exp(−ΔE/T)."""
    x = Value(0.0)
    result = tg.anneal(
        lambda: 1.5 * tg.step(tg.sin(x)),
        x,
        steps=3000,
        temperature=lambda step: 2.0,
        step_size=100,
        seed=0,
        backend=backend,
    )
    loss = np.array(result.loss)
    assert np.mean(loss[1:][loss[:-1] == 0] > 0) == pytest.approx(math.exp(-0.75) / 2, abs=0.03)
    assert np.mean(loss > 0) == pytest.approx(1 / (1 + math.exp(0.75)), abs=0.03)


def test_the_temperature_falls_to_a_thousandth():
    def run(temperature):
        x = Value(0.0)
        return tg.anneal(lambda: x * x, x, steps=201, temperature=temperature, seed=0).loss

    assert_allclose(run(0.5), run(lambda step: 0.5 * 1000 ** (-step / 200)))


def test_backends_take_the_same_walk_and_a_seed_repeats_it():
    X, y = datasets.moons(10, seed=0)

    def run(seed, backend):
        model = nn.MLP([2, 3, 1], seed=0)

        def noisy_error():
            return nn.squared_error(model(X + 0.01 * tg.randn(10, 2)), y)

        result = tg.anneal(noisy_error, model, steps=100, seed=seed, backend=backend)
        assert result.backend == backend
        return [*result.loss, result.accepted_worse, *model.layers[0].bias.data]

    assert run(0, "eager") == run(0, "eager") != run(1, "eager")
    assert_allclose(run(0, "native"), run(0, "eager"), rtol=1e-9)


@each_backend
def test_it_trains_step_units_which_have_no_gradient(backend):
    X, y = datasets.xor()
    model = nn.MLP([2, 4, 1], "step", "step", seed=0)
    result = tg.anneal(
        lambda: nn.squared_error(model(X), y),
        model.parameters(),
        steps=1500,
        temperature=0.1,
        step_size=0.3,
        seed=0,
        backend=backend,
    )
    assert (result.best_loss, result.backend) == (0, backend)
    assert model.predict(X)[:, 0].tolist() == y.tolist()


def test_it_comes_back_from_plateaus_on_which_a_plain_walk_is_lost():
    """Without going back to the best point, about one run in five solves this."""
    X, y = datasets.xor()

    def best_loss(seed):
        model = nn.MLP([2, 2, 1], "step", "step", seed=seed)
        result = tg.anneal(lambda: nn.squared_error(model(X), y), model, steps=20_000, seed=seed)
        assert result.best_loss == nn.squared_error(model(X), y).item() == min(result.loss)
        return result.best_loss

    assert [best_loss(seed) for seed in range(10)].count(0) >= 8


@each_backend
@pytest.mark.parametrize("poison", [np.nan, np.inf, -np.inf])
def test_a_proposal_with_no_finite_objective_is_rejected(poison, backend):
    x = Value(0.5)
    result = tg.anneal(lambda: tg.where(x < 0, poison, x), x, steps=200, seed=0, backend=backend)
    assert 0 <= x.item() < 0.05
    assert 0 <= min(result.loss) <= max(result.loss) < np.inf


@each_backend
def test_a_start_that_nothing_beats_is_kept_exactly(backend):
    x = Value([0.1, 0.2], dtype=np.float32)
    start = x.data.copy()
    x.grad = [3, 4]
    result = tg.anneal(lambda: abs(x - start).sum(), {"x": x}, steps=50, seed=0, backend=backend)
    assert result.best_loss == 0 < min(result.loss[-10:])
    np.testing.assert_array_equal(x.data, start, strict=True)
    assert x.grad.tolist() == [3, 4]


@each_backend
def test_the_objective_may_be_a_parameter_itself(backend):
    x = Value([0.0])
    result = tg.anneal(lambda: x, [x, x], steps=50, seed=0, backend=backend)
    assert result.best_loss == x.item() == min(result.loss) < 0


@pytest.mark.parametrize("interruption", [KeyboardInterrupt, ZeroDivisionError])
def test_an_interruption_leaves_the_best_point(interruption):
    x, seen = Value(1.0), []

    def objective():
        if len(seen) == 60:
            raise interruption
        seen.append(x.item())
        assert not (x * x).requires_grad
        return x * x

    with pytest.raises(interruption):
        tg.anneal(objective, x, steps=1000, temperature=10, step_size=0.5, seed=0)
    assert x.item() == min(seen, key=abs) != seen[-1]


def test_an_objective_that_branches_in_python_runs_eagerly_and_rightly():
    x = Value(2.0)
    result = tg.anneal(lambda: x if x > 0 else -x, x, steps=600, temperature=0.1, seed=0)
    assert result.backend == "eager"
    assert abs(x.item()) == result.best_loss < 0.01


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"steps": 0}, ValueError, "steps"),
        ({"step_size": 0}, ValueError, "step_size"),
        ({"temperature": -1}, ValueError, "temperature"),
        ({"temperature": lambda step: 1 if step < 3 else np.nan}, ValueError, "nan at step 3"),
        ({"params": []}, ValueError, "no parameters"),
        ({"params": [np.ones(2)]}, TypeError, "not ndarray"),
        ({"params": [Value(1.0) * 2]}, ValueError, "result of multiply"),
        ({"params": [Value(1, requires_grad=False)]}, ValueError, "floats, not int64"),
        ({"objective": Value(1.0)}, TypeError, "function of no arguments"),
        ({"objective": lambda: 1.0}, ValueError, "one element, not float"),
        ({"objective": lambda: Value([1, 2])}, ValueError, r"not shape \(2,\)"),
        ({"objective": lambda: Value(np.nan)}, ValueError, "nan at the starting point"),
        ({"backend": "gpu"}, ValueError, "backend"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(change, error, message):
    x = Value(1.0)
    with pytest.raises(error, match=message):
        tg.anneal(**{"objective": lambda: x * x, "params": [x], "steps": 10} | change)
    assert x.item() == 1
