"""Runs any function of Values as a compiled step, for comparison with running it eagerly."""

import numpy as np

import tinygrad_nn as tg
from tinygrad_nn import Value
from tinygrad_nn.train.runner import Runner
from tinygrad_nn.train.task import Holdings, Task


def compiled(function, arrays, exact=False, steps=2):
    """The list of Values that `function` returns, as arrays that machine code computed."""
    leaves = [Value(array, requires_grad=array.dtype.kind == "f") for array in arrays]
    outputs = [Value(np.zeros_like(v.data), requires_grad=False) for v in function(*leaves)]
    zero = Value(0.0, requires_grad=False)

    def step():
        for output, result in zip(outputs, function(*leaves), strict=True):
            output.assign(result)
        return zero

    runner = Runner("native", lambda: Holdings(outputs, [], []), steps=steps, exact=exact)
    runner.run(
        Task(step, [], np.arange(1), 1, np.dtype(float)), np.zeros((steps, 1), int), np.zeros(steps)
    )
    assert runner.backend == "native"
    return [output.data for output in outputs]


def with_gradients(function):
    """A function that gives the result, and the gradients of a fixed mixture of its elements."""

    def mixture(*values):
        out = function(*values)
        return (out * np.cos(np.arange(out.size)).reshape(out.shape)).sum()

    def both(*values):
        return [function(*values), *tg.grad(mixture, range(len(values)))(*values)]

    return both


def assert_native_equals_eager(function, arrays):
    both = with_gradients(function)
    tolerance = 2e-4 if any(array.dtype == np.float32 for array in arrays) else 1e-11
    for native, eager in zip(compiled(both, arrays), both(*map(Value, arrays)), strict=True):
        expected = np.asarray(eager.data, float)
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        np.testing.assert_allclose(
            np.asarray(native, float), expected, tolerance, tolerance * scale
        )
