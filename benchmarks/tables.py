"""What is measured, against what, and the targets."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from .net import Net
from .networks import Network, networks
from .worker import Job

PEERS = {
    "JAX": "with_jax.fit",
    "PyTorch": "with_torch.fit",
    "NumPy": "with_numpy.fit",
    "scikit-learn": "with_sklearn.fit",
    "autograd": "with_autograd.fit",
    "micrograd": "with_micrograd.fit",
    "torch.compile": "with_torch.compiled",
}
_SLOW_PEERS = {"scikit-learn", "autograd", "micrograd", "torch.compile"}


@dataclass(frozen=True)
class Row:
    """`goal` is to be `target` times "faster" than the best of `against`, to take "at most"
    `target` times as much as it, or to stay "under" `target` seconds or bytes."""

    name: str
    ours: Job
    against: dict[str, Job]
    target: float | None
    goal: Literal["faster", "at most", "under"] = "faster"
    metric: Literal["step", "call", "process", "memory"] = "step"
    tolerance: float | None = None  # on the losses, relative; None where they are meant to differ
    optional: set[str] = field(default_factory=set)  # peers that run only when asked for
    about: str = ""  # where the net does not say it


def _race(name: str, ours: Job, peers: dict[str, str], target: float | None, **more: Any) -> Row:
    """A row on which the peers do the very same job."""
    against = {peer: replace(ours, contender=contender) for peer, contender in peers.items()}
    more.setdefault("tolerance", 1e-8 if ours.net.dtype == "float64" else 1e-4)
    return Row(name, ours, against, target, **more)


def _classifier(sizes: tuple[int, ...], rows: int, batch: int = 32, **more: Any) -> Net:
    return Net(sizes, rows, batch, "float32", "relu", "cross_entropy", "adam", 0.001, **more)


TRAINING = {
    "xor": (Net((2, 4, 1), 4, None, "float64", lr=0.5), 4),
    "melon": (Net((19, 8, 1), 17, 1, "float64"), 4),
    "digits-1": (Net((64, 32, 10), 1792, 1, "float64"), 2),
    "digits-32": (Net((64, 32, 10), 1792, 32), 3),
    "adam-32": (_classifier((30, 64, 64, 3), 1792), 3),
    "image-1": (Net((784, 100, 10), 1280, 1), 2),
    "image-10": (Net((784, 30, 10), 1280, 10), 3),
    "image-64": (Net((784, 128, 10), 1280, 64), 1.4),
    "wide": (Net((784, 1024, 1024, 10), 1024, 256, lr=0.01, check_steps=4), 1.15),
}
NETS = {name: net for name, (net, _) in TRAINING.items()}


def training() -> Iterator[Row]:
    for name, (net, target) in TRAINING.items():
        yield _race(name, Job("ours.fit", net), PEERS, target, optional=_SLOW_PEERS)


def _network_race(name: str, net: Network, target: float) -> Row:
    peers = {"JAX": "jax_networks.fit", "PyTorch": "torch_networks.fit"}
    return _race(name, Job("ours_networks.native", net, marginal=True), peers, target)


def architectures(scale: float) -> Iterator[Row]:
    for name, net in networks(scale).items():
        yield _network_race(name, net, 1.4)


def other() -> Iterator[Row]:
    torch = {"PyTorch": PEERS["PyTorch"]}
    for name, target in {"melon": 2, "digits-32": 2, "image-64": 1.3, "wide": 1.3}.items():
        yield _race(f"loop-{name}", Job("ours.loop", NETS[name]), torch, target)
    net = Net((2, 16, 16, 1), 30, None, "float64", "relu", "mse", lr=0.02, check_steps=2)
    yield _race("scalars", Job("ours.scalar_loop", net), {"micrograd": PEERS["micrograd"]}, 2)

    four_layers = _classifier((30, 100, 64, 37, 10), 100)  # ragged, with a short last batch
    for name, net in {"melon": NETS["melon"], "four-layers": four_layers}.items():
        yield Row(f"compile-{name}", Job("ours.native", net, 1, True), {}, 0.3, "under", "call")
    job, optional = Job("ours.auto", NETS["melon"], 5000, True), _SLOW_PEERS | {"PyTorch"}
    about = "melon for 5,000 epochs, start to finish"
    yield _race("new-process", job, PEERS, 2, metric="process", optional=optional, about=about)
    job, numpy = Job("imports.ours", NETS["xor"], 1), {"import numpy": "imports.numpy"}
    yield _race(
        "import", job, numpy, 1.6, goal="at most", metric="call", about="import tinygrad_nn"
    )

    for name in ("digits-1", "digits-32"):
        job, plain = Job("ours.fit_with_extras", NETS[name]), {"plain": "ours.fit_plus_arithmetic"}
        about = "shuffling, validation, patience and a schedule"
        yield _race(f"extras-{name}", job, plain, 1.5, goal="at most", tolerance=None, about=about)

    net = _classifier((1, 8, 16, 10), 256, kind="conv", length=28, check_steps=16)
    yield _race("conv", Job("ours.fit", net), torch, 2)
    net = replace(_classifier((8, 32, 4), 512, kind="elman", length=20), activation="tanh")
    yield _race("elman", Job("ours.fit", net), torch, 2)
    net = _classifier((64, 64, 64, 10), 1792, kind="norm", dropout=0.1)
    yield _race("dropout-norm", Job("ours.fit", net), torch, 2, tolerance=0.05)  # other masks

    net, peer = Net((30, 1), 20_000, 1, "float64"), {"scikit-learn": "with_sklearn.perceptron"}
    yield _race(
        "perceptron", Job("ours.perceptron", net), peer, 1.5, about="20,000 × 30, no pocket"
    )
    job, about = Job("ours.pocket_perceptron", net), "the same, with the pocket's extra work"
    yield _race("perceptron-pocket", job, peer, None, tolerance=None, about=about)
    job = Job("ours.estimator", Net((64, 100, 10), 1797), 100)
    peer, about = {"scikit-learn": "with_sklearn.estimator"}, "MLPClassifier, digits, 100 epochs"
    yield _race("estimator", job, peer, 5, metric="call", tolerance=0.01, about=about)

    for rows in (1, 60_000):
        job = Job("ours.predict", replace(NETS["image-64"], rows=rows, batch=None, check_steps=1))
        yield _race(f"predict-{rows}", job, {"PyTorch": "with_torch.predict"}, 1)

    job = Job("ours.compare", Net((784, 128, 10), 32, None, "float64"), 1, True)
    yield Row("compare", job, {}, 5, "under", "call", about="101,770 parameters")
    net = Net((4, 8, 1), 1, None, "float64", "tanh", "mse", kind="elman", length=1667)
    for name in ("draw", "derive"):
        job = Job(f"ours.{name}", net, 1, True)
        yield Row(name, job, {}, 5, "under", "call", about="a graph of 10,000 nodes")

    short = Job("ours.auto", replace(NETS["image-64"], rows=60_000), 2, True)
    long, about = replace(short, epochs=10), "peak beyond the data, 60,000 × 784, 10 epochs"
    yield Row("memory", long, {}, 200e6, "under", "memory", about=about)
    yield Row("memory-flat", long, {"2 epochs": short}, 1.05, "at most", "memory", about=about)


def random_nets(seed: int, count: int) -> Iterator[Row]:
    rng = random.Random(seed)

    def between(low: int, high: int) -> int:
        return round(math.exp(rng.uniform(math.log(low), math.log(high))))

    rates = {"sgd": 0.005, "momentum": 0.001, "rmsprop": 0.0003, "adam": 0.001}
    for i in range(count):
        loss = rng.choice(["squared_error", "mse", "binary_cross_entropy", "cross_entropy"])
        hidden = [between(3, 128) for _ in range(rng.randint(1, 4))]
        sizes = (between(2, 128), *hidden, between(2 if loss == "cross_entropy" else 1, 12))
        batch = rng.choice([1, between(2, 16), between(16, 128), 32, None])
        net = Net(
            sizes,
            rows=between(8, 500) if batch is None else rng.randint(2 * batch, 2 * batch + 500),
            batch=batch,
            dtype=rng.choice(["float32", "float64"]),
            activation=rng.choice(["sigmoid", "tanh", "relu", "softplus"]),
            loss=loss,
            optimizer=(optimizer := rng.choice(list(rates))),
            lr=rates[optimizer],
            seed=rng.getrandbits(31),
        )
        yield _race(f"random-{seed}-{i}", Job("ours.fit", net), PEERS, 2, optional=_SLOW_PEERS)


def growth() -> Iterator[Row]:
    def tenfold(name: str, small: Job, large: Job) -> Iterator[Row]:
        # Ten times the work, and a fifth more for noise and for leaving the cache.
        yield Row(f"{name}-time", large, {"a tenth": small}, 12, "at most", "call")
        yield Row(f"{name}-memory", large, {"a tenth": small}, 12, "at most", "memory")

    net = Net((64, 64, 10), 32_000, 32)
    job = Job("ours.native", net, 10)
    yield from tenfold("rows", job, replace(job, net=replace(net, rows=320_000)))
    yield from tenfold("epochs", job, replace(job, epochs=100))
    yield from tenfold("width", job, replace(job, net=replace(net, sizes=(64, 640, 10))))

    recurrence = Net((4, 16, 1), 32, 8, "float64", "tanh", "mse", lr=0.01, kind="elman", length=500)
    for backend in ("auto", "eager"):
        job = Job(f"ours.{backend}", recurrence, 5, True)
        small = replace(job, net=replace(recurrence, length=50))
        yield from tenfold(f"length-{backend}", small, job)

    scalars = Net((2, 16, 16, 1), 8, 1, "float64", "relu", "mse", lr=0.01, kind="scalars")
    for name, net in {"recurrence": recurrence, "scalars": scalars}.items():
        for steps in (8, 80, 400) if net is recurrence else (8, 200, 2000):
            job = Job("ours.auto", net, steps // len(net.batches), True)
            yield _race(
                f"auto-{name}-{steps}-steps",
                job,
                {"eager": "ours.eager"},
                1.2,
                goal="at most",
                metric="call",
            )
