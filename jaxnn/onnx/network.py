"""A network's layers as ONNX operators."""

import math
from collections.abc import Callable
from typing import Any, assert_never

import numpy as np

from jaxnn import activations
from jaxnn.activations import Activation
from jaxnn.layers import Activate, Dense, Dropout, Normalise, Residual
from jaxnn.network import MLP
from jaxnn.normalisation import EPSILON
from jaxnn.onnx.graph import Graph
from jaxnn.parameters import Params


def add_network(graph: Graph, net: MLP, params: Params, a: str, logits: bool = False) -> str:
    """Add the forward pass from `a`, in inference mode."""
    for plan, layer in zip(net.plan, params.layers, strict=True):
        a_prev = a
        for part in plan.parts[: -1 if logits and plan == net.plan[-1] else None]:
            match part:
                case Dense():
                    a = graph.op("Gemm", a, layer.w, layer.b)
                case Normalise():
                    a = _normalise(graph, a, layer.norm)
                case Activate(activation):
                    a = _activate(graph, a, activation)
                case Residual():
                    a = graph.op("Add", a, a_prev)
                case Dropout():  # off at inference
                    pass
                case _:
                    assert_never(part)
    return a


def _normalise(graph: Graph, z: str, norm: Any) -> str:
    shift = np.zeros(norm.gain.shape) if norm.shift is None else norm.shift
    if norm.running is None:
        return graph.op("LayerNormalization", z, norm.gain, shift, epsilon=EPSILON)
    mean, variance, _ = norm.running
    return graph.op("BatchNormalization", z, norm.gain, shift, mean, variance, epsilon=EPSILON)


def _gelu(graph: Graph, z: str) -> str:
    c = math.sqrt(2 / math.pi)
    factor = graph.op("Add", graph.op("Mul", graph.op("Mul", z, z), c * 0.044715), c)
    tanh = graph.op("Tanh", graph.op("Mul", z, factor))
    return graph.op("Mul", graph.op("Mul", z, 0.5), graph.op("Add", tanh, 1.0))


def _gelu_exact(graph: Graph, z: str) -> str:
    erf = graph.op("Erf", graph.op("Mul", z, math.sqrt(0.5)))
    return graph.op("Mul", graph.op("Mul", z, 0.5), graph.op("Add", erf, 1.0))


# ONNX's default slopes and constants are those of jax.nn.
_OPERATORS: dict[Activation, str | Callable[[Graph, str], str]] = {
    activations.linear: "Identity",
    activations.sigmoid: "Sigmoid",
    activations.tanh: "Tanh",
    activations.relu: "Relu",
    activations.leaky_relu: "LeakyRelu",
    activations.elu: "Elu",
    activations.selu: "Selu",
    activations.gelu: _gelu,
    activations.gelu_exact: _gelu_exact,
    activations.silu: lambda graph, z: graph.op("Mul", z, graph.op("Sigmoid", z)),
    activations.softplus: "Softplus",
    activations.mish: "Mish",
    activations.softmax: "Softmax",
    activations.exp: "Exp",
}


def _activate(graph: Graph, z: str, activation: Activation) -> str:
    if activation not in _OPERATORS:
        raise ValueError(
            f"The custom activation {activation.name!r} has no ONNX form. Use a built-in one, "
            "or export jaxnn.forward with jax.export."
        )
    operator = _OPERATORS[activation]
    return graph.op(operator, z) if isinstance(operator, str) else operator(graph, z)
