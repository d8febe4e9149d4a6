"""Random expression graphs over all operations.

    @given(graphs())
    def test(graph):
        loss = graph(*map(Value, graph.inputs))

A graph is a scalar function of its inputs. It stays clear of
kinks, keeps its numbers small, and never reads a Value's numbers, so it can be traced.
"""

import contextlib
from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

import tinygrad_nn as tg
from tinygrad_nn import Value

_CLEARANCE = 1e-3  # the least distance from a kink, far above the step of a finite difference
_LARGEST = 20


class Unsuitable(Exception):
    """Finite differences would not hold here."""


class Draw:
    """The choices of one step. They depend on shapes alone, so each replay makes the same ones."""

    def __init__(self, seed, pool, checking):
        self.rng, self.pool, self.checking = np.random.default_rng(seed), pool, checking

    def choice(self, *options):
        return options[self.rng.integers(len(options))]

    def array(self, *shape):
        return self.rng.uniform(-1, 1, shape)

    def axis(self, x):
        return int(self.rng.integers(-x.ndim, x.ndim))

    def axes(self, x):
        some = tuple(i - x.ndim * self.choice(0, 1) for i in range(x.ndim) if self.choice(0, 1))
        return self.choice(None, self.axis(x), some or None)

    def other(self, *shape):
        """An earlier Value, its elements repeated or cut to `shape`."""
        value = self.choice(*self.pool)
        if value.shape == shape:
            return value
        return value.ravel()[np.resize(np.arange(value.size), shape)]

    def partner(self, x):
        """An earlier Value, an array or a number that broadcasts against `x`."""
        shape = [self.choice(n, n, 1) for n in x.shape][self.choice(0, 0, 1) :]
        value = self.other(*shape)
        return self.choice(value, value, value, self.array(*shape), float(self.array()))

    def clear(self, x):
        """`x`, which must not be near 0."""
        if self.checking and (np.abs(x.data) < _CLEARANCE).any():
            raise Unsuitable
        return x

    def untied(self, x):
        """`x`, no two elements of which may be close."""
        if self.checking and (np.diff(np.sort(x.data, None)) < _CLEARANCE).any():
            raise Unsuitable
        return x


def _pick(function):
    def step(x, d):
        y = d.partner(x)
        d.clear(x - y)
        return function(x, y)

    return step


def _reduction(function, kinked=False):
    return lambda x, d: function(d.untied(x) if kinked else x, d.axes(x), keepdims=d.choice(0, 1))


def _std(x, d):
    axes = d.axes(x)
    d.clear(x.var(axes))
    return x.std(axes)


def _images(x, d):
    shape = d.choice(1, 2), d.choice(1, 2), d.choice(3, 4), d.choice(3, 4)
    return x.ravel()[np.resize(np.arange(x.size), shape)] + d.array(*shape)


def _conv2d(x, d):
    images, outputs = _images(x, d), d.choice(1, 2)
    kernels = d.other(outputs, images.shape[1], d.choice(1, 2, 3), d.choice(2, 3))
    return tg.conv2d(images, kernels, d.other(outputs), d.choice(1, 2), d.choice(0, 1))


def _max_pool2d(x, d):
    images = _images(x, d)
    images = images / 100 + d.rng.permutation(images.size).reshape(images.shape) / images.size
    return tg.max_pool2d(d.untied(images), d.choice(2, 3), d.choice(1, 2), d.choice(0, 1))


def _solve(x, d):
    n = x.shape[-1]
    return np.linalg.solve(np.tanh(d.other(n, n)) + (n + 1) * np.eye(n), x.reshape(-1, n).T)


def _slice(x, d):
    choices = slice(None), slice(None, None, -1), slice(None, None, 2), -1, slice(1)
    return x[tuple(d.choice(*choices) for _ in x.shape)]


def _gather(x, d):
    axis = d.axis(x)
    return np.take(x, d.rng.integers(-x.shape[axis], x.shape[axis], d.choice(3, (2, 2))), axis)


def _mask(x, d):
    return x[d.rng.permutation(x.size).reshape(x.shape) % 2 == 0]


def _clip(x, d):
    d.clear(abs(x) - 0.5)
    return np.clip(x, -0.5, 0.5)


