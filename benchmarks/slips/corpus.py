"""Reads the programs, plants their slips, and judges a fix without the package's help.

A program defines `run` and `problem(rng, rows)`, which gives `params` and the other arguments.
`RATE` is set if it updates its weights. A comment `#! old => new` below a line is a slip: `old`
becomes `new` in that line. `#! drop` removes the line, and `#! up N` moves it N lines up.
A slip marked `#!!` is held out: it was written after the search.
"""

import copy
import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parent / "programs"


@dataclass(frozen=True)
class Slip:
    line: int  # from 1, in the program without the comments that hold its slips
    change: str
    held_out: bool

    @property
    def lines(self):
        """The lines that the slip touches. A dropped line can be made good beside its place."""
        if self.change.startswith("up "):
            return set(range(self.line - int(self.change[3:]), self.line + 1))
        return {self.line - 1, self.line, self.line + 1} if self.change == "drop" else {self.line}


def read(name):
    lines, slips = [], []
    for line in (FOLDER / f"{name}.txt").read_text("utf-8").splitlines():
        if line.lstrip().startswith("#!"):
            mark, _, change = line.strip().partition(" ")
            slips.append(Slip(len(lines), change, mark == "#!!"))
        else:
            lines.append(line)
    return lines, slips


def names():
    return sorted(path.stem for path in FOLDER.glob("*.txt"))


def pairs(slips, count, seed=0):
    apart = [(a, b) for a, b in itertools.combinations(slips, 2) if not _overlap(a, b)]
    return [apart[i] for i in np.random.default_rng(seed).permutation(len(apart))[:count]]


def _overlap(a, b):
    moves = any(slip.change.startswith("up ") for slip in (a, b))
    return bool(a.lines & b.lines) if moves else a.line == b.line


def planted(lines, slips):
    lines = list(lines)
    for slip in slips:
        at = slip.line - 1
        if slip.change == "drop":
            lines[at] = ""
        elif slip.change.startswith("up "):
            lines.insert(at - int(slip.change[3:]), lines.pop(at))
        else:
            old, new = (part.strip() for part in slip.change.split("=>"))
            assert old in lines[at], slip
            lines[at] = lines[at].replace(old, new, 1)
    return lines


def fixed(lines, fixes):
    lines = list(lines)
    for fix in fixes:
        assert lines[fix.line - 1].strip() == fix.was, fix
        lines[fix.line - 1] = lines[fix.line - 1].replace(fix.was, fix.now)
    return lines


def load(lines, path):
    path.write_text("\n".join(lines) + "\n", "utf-8")
    scope = {}
    exec(compile(path.read_text("utf-8"), str(path), "exec"), scope)
    return scope


def agrees(program, right):
    """Whether two programs give the same answers on new weights, data and batch sizes."""
    for seed, rows in ((101, 3), (102, 6), (103, 9)):
        answers = []
        for scope in (program, right):
            rng = np.random.default_rng(seed)
            params, *args = scope["problem"](rng, rows)
            params = _mapped(params, lambda a, rng=rng: a + 0.3 * rng.normal(size=np.shape(a)))
            np.random.seed(seed)
            try:
                with np.errstate(all="ignore"):
                    result = scope["run"](params, *copy.deepcopy(args))
            except Exception:
                return False
            answers.append(_arrays([result, params] if "RATE" in scope else result, params))
        if len(answers[0]) != len(answers[1]) or not all(
            a.shape == b.shape and np.allclose(a, b, rtol=1e-6, atol=1e-9)
            for a, b in zip(*answers, strict=True)
        ):
            return False
    return True


def _mapped(nest, function):
    if isinstance(nest, dict):
        return {key: _mapped(entry, function) for key, entry in nest.items()}
    if isinstance(nest, list | tuple):
        return type(nest)(_mapped(entry, function) for entry in nest)
    return function(nest)


def _arrays(nest, params):
    if isinstance(nest, dict):  # the gradients of intermediate values are not part of the answer
        keys = [k for k in sorted(nest) if not (k[:2] in ("dA", "dZ") and k[1:] not in params)]
        nest = [nest[key] for key in keys]
    if isinstance(nest, list | tuple):
        return [array for entry in nest for array in _arrays(entry, params)]
    return [np.asarray(nest, float)]
