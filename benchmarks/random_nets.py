"""Small networks that nobody has tuned for: MLPs, sequence models and image models by turns."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator
from typing import Any

from .net import Net
from .networks import Network

_RATES = {"sgd": 0.005, "momentum": 0.001, "rmsprop": 0.0003, "adam": 0.001}


class _Draws(random.Random):
    def between(self, low: int, high: int) -> int:
        return round(math.exp(self.uniform(math.log(low), math.log(high))))

    def training(self) -> dict[str, Any]:
        optimizer = self.choice(list(_RATES))
        return {"optimizer": optimizer, "lr": _RATES[optimizer], "seed": self.getrandbits(31)}

    def mlp(self) -> Net:
        between = self.between
        loss = self.choice(["squared_error", "mse", "binary_cross_entropy", "cross_entropy"])
        hidden = [between(3, 128) for _ in range(self.randint(1, 4))]
        batch = self.choice([1, between(2, 16), between(16, 128), 32, None])
        return Net(
            (between(2, 128), *hidden, between(2 if loss == "cross_entropy" else 1, 12)),
            rows=between(8, 500) if batch is None else self.randint(2 * batch, 2 * batch + 500),
            batch=batch,
            dtype=self.choice(["float32", "float64"]),
            activation=self.choice(["sigmoid", "tanh", "relu", "softplus"]),
            loss=loss,
            **self.training(),
        )

    def sequence_model(self) -> Network:
        plan = [self.choice(["tokens", "vectors"])]
        for _ in range(self.randint(0, 2)):
            block = self.choice(["attention", f"dense {self.activation()}"])
            plan += [block, self.choice(["layer_norm", ""])]
        plan += [self.choice(["mean", "lstm", "elman"]), self.choice(["batch_norm", "", ""])]
        heads = self.choice([1, 2, 4])
        sizes = self.between(4, 100), self.between(4, 48), heads * self.between(4, 20), heads
        return self._mixed(plan, sizes, self.choice(["float32", "float32", "float64"]))

    def image_model(self) -> Network:
        plan = ["images", self.activation()]
        for _ in range(self.randint(1, 2)):
            plan += [self.choice(["halved", ""]), "conv", self.choice(["batch_norm", ""])]
            plan.append(self.activation())
        sizes = self.randint(1, 3), self.between(8, 24), self.between(4, 24), 1
        return self._mixed([*plan, "mean_of_pixels"], sizes, "float32")

    def activation(self) -> str:
        return self.choice(["relu", "tanh", "gelu", "silu"])

    def _mixed(self, plan: list[str], sizes: tuple[int, ...], dtype: str) -> Network:
        batch, words = self.between(8, 64), " ".join(filter(None, plan))
        more = {"loss": "cross_entropy", "kind": "mixed", "plan": words, **self.training()}
        return Network((*sizes, self.between(2, 12)), 4 * batch, batch, dtype, **more)


def random_nets(seed: int) -> Iterator[Net]:
    draws = _Draws(seed)
    while True:
        yield from (draws.mlp(), draws.sequence_model(), draws.mlp(), draws.image_model())
        yield draws.sequence_model()
