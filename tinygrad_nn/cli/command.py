"""The command's arguments, its output and its errors."""

from __future__ import annotations

import argparse
import io
import math
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from .. import __version__
from ..explain.checking.comparison import Comparison
from ..explain.words import printable
from ..files import write_atomically
from ..nn.activations import NAMED
from .problems import BUILT_IN, SKLEARN, load
from .run import Run

_NAME = "tinygrad-nn"
_MOST_UNITS = 12  # listed, of each layer
# The others have no gradient to learn by, or belong on an output.
_ACTIVATIONS = [name for name in NAMED if name not in ("step", "sign", "softmax", "log_softmax")]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, _error_line(message))


def _error_line(message: str) -> str:
    return f"{_NAME}: error: {printable(message)}\n"


def _whole(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and least <= int(text) < 2**63):
            raise argparse.ArgumentTypeError(
                f"expected a whole number from {least} up, not {text!r}"
            )
        return int(text)

    return parse


def _widths(text: str) -> list[int]:
    return [_whole(1)(part.strip()) for part in text.split(",")]


def _rate(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number above 0, not {text!r}")


def _page(text: str) -> Path:
    """Checked now, so that no training is lost to a mistyped path."""
    path = Path(text)
    if path.suffix.lower() not in (".html", ".htm") or os.path.isdir(path):
        raise argparse.ArgumentTypeError(f"expected a file that ends in .html, not {text!r}")
    if not os.path.isdir(path.parent) or not os.access(path.parent, os.W_OK):
        raise argparse.ArgumentTypeError(f"{path.parent} is not a folder that can be written to")
    return path


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog=_NAME,
        description="Train a small network, and check back-propagation by hand against autograd.",
    )
    add = parser.add_argument
    add(
        "--data",
        default="moons",
        help=f"{', '.join(BUILT_IN)}; with scikit-learn, {', '.join(SKLEARN)}; or an .npz file "
        "with arrays X and y (default: moons)",
    )
    add(
        "--hidden",
        type=_widths,
        nargs="+",
        metavar="UNITS",
        help="the width of each hidden layer (default: 4 units a feature, from 12 to 128)",
    )
    add(
        "--activation",
        default="sigmoid",
        choices=_ACTIVATIONS,
        metavar="NAME",
        help=f"of the hidden layers: {', '.join(_ACTIVATIONS)} (default: sigmoid)",
    )
    add("--epochs", type=_whole(1), help="default: about 10,000 steps, and at least 10 epochs")
    add("--batch-size", type=_whole(1), default=32, metavar="ROWS", help="default: 32")
    add("--lr", type=_rate, default=0.03, help="the first learning rate (default: 0.03)")
    add("--seed", type=_whole(0), default=0, help="of the data, split and weights (default: 0)")
    add("--out", type=_page, metavar="FILE.html", help="write a report as one self-contained page")
    add("--version", action="version", version=f"{_NAME} {__version__}")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a file's name may not fit the terminal
        sys.stdout.reconfigure(errors="backslashreplace")
    options = _parser().parse_args(argv)
    try:
        return _run(options)
    except BrokenPipeError:  # as under `| head`; Python would complain again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except FloatingPointError as error:
        sys.stderr.write(_error_line(f"{str(error).partition('. ')[0]}; try a smaller --lr"))
    except OSError as error:
        place = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        sys.stderr.write(_error_line(place))
    except (ValueError, MemoryError) as error:
        sys.stderr.write(_error_line(str(error) or "out of memory"))
    except KeyboardInterrupt:
        return 130
    return 1


def _run(options: argparse.Namespace) -> int:
    run = Run(
        load(options.data, options.seed),
        hidden=[width for widths in options.hidden or () for width in widths],
        activation=options.activation,
        epochs=options.epochs,
        batch_size=options.batch_size,
        lr=options.lr,
        seed=options.seed,
    )
    gradients = run.gradients()
    lines = [f"{name}: {printable(text)}" for name, text in run.setup()]
    if run.is_textbook and gradients.ok:
        lines += ["", "Back-propagation on one held-out sample:", *_side_by_side(gradients), ""]
    else:
        lines += ["", "Gradients on one held-out sample:", str(gradients), ""]
    lines += [f"{name}: {text}" for name, text in run.results()]
    if options.out is not None:
        from .report import page

        write_atomically(options.out, page(run, gradients).encode(errors="backslashreplace"))
        lines.append(f"report: {options.out}")
    print(*lines, sep="\n", flush=True)
    return 0 if gradients.ok else 1


def _side_by_side(gradients: Comparison) -> list[str]:
    lines = [f"{'':12}{'hand-written':>19}{'autograd':>21}{'difference':>12}"]
    for name, letter in ("g", "j"), ("e", "h"):
        row = gradients[name]
        assert row.manual is not None
        for unit, (hand, auto) in enumerate(
            zip(row.manual[:_MOST_UNITS], row.autograd, strict=False), 1
        ):
            term = f"{name}_{letter}, {letter}={unit}"
            lines.append(f"  {term:10}{hand:19.11e}{auto:21.11e}{abs(hand - auto):12.1e}")
        if (more := row.autograd.size - _MOST_UNITS) > 0:
            lines.append(f"  and {more:,} more")
    worst = max(row.max_error for row in gradients.rows)
    return [
        *lines,
        f"All of g, e and the four weight updates agree; the largest difference is {worst:.1e}.",
    ]
