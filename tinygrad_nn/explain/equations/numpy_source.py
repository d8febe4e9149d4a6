"""Equations as a Python function that needs only NumPy.

Only the forward meaning of each operation is spelled out here. The backward lines are made of
the same operations, by their own rules.
"""

from __future__ import annotations

import keyword
import re
import unicodedata
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...engine.op import BUILT_IN
from ...engine.value import Value
from ..names import unique
from .formulas import index_text
from .lines import Equations
from .terms import Term, parts

_LARGEST_DEFAULT = 100_000  # elements; a larger constant has to be passed in

_SUM, _PRODUCT, _UNARY, _ATOM = range(1, 5)
_LEVELS = {"+": _SUM, "-": _SUM, "*": _PRODUCT, "/": _PRODUCT, "@": _PRODUCT}

# Any other operation is NumPy's function of the same name, or one of the helpers below.
_TEMPLATES = {
    "relu": "np.maximum({0}, 0.0)",
    "step": "np.heaviside({0}, 1.0)",
    "softplus": "np.logaddexp({0}, 0.0)",
    "indicator": "np.where({0}, 1, 0)",
    "cast": "np.asarray({0}).astype(np.{dtype})",
    "truncate": "np.asarray({0}).astype(np.{dtype.type.__name__})",
    "cumsum": "np.cumsum({0}, {axis[0]})",
    "argmax": "np.argmax({0}, {axis[0]}, keepdims={keepdims})",
    "argmin": "np.argmin({0}, {axis[0]}, keepdims={keepdims})",
    "whole_power": "np.power({0}, {exponent})",
    "reshape": "np.reshape({0}, {shape})",
    "norm": "np.sqrt(np.sum(np.square({0}), axis={axis}, keepdims={keepdims}))",
    "solve": "np.linalg.solve({0}, {1})",
    "einsum": 'np.einsum("{subscripts[0]},{subscripts[1]}->{subscripts[2]}", {0}, {1})',
    "stack": "np.stack([{all}], axis={axis})",
    "concatenate": "np.concatenate([{all}], axis={axis})",
    "unslice": "unslice({0}, np.s_[{index}], {shape})",
}
_HELPERS = {
    "given": """(leaves, name, shape, dtype, default=None):
    if name not in leaves and default is None:
        raise TypeError(f"gradients() needs the leaf {name!r}")
    array = np.asarray(leaves[name] if name in leaves else np.reshape(default, shape), dtype)
    if array.shape != shape:
        raise ValueError(f"{name!r} has shape {array.shape}; expected {shape}")
    return array""",
    "sigmoid": """(x):
    return np.exp(-np.logaddexp(0.0, -x))""",
    "normal_cdf": """(x):
    from math import erfc

    return 0.5 * np.vectorize(erfc, otypes=[float])(-x / np.sqrt(2))""",
    "gelu": """(x):
    return x * normal_cdf(x)""",
    "leaky_relu": """(x, slope):
    return np.where(x > 0, x, slope * x)""",
    "guard": '''(g, share):
    """A branch that was not taken has g = 0, and sends back 0 even where its rule gives NaN."""
    return np.where((g == 0) & np.isnan(share), 0.0, share)''',
    "weigh": """(weight, x):
    return weight * np.where(weight == 0, 0.0, x)""",
    "logsumexp": """(x, axis, keepdims):
    top = np.max(x, axis=axis, keepdims=True, initial=-np.inf)
    top = np.where(np.isfinite(top), top, 0.0)
    total = np.log(np.sum(np.exp(x - top), axis=axis, keepdims=True)) + top
    return total if keepdims else np.squeeze(total, axis)""",
    "log_softmax": """(x, axis):
    x = x - np.max(x, axis=axis, keepdims=True, initial=-np.inf)
    return x - logsumexp(x, axis, keepdims=True)""",
    "softmax": """(x, axis):
    return np.exp(log_softmax(x, axis))""",
    "unslice": """(x, key, shape):
    whole = np.zeros(shape)
    whole[key] = x
    return whole""",
    "scatter": """(x, *indices, shape):
    whole = np.zeros(shape)
    np.add.at(whole, indices, x)
    return whole""",
    "windows": """(x, size, stride):
    view = np.lib.stride_tricks.sliding_window_view(x, size, axis=(-2, -1))
    return view[..., :: stride[0], :: stride[1], :, :]""",
    "overlap_add": """(x, size, stride, shape):
    places = np.arange(np.prod(shape)).reshape(shape)
    return scatter(x, windows(places, size, stride), shape=places.size).reshape(shape)""",
}


def write_source(equations: Equations, names: Mapping[Value, str]) -> str:
    return _Source(equations, names).text()


