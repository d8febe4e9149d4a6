"""The engine stays readable: no import circle, and methods that tools can see."""

import ast
import graphlib
import importlib.util
import inspect
from pathlib import Path

import tinygrad_nn as tg
from tinygrad_nn import Value

ENGINE = Path(tg.__file__).parent / "engine"


def test_no_import_goes_in_a_circle_not_even_for_types():
    imports = {}
    for path in ENGINE.rglob("[!_]*.py"):
        *package, _ = parts = path.relative_to(ENGINE.parents[1]).with_suffix("").parts
        imports[".".join(parts)] = {
            importlib.util.resolve_name("." * node.level + (node.module or ""), ".".join(package))
            for node in ast.walk(ast.parse(path.read_text("utf-8")))
            if isinstance(node, ast.ImportFrom)
        }
    assert set(imports) <= set(graphlib.TopologicalSorter(imports).static_order())


def test_every_method_is_written_in_a_class():
    written = set()
    for kind in Value.__mro__[:-1]:
        (definition,) = ast.parse(inspect.getsource(kind)).body
        for statement in definition.body:
            names = ast.walk(statement) if isinstance(statement, ast.Assign | ast.AnnAssign) else ()
            written |= {getattr(statement, "name", None), *(getattr(n, "id", None) for n in names)}
    assert {name for name in dir(Value) if name[0] != "_"} <= written
    assert not hasattr(Value, "__getattr__")  # which would let a misspelt name pass a type check
