"""Names, counts and shapes as text, for every table, picture and page."""

from __future__ import annotations

import html
from collections.abc import Sequence
from unicodedata import category


def printable(name: str) -> str:
    """`name` with its control characters spelled out, as no line of text or XML can hold them."""
    return "".join(c if c.isprintable() or category(c) == "Zs" else ascii(c)[1:-1] for c in name)


def escaped(words: str) -> str:
    """Any text, as it must be written in HTML or XML to be shown as typed."""
    return html.escape(printable(words))


def shortened(formula: str) -> str:
    return formula if len(formula) <= 60 else formula[:40] + " …"


def listing(names: Sequence[str], most: int = 6) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def shape_text(shape: tuple[int, ...]) -> str:
    return f"[{'×'.join(map(str, shape))}]" if shape else ""
