"""The layers: their formulas, their modes, and training them on both backends."""

import copy

import numpy as np
import pandas as pd
import pytest
from differences import gradients, probe
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_nn as tg
from tinygrad_nn import nn, optim


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def test_standardize_centres_and_scales_and_has_no_parameters():
    X = normal(9000, 3) * [1, 1e-9, 0] + [1e6, 0, 0.1]
    layer = nn.Standardize(pd.DataFrame(X))
    out = layer.predict(X)
    assert_allclose([out.mean(0), out.std(0)], [[0, 0, 0], [1, 1, 0]], atol=1e-7)
    assert layer.predict([0, 0, 2.1])[2] == pytest.approx(2)  # a constant column is only shifted
    assert layer.parameters() == [] and list(layer.state_dict()) == ["mean", "scale"]


@pytest.mark.parametrize("data_type", [np.float64, np.float32, np.uint8])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_standardize_keeps_the_type_of_the_model(data_type, dtype):
    X = np.array([[0, 250], [200, 10]], data_type)
    model = nn.Sequential(nn.Standardize(X), nn.Linear(2, 1, dtype=dtype))
    assert model(X).dtype == model.predict(X).dtype == dtype
    assert_allclose(model[0](X).data, [[-1, 1], [1, -1]])


def test_activations_and_flatten():
    x = normal(2, 3, 4, 5)
    assert_allclose(nn.Sigmoid()(x).data, 1 / (1 + np.exp(-x)))
    assert_allclose(nn.Tanh()(x).data, np.tanh(x))
    assert_array_equal(nn.ReLU()(x).data, x.clip(0))
    assert_array_equal(nn.Flatten()(x).data, x.reshape(2, 60))
    assert nn.Flatten(0, -2)(x).shape == (24, 5) and nn.Flatten()(x[:0]).shape == (0, 60)


def test_dropout_draws_fresh_masks_in_train_mode_only():
    layer, x = nn.Dropout(0.2), np.ones(20_000)
    tg.seed(0)
    first, second = layer(x).data, layer(x).data
    assert set(first) == {0, 1.25} and first.mean() == pytest.approx(1, abs=0.02)
    assert np.mean((first == 0) & (second == 0)) == pytest.approx(0.04, abs=0.01)
    tg.seed(0)
    assert_array_equal(tg.grad(lambda x: layer(x).sum())(x), first)
    assert_array_equal(layer.predict(x), x)
    assert_array_equal(layer.eval()(x).data, x)
    assert not nn.Dropout(1)(x).data.any()


def test_a_seeded_dropout_keeps_its_place_in_the_state_dict():
    layer, other, x = nn.Dropout(seed=1), nn.Dropout(seed=2), np.ones(100)
    first = layer(x).data
    other.load_state_dict(layer.state_dict())
    assert_array_equal(nn.Dropout(seed=1)(x).data, first)
    assert other(x).tolist() == layer(x).tolist() != first.tolist()


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def test_layer_norm():
    x, layer = normal(2, 3, 4), nn.LayerNorm((3, 4))
    layer.load_state_dict({"weight": x[0], "bias": x[1]})
    assert_allclose(layer(x).data, standardized(x, (1, 2)) * x[0] + x[1])
    assert_allclose(nn.LayerNorm(4, elementwise_affine=False)(x).data, standardized(x, -1))


@pytest.mark.parametrize("shape", [(5, 3), (2, 3, 4), (1, 3, 2, 4)])
def test_batch_norm_uses_the_batch_and_then_its_averages(shape):
    x, layer, axes = normal(*shape) + 3, nn.BatchNorm(3), (0, *range(2, len(shape)))
    assert_allclose(layer(x).data, standardized(x, axes))
    mean = 0.1 * x.mean(axes, keepdims=True)
    variance = 0.9 + 0.1 * x.var(axes, ddof=1, keepdims=True)
    for out in layer.predict(x), layer.eval()(x).data:
        assert_allclose(out, (x - mean) / np.sqrt(variance + 1e-5))
    assert layer.num_batches_tracked.item() == 1 and len(layer.parameters()) == 2


def test_batch_norm_without_momentum_or_without_averages():
    x, layer = normal(6, 2), nn.BatchNorm(2, momentum=None)
    for batch in np.split(x, 3):
        layer(batch)
    assert_allclose(layer.running_mean.data, x.mean(0))
    assert_allclose(nn.BatchNorm(2, track_running_stats=False).predict(x), standardized(x, 0))


