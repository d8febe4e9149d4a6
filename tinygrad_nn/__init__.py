"""A mini deep-learning framework on NumPy that derives, draws and checks back-propagation."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from . import nn as nn
from . import optim as optim
from .engine.context import no_grad as no_grad
from .engine.functional import grad as grad
from .engine.functional import hessian as hessian
from .engine.functional import jacobian as jacobian
from .engine.functional import jvp as jvp
from .engine.functional import value_and_grad as value_and_grad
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
from .engine.primitive import primitive as primitive
from .engine.random import rand as rand
from .engine.random import randn as randn
from .engine.random import seed as seed
from .engine.value import Value as Value
from .nn.metrics import accuracy as accuracy
from .train.fit import fit as fit
from .train.history import DivergenceError as DivergenceError
from .train.history import History as History
from .train.runner import CompileError as CompileError

__version__ = "0.1.0"

# Imported on first use, which keeps `import tinygrad_nn` close to the cost of NumPy alone.
_MODULES = {"datasets": ".datasets", "plot": ".explain.plot", "textbook": ".textbook"}
_FUNCTIONS = {
    "anneal": ".train.anneal",
    "compare": ".explain.compare",
    "compare_textbook": ".explain.compare_textbook",
    "derive": ".explain.derive",
    "detect_anomaly": ".engine.anomaly",
    "draw": ".explain.draw",
    "export_onnx": ".interop.onnx",
    "fit_perceptron": ".train.perceptron",
    "gradcheck": ".explain.compare",
    "load": ".interop.checkpoint",
    "multistart": ".train.multistart",
    "save": ".interop.checkpoint",
    "walkthrough": ".explain.walkthrough",
}

if not _TYPE_CHECKING:

    def __getattr__(name: str) -> _Any:
        if name in _MODULES:
            found = _import_module(_MODULES[name], __name__)
        elif name in _FUNCTIONS:
            found = getattr(_import_module(_FUNCTIONS[name], __name__), name)
        else:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = found
        return found

    def __dir__() -> list[str]:
        return sorted({*globals(), *_MODULES, *_FUNCTIONS})
