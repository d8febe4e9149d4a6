"""The special functions, linear algebra, `.at` and the draws, where the sample table stops."""

import math

import numpy as np
import pytest
from compiled import compiled
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import tinygrad_nn as tg
from tinygrad_nn import Value
from tinygrad_nn.engine.random import generator

RNG = np.random.default_rng(0)
SIZES = [0, 1e-300, 1e-20, 1e-7, 0.3, 0.5, 1 - 1e-9, 1, 1 + 1e-9, 2, 7.5, 170.3, 1e9, 1e200, np.inf]
EDGES = np.array([*SIZES, *np.negative(SIZES), np.nan])


@pytest.mark.parametrize(
    "name", ["arcsin", "arccos", "arcsinh", "arccosh", "arctanh", "cbrt", "erf", "arctan2", "hypot"]
)
@np.errstate(all="ignore")
def test_functions_hold_over_their_whole_range_on_both_backends(name):
    inputs = np.meshgrid(EDGES, EDGES) if name in ("arctan2", "hypot") else [EDGES]
    expected = (getattr(np, name, None) or getattr(special, name))(*inputs)
    function = getattr(tg, name)
    for found in function(*inputs).data, *compiled(lambda *xs: [function(*xs)], inputs):
        assert_allclose(found, expected, rtol=2e-14)


@pytest.mark.parametrize("numbers", [EDGES, [0, 1, -1, 7, -7, 3, -3, 2**62 + 1, -(2**63)]])
@np.errstate(all="ignore")
def test_quotients_and_remainders_are_numpys_in_machine_code(numbers):
    a, b = np.meshgrid(numbers, numbers)
    for found, expected in zip(compiled(divmod, [a, b]), divmod(a, b), strict=True):
        assert_allclose(found, expected, rtol=1e-15, strict=True)
        assert a.dtype.kind == "f" or (found == expected).all()


@np.errstate(all="ignore")
def test_gammaln_and_its_derivatives():
    x = np.concatenate([np.geomspace(1e-8, 1e8, 200), RNG.uniform(-30, 12, 200)])
    function = tg.gammaln
    assert_allclose(function(x).data, special.gammaln(x), 1e-14, 2e-14)
    for order in range(4):
        function = tg.grad(lambda x, f=function: f(x).sum())
        assert_allclose(function(x), special.polygamma(order, x), 1e-11, 1e-11)
    poles = np.array([0, -1, -7, 1, 2, np.inf, np.nan, 1e300])
    assert_allclose(tg.gammaln(poles).data, special.gammaln(poles), 1e-15)


def test_derivatives_at_awkward_points():
    assert tg.grad(tg.grad(tg.sinc))(0.0) == pytest.approx(-(math.pi**2) / 3)
    assert tg.grad(tg.elu)(0.0) == tg.grad(tg.elu)(1e3) == 1
    assert tg.grad(tg.hypot, (0, 1))(0.0, 0.0) == (0, 0)
    assert tg.grad(tg.arcsinh)(1e200) == pytest.approx(1e-200, rel=1e-12, abs=0)


def test_a_singular_matrix_has_a_gradient_of_its_determinant():
    assert_allclose(tg.grad(tg.det)(np.array([[1.0, 2], [2, 4]])), [[4, -2], [-2, 1]])
    assert_allclose(tg.grad(tg.det)(np.zeros((3, 3))), 0)


def test_equal_eigenvalues_matter_only_to_their_vectors():
    eye = np.eye(3)
    assert_allclose(tg.grad(lambda a: (tg.eigh(a).eigenvalues ** 2).sum())(eye), 2 * eye)
    assert_allclose(tg.grad(lambda a: np.linalg.norm(a, "nuc"))(eye), eye)
    with np.errstate(all="ignore"):
        assert not np.isfinite(tg.grad(lambda a: tg.eigh(a).eigenvectors.sum())(eye)).all()


