"""The perceptron rules, from autograd, against the hand-written updates."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_nn as tg
from tinygrad_nn import datasets, nn, textbook

RULES = ["online", "batch", "reward_punishment"]
each_rule = pytest.mark.parametrize("rule", RULES)
each_backend = pytest.mark.parametrize("backend", ["eager", "native"])
TABLE, XOR = datasets.xor()
AND = np.array([0, 0, 0, 1])


def augmented(model):
    return np.append(model.weight.data, -model.threshold.data)


def zero(inputs=2):
    return nn.Perceptron.from_weights(np.zeros(inputs), 0)


def scores(X, w_star):
    return np.sum(X * w_star[:-1], axis=-1) + w_star[-1]


def mistaken(rule, X, y, w_star):
    score = scores(X, w_star)
    return (score >= 0) != (y == 1) if rule == "online" else np.where(y == 1, -score, score) >= 0


def by_hand(rule, X, y, w_star, rates):
    """The weights after each epoch, the mistakes in each, and how many scores were exactly 0."""
    ends, mistakes, ties = [], [], 0
    for rate in rates:
        mistakes.append(0)
        for x, label in [(X, y)] if rule == "batch" else zip(X, y, strict=True):
            ties += np.sum(scores(x, w_star) == 0)
            mistakes[-1] += np.sum(mistaken(rule, x, label, w_star))
            if rule == "online":
                w, theta = textbook.online_update(x, label, w_star[:-1], -w_star[-1], rate)
                w_star = np.append(w, -theta)
            elif rule == "batch":
                w_star = textbook.batch_update(x, label, w_star, rate)
            else:
                w_star = textbook.reward_punishment_update(x, label, w_star, rate)
        ends.append(w_star)
        if not mistakes[-1]:
            break
    return ends, mistakes, ties


def separable(seed, rows=30, inputs=3):
    rng = np.random.default_rng(seed)
    X, w = rng.normal(size=(rows, inputs)), rng.normal(size=inputs)
    y = (X @ w > 0.2).astype(int)
    return X + 0.2 * np.outer(2 * y - 1, w), y


@each_rule
@each_backend
def test_every_single_step_is_the_hand_written_one(rule, backend):
    rng = np.random.default_rng(0)
    model, tied_labels = zero(), set()
    for _ in range(40):
        X, y = rng.integers(-1, 2, size=(1, 2)).astype(float), rng.integers(2, size=1)
        (expected,), mistakes, ties = by_hand(rule, X, y, augmented(model), [0.5])
        result = tg.fit_perceptron(model, X, y, rule=rule, lr=0.5, epochs=1, backend=backend)
        assert_array_equal(augmented(model), expected)
        assert result.mistakes == mistakes
        tied_labels |= set(y[: int(ties)])
    assert tied_labels == {0, 1}


@each_rule
@each_backend
@pytest.mark.parametrize("inputs", [2, 11, 30, 150])
def test_whole_runs_agree_to_the_last_bit_where_rounding_decides_ties(rule, inputs, backend):
    rng = np.random.default_rng(inputs)
    X = rng.integers(-2, 3, size=(40, inputs)) * 0.1  # tenths, which floats cannot hold
    X, y = np.vstack([X, X[:8]]), rng.integers(2, size=48)
    ends, mistakes, ties = by_hand(rule, X, y, np.zeros(inputs + 1), [0.1] * 12)
    model = zero(inputs)
    result = tg.fit_perceptron(
        model, X, y, rule=rule, lr=0.1, epochs=12, pocket=False, backend=backend
    )
    assert ties > 0
    assert (result.backend, result.mistakes, result.best_epoch) == (backend, mistakes, None)
    assert_array_equal(augmented(model), ends[-1])


@each_rule
@each_backend
def test_a_falling_rate_converges_on_separable_data(rule, backend):
    X, y = separable(1)
    model = nn.Perceptron(3, seed=0)
    ends, mistakes, _ = by_hand(rule, X, y, augmented(model), 1 / np.arange(1, 1001))
    result = tg.fit_perceptron(model, X, y, rule=rule, lr=lambda t: 1 / (t + 1), backend=backend)
    assert result.converged is True
    assert (result.mistakes, result.epochs) == (mistakes, len(mistakes))
    assert_array_equal(augmented(model), ends[-1])
    assert_array_equal(model.predict(X), y)


@each_rule
@each_backend
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_converged_means_that_every_row_is_predicted_rightly(rule, dtype, backend):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X = np.asfortranarray(rng.integers(-1, 2, size=(12, 19)) * 0.1)
        y = X.round(1) @ rng.integers(-2, 3, size=19) > 0.05
        model = zero(19).astype(dtype)
        assert tg.fit_perceptron(model, X, y, rule=rule, lr=0.1, backend=backend).converged
        assert_array_equal(model.predict(X), y)
        assert [model.predict(x) for x in X] == y.tolist()
        assert model.weight.dtype == dtype


def test_the_worked_batch_update():
    model = nn.Perceptron.from_weights([1, 1], 0.5)
    X, y = [[0.4, 0.05], [-0.2, 0.75], [2, 2], [-1, -1]], [1, -1, 1, -1]
    assert tg.fit_perceptron(model, X, y, rule="batch", lr=0.7, epochs=1).mistakes == [2]
    assert_allclose(augmented(model), [1.42, 0.51, -0.5])


@each_rule
@each_backend
def test_xor_stops_at_the_limit_without_converging(rule, backend):
    """From w = 0 the batch rule's loss and its update are both zero: neither is success."""
    result = tg.fit_perceptron(zero(), TABLE, XOR, rule=rule, epochs=25, backend=backend)
    assert result.converged is False
    assert len(result.mistakes) == 25
    assert min(result.mistakes) > 0


