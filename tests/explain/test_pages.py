"""Every kind of page, in both browsers, on a phone's width and a laptop's."""

import numpy as np
import pytest
from teaching_networks import NETWORKS, fitted

import tinygrad_nn as tg
from tinygrad_nn import Value, datasets, nn

pytestmark = pytest.mark.parametrize("width", [360, 1280])


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder, a = tmp_path_factory.mktemp("pages"), Value(1.0, "a")
    tg.seed(0)
    graphs = {
        "pooling": NETWORKS["pooling"](),
        "deep": fitted(nn.MLP([2, 4, 4, 4, 4, 1]), 2),
        "partial": a * 0.0001234 + a * -0.0001234,
        "vector": (Value(np.arange(12) + 0.5, "v") ** 2).sum(),
    }
    for name, graph in graphs.items():
        tg.walkthrough(graph, folder / f"{name}.html")
    equations = [
        tg.derive(f(), kind).html() for f in NETWORKS.values() for kind in ("index", "matrix")
    ]
    equations.append(tg.derive(nn.MLP([2, 3, 3, 1]), steps=True).html())
    (folder / "equations.html").write_text(
        '<!DOCTYPE html><meta charset="utf-8">' + "".join(equations), "utf-8"
    )
    history = tg.fit(nn.MLP([2, 8, 1]), *datasets.moons(seed=0), snapshots=60)
    tg.animate(history, folder / "animation.html")
    return folder


def slide(browser, position):
    browser.run(
        f"const slider = document.querySelector('#slider'); slider.value = {position};"
        "slider.dispatchEvent(new Event('input'))"
    )


def extent(browser, selector, side="width"):
    return browser.run(
        f"return document.querySelector({selector!r}).getBoundingClientRect().{side}"
    )


SPILLING_GRADIENTS = """
return [...document.querySelectorAll(".node")].filter((node) => {
  const [title, gradient] = [...node.querySelectorAll("text")].slice(-2);
  return title.textContent === "grad" && gradient.textContent &&
    gradient.getBoundingClientRect().left < title.getBoundingClientRect().right;
}).length
"""


@pytest.mark.parametrize("name", ["pooling", "deep", "partial"])
def test_every_step_of_a_walkthrough_fits_and_opens_at_its_top(browser, pages, name, width):
    browser.open(pages / f"{name}.html", width)
    length = extent(browser, "#slider")
    assert length > 250
    for step in range(1, browser.run("return document.querySelectorAll('section').length")):
        browser.run("document.querySelector('#steps').scrollTop = 50")
        slide(browser, step)
        assert browser.cut_off() == [] and browser.run(SPILLING_GRADIENTS) == 0, step
        assert browser.run("return document.querySelector('#steps').scrollTop") == 0
        assert extent(browser, "#slider") == length
    browser.click("#back")
    assert browser.text("#status") == f"Backward {step - 1}/{step}"


def test_a_walkthrough_shows_twelve_numbers_and_survives_leaving(browser, pages, width):
    browser.open(pages / "vector.html", width)
    assert "0.5, 1.5, 2.5, 3.5, 4.5, 5.5, 6.5, 7.5, 8.5, 9.5, 10.5, 11.5" in browser.text("section")
    slide(browser, 3)
    browser.run("setTimeout(() => location.href = 'partial.html')")
    browser.wait_for("location.href.endsWith('partial.html') && document.readyState == 'complete'")
    browser.run("setTimeout(() => history.back())")
    browser.wait_for("location.href.endsWith('vector.html') && document.readyState == 'complete'")
    assert f" {browser.run('return slider.value')}/" in browser.text("#status")


def test_equations_wrap(browser, pages, width):
    browser.open(pages / "equations.html", width)
    assert browser.cut_off() == []


def check_animation(browser):
    browser.wait_for("document.querySelector('svg')")
    slide(browser, 1)
    picture = browser.run("return document.querySelector('main').innerHTML")
    assert (browser.text("#status"), browser.text("#play")) == ("epoch 1", "Play")
    browser.click("#play")
    browser.wait_for("document.querySelector('#slider').value > 2")
    browser.click("#play")
    assert browser.text("#play") == "Play" and browser.cut_off() == []
    assert picture != browser.run("return document.querySelector('main').innerHTML")


def test_an_animation_plays_pauses_and_slides(browser, pages, width):
    assert (pages / "animation.html").stat().st_size < 2e6
    browser.open(pages / "animation.html", width)
    check_animation(browser)