class _Source:
    def __init__(self, equations: Equations, names: Mapping[Value, str]) -> None:
        self.equations, self.names = equations, names
        self.helpers = {"given"}
        wanted: dict[Any, str] = {(node, False): _identifier(n) for node, n in names.items()}
        for left in [
            *(e.left for e in equations.forward + equations.backward),
            *equations.constants,
        ]:
            stem = left.params.get("name") or names.get(left.params["node"], "t")
            wanted[_key(left)] = _identifier("d_" * left.params.get("gradient", False) + stem)
        self.variables = unique(wanted, ["np", "leaves", *_HELPERS, *keyword.kwlist])

    def text(self) -> str:
        equations, variables = self.equations, self.variables
        leaves = [node for node in equations.nodes if node.op is None and node in self.names]
        body = [f"{variables[leaf, False]} = {self._leaf(leaf)}" for leaf in leaves]
        for constant in equations.constants:
            array = constant.params["array"]
            numbers = f"np.reshape({_literal(array.ravel().tolist())}, {array.shape})"
            body.append(f"{variables[_key(constant)]} = {numbers}")
        for title, lines in (("Forward", equations.forward), ("Backward", equations.backward)):
            body += ["", f"# {title}"]
            body += [f"{variables[_key(left)]} = {self._code(right)}" for left, right in lines]
        body += ["", "return {"]
        for leaf in leaves:
            if leaf.requires_grad:
                found = variables.get((leaf, True), f"np.zeros({leaf.shape})")
                body.append(f"    {self.names[leaf]!r}: np.array({found}, np.{leaf.dtype}),")
        function = "\n    ".join(["def gradients(**leaves):", *body, "}"]).replace("    \n", "\n")

        for name in reversed(_HELPERS):  # a helper calls only those above it
            if name in self.helpers:
                self.helpers.update(n for n in _HELPERS if f"{n}(" in _HELPERS[name])
        helpers = [f"def {name}{code}" for name, code in _HELPERS.items() if name in self.helpers]
        quiet = '@np.errstate(all="ignore")\n' * ("guard" in self.helpers)
        return "\n\n\n".join(["import numpy as np", *helpers, quiet + function]) + "\n"

    def _leaf(self, leaf: Value) -> str:
        """A variable with a name must be given; any other leaf defaults to what the graph held."""
        array = self.equations.arrays[leaf]
        arguments = f"leaves, {self.names[leaf]!r}, {array.shape}, np.{array.dtype.type.__name__}"
        required = leaf.requires_grad and leaf in self.equations.given
        if required or array.size > _LARGEST_DEFAULT:
            return f"given({arguments})"
        return f"given({arguments}, default={_literal(np.ravel(array).tolist())})"

    def _code(self, term: Term) -> str:
        written: dict[Term, tuple[str, int]] = {}
        for part in parts(term):
            written[part] = self._step(part, [written[arg] for arg in part.args])
        return written[term][0]

    def _step(self, term: Term, args: list[tuple[str, int]]) -> tuple[str, int]:
        op, params, codes = term.op, term.params, [code for code, _ in args]

        def operand(position: int, level: int) -> str:
            return codes[position] if args[position][1] >= level else f"({codes[position]})"

        match op:
            case "symbol":
                return self.variables[_key(term)], _ATOM
            case "number":
                return _literal(params["value"]), _UNARY
            case "scale" if params["factor"] == -1:
                return "-" + operand(0, _PRODUCT), _PRODUCT
            case "scale":
                return f"{_literal(params['factor'])} * {operand(0, _UNARY)}", _PRODUCT
            case "add" if term.args[1].op == "scale" and codes[1].startswith("-"):
                return f"{operand(0, _SUM)} - {codes[1][1:]}", _SUM
            case "transpose" if params["axes"] == (1, 0):
                return operand(0, _ATOM) + ".T", _ATOM
            case "slice":
                return f"{operand(0, _ATOM)}[{index_text(params['key'])}]", _ATOM
            case "gather":
                return f"{operand(0, _ATOM)}[{', '.join(codes[1:])}]", _ATOM
            case "primitive":
                raise ValueError(
                    f"numpy_source cannot write out {params['name']!r}: a primitive's function and "
                    "rules must run on Values, using only this library's operations"
                )
        self.helpers.add(op)
        if op in _TEMPLATES:
            index = index_text(params["key"]) if "key" in params else None
            return _TEMPLATES[op].format(*codes, all=", ".join(codes), index=index, **params), _ATOM
        sign = BUILT_IN[op].symbol if op in BUILT_IN and op not in _HELPERS else None
        if len(args) == 2 and sign in _LEVELS:
            level = _LEVELS[sign]
            return f"{operand(0, level)} {sign} {operand(1, level + 1)}", level
        listed = ", ".join([*codes, *(f"{key}={value!r}" for key, value in params.items())])
        return f"{'np.' * (op not in _HELPERS)}{op}({listed})", _ATOM


def _key(symbol: Term) -> Any:
    return symbol.params.get("name") or (symbol.params["node"], symbol.params["gradient"])


def _identifier(name: str) -> str:
    # Python reads names in NFKC, so two that differ only before it would be one variable.
    letters = unicodedata.normalize("NFKC", name)
    word = "".join(c if f"_{c}".isidentifier() else "_" for c in letters)
    return word if word.isidentifier() and not word.startswith("__") else "v" + word


def _literal(numbers: Any) -> str:
    return re.sub("inf|nan", r"np.\g<0>", repr(numbers))
