"""A mini deep-learning framework on NumPy that derives, draws and checks back-propagation."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from .engine.context import no_grad as no_grad
from .engine.ops.elementwise import abs as abs
from .engine.ops.elementwise import arctan as arctan
from .engine.ops.elementwise import astype as astype
from .engine.ops.elementwise import clip as clip
from .engine.ops.elementwise import cos as cos
from .engine.ops.elementwise import cosh as cosh
from .engine.ops.elementwise import exp as exp
from .engine.ops.elementwise import expm1 as expm1
from .engine.ops.elementwise import gelu as gelu
from .engine.ops.elementwise import leaky_relu as leaky_relu
from .engine.ops.elementwise import log as log
from .engine.ops.elementwise import log1p as log1p
from .engine.ops.elementwise import maximum as maximum
from .engine.ops.elementwise import minimum as minimum
from .engine.ops.elementwise import relu as relu
from .engine.ops.elementwise import sigmoid as sigmoid
from .engine.ops.elementwise import sign as sign
from .engine.ops.elementwise import sin as sin
from .engine.ops.elementwise import sinh as sinh
from .engine.ops.elementwise import softplus as softplus
from .engine.ops.elementwise import sqrt as sqrt
from .engine.ops.elementwise import square as square
from .engine.ops.elementwise import step as step
from .engine.ops.elementwise import tan as tan
from .engine.ops.elementwise import tanh as tanh
from .engine.ops.elementwise import where as where
from .engine.ops.images import avg_pool2d as avg_pool2d
from .engine.ops.images import conv2d as conv2d
from .engine.ops.images import max_pool2d as max_pool2d
from .engine.ops.indexing import one_hot as one_hot
from .engine.ops.indexing import take as take
from .engine.ops.operators import power as power
from .engine.ops.products import dot as dot
from .engine.ops.products import einsum as einsum
from .engine.ops.products import matmul as matmul
from .engine.ops.products import outer as outer
from .engine.ops.products import solve as solve
from .engine.ops.reductions import all as all
from .engine.ops.reductions import any as any
from .engine.ops.reductions import argmax as argmax
from .engine.ops.reductions import argmin as argmin
from .engine.ops.reductions import cumsum as cumsum
from .engine.ops.reductions import log_softmax as log_softmax
from .engine.ops.reductions import logsumexp as logsumexp
from .engine.ops.reductions import max as max
from .engine.ops.reductions import mean as mean
from .engine.ops.reductions import min as min
from .engine.ops.reductions import norm as norm
from .engine.ops.reductions import prod as prod
from .engine.ops.reductions import softmax as softmax
from .engine.ops.reductions import std as std
from .engine.ops.reductions import sum as sum
from .engine.ops.reductions import var as var
from .engine.ops.shape import broadcast_to as broadcast_to
from .engine.ops.shape import concatenate as concatenate
from .engine.ops.shape import expand_dims as expand_dims
from .engine.ops.shape import flip as flip
from .engine.ops.shape import moveaxis as moveaxis
from .engine.ops.shape import pad as pad
from .engine.ops.shape import ravel as ravel
from .engine.ops.shape import reshape as reshape
from .engine.ops.shape import split as split
from .engine.ops.shape import squeeze as squeeze
from .engine.ops.shape import stack as stack
from .engine.ops.shape import swapaxes as swapaxes
from .engine.ops.shape import transpose as transpose
from .engine.value import Value as Value

__version__ = "0.1.0"

# The rest is imported on first use, which keeps `import tinygrad_nn` close to NumPy's own cost.
if _TYPE_CHECKING:
    from . import datasets as datasets
    from . import nn as nn
    from . import optim as optim
    from . import sklearn as sklearn
    from . import textbook as textbook
    from .engine.anomaly import detect_anomaly as detect_anomaly
    from .engine.functional import grad as grad
    from .engine.functional import hessian as hessian
    from .engine.functional import jacobian as jacobian
    from .engine.functional import jvp as jvp
    from .engine.functional import value_and_grad as value_and_grad
    from .engine.primitive import primitive as primitive
    from .engine.random import rand as rand
    from .engine.random import randn as randn
    from .engine.random import seed as seed
    from .explain import plot as plot
    from .explain.compare import compare as compare
    from .explain.compare import gradcheck as gradcheck
    from .explain.compare_textbook import compare_textbook as compare_textbook
    from .explain.derive import derive as derive
    from .explain.draw import draw as draw
    from .explain.walkthrough import walkthrough as walkthrough
    from .interop.checkpoint import load as load
    from .interop.checkpoint import save as save
    from .interop.onnx import export_onnx as export_onnx
    from .nn.metrics import accuracy as accuracy
    from .train.anneal import anneal as anneal
    from .train.fit import fit as fit
    from .train.history import DivergenceError as DivergenceError
    from .train.history import History as History
    from .train.multistart import multistart as multistart
    from .train.perceptron import fit_perceptron as fit_perceptron
    from .train.runner import CompileError as CompileError
else:
    _MODULES = {name: f".{name}" for name in ("datasets", "nn", "optim", "sklearn", "textbook")}
    _MODULES["plot"] = ".explain.plot"
    _CONTENTS = {
        ".engine.anomaly": "detect_anomaly",
        ".engine.functional": "grad hessian jacobian jvp value_and_grad",
        ".engine.primitive": "primitive",
        ".engine.random": "rand randn seed",
        ".explain.compare": "compare gradcheck",
        ".explain.compare_textbook": "compare_textbook",
        ".explain.derive": "derive",
        ".explain.draw": "draw",
        ".explain.walkthrough": "walkthrough",
        ".interop.checkpoint": "load save",
        ".interop.onnx": "export_onnx",
        ".nn.metrics": "accuracy",
        ".train.anneal": "anneal",
        ".train.fit": "fit",
        ".train.history": "DivergenceError History",
        ".train.multistart": "multistart",
        ".train.perceptron": "fit_perceptron",
        ".train.runner": "CompileError",
    }
    _HOMES = {name: module for module, names in _CONTENTS.items() for name in names.split()}

    def __getattr__(name: str) -> object:
        if name in _MODULES:
            found = _import_module(_MODULES[name], __name__)
        elif name in _HOMES:
            found = getattr(_import_module(_HOMES[name], __name__), name)
        else:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = found
        return found

    def __dir__() -> list[str]:
        return sorted({*globals(), *_MODULES, *_HOMES} - {"sklearn"})  # which needs its extra
