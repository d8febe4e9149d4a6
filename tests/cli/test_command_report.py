"""The command's report, in Chromium."""

import base64

import numpy as np

from tinygrad_nn.cli import main

SECTIONS = ["Learning", "Network", "Equations", "Gradients", "Walkthrough"]


def opened(chromium, path, *arguments):
    """The report on a phone's screen, checked for what every report must do."""
    assert main([*map(str, arguments), "--out", str(path)]) == 0
    page, requests, errors = chromium.new_page(viewport={"width": 360, "height": 700}), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(path.as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert page.locator("h2").all_inner_texts() == SECTIONS
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    walkthrough = page.frame_locator("#walkthrough iframe")
    walkthrough.get_by_role("button", name="Next").click()
    walkthrough.locator("#status", has_text="Forward").wait_for()
    assert not errors
    return page


def panel(page, title):
    shown = page.frame_locator("#learning iframe").get_by_role("img", name=title, exact=True)
    return shown.locator("svg").last.text_content()


def test_the_default_report(chromium, tmp_path):
    page = opened(chromium, tmp_path / "report.html")
    assert "held-out" in panel(page, "Loss") and "validation" not in panel(page, "Loss")
    gradients = page.locator("#gradients").inner_text()
    assert "All 6 gradients pass" in gradients and "updated_weights" in gradients
    line = page.locator("#equations p", has_text="gj=ŷj(1−ŷj)(yj−ŷj)")
    by_hand = page.locator("#gradients td").nth(4).text_content()
    assert line.locator("samp").text_content().replace("−", "-") == f"{float(by_hand):.4g}"


def test_a_deep_regression_on_a_file_with_an_awkward_name(chromium, tmp_path):
    X, name = np.random.default_rng(0).normal(size=(40, 5)), "<img src=x>&$西瓜" + "w" * 60 + ".npz"
    np.savez(tmp_path / name, X=X, y=X[:, 0])
    options = ["--data", tmp_path / name, "--hidden", 4, 3, "--activation", "relu", "--epochs", 2]
    page = opened(chromium, tmp_path / "report.html", *options)
    assert name in page.locator("h1").inner_text()
    assert "Weights" in panel(page, "Weights")


def test_a_tables_own_names(chromium, tmp_path):
    rows = [f"{n % 7 / 2},{n % 5 / 2},{'<i>ripe' if n % 7 > 3 else 'Unripe'}" for n in range(30)]
    (tmp_path / "fruit.csv").write_text("\n".join(["密度,sugar $x$,<b>state", *rows]), "utf-8")
    options = ["--data", tmp_path / "fruit.csv", "--epochs", 50]
    page = opened(chromium, tmp_path / "report.html", *options)
    assert "state: <i>ripe (12), Unripe (18)" in page.locator("dl").inner_text()
    svg = base64.b64decode(page.locator("#network img").get_attribute("src").split(",")[1])
    assert b"sugar $x$" in svg
    assert all(name in panel(page, "Boundary") for name in ("密度", "sugar $x$", "Unripe"))
