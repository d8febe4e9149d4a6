"""The proof: autograd finds exactly what the textbook derives by hand.

The network has one hidden layer (Zhou Zhihua, *Machine Learning*, chapter 5):

    α_h = Σ_i v_ih x_i      b_h = σ(α_h − γ_h)
    β_j = Σ_h w_hj b_h      ŷ_j = σ(β_j − θ_j)      E_k = ½ Σ_j (ŷ_j − y_j)²

The book derives two error terms, which are *negative* gradients, and four updates:

    g_j = ŷ_j (1 − ŷ_j)(y_j − ŷ_j)      Δw_hj = η g_j b_h      Δθ_j = −η g_j
    e_h = b_h (1 − b_h) Σ_j w_hj g_j    Δv_ih = η e_h x_i      Δγ_h = −η e_h

`textbook` computes these with NumPy alone. Autograd is told only the forward pass.
"""

import numpy as np
import pytest

import tinygrad_nn as tg
from tinygrad_nn import Value, nn, optim, textbook

ETA = 0.5
on_both_backends = pytest.mark.parametrize("backend", ["eager", "native"])


def assert_same(actual, expected, tolerance=1e-12):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, strict=True)


def random_problem(seed, rows=1):
    """Samples, and the parameters (v, γ, w, θ) of a network of random shape."""
    rng = np.random.default_rng(seed)
    inputs, hidden, outputs = rng.integers(1, 9, size=3)
    shapes = [(inputs, hidden), hidden, (hidden, outputs), outputs]
    parameters = [rng.normal(size=shape) for shape in shapes]
    return rng.normal(size=(rows, inputs)), rng.random((rows, outputs)), parameters


# One sample


@pytest.mark.parametrize("seed", range(50))
def test_autograd_finds_g_e_and_the_four_updates(seed):
    (x,), (y,), parameters = random_problem(seed)
    by_hand = textbook.backprop(x, y, *parameters)

    v, gamma, w, theta = map(Value, parameters)
    alpha = x @ v
    b = tg.sigmoid(alpha - gamma)
    beta = b @ w
    y_hat = tg.sigmoid(beta - theta)
    E = 0.5 * tg.sum((y_hat - y) ** 2)
    E.backward()

    assert_same(E.item(), by_hand.error)
    assert_same(-beta.grad, by_hand.g)
    assert_same(-alpha.grad, by_hand.e)
    deltas = by_hand.deltas(ETA)
    assert_same(-ETA * w.grad, deltas["w"])
    assert_same(-ETA * theta.grad, deltas["theta"])
    assert_same(-ETA * v.grad, deltas["v"])
    assert_same(-ETA * gamma.grad, deltas["gamma"])


@pytest.mark.parametrize("seed", range(5))
def test_so_does_a_network_of_single_numbers_written_with_the_books_indices(seed):
    (x,), (y,), parameters = random_problem(seed)
    by_hand = textbook.backprop(x, y, *parameters)
    v, gamma, w, theta = parameters
    inputs, hidden, outputs = range(len(x)), range(len(gamma)), range(len(theta))

    alpha = [sum(Value(v[i, h]) * x[i] for i in inputs) for h in hidden]
    b = [1 / (1 + tg.exp(-(alpha[h] - gamma[h]))) for h in hidden]
    beta = [sum(Value(w[h, j]) * b[h] for h in hidden) for j in outputs]
    y_hat = [1 / (1 + tg.exp(-(beta[j] - theta[j]))) for j in outputs]
    E = sum((y_hat[j] - y[j]) ** 2 for j in outputs) / 2
    E.backward()

    assert_same([-beta[j].grad for j in outputs], by_hand.g)
    assert_same([-alpha[h].grad for h in hidden], by_hand.e)


