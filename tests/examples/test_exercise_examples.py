"""The chapter's other networks, the exercises, the GPT and the Gaussian process do their jobs."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

from tinygrad_nn import datasets


def load(name):
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))


def run(name, *args, **options):
    return load(name)["main"](*args, **options)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    pyplot.close("all")


def test_self_organising_map():
    error, ordered = run("self_organising_map")
    assert error < 0.05 and ordered > 0.8


def test_boltzmann_machine():
    assert run("boltzmann_machine") > 0.7


def test_cascade_correlation():
    units, accuracy = run("cascade_correlation")
    assert units > 1 and accuracy == 1


def test_adaptive_resonance():
    counts = [
        len(set(categories)) for categories in run("adaptive_resonance", (0.3, 0.8, 1)).values()
    ]
    assert (
        counts[0] < counts[1] < counts[2] == len(np.unique(datasets.watermelon().X[:, :-2], axis=0))
    )


def test_tiny_gpt():
    example = load("tiny_gpt")
    lines = example["main"](steps=600).splitlines()[1:-1]
    words = {word for line in example["SUMS"] for word in line.split()}
    assert len(lines) > 10 and np.mean([word in words for word in " ".join(lines).split()]) > 0.9


def test_gaussian_process():
    noise, error = run("gaussian_process")
    assert noise == pytest.approx(0.2, abs=0.04) and error < 0.1


def test_linear_and_logistic():
    on_xor, learned, newtons = run("linear_and_logistic")
    assert_allclose(on_xor, 0.5, atol=0.02)
    assert_allclose(learned, newtons, atol=0.01)


def test_learning_rates():
    errors = run("learning_rates")
    assert errors[10] < errors[1] < errors[0.1] < errors[1000]


def test_the_melons_and_a_table_from_a_file():
    assert max(run("standard_and_accumulated", "watermelon")) < 0.01
    rows = [f"{a},{b},{'xyz'[(a > 2) + (b > 3)]}" for a, b in np.ndindex(6, 6)]
    Path("table.data").write_text("\n".join(rows))
    errors = run("adaptive_rate", "table.data")
    assert errors["following the loss"] < errors["fixed"]
