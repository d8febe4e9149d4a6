"""Properties, on inputs that Hypothesis draws from a fixed seed."""

import numpy as np
import pytest
from differences import probe, slope
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_allclose, assert_array_equal
from random_graphs import STEPS, build, graphs

import tinygrad_nn as tg
from tinygrad_nn import Value


def seeded(examples):
    return settings(max_examples=examples, derandomize=True, deadline=None, database=None)


def check_derivatives(graph):
    inputs = graph.inputs
    every = tuple(range(len(inputs)))
    first, second = ([probe(x.shape, [i, j]) - 1 for j, x in enumerate(inputs)] for i in (1, 2))

    def dot(gradients, direction):
        return sum((g * d).sum() for g, d in zip(gradients, direction, strict=True))

    def derivative(*points):
        return dot(tg.grad(graph, every)(*points), first)

    values = [Value(x) for x in inputs]
    graph(*values).backward()
    expected = slope(lambda *points: graph(*map(Value, points)), inputs, first, 1e-6)
    assert_allclose(dot([value.grad for value in values], first), expected, 1e-6, 1e-7)
    assert_allclose(tg.jvp(graph, inputs, first)[1], expected, 1e-6, 1e-7)
    curvature = dot(tg.grad(derivative, every)(*inputs), second)
    assert_allclose(curvature, slope(derivative, inputs, second, 1e-6), 1e-5, 1e-6)


@seeded(150)
@given(graphs())
def test_random_graphs_agree_with_finite_differences(graph):
    check_derivatives(graph)


@pytest.mark.parametrize("name", STEPS)
def test_each_step_of_the_generator_makes_a_graph(name):
    graph = build([(2, 3), (3,)], [(name, seed) for seed in range(3)], 0)
    assert name in dict(graph.steps[1:])
    check_derivatives(graph)


@st.composite
def keys(draw, shape):
    """Any mixture of integers, slices, integer arrays, masks, None and Ellipsis."""
    key = []
    for n in shape:
        index = st.integers(-n, n - 1)
        entry = st.one_of(
            index,
            st.slices(n),
            arrays.arrays(np.int64, st.sampled_from([(), (1,), (2,), (2, 1)]), elements=index),
            arrays.arrays(bool, n),
        )
        key.append(draw(entry))
    start = draw(st.integers(0, len(key)))
    if draw(st.booleans()):
        key[start : start + draw(st.integers(0, 2))] = [...]
    for extra in draw(st.lists(st.sampled_from([None, None, True, False]), max_size=2)):
        key.insert(draw(st.integers(0, len(key))), extra)
    return tuple(key)


@seeded(400)
@given(st.data(), arrays.array_shapes(min_dims=0, max_dims=4, max_side=3))
def test_any_index_does_what_numpy_does(data, shape):
    key = data.draw(keys(shape))
    x = Value(probe(shape))
    try:
        positions = np.arange(x.size).reshape(shape)[key]
    except IndexError:
        with pytest.raises(IndexError):
            x[key]
        return
    weights = probe(positions.shape, 1)
    assert_array_equal(x[key].data, np.ravel(x.data)[positions], strict=True)
    (x[key] * weights + sum(x[key] for _ in range(10))).sum().backward()
    expected = np.bincount(positions.ravel(), weights.ravel() + 10, x.size)
    assert_allclose(x.grad, expected.reshape(shape))


@seeded(200)
@given(st.lists(st.text("ijkl", max_size=3), min_size=1, max_size=4), st.text("ijkl", max_size=3))
def test_any_einsum_does_what_numpy_does(terms, wanted):
    sizes = {"i": 2, "j": 3, "k": 1, "l": 2}
    result = "".join(c for c in dict.fromkeys(wanted) if c in "".join(terms))
    spec = f"{','.join(terms)}->{result}"
    values = [Value(probe([sizes[c] for c in term], i)) for i, term in enumerate(terms)]
    out = np.einsum(spec, *values)
    assert_allclose(out.data, np.einsum(spec, *(value.data for value in values)), strict=True)
    weights = probe(out.shape, 9)
    out.backward(weights)
    for i, value in enumerate(values):  # it is linear in each operand
        direction = probe(value.shape, 8)
        operands = [direction if i == j else other.data for j, other in enumerate(values)]
        assert_allclose(
            np.sum(value.grad * direction), np.sum(np.einsum(spec, *operands) * weights)
        )