def test_a_null_space_has_its_gradient():
    def projected(a):
        null = np.linalg.svd(a).Vh[2:]
        return (null.T @ null * np.arange(25).reshape(5, 5)).sum()

    def by_pinv(a):
        return ((np.eye(5) - np.linalg.pinv(a) @ a) * np.arange(25).reshape(5, 5)).sum()

    a = RNG.normal(size=(2, 5))
    assert_allclose(tg.grad(projected)(a), tg.grad(by_pinv)(a))


@pytest.mark.parametrize("name", ["inv", "det", "slogdet", "cholesky", "eigh"])
def test_a_matrix_must_be_square(name):
    with pytest.raises(np.linalg.LinAlgError, match=rf"{name} takes square.*\(2, 3\)"):
        getattr(np.linalg, name)(Value(np.ones((2, 3))))


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_at_is_numpys_assignment(data):
    x = RNG.normal(size=data.draw(arrays.array_shapes(max_dims=3, max_side=4)))
    key = data.draw(arrays.basic_indices(x.shape) | arrays.integer_array_indices(x.shape))
    new = RNG.normal(size=x[key].shape)
    added, placed = x.copy(), x.copy()
    np.add.at(added, key, new)
    placed[key] = new
    assert_allclose(Value(x).at[key].add(new).data, added, atol=1e-14)
    assert_array_equal(Value(x).at[key].set(new).data, placed)


def test_at_on_other_types_and_bad_input():
    counts = Value([0, 0, 0], requires_grad=False).at[[0, 2, 0]].add(1)
    assert_array_equal(counts.data, [2, 0, 1], strict=True)
    mask = Value([False] * 3, requires_grad=False).at[[1, 1]].set(True)
    assert_array_equal(mask.data, [False, True, False], strict=True)
    assert Value([np.nan, 1], dtype=np.float32).at[0].set(-np.inf).tolist() == [-np.inf, 1]
    with pytest.raises(IndexError):
        Value([1.0]).at[[1]].add(1)
    with pytest.raises(ValueError, match="broadcast"):
        Value([1.0, 2, 3]).at[:2].set([1, 2, 3])


def fits(draws, chances):
    counts = np.bincount(np.ravel(draws), minlength=len(chances))
    return stats.chisquare(counts, counts.sum() * np.divide(chances, sum(chances))).pvalue > 0.01


def test_the_draws_have_their_distributions():
    tg.seed(0)
    assert fits(tg.randint(-2, 5, (100, 70)).data + 2, [1] * 7)
    assert tg.randint(3, (2, 4)).shape == (2, 4) and tg.randint(3).shape == ()
    assert fits(tg.categorical(np.log([1, 2, 5]) + 1e6, size=5000).data, [1, 2, 5])
    assert tg.categorical([[0, -np.inf], [-np.inf, 0]], axis=0).tolist() == [0, 1]
    orders = [tuple(tg.permutation(3).tolist()) for _ in range(600)]
    assert fits([sorted(set(orders)).index(order) for order in orders], [1] * 6)
    for n in (0, 1, 1024, 5000):
        assert_array_equal(np.sort(tg.permutation(n).data), np.arange(n), strict=True)
    rows = tg.permutation(np.arange(8).reshape(4, 2), seed=1).data
    assert sorted(rows.tolist()) == [[0, 1], [2, 3], [4, 5], [6, 7]]


def test_the_draws_compile_with_no_call_to_numpy():
    def draws(logits):
        generator().position.assign(5)
        return [tg.randint(3, 90, 7), tg.permutation(9), tg.categorical(logits)]

    logits = RNG.normal(size=(20, 4))
    for native, eager in zip(compiled(draws, [logits]), draws(logits), strict=True):
        assert_array_equal(native, eager.data, strict=True)


@pytest.mark.parametrize(
    ("draw", "cause"),
    [
        (lambda: tg.randint(3, 3), "high - low"),
        (lambda: tg.randint(2.5), "whole numbers"),
        (lambda: tg.permutation(-1), "from 0 up"),
        (lambda: tg.categorical([0, np.nan]), "finite"),
        (lambda: tg.categorical([-np.inf, -np.inf]), "finite"),
    ],
)
def test_bad_draws_are_named(draw, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        draw()
