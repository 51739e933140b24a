"""Feed-forward neural networks in JAX, with backpropagation derived by hand."""

import importlib
from types import ModuleType

from jaxnn import activations, losses
from jaxnn.activations import Activation
from jaxnn.delta_rule import backprop
from jaxnn.descent import update
from jaxnn.diagnostics.differences import finite_differences
from jaxnn.forward_pass import forward, loss
from jaxnn.losses import Loss
from jaxnn.network import MLP
from jaxnn.parameters import Layer, Params, decay_mask, from_weights, init
from jaxnn.storage import load, save
from jaxnn.training.fitting import fit
from jaxnn.training.prediction import predict
from jaxnn.training.results import DivergenceError, EpochReport, FitResult

__all__ = [
    "MLP",
    "Activation",
    "DivergenceError",
    "EpochReport",
    "FitResult",
    "Layer",
    "Loss",
    "Params",
    "activations",
    "backprop",
    "decay_mask",
    "finite_differences",
    "fit",
    "forward",
    "from_weights",
    "init",
    "load",
    "loss",
    "losses",
    "predict",
    "save",
    "update",
]


def __getattr__(name: str) -> ModuleType:
    # This one needs an optional package, so it is imported on first use.
    if name == "onnx":
        return importlib.import_module(f"jaxnn.{name}")
    raise AttributeError(f"module 'jaxnn' has no attribute {name!r}")
