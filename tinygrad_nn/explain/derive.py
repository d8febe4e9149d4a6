"""The forward and backward equations of a graph."""

from __future__ import annotations

from ..engine.backward import ancestors
from ..engine.context import using
from ..engine.value import Value
from .equations.formulas import Writer
from .equations.lines import Equations
from .equations.notation import Latex, MathML, Text
from .equations.numpy_source import write_source
from .equations.passes import Passes
from .names import node_names
from .nodes import check_value
from .words import for_stdout

_LINES_ON_A_PAGE = 60  # of each pass; typesetting thousands would hang a browser

_STYLE = """
.tg-equations { overflow-x: auto; }
.tg-equations table { border-collapse: collapse; width: auto; margin: 0; }
.tg-equations tr, .tg-equations td, .tg-equations th { border: 0; background: none; }
.tg-equations th { text-align: left; padding: 0.7em 0 0.2em; }
.tg-equations td { text-align: left; vertical-align: baseline; padding: 0.3em 0; }
.tg-equations td:first-child { text-align: right; padding-left: 1em; }
"""


def derive(output: Value) -> Derivation:
    """The equations that compute `output`, and those of its gradient.

    An output of several elements is summed first.
    """
    if check_value(output, "derive").size != 1 and output.requires_grad:
        with using(recording=True, scope=None):
            output = output.sum()
    return Derivation(output)


class Derivation:
    """Equations that print as text, and render in a notebook."""

    def __init__(self, output: Value) -> None:
        self._nodes = nodes = ancestors([output])
        passes = Passes(nodes).with_backward()
        found = Equations(passes)
        if found.unnamed_gradients:  # ∂L/∂t1 means something only beside a line for t1
            found = Equations(passes, found.unnamed_gradients)
        self._equations = found
        self._names = node_names(nodes, found.named)

    def _passes(self, notation: Text, limit: int | None) -> dict[str, list[tuple[str, str]]]:
        """Both sides of each line. A line with no left side says how many were left out."""
        writer = Writer(notation, self._names, self._nodes[-1])
        passes = {}
        for title, lines in (
            ("Forward", self._equations.forward),
            ("Backward", self._equations.backward),
        ):
            half = len(lines) if limit is None or len(lines) <= limit else limit // 2
            head, tail = lines[:half], lines[max(half, len(lines) - half) :]
            sides = [(writer.write(left), writer.write(right)) for left, right in head + tail]
            if left_out := len(lines) - len(sides):
                sides.insert(half, ("", notation.words(f"({left_out:,} more lines)")))
            if sides:
                passes[title] = sides
        return passes

    def __str__(self) -> str:
        blocks = []
        for title, lines in self._passes(Text(), None).items():
            blocks.append("\n  ".join([title, *(f"{left} = {right}" for left, right in lines)]))
        return for_stdout("\n".join(blocks)) or "No equations: nothing was recorded for this Value."

    __repr__ = __str__

    def latex(self, max_lines: int | None = None) -> str:
        """One `aligned` environment, for use in mathematics mode; `max_lines` of each pass."""
        rows = []
        for title, lines in self._passes(Latex(), max_lines).items():
            rows.append(rf"&\textbf{{{title}}}")
            rows += [f"{left} &{'=' * bool(left)} {right}" for left, right in lines]
        return "\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}"

    def html(self, max_lines: int | None = _LINES_ON_A_PAGE) -> str:
        """A fragment in MathML, which needs no script and no network."""
        notation, rows = MathML(), []
        for title, lines in self._passes(notation, max_lines).items():
            rows.append(f'<tr><th colspan="2">{title}</th></tr>')
            for left, right in lines:
                sides = left, notation.operator("=") * bool(left) + right
                cells = (f"<td>{notation.formula(side)}</td>" for side in sides)
                rows.append(f"<tr>{''.join(cells)}</tr>")
        style = f"<style>{_STYLE}.tg-equations math {{ font-family: {notation.fonts}; }}</style>"
        return f'<div class="tg-equations">{style}<table>{"".join(rows)}</table></div>'

    def _repr_latex_(self) -> str:
        return f"$${self.latex(_LINES_ON_A_PAGE)}$$"

    def numpy_source(self) -> str:
        """Python source that defines `gradients(**leaves) -> dict`, on NumPy alone."""
        passes = Passes(self._nodes, exact=True).with_backward()
        return write_source(Equations(passes, self._equations.named), self._names)
