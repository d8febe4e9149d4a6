"""Drawing, and the pieces of Graphviz's language that the pictures share."""

from __future__ import annotations

import os
import tempfile
import threading
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import graphviz

from ...files import PathLike, write_atomically
from ..words import escaped

INK, MUTED, LINE, PAPER, ALARM = "#1f2933", "#66727f", "#9aa5b1", "#ffffff", "#c8102e"
_FONT = "Arial,Liberation Sans,sans-serif"
_FORMATS = (".svg", ".png", ".pdf", ".dot")
_STDERR_LOCK = threading.Lock()


class Drawing:
    """A picture. Restyle `.digraph` as you like; `.svg()` and `.save()` lay it out afresh."""

    def __init__(self, digraph: graphviz.Digraph) -> None:
        self.digraph = digraph

    def svg(self) -> str:
        """One `<svg>` element, fit for a file or for the inside of a page."""
        document = self._render("svg").decode()
        return document[document.index("<svg") :]

    def save(self, path: PathLike) -> None:
        suffix = picture_format(path)
        if suffix in ("svg", "dot"):
            content = (self.svg() if suffix == "svg" else self.digraph.source).encode()
        else:
            content = self._render(suffix)
        write_atomically(path, content)

    def _render(self, suffix: str) -> bytes:
        graph = _pygraphviz().AGraph(string=self.digraph.source)
        if suffix == "png" and not graph.graph_attr.get("dpi"):
            # Sharp on a slide, yet never more than 8,000 pixels a side.
            graph.graph_attr.update(dpi=160, size=graph.graph_attr.get("size") or "50,50")
        return bytes(graph.draw(format=suffix, prog=self.digraph.engine))

    def _repr_svg_(self) -> str:
        return self.svg()

    def __repr__(self) -> str:
        return "Drawing(shown in a notebook; elsewhere use .save(path), .svg() or .digraph)"


@cache
def _pygraphviz() -> Any:
    """The module, with its fonts loaded.

    Its wheels carry an old Fontconfig, which warns of a sample file that newer systems ship and
    never apply. That line is dropped, and all others are passed on.
    """
    import pygraphviz

    with _STDERR_LOCK, tempfile.TemporaryFile() as said, open(os.dup(2), "wb") as stderr:
        os.dup2(said.fileno(), 2)
        try:
            pygraphviz.AGraph(string="graph { a }").draw(format="svg", prog="dot")
        finally:
            os.dup2(stderr.fileno(), 2)
            said.seek(0)
            stderr.writelines(line for line in said if b'element "reset-dirs"' not in line)
    return pygraphviz


def picture_format(path: PathLike) -> str:
    if (suffix := Path(path).suffix.lower()) not in _FORMATS:
        raise ValueError(f"a picture's path ends in {', '.join(_FORMATS)}, unlike {str(path)!r}")
    return suffix[1:]


def new_digraph(engine: str = "dot", **settings: str) -> graphviz.Digraph:
    font = {"fontname": _FONT, "fontsize": "12", "fontcolor": INK}
    return graphviz.Digraph(
        "tinygrad_nn",
        engine=engine,
        graph_attr={**font, "layout": engine, "pad": "0.15", **settings},
        node_attr={**font, "color": LINE, "fillcolor": PAPER},
        edge_attr={**font, "color": LINE, "arrowsize": "0.7"},
    )


def text(words: str, color: str = INK, size: float = 12, *, bold: bool = False) -> str:
    """Any text for an HTML-like label, in which Graphviz would still expand a backslash."""
    safe = escaped(words).replace("\\", "\\\\") or " "
    return f'<FONT COLOR="{color}" POINT-SIZE="{size}">{f"<B>{safe}</B>" if bold else safe}</FONT>'


def lines(*texts: str) -> str:
    return "<BR/>".join(texts)


def cell(content: str, **settings: Any) -> str:
    written = "".join(f' {key.upper()}="{value}"' for key, value in settings.items() if value)
    return f"<TD{written}>{content}</TD>"


def table(rows: Iterable[Iterable[str]], padding: int = 2) -> str:
    body = "".join(f"<TR>{''.join(row)}</TR>" for row in rows)
    return f'<TABLE BORDER="0" CELLSPACING="0" CELLPADDING="{padding}">{body}</TABLE>'


def blend(start: str, end: str, share: float) -> str:
    """The colour `share` of the way from one to another."""
    pairs = zip(bytes.fromhex(start[1:]), bytes.fromhex(end[1:]), strict=True)
    return "#" + bytes(round(a + (b - a) * share) for a, b in pairs).hex()
