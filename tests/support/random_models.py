"""Random models, data and options for `fit`, written as users write them."""

import ctypes
import mmap
import os

import numpy as np
from numpy.testing import assert_allclose

import tinygrad_nn as tg
from tinygrad_nn import Value, nn, optim

SMALL, LARGE = [1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 31, 33], [64, 100, 128, 129, 131, 200, 257]

softsign = tg.primitive(lambda x: x / (1 + abs(x)), lambda g, out, x: g / (1 + abs(x)) ** 2)


def guarded(array, at_end=True):
    """A copy that ends, or starts, at a page that may not be read, so a stray read is a crash."""
    if os.name != "posix":
        return array
    page = mmap.PAGESIZE
    size = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    for offset in (0, page + size):
        address = ctypes.c_void_p(memory.ctypes.data + offset)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    copy = np.ndarray(array.shape, array.dtype, memory, page + (size - array.nbytes) * at_end)
    copy[...] = array
    copy.flags.writeable = False
    return copy


FORMS = [
    guarded,
    guarded,
    guarded,
    lambda a: guarded(a.T).T,
    lambda a: np.flip(guarded(np.flip(a), at_end=False)),
    lambda a: guarded(a.repeat(2, -1))[..., 1::2],
    lambda a: guarded(a.repeat(2, 0))[1::2],
]


class Block(nn.Module):
    """Rows of `n` numbers in, and rows of `self.width` out."""

    def __init__(self, kind, n, m, pick, dtype):
        self.kind, self.width = kind, m
        self.parts = getattr(self, f"make_{kind}")(n, m, pick, {"dtype": dtype})

    def forward(self, x):
        return getattr(self, self.kind)(x, *self.parts)

    def make_layer(self, n, m, pick, typed):
        activation = pick(tg.tanh, tg.sigmoid, tg.gelu, tg.softplus, tg.sin, softsign)
        return nn.Linear(n, m, pick(True, False), **typed), activation

    def layer(self, x, linear, activation):
        return activation(linear(x))

    def make_tied(self, n, m, pick, typed):
        self.width = n
        return nn.Linear(n, m, **typed), pick(0, 1)

    def tied(self, x, linear, residual):
        out = linear(x).tanh() @ linear.weight.T
        return out + x if residual else out

    def make_square(self, n, m, pick, typed):
        return nn.Linear(n, m, **typed), nn.Linear(m, m, **typed)

    def square(self, x, first, second):
        w = second.weight
        return second(first(x).tanh() @ (w + w.T) / 2).tanh() + w[0] - w[::-1, -1]

    def make_normed(self, n, m, pick, typed):
        norm = pick(nn.BatchNorm, nn.LayerNorm)(m, 0.1, **typed)
        return nn.Sequential(nn.Linear(n, m, False, **typed), norm, nn.Dropout(pick(0, 0.3))), 0

    def normed(self, x, layers, _):
        return layers(x if len(x) > 1 else tg.concatenate([x, x * 0.5]))[: len(x)]

    def make_attention(self, n, m, pick, typed):
        length, size = pick(2, 3, 5), pick(1, 4, 9)
        self.width = length * size
        return nn.Linear(n, 3 * self.width, **typed), length

    def attention(self, x, linear, length):
        q, k, v = tg.split(linear(x).reshape(len(x), length, -1), 3, -1)
        scores = tg.where(np.tri(length, dtype=bool), q @ k.swapaxes(1, 2), -np.inf)
        return (scores.softmax(-1) @ v).reshape(len(x), -1)

    def make_recurrent(self, n, m, pick, typed):
        return nn.Linear(n, m, **typed), nn.Linear(m, m, **typed), pick(2, 5)

    def recurrent(self, x, entry, cell, length):
        h = entry(x)
        for t in range(length):
            h = (cell(h) + x[:, t % x.shape[1], None]).tanh()
        return h

    def make_images(self, n, m, pick, typed):
        groups, shape = pick(1, 2), (2, pick(5, 6), pick(5, 9))
        conv = nn.Conv2d(2, 4, pick(1, 2, 3), pick(1, 2), pick(0, 1), 1, groups, **typed)
        layers = nn.Sequential(conv, tg.tanh, nn.AvgPool2d(2, pick(1, 2), pick(0, 1)), nn.Flatten())
        self.width = layers(np.zeros((1, *shape))).shape[1]
        return nn.Linear(n, int(np.prod(shape)), **typed), layers, shape

    def images(self, x, linear, layers, shape):
        return layers(linear(x).reshape(-1, *shape))

    def make_slope(self, n, m, pick, typed):
        self.width = n
        return (nn.Linear(n, m, **typed),)

    def slope(self, x, linear):
        first = tg.grad(lambda z: linear(z).tanh().mean(1).sum())
        return x + tg.grad(lambda z: first(z).sum())(x)

    def make_running(self, n, m, pick, typed):
        self.width = n
        return Value(np.zeros(n), requires_grad=False, **typed), Value(np.ones(n), **typed)

    def running(self, x, mean, gain):
        out = (x - mean) * gain
        if self.training:
            mean.assign(0.5 * mean[::-1] + 0.1 * x.mean(0))
        return out + mean


