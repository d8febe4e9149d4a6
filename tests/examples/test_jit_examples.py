"""The examples of compiled functions do compile, and learn their tasks."""

import runpy
from pathlib import Path

from numpy.testing import assert_allclose


def run(name):
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))["main"]()


def test_gan():
    backend, miss, least_share = run("gan")
    assert backend == "native" and miss < 0.15 and least_share > 0.03


def test_cart_pole():
    *backends, steps = run("cart_pole")
    assert backends == ["native", "native"] and steps > 150


def test_maml():
    backend, before, after = run("maml")
    assert backend == "native" and after < before / 2


def test_scipy_fit():
    backend, found = run("scipy_fit")
    assert backend == "native"
    assert_allclose(found, [2, 0.4, 3, 0.5], atol=0.03)


def test_ensemble():
    backend, near, far = run("ensemble")
    assert backend == "native" and far > 10 * near
