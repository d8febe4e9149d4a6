"""The examples of the textbook algorithms run, and show what they say they show."""

import runpy
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from matplotlib import image, pyplot

EXAMPLES = Path(__file__).parents[2] / "examples"


def load(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


@pytest.fixture
def draw(tmp_path):
    """Runs an example that must leave a figure."""

    def run(name, **options):
        result = load(name)["main"](path=tmp_path / "figure.png", **options)
        assert image.imread(tmp_path / "figure.png").std() > 0
        return result

    yield run
    pyplot.close("all")


def test_gates(capsys):
    assert load("gates")["main"](epochs=30) == {"and": True, "or": True, "not": True, "xor": False}
    assert "xor   0  1  1  0  still errs after 30 epochs" in capsys.readouterr().out


def test_perceptron_line(draw):
    mistakes = draw("perceptron_line")
    assert mistakes[0] > 20
    assert mistakes[-1] == 0


def test_regions(draw):
    easy, hard, deep = draw("regions", epochs=50)
    assert hard < easy == deep == 7


def test_no_output_unit_on_the_three_lines_picks_out_the_hard_union():
    """Every threshold function of three bits has whole weights from −2 to 2: there are 104."""
    regions = load("regions")
    corners = list(np.ndindex(2, 2, 2))
    cuts = {
        frozenset(corner for corner in corners if np.dot(np.subtract(w, 2), corner) >= threshold)
        for w in np.ndindex(5, 5, 5)
        for threshold in range(-6, 8)
    }
    assert len(cuts) == 104
    possible = {cut - {(0, 0, 0)} for cut in cuts}
    assert frozenset(regions["EASY"]) in possible
    assert frozenset(regions["HARD"]) not in possible

    X = np.random.default_rng(0).uniform(-1, 2, (300, 2))
    cells = [(x1 >= 0, x2 >= 0, x1 + x2 <= 1) for x1, x2 in X.tolist()]
    assert set(cells) == set(regions["CELLS"])
    for size in range(1, 8):
        for union in combinations(regions["CELLS"], size):
            found = regions["two_hidden_layers"](union).predict(X)
            assert found[:, 0].tolist() == [cell in union for cell in cells]


def test_approximation(draw):
    narrow, middling, wide = draw("approximation", widths=(1, 4, 16), epochs=10_000)
    assert narrow > middling > 0.1 > wide


def test_any_depth():
    assert max(load("any_depth")["main"]()) < 1e-12


def test_standard_and_accumulated(draw):
    standard, accumulated, at_a_higher_rate = draw("standard_and_accumulated", epochs=500)
    assert standard < at_a_higher_rate < accumulated


def test_adaptive_rate(draw):
    errors = draw("adaptive_rate", epochs=400)
    assert errors["following the loss"] < 0.7 * errors["fixed"]


def test_overfitting(draw):
    errors = draw("overfitting", epochs=5000)
    assert errors.pop("no remedy") > max(errors.values())
    assert len(errors) == 4


def test_error_surface(tmp_path):
    runs = load("error_surface")["main"](tmp_path / "surface.png")
    assert [run.final_loss < 0.01 for run in runs.values()] == [True, True, False]
    assert (tmp_path / "surface.png").stat().st_size


def test_local_minima(capsys):
    solved = load("local_minima")["main"](seeds=20, tasks=["sin 2.5x, one sine unit"])
    (plain,) = solved.pop("accumulated_bp")
    assert plain <= 10
    assert {name for name, (count,) in solved.items() if count >= 17} == {
        "ten_starts",
        "annealing",
        "standard_bp",
    }
    assert f"{plain} ({plain / 20:4.0%})" in capsys.readouterr().out