@pytest.mark.parametrize("seed", range(20))
def test_one_step_of_sgd_on_an_mlp_adds_the_four_updates(seed):
    (x,), (y,), parameters = random_problem(seed)
    deltas = textbook.backprop(x, y, *parameters).deltas(ETA)

    model = nn.MLP.from_textbook(*parameters)
    nn.squared_error(model(x), y).backward()
    optim.SGD(model.parameters(), lr=ETA).step()

    names = ["v", "gamma", "w", "theta"]
    for name, old, new in zip(names, parameters, model.to_textbook(), strict=True):
        assert_same(new - old, deltas[name])


# Whole training runs


@on_both_backends
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("train_by_hand", "batch_size"), [(textbook.standard_bp, 1), (textbook.accumulated_bp, None)]
)
def test_fit_follows_the_hand_written_training(train_by_hand, batch_size, seed, backend):
    X, Y, parameters = random_problem(seed, rows=7)
    by_hand = train_by_hand(X, Y, *parameters, eta=ETA, epochs=40)

    model = nn.MLP.from_textbook(*parameters)
    history = train(model, X, Y, batch_size=batch_size, epochs=40, backend=backend)

    assert history.backend == backend
    for start, expected, found in zip(parameters, by_hand, model.to_textbook(), strict=True):
        assert np.abs(found - start).max() > 1e-4  # it moved, so agreeing means something
        assert_same(found, expected)


def train(model, X, Y, **options):
    sgd = optim.SGD(model.parameters(), lr=ETA)
    return tg.fit(model, X, Y, optimizer=sgd, shuffle=False, **options)


# Published figures: Matt Mazur, "A Step by Step Backpropagation Example"

MAZUR_X, MAZUR_Y = [0.05, 0.10], [0.01, 0.99]
MAZUR_START = (
    [[0.15, 0.25], [0.20, 0.30]],  # v: a column for each hidden unit
    [-0.35, -0.35],  # γ: his biases, negated
    [[0.40, 0.50], [0.45, 0.55]],  # w
    [-0.60, -0.60],  # θ
)
MAZUR_ERROR = 0.298371109
MAZUR_NEW_V = [[0.149780716, 0.24975114], [0.19956143, 0.29950229]]
MAZUR_NEW_W = [[0.35891648, 0.51130127], [0.408666186, 0.561370121]]
HIS_DIGITS = 5e-9


def test_mazurs_figures_by_hand():
    assert_same(textbook.backprop(MAZUR_X, MAZUR_Y, *MAZUR_START).error, MAZUR_ERROR, HIS_DIGITS)
    v, _, w, _ = textbook.standard_bp([MAZUR_X], [MAZUR_Y], *MAZUR_START, eta=ETA, epochs=1)
    assert_same(v, MAZUR_NEW_V, HIS_DIGITS)
    assert_same(w, MAZUR_NEW_W, HIS_DIGITS)


@on_both_backends
def test_mazurs_figures_by_fit(backend):
    model = nn.MLP.from_textbook(*MAZUR_START)
    history = train(model, [MAZUR_X], [MAZUR_Y], epochs=1, backend=backend)

    assert history.backend == backend
    assert_same(history.loss, [MAZUR_ERROR], HIS_DIGITS)
    v, _, w, _ = model.to_textbook()
    assert_same(v, MAZUR_NEW_V, HIS_DIGITS)
    assert_same(w, MAZUR_NEW_W, HIS_DIGITS)


def test_the_tolerance_is_tight_enough_to_catch_the_classic_slip():
    """e_h needs w from before its update. Using the new w is wrong by very little."""
    right = textbook.backprop(MAZUR_X, MAZUR_Y, *MAZUR_START)
    new_w = MAZUR_START[2] + right.deltas(ETA)["w"]
    slipped_e = right.b * (1 - right.b) * (new_w @ right.g)
    slipped_delta_v = ETA * np.outer(MAZUR_X, slipped_e)

    assert_same(slipped_delta_v, right.deltas(ETA)["v"], tolerance=1e-4)
    with pytest.raises(AssertionError):
        assert_same(slipped_delta_v, right.deltas(ETA)["v"])
