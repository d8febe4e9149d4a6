"""The example networks, run small, learn their tasks."""

import gzip
import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose


def run(name, *args, **options):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))
    return example["main"](*args, **options)


def test_radial_basis_xor():
    assert_allclose(run("radial_basis_xor", epochs=1000), [0, 1, 1, 0], atol=0.05)


def test_elman(backend):
    assert run("elman", epochs=20, backend=backend) > 0.99


def test_attention(backend):
    assert run("attention", epochs=4, backend=backend) > 0.95


def test_physics_informed(backend):
    assert run("physics_informed", epochs=200, backend=backend) < 0.01


def test_autoencoder(backend):
    error, linear_error = run("autoencoder", epochs=50, backend=backend)
    assert error < linear_error / 4


def test_custom_primitive(backend, capsys):
    assert run("custom_primitive", epochs=400, backend=backend) == pytest.approx(3, abs=0.05)
    assert "W(1) = 0.567143, W''(0) = -2" in capsys.readouterr().out


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


@pytest.mark.parametrize("network", ["dense", "conv"])
def test_fashion_mnist(network, backend, tmp_path):
    rng = np.random.default_rng(0)
    for part in "train", "t10k":
        labels = rng.integers(3, size=64, dtype=np.uint8)
        images = rng.integers(30, size=(64, 28, 28), dtype=np.uint8)
        images[labels[:, None] == np.arange(28) // 9] = 255  # a band's place gives the class
        (tmp_path / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(images)))
        (tmp_path / f"{part}-labels-idx1-ubyte").write_bytes(idx(labels))
    assert run("fashion_mnist", tmp_path, network, epochs=20, backend=backend) > 0.95
