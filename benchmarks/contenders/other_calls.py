"""SciPy's, NumPy's and ONNX Runtime's ways with the calls."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..net import Net
from . import Runs, calls


def scipy_rosenbrock(net: Net) -> Runs:
    from scipy.optimize import rosen, rosen_der

    yield calls.looped(lambda x: (rosen(x), rosen_der(x)), calls.points(net))


def numpy_forward(net: Net) -> Runs:
    *hidden, (last, last_bias) = zip(net.weights()[::2], net.weights()[1::2], strict=True)

    def forward(x: Any) -> Any:
        for weight, bias in hidden:
            x = np.maximum(x.dot(weight) + bias, 0)
        return x.dot(last) + last_bias

    yield calls.looped(forward, calls.inputs(net))


def onnx_forward(net: Net) -> Runs:
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    weights = [numpy_helper.from_array(w, f"w{i}") for i, w in enumerate(net.weights())]
    nodes = []
    for i in range(0, len(weights), 2):
        nodes.append(helper.make_node("Gemm", [f"x{i}", f"w{i}", f"w{i + 1}"], [f"z{i}"]))
        nodes.append(helper.make_node("Relu", [f"z{i}"], [f"x{i + 2}"]))
    ends = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, (1, width))]
        for name, width in (("x0", net.sizes[0]), (nodes.pop().input[0], net.sizes[-1]))
    )
    graph = helper.make_graph(nodes, "mlp", *ends, weights)
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    yield calls.looped(lambda x: session.run(None, {"x0": x}), calls.inputs(net))
