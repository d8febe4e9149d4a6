"""export_onnx: from recordings at several batch sizes to one file that takes any."""

from __future__ import annotations

import json
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
import onnx
from onnx import helper

from ...engine.arrays import Array, held_type
from ...engine.value import constant
from ...files import PathLike, write_atomically
from ...nn.module import Module
from ...nn.rows import as_inputs, check_columns
from .graph import BATCH_SIZES, Graph
from .lower import Node, exportable, lower
from .record import ExportError, Recording, Step

OPSET = 18
_IR_VERSION = 8  # the oldest that has this opset, so that older runtimes read the file


def export_onnx(model: Module, example: Any, path: PathLike) -> None:
    """Write what `model` computes in eval mode as an ONNX file that takes any number of rows.

    `example` is a batch of one or more rows, or a tuple of them for several inputs. It gives the
    inputs their shapes and types. A ValueError names whatever cannot be exported.
    """
    if not isinstance(model, Module):
        raise TypeError(f"export_onnx takes an nn.Module first, not {type(model).__name__}")
    check_columns(model.columns, example)
    arrays = as_inputs(example)
    if not arrays or any(array.ndim == 0 or len(array) == 0 for array in arrays):
        raise ValueError("example must be a batch with at least one row")
    recordings = _recordings(model, arrays)
    input_names = _numbered("input", len(arrays))
    graph = Graph([(name, held_type(a.dtype)) for name, a in zip(input_names, arrays, strict=True)])
    nodes = _translate(graph, recordings)

    results = [nodes[place] for place in recordings[0].outputs]
    output_names = _numbered("output", len(results))
    for name, result in zip(output_names, results, strict=True):
        graph.nodes.append(helper.make_node("Identity", [result.tensor.name], [name]))
    kept, initializers = graph.needed_for(output_names)
    inputs = [_described(name, nodes[place]) for place, name in enumerate(input_names)]
    outputs = list(map(_described, output_names, results))
    exported = helper.make_model(
        helper.make_graph(kept, type(model).__name__, inputs, outputs, initializers),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name="tinygrad_nn",
        producer_version=version("tinygrad-nn"),
    )
    if model.columns is not None:
        helper.set_model_props(exported, {"columns": json.dumps(model.columns)})
    content = exported.SerializeToString()
    onnx.checker.check_model(content, full_check=True)
    write_atomically(path, content)


def _numbered(stem: str, count: int) -> list[str]:
    return [stem] if count == 1 else [f"{stem}_{i}" for i in range(count)]


def _recordings(model: Module, arrays: Sequence[Array]) -> list[Recording]:
    def record(rows: int) -> Recording:
        batch = [a[np.arange(rows) % len(a)].astype(held_type(a.dtype)) for a in arrays]
        try:
            return Recording(model, list(map(constant, batch)), exportable)
        except ExportError:
            raise
        except (ValueError, IndexError) as error:
            raise ExportError(
                f"the first axis of example is the batch, and the model fails on a batch of {rows} "
                f"rows, with shapes {[a.shape for a in batch]}: {error}"
            ) from error

    record(BATCH_SIZES[0])  # a first call may fill a cache
    recordings = list(map(record, BATCH_SIZES))
    first = recordings[0]
    for other in recordings[1:]:
        pairs = zip(first.steps, other.steps, strict=False)
        differing = next((b for a, b in pairs if _outline(a) != _outline(b)), None)
        if differing or (len(first.steps), first.outputs) != (len(other.steps), other.outputs):
            raise ExportError(
                "the model runs other operations for another batch size, as a Python loop over the "
                "rows does, so the batch dimension cannot be left free, at "
                + (differing or other.steps[-1]).line
            )
    return recordings


def _outline(step: Step) -> tuple[Any, ...]:
    """What must not depend on the batch size."""
    params = {name: given for name, given in step.params.items() if name != "shape"}
    if "key" in params:
        params["key"] = [type(entry) for entry in params["key"]]
    return step.op, step.inputs, step.dtype, len(step.shape), params


def _translate(graph: Graph, recordings: Sequence[Recording]) -> dict[int, Node]:
    first = recordings[0]
    needed = {*first.outputs, *range(len(graph.inputs))}
    for place in reversed(range(len(first.steps))):
        if place in needed:
            needed.update(first.steps[place].inputs)
    nodes: dict[int, Node] = {}
    for place in sorted(needed):
        step, steps = first.steps[place], [recording.steps[place] for recording in recordings]
        node = nodes[place] = Node(graph, steps, [nodes[source] for source in step.inputs])
        try:
            if step.op is not None:
                node.tensor = lower(node, step.op)
            elif step.array is not None:
                name = step.name and f"model.{step.name}"
                node.tensor = graph.by_batch([each.array for each in steps], name)
            else:
                node.tensor = graph.inputs[place]
        except ExportError as error:
            raise ExportError(f"{error}, at {step.line}") from None
    return nodes


def _described(name: str, node: Node) -> onnx.ValueInfoProto:
    shape = [
        "batch" if sizes == BATCH_SIZES else sizes[0] if len(set(sizes)) == 1 else None
        for sizes in zip(*node.shapes, strict=True)
    ]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(node.dtype), shape)