@each_rule
@each_backend
@pytest.mark.parametrize("weighted", [False, True])
def test_the_pocket_keeps_the_best_weights_at_an_epochs_end(rule, weighted, backend):
    X, y = datasets.moons(30, noise=0.4, seed=3)
    weight = np.random.default_rng(0).integers(1, 9, size=30) if weighted else np.ones(30)
    options = {"rule": rule, "sample_weight": weight if weighted else None}
    model, ends = zero(), []
    for _ in range(20):
        tg.fit_perceptron(model, X, y, epochs=1, pocket=False, backend="eager", **options)
        ends.append(augmented(model))
    errors = [weight @ mistaken(rule, X, y, end) for end in ends]
    assert min(errors) < errors[-1]

    model = zero()
    result = tg.fit_perceptron(model, X, y, epochs=20, backend=backend, **options)
    assert result.best_epoch == np.argmin(errors)
    assert_array_equal(augmented(model), ends[result.best_epoch])


@each_backend
def test_sample_weights_scale_updates_and_zero_leaves_a_row_out(backend):
    X, y = separable(2, rows=6)
    weight = np.array([2, 0, 1, 3, 1, 0])
    y[1] = 1 - y[1]
    weighted, repeated = zero(3), zero(3)
    result = tg.fit_perceptron(weighted, X, y, rule="batch", sample_weight=weight, backend=backend)
    tg.fit_perceptron(repeated, X.repeat(weight, 0), y.repeat(weight), rule="batch")
    assert result.converged
    assert result.mistakes[0] == 4
    assert_allclose(augmented(weighted), augmented(repeated), atol=1e-12)


def test_a_shuffle_depends_on_the_seed_and_not_the_backend():
    X, y = datasets.moons(20, noise=0.4, seed=0)

    def run(seed, backend):
        model = zero()
        tg.fit_perceptron(model, X, y, epochs=5, shuffle=True, seed=seed, backend=backend)
        return augmented(model).tolist()

    assert run(0, "eager") == run(0, "native") != run(1, "eager")


def test_it_predicts_the_kind_of_label_that_it_was_last_trained_on():
    model = nn.Perceptron(2, seed=0)
    for labels in (2 * AND - 1, AND.astype(bool), (2.0 * AND - 1)[:, None], AND.tolist()):
        assert tg.fit_perceptron(model, TABLE.astype(int), labels).converged
        tg.fit_perceptron(model, TABLE[3:], [1])  # positive rows alone say nothing of the kind
        restored = nn.Perceptron(2)
        restored.load_state_dict(model.state_dict())
        assert_array_equal(restored.predict(TABLE), np.ravel(labels))


def test_it_remembers_a_frames_columns():
    frame, model = pd.DataFrame(TABLE, columns=["a", "b"]), zero()
    tg.fit_perceptron(model, frame, pd.Series(AND))
    assert_array_equal(model.predict(frame), AND)
    with pytest.raises(ValueError, match="another order"):
        model.predict(frame[["b", "a"]])


def test_a_frozen_threshold_stays_and_no_grad_does_not_matter():
    model = nn.Perceptron.from_weights([0, 0], 1.5)
    model.threshold.requires_grad = False
    with tg.no_grad():
        assert tg.fit_perceptron(model, TABLE, AND).converged
    assert augmented(model).tolist() == [1, 1, -1.5]


@each_backend
def test_overflow_is_an_error_that_leaves_finite_weights(backend):
    model = zero()
    with pytest.raises(tg.DivergenceError):
        tg.fit_perceptron(model, TABLE * 1e200, XOR, lr=1e200, backend=backend)
    assert np.isfinite(augmented(model)).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": [0, 1, 2, 1]}, r"y holds \[0, 1, 2\]"),
        ({"y": [0, 1, -1, 1]}, "labels are 0/1, ±1 or booleans"),
        ({"y": [1, 2, 2, 1]}, "labels are 0/1, ±1 or booleans"),
        ({"y": list("abab")}, "text"),
        ({"y": np.eye(4)}, "one label for each row"),
        ({"y": None}, "one label for each row"),
        ({"y": [0, 1]}, "4 rows, but y has 2"),
        ({"X": np.ones((4, 3))}, r"takes 2 inputs a row, but X has shape \(4, 3\)"),
        ({"X": np.where(TABLE == 1, np.nan, 0)}, "NaN at row 1, column 1"),
        ({"X": (TABLE, TABLE)}, "tuple"),
        ({"rule": "pocket"}, "unknown rule"),
        ({"epochs": -1}, "epochs"),
        ({"lr": -1}, "learning rate"),
        ({"lr": lambda epoch: np.nan}, "learning rate"),
        ({"sample_weight": [1, 1, -1, 1]}, "sample_weight"),
        ({"backend": "gpu"}, "backend"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(change, message):
    model = nn.Perceptron(2, seed=0)
    before = model.state_dict()
    with pytest.raises(ValueError, match=message):
        tg.fit_perceptron(model, **{"X": TABLE, "y": 2 * AND - 1} | change)
    np.testing.assert_equal(model.state_dict(), before)


def test_other_models_are_refused():
    with pytest.raises(TypeError, match="not MLP"):
        tg.fit_perceptron(nn.MLP([2, 1]), TABLE, AND)