def test_a_last_batch_of_one_row_leaves_the_averages_alone(backend):
    X, model = normal(5, 2), nn.Sequential(nn.BatchNorm(2, momentum=1), nn.Linear(2, 1))
    history = tg.fit(model, X, X[:, 0], epochs=4, batch_size=4, shuffle=False, backend=backend)
    assert_allclose(model[0].running_mean.data, X[:4].mean(0))
    assert_allclose(model[0].running_var.data, X[:4].var(0, ddof=1))
    assert (model[0].num_batches_tracked.item(), history.backend) == (4, backend)


@pytest.mark.parametrize("options", [{}, {"momentum": None}, {"track_running_stats": False}])
def test_batch_norm_refuses_to_train_on_single_rows(options, backend):
    X, model = normal(6, 2), nn.Sequential(nn.Linear(2, 3), nn.BatchNorm(3, **options))
    before = model.state_dict()
    with pytest.raises(ValueError, match="at least 2 rows"):
        tg.fit(model, X, normal(6, 3), batch_size=1, backend=backend)
    for sample in X[0], X[:1]:  # as a loop written by hand would begin
        with pytest.raises(ValueError, match="at least 2 rows"):
            model(sample)
    np.testing.assert_equal(model.state_dict(), before)


def test_batch_norm_takes_one_sample_in_eval_mode_and_one_image_in_training():
    x, layer = normal(3), nn.BatchNorm(3, eps=0)
    assert_allclose(layer.predict(x), x)
    assert_allclose(layer.eval()(x[None]).data, x[None])
    assert_allclose(layer.train()(normal(1, 3, 2, 2)).data.std((0, 2, 3)), 1)
    with pytest.raises(ValueError, match="no variance"):
        nn.BatchNorm(3)(normal(1, 3, 1, 1))


def test_embedding_adds_up_repeats_and_skips_padding():
    layer = nn.Embedding(4, 2, padding_idx=-1, seed=0)
    rows = layer([[1, 3], [1, 0]])
    assert_array_equal(rows.data, layer.weight.data[[[1, 3], [1, 0]]])
    rows.sum().backward()
    assert layer.weight.grad[:, 0].tolist() == [1, 2, 0, 0] and not rows.data[0, 1].any()


@pytest.mark.parametrize("index", [4, -1, 10**12, 1.5])
def test_a_bad_embedding_index_in_a_late_batch_is_an_error(backend, index):
    model, X = nn.Embedding(4, 1, seed=0), np.array([0, 1, 2, 3] * 10 + [index, 0])
    before = model.weight.tolist()
    with pytest.raises(ValueError, match="embedding index"):
        tg.fit(model, X, np.ones(42), epochs=2, batch_size=2, shuffle=False, backend=backend)
    assert model.weight.tolist() == before


def test_rbf_units_keep_their_digits_far_from_the_origin():
    x, centers, beta = normal(5, 2) + 1e6, normal(3, 2) + 1e6, np.array([0.5, 1, 2])
    layer = nn.RBF(2, 3, centers=centers, beta=beta)
    expected = np.exp(-beta * ((x[:, None] - centers) ** 2).sum(-1))
    assert_allclose(layer(x).data, expected, rtol=1e-12)
    assert_allclose(layer(x[0]).data, expected[0], rtol=1e-12)


@pytest.mark.parametrize(
    ("mode", "left"), [("zeros", 0), ("reflect", 2), ("replicate", 1), ("circular", 3)]
)
def test_conv2d_padding_modes(mode, left):
    layer = nn.Conv2d(1, 1, (1, 3), padding="same", padding_mode=mode)
    layer.load_state_dict({"weight": [[[[1, 0, 0]]]], "bias": [10]})
    assert layer([[[1, 2, 3]]]).tolist() == [[[10 + left, 11, 12]]]


def test_pooling_layers():
    x = np.arange(12).reshape(1, 3, 4)
    assert nn.MaxPool2d(2)(x).tolist() == [[[5, 7]]]
    assert nn.MaxPool2d(2, ceil_mode=True)(-x).tolist() == [[[0, -2], [-8, -10]]]
    assert nn.AvgPool2d(2, 1)(x).tolist() == [[[2.5, 3.5, 4.5], [6.5, 7.5, 8.5]]]


