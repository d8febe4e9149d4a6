"""The report: one page that holds all its pictures, and loads nothing."""

from __future__ import annotations

import base64
import io
import warnings
from collections.abc import Callable
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

from .. import textbook
from ..explain import plot
from ..explain.checking.comparison import Comparison
from ..explain.compare_textbook import compare_textbook
from ..explain.derive import derive
from ..explain.draw import draw
from ..explain.walkthrough import walkthrough
from ..explain.words import escaped, printable
from .run import Run

_MOST_POINTS = 2000

_HEAD = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<style>
body { max-width: 64rem; margin: 0 auto; padding: 1rem 1rem 3rem; color: #1f2933;
       background: #fff; font: 16px/1.5 system-ui, sans-serif; }
h1, dd { overflow-wrap: anywhere; }
h1 { font-size: 1.7rem; line-height: 1.2; }
h2 { margin-top: 2.2rem; padding-top: 1rem; border-top: 1px solid #cbd2d9; font-size: 1.25rem; }
nav { display: flex; flex-wrap: wrap; gap: 0.2rem 1rem; }
a { color: #2166ac; }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 0.2rem 1rem; }
dt, small { color: #52606d; }
dd { margin: 0; }
img { display: block; max-width: 100%; margin: 0 auto; }
.plots { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(24rem, 100%), 1fr));
         gap: 1rem; }
#gradients table { font-size: 0.9rem; }
@media (max-width: 36rem) {
  dl { display: block; }
  dd { margin-bottom: 0.4rem; }
  #gradients table { font-size: 0.7rem; }
  #gradients tr > :is(:nth-child(2), :nth-child(3), :nth-last-child(2)) { display: none; }
  #gradients tr > * { padding: 0.3em !important; }
}
</style>
"""


def page(run: Run, gradients: Comparison) -> str:
    error = run.error()
    compared = (
        "The book's formulas, written by hand, beside autograd and finite differences. "
        "The rows are g and e, and the four updates at a learning rate of 1."
        if run.is_textbook
        else "Autograd beside finite differences."
    )
    sections = {
        "Network": _say("The trained weights. The inputs are standardised first.")
        + _image(draw(run.network).svg().encode(), "The network's units and weights"),
        "Training": _say(
            "On all the rows. The score comes from other networks, each trained without a fold."
            if run.folds
            else "The held-out rows are only watched: they take no part in training."
        )
        + f'<div class="plots">{"".join(_plots(run))}</div>',
        "Gradients": _say(f"For {run.sample_name}. {compared} Each row shows its largest element.")
        + gradients._repr_html_()
        + (_planted_slip(run) if run.is_textbook else ""),
        "Equations": _say("Read from the recorded graph, by each operation's own derivative rule.")
        + derive(error).html(),
        "Walkthrough": _say("The same sample, a step at a time. Use the buttons or the arrow keys.")
        + walkthrough(error).iframe(640),
    }
    title = escaped(f"A network trained on {run.problem.name}")
    facts = [
        f"<dt>{escaped(name)}</dt><dd>{escaped(text)}</dd>"
        for name, text in run.setup() + run.results()
    ]
    links = [f'<a href="#{name.lower()}">{name}</a>' for name in sections]
    bodies = [
        f'<section id="{name.lower()}"><h2>{name}</h2>\n{body}</section>\n'
        for name, body in sections.items()
    ]
    return (
        f"{_HEAD}<title>{title}</title>\n</head>\n<body>\n<h1>{title}</h1>\n"
        f"<dl>{''.join(facts)}</dl>\n<nav>{''.join(links)}</nav>\n{''.join(bodies)}</body>\n</html>\n"
    )


def _planted_slip(run: Run) -> str:
    """What a wrong gradient looks like; nothing, where the slip is too faint to matter."""
    (x, y), (v, gamma, w, theta) = run.sample(), run.network.to_textbook()
    step = textbook.backprop(x, y, v, gamma, w, theta)
    e = step.b * (1 - step.b) * ((w + step.deltas(1)["w"]) @ step.g)
    diagnosis = compare_textbook(run.network, x, y, {"g": step.g, "e": e})
    if diagnosis.ok:
        return ""
    intro = "Here is a common slip, made on purpose. The check is given only the numbers g and e."
    shown = Comparison([diagnosis["g"], diagnosis["e"]])
    return f"<h3>When a gradient is wrong</h3>{_say(intro)}{shown._repr_html_()}"


def _plots(run: Run) -> list[str]:
    table = run.problem.table
    plots = [_plotted("The loss of each epoch", plot.history, run.history)]
    if table.classes and table.X.shape[1] == 2 and len(table.classes) <= plot.MOST_CLASSES:
        plots.append(_plotted("The decision boundary", _boundary, run, table.classes))
    return plots


def _boundary(run: Run, classes: list[str], ax: Any) -> None:
    X, y = run.problem.table
    some = slice(None, None, -(-len(X) // _MOST_POINTS))
    plot.boundary(run.model, X[some], y[some], ax=ax)
    texts = [ax.xaxis.label, ax.yaxis.label, *ax.get_legend().get_texts()]
    names = [*run.problem.table.features, *(classes[k] for k in sorted({*y[some]}))]
    for text, name in zip(texts, names, strict=True):
        text.set_text(printable(name))


def _plotted(title: str, plotter: Callable[..., Any], *arguments: Any) -> str:
    figure, file = Figure(figsize=(5, 3.7), layout="constrained"), io.BytesIO()
    plotter(*arguments, ax=figure.add_subplot(title=title))
    # The browser draws the text, so it does not matter which characters Matplotlib's fonts lack.
    with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(file, format="svg", metadata={"Date": None})
    return _image(file.getvalue(), title)


def _image(svg: bytes, description: str) -> str:
    """As an image, each picture keeps its ids and styles to itself."""
    encoded = base64.b64encode(svg).decode()
    return f'<img alt="{escaped(description)}" src="data:image/svg+xml;base64,{encoded}">'


def _say(words: str) -> str:
    return f"<p>{escaped(words)}</p>\n"