KINDS = [name[5:] for name in vars(Block) if name.startswith("make_")] + ["layer"] * 2


class Network(nn.Module):
    def __init__(self, n, outputs, pick, sizes, dtype):
        self.table = nn.Embedding(11, n, dtype=dtype)
        self.blocks = []
        for _ in range(pick(1, 2, 3)):
            kind, own_type = pick(*KINDS), pick(*[dtype] * 7, np.float64)
            self.blocks.append(Block(kind, n, pick(*sizes), pick, own_type))
            n = self.blocks[-1].width
        self.head = nn.Linear(n, outputs, dtype=dtype)

    def forward(self, x, words=None):
        if words is not None:
            x = x + self.table(words).mean(1)
        for block in self.blocks:
            x = block(x)
        return self.head(x)


OPTIMIZERS = [
    lambda p: optim.SGD(p, 0.01),
    lambda p: optim.SGD(p, 0.01),
    lambda p: optim.SGD(p, 0.01, 0.9, True, 0.01),
    lambda p: optim.Adam(p, eps=0.01, weight_decay=0.1),
    lambda p: optim.AdamW(p, eps=0.01),
    lambda p: optim.RMSprop(p, 0.001, eps=0.1, momentum=0.5, centered=True),
]


def train(seed, backend):
    """All the numbers that a random job leaves behind, and the coarsest float type in it."""
    rng = np.random.default_rng(seed)
    tg.seed(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    sizes, dtype = pick(SMALL, SMALL, SMALL + LARGE, LARGE), pick(np.float64, np.float32)
    n, outputs, batch = pick(*sizes), pick(*SMALL[1:]), pick(1, *sizes)
    rows = batch * pick(1, 2, 3) + pick(0, 1, batch // 2)
    model = Network(n, outputs, pick, sizes, dtype)
    loss = pick(nn.squared_error, nn.mse, nn.cross_entropy, nn.binary_cross_entropy)

    def data(rows):
        x = rng.normal(size=(rows, n)).astype(pick(*[dtype] * 5, np.float32, np.int8, bool))
        y = rng.random((rows, outputs)).astype(dtype)
        if loss is nn.cross_entropy:
            y = y.argmax(1).astype(pick(np.int64, np.uint8))
        words = rng.integers(11, size=(rows, 3)).astype(pick(np.int64, np.int32))
        return tuple(pick(*FORMS)(a) for a in (x, words)[: 1 + seed % 2]), pick(*FORMS)(y)

    optimizer = pick(*OPTIMIZERS)(model.parameters())
    pick(model.table.weight, *model.parameters()[:-1]).requires_grad = False
    history = tg.fit(
        model,
        *data(rows),
        loss=loss,
        optimizer=optimizer,
        epochs=3,
        batch_size=pick(batch, batch, batch, None),
        shuffle=pick(True, False),
        sample_weight=pick(None, None, rng.random(rows)),
        regularizer=pick(None, None, nn.l2(0.01), nn.l1(1e-7), nn.l2_tradeoff(0.9)),
        validation=pick(None, None, data(pick(*sizes))),
        callback=pick(None, None, lambda epoch, _: model.head.bias.data.fill(epoch)),
        seed=seed,
        backend=backend,
    )
    assert history.backend == backend
    scores = {"loss": [*history.loss, *history.val_loss, history.final_loss]}
    return model.state_dict() | scores, dtype


def assert_backends_agree(seed):
    (eager, dtype), (native, _) = train(seed, "eager"), train(seed, "native")
    tolerance = 2e-4 if dtype is np.float32 else 1e-10
    for name, expected in eager.items():
        assert_allclose(native[name], expected, tolerance, tolerance, err_msg=name)