def networks():
    """Each has 2 outputs, and comes with 14 rows of input."""
    tg.seed(0)
    table, images = normal(14, 3), normal(14, 2, 6, 6)
    convolution = nn.Conv2d(2, 4, 3, padding=1, bias=False), nn.BatchNorm(4), nn.MaxPool2d(2)
    grouped = nn.Conv2d(2, 2, 2, 1, 1, 2, 2, padding_mode="reflect"), nn.AvgPool2d(3, 3)
    stacks = {
        "dropout": (table, nn.Linear(3, 4), nn.ReLU(), nn.Dropout(0.3)),
        "seeded dropout": (table, nn.Linear(3, 4), nn.Dropout(0.3, seed=1), nn.Sigmoid()),
        "layer norm": (table, nn.Standardize(table), nn.Linear(3, 4), nn.LayerNorm(4)),
        "batch norm": (table, nn.Linear(3, 4), nn.Tanh(), nn.BatchNorm(4, momentum=None)),
        "embedding": (np.arange(28).reshape(14, 2) % 7, nn.Embedding(7, 2, 6), nn.Flatten()),
        "rbf": (table, nn.RBF(3, 4)),
        "convolution": (images, *convolution, nn.AvgPool2d(3), nn.Flatten()),
        "groups": (images, *grouped, nn.MaxPool2d((1, 2)), nn.Flatten()),
    }
    return {
        name: (nn.Sequential(*layers, nn.Linear(4, 2)), X) for name, (X, *layers) in stacks.items()
    }


@pytest.mark.parametrize("name", networks())
def test_gradients_agree_with_finite_differences(name):
    model, X = networks()[name]
    state, names = model.state_dict(), [name for name, _ in model.named_parameters()]

    def loss(*weights):
        tg.seed(0)
        model.load_state_dict(state | dict(zip(names, weights, strict=True)))
        return (model(X[:3]) * probe((3, 2))).sum()

    start = [state[name] for name in names]
    loss(*start).backward()
    for parameter, expected in zip(model.parameters(), gradients(loss, start), strict=True):
        assert_allclose(parameter.grad, expected, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("name", networks())
def test_float32_stays_float32(name):
    model, X = networks()[name]
    assert model.astype(np.float32)(X).dtype == model.predict(X).dtype == np.float32


@pytest.mark.parametrize("name", networks())
def test_both_backends_take_the_same_steps(name):
    start, X = networks()[name]
    y, runs = np.arange(14) % 2, []
    for backend in "eager", "native":
        model = copy.deepcopy(start)
        history = tg.fit(
            model,
            X,
            y,
            loss=nn.cross_entropy,
            optimizer=optim.SGD(model.parameters(), 0.05, momentum=0.5),
            epochs=5,
            batch_size=4,
            validation=(X, y),
            seed=0,
            backend=backend,
        )
        assert history.backend == backend
        # Validation ran in eval mode.
        assert_allclose(history.val_loss[-1], nn.cross_entropy(model.predict(X), y).data)
        runs.append({"loss": history.loss, **model.state_dict()})
    for key, eager in runs[0].items():
        assert_allclose(runs[1][key], eager, rtol=1e-8, atol=1e-11, err_msg=key)
    assert all((runs[0][key] != p.data).any() for key, p in start.named_parameters())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.Standardize([[1, 2], [3, np.nan]]), "row 1, column 1"),
        (lambda: nn.Standardize(np.ones((0, 2))), "rows"),
        (lambda: nn.Standardize(pd.DataFrame({"colour": ["red"]})), "colour"),
        (lambda: nn.Standardize(np.eye(2))(np.ones((2, 1))), r"\(2,\).*\(2, 1\)"),
        (lambda: nn.Dropout(1.5), "probability"),
        (lambda: nn.LayerNorm(3)(np.ones((3, 1))), r"\(3,\).*\(3, 1\)"),
        (lambda: nn.BatchNorm(3)(np.ones((3, 1))), r"\(rows, 3, \.\.\.\)"),
        (lambda: nn.BatchNorm(3, momentum=2), "momentum"),
        (lambda: nn.Embedding(3, 2, 3), "padding_idx"),
        (lambda: nn.RBF(2, 3, centers=np.eye(2)), "centers"),
        (lambda: nn.RBF(2, 3, beta=0), "positive"),
        (lambda: nn.Conv2d(3, 4, 1, groups=2), "groups"),
        (lambda: nn.Conv2d(1, 1, 3, 2, "same"), "stride 1"),
        (lambda: nn.Conv2d(1, 1, 3)(np.ones((5, 8, 8))), "channels"),
        (lambda: nn.MaxPool2d(0), "kernel_size"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("size", [1e-200, 1e200])
def test_standardize_takes_features_of_any_size(size):
    X = np.array([[1.0], [3.0]]) * size
    np.testing.assert_allclose(nn.Standardize(X).predict(X), [[-1], [1]])
