import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_nn as tg
from tinygrad_nn import datasets, nn

each_set = pytest.mark.parametrize(
    "make", [datasets.circles, datasets.moons, datasets.spirals, datasets.xor]
)


def test_xor_is_the_truth_table_and_a_fresh_one_each_time():
    for _ in range(2):
        X, y = datasets.xor()
        assert (X.tolist(), y.tolist()) == ([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])
        X[:] = y[:] = 7


@each_set
@pytest.mark.parametrize("n", [1, 2, 7, 100])
def test_shapes_types_and_balance(make, n):
    X, y = make(n=n, noise=0.1, seed=0)
    assert (X.shape, X.dtype, y.shape, y.dtype.kind) == ((n, 2), np.float64, (n,), "i")
    assert abs(np.sum(y == 0) - np.sum(y == 1)) == n % 2


@each_set
def test_a_seed_or_the_default_generator_decides_the_rows(make):
    def rows(**options):
        return make(noise=0.1, **options)[0].tolist()

    assert rows(seed=1) == rows(seed=1) != rows(seed=2)
    tg.seed(5)
    first, second = rows(), rows()
    tg.seed(5)
    assert rows() == first != second


@each_set
def test_noise_is_a_standard_deviation(make):
    (clean, y), (noisy, same_y) = (make(4000, noise, seed=0) for noise in (0, 0.3))
    assert_array_equal(y, same_y)
    assert_allclose((noisy - clean).std(axis=0), 0.3, rtol=0.05)


def test_without_noise_the_points_lie_on_their_curves():
    X, y = datasets.circles(noise=0, seed=0)
    assert_allclose(np.hypot(*X.T), np.where(y == 0, 1, 0.5))

    X, y = datasets.moons(noise=0, seed=0)
    around_centres = X - np.outer(y, [1, 0.5])
    assert_allclose(np.hypot(*around_centres.T), 1)
    assert_array_equal(around_centres[:, 1] < 0, y)

    X, y = datasets.spirals(noise=0, seed=0)
    radius = np.hypot(*X.T)
    angle = 3 * np.pi * (radius - 0.1) / 0.9 + np.pi * y
    assert_allclose(X.T, radius * [np.cos(angle), np.sin(angle)], atol=1e-12)


@pytest.mark.parametrize("make", [datasets.xor, datasets.moons, datasets.circles])
def test_the_defaults_of_fit_solve_it_for_19_seeds_in_20(make):
    def accuracy(seed):
        X, y = make(seed=seed)
        model = nn.MLP([2, 8, 1], seed=seed)
        tg.fit(model, X, y, seed=seed)
        return tg.accuracy(model.predict(X), y)

    assert sum(accuracy(seed) >= 0.99 for seed in range(20)) >= 19


@each_set
@pytest.mark.parametrize("bad", [{"n": 0}, {"n": 2.5}, {"noise": -1}, {"noise": np.nan}])
def test_bad_arguments_are_named(make, bad):
    with pytest.raises(ValueError, match=f"^{next(iter(bad))} "):
        make(**bad)
