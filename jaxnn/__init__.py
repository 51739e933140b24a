"""Feed-forward neural networks in JAX, with backpropagation derived by hand."""

import importlib
from types import ModuleType

from jaxnn import activations, losses
from jaxnn.activations import Activation
from jaxnn.delta_rule import backprop, pullback
from jaxnn.descent import measure_batch_norm, update
from jaxnn.diagnostics.differences import finite_differences
from jaxnn.diagnostics.explanation import Explanation, explain
from jaxnn.diagnostics.gradient_check import GradientReport, check_gradients
from jaxnn.diagnostics.tracing import LayerTrace, gradient_norms, trace
from jaxnn.forward_pass import forward, loss
from jaxnn.jacobians import jacobian
from jaxnn.layers import Layer
from jaxnn.losses import Loss
from jaxnn.network import MLP
from jaxnn.parameters import Params, decay_mask, from_weights, init
from jaxnn.runtime.prediction import predict
from jaxnn.second_order.laplace import Posterior, laplace
from jaxnn.storage import load, save
from jaxnn.storage.importing import from_sklearn, from_torch
from jaxnn.training.driver import DivergenceError, EpochReport, FitResult
from jaxnn.training.equations import fit_residuals
from jaxnn.training.fitting import fit, fit_many

__all__ = [
    "MLP",
    "Activation",
    "DivergenceError",
    "EpochReport",
    "Explanation",
    "FitResult",
    "GradientReport",
    "Layer",
    "LayerTrace",
    "Loss",
    "Params",
    "Posterior",
    "activations",
    "backprop",
    "check_gradients",
    "decay_mask",
    "explain",
    "finite_differences",
    "fit",
    "fit_many",
    "fit_residuals",
    "forward",
    "from_sklearn",
    "from_torch",
    "from_weights",
    "gradient_norms",
    "init",
    "jacobian",
    "laplace",
    "load",
    "loss",
    "losses",
    "measure_batch_norm",
    "predict",
    "pullback",
    "save",
    "trace",
    "update",
]


def __getattr__(name: str) -> ModuleType:
    # These need other packages, which are optional or slow to load,
    # so they are imported on first use.
    if name in ("onnx", "plot", "sklearn"):
        return importlib.import_module(f"jaxnn.{name}")
    raise AttributeError(f"module 'jaxnn' has no attribute {name!r}")