_SMOOTH = "exp expm1 square sin cos arctan sinh cosh tanh sigmoid softplus gelu"
STEPS = {
    **{name: lambda x, d, name=name: getattr(tg, name)(x) for name in _SMOOTH.split()},
    **{f.__name__: lambda x, d, f=f: f(x * x + 0.5) for f in (tg.log, tg.log1p, tg.sqrt)},
    **{f.__name__: lambda x, d, f=f: f(d.clear(x)) for f in (tg.abs, tg.relu, tg.leaky_relu)},
    **{f.__name__: lambda x, d, f=f: f(d.clear(x)) + x for f in (tg.sign, tg.step)},
    "tan": lambda x, d: np.tan(np.tanh(x)),
    "negative": lambda x, d: -x,
    "add": lambda x, d: x + d.partner(x),
    "subtract": lambda x, d: d.partner(x) - x,
    "multiply": lambda x, d: x * d.partner(x),
    "divide": lambda x, d: d.partner(x) / (1 + x * x),
    "power": lambda x, d: (x * x + 0.5) ** np.tanh(d.partner(x) + x * 0),
    "whole power": lambda x, d: x ** d.choice(0, 1, 2, 3),
    "maximum": _pick(np.maximum),
    "minimum": _pick(np.minimum),
    "where": _pick(lambda x, y: np.where(x > y, x * y, x + y)),
    "logic": _pick(lambda x, y: x * ((x <= y) | ~(x != y) ^ ((x >= y) & (x < y) & (x == y)))),
    "clip": _clip,
    **{f.__name__: _reduction(f) for f in (tg.sum, tg.mean, tg.prod, tg.var, tg.logsumexp)},
    **{f.__name__: _reduction(f, kinked=True) for f in (tg.max, tg.min)},
    "std": _std,
    "norm": lambda x, d: np.linalg.norm(d.clear(x), d.choice(None, 1, 3), d.axis(x)),
    "cumsum": lambda x, d: np.cumsum(x, d.axis(x)),
    "softmax": lambda x, d: x.softmax(d.axis(x)),
    "log_softmax": lambda x, d: x.log_softmax(d.axis(x)),
    "argmax": lambda x, d: x.ravel()[d.choice(np.argmax, np.argmin)(d.untied(x))] * x,
    "reshape": lambda x, d: x.reshape(d.choice(-1, x.shape[::-1], (x.shape[-1], -1))),
    "transpose": lambda x, d: x.transpose(d.rng.permutation(x.ndim)),
    "swapaxes": lambda x, d: x.swapaxes(d.axis(x), d.axis(x)),
    "squeeze": lambda x, d: x.squeeze(),
    "expand_dims": lambda x, d: x.expand_dims(d.axis(x)),
    "broadcast_to": lambda x, d: x.broadcast_to((2, *(max(n, 2) for n in x.shape))),
    "concatenate": lambda x, d: np.concatenate([x, d.other(*x.shape)], d.axis(x)),
    "stack": lambda x, d: np.stack([d.other(*x.shape), x], d.axis(x)),
    "split": lambda x, d: d.choice(*np.split(x, x.shape[-1], -1)),
    "flip": lambda x, d: np.flip(x, d.axes(x)),
    "pad": lambda x, d: np.pad(x, d.choice((0, 1), (1, 0)), d.choice("constant", "edge", "wrap")),
    "slice": _slice,
    "gather": _gather,
    "mask": _mask,
    "matmul": lambda x, d: x @ d.other(x.shape[-1], *d.choice((), (1,), (3,))),
    "batched matmul": lambda x, d: x[..., None] @ d.other(*x.shape[:-1], 1, 2),
    "dot": lambda x, d: np.dot(d.other(2, x.shape[-min(2, x.ndim)]), x),
    "outer": lambda x, d: np.outer(x, d.other(2)),
    "einsum": lambda x, d: np.einsum("...i,ij,j->j...", x, d.other(x.shape[-1], 2), d.other(2)),
    "solve": _solve,
    "conv2d": _conv2d,
    "max_pool2d": _max_pool2d,
    "avg_pool2d": lambda x, d: tg.avg_pool2d(_images(x, d), 2, d.choice(1, 2), d.choice(0, 1)),
}


@dataclass(frozen=True)
class Graph:
    shapes: tuple[tuple[int, ...], ...]
    steps: tuple[tuple[str, int], ...]  # (a name in STEPS, the seed of its choices)
    seed: int

    @property
    def inputs(self):
        rng = np.random.default_rng(self.seed)
        return [rng.uniform(-1.5, 1.5, shape) for shape in self.shapes]

    def __call__(self, *values, checking=False):
        pool = list(values)
        for name, seed in self.steps:
            draw = Draw(seed, pool, checking)
            x = draw.choice(pool[-1], draw.choice(*pool))
            x = x if 0 < x.ndim < 5 else x.ravel()
            out = STEPS[name](x if x.size <= 64 else x.ravel()[:64], draw)
            if checking and (np.abs(out.data) > _LARGEST).any():
                raise Unsuitable
            pool.append(out)
        rng = np.random.default_rng(self.seed + 1)
        return sum((np.sin(x) * rng.uniform(-1, 1, x.shape)).sum() for x in pool[len(values) :])


def build(shapes, steps, seed):
    """The graph of those `steps` that stay clear of kinks and of large numbers."""
    graph = Graph(tuple(shapes), (("tanh", seed),), seed)
    for step in steps:
        longer = Graph(graph.shapes, (*graph.steps, step), seed)
        with contextlib.suppress(Unsuitable):
            longer(*map(Value, graph.inputs), checking=True)
            graph = longer
    return graph


def graphs(names=tuple(STEPS), max_steps=10):
    """A Hypothesis strategy for graphs of the named steps."""
    seeds = st.integers(0, 2**16)
    shapes = st.lists(st.lists(st.integers(1, 4), max_size=3).map(tuple), min_size=1, max_size=3)
    steps = st.lists(st.tuples(st.sampled_from(names), seeds), min_size=3, max_size=max_steps)
    return st.builds(build, shapes, steps, seeds)
