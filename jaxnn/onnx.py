"""Export to ONNX, to run a trained network where there is no JAX."""

import math
from collections.abc import Callable
from typing import Any, assert_never

import numpy as np

from jaxnn import activations
from jaxnn.activations import Activation
from jaxnn.layers import Activate, Dense, Dropout, Normalise, Residual
from jaxnn.network import MLP
from jaxnn.normalisation import EPSILON
from jaxnn.parameters import Params, check_measured, check_network, check_params, dtype_of
from jaxnn.storage.files import PathLike, write_atomically

try:
    from onnx import ModelProto, TensorProto, helper, numpy_helper
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'ONNX export needs the extra "onnx". In a checkout of jaxnn, run: pip install ".[onnx]"'
    ) from error

OPSET = 18
MAX_WEIGHTS = 500_000_000  # an ONNX file holds up to 2 GB


def export(path: PathLike, net: MLP, params: Params) -> None:
    """Write the network in inference mode to an ONNX file. If that fails, the old file is kept.

    The model maps `"x"`, shaped (rows, inputs), to `"outputs"`, shaped (rows, outputs). Both are
    float32, and the number of rows is free.
    """
    write_atomically(path, to_model(net, params).SerializeToString())


def to_model(net: MLP, params: Params) -> ModelProto:
    """Build the ONNX model that `export` writes."""
    check_network(net)
    check_params(net, params)
    check_measured(params)
    if dtype_of(params) != np.float32:
        raise ValueError(
            "ONNX runtimes lack many activations in float64. Convert the parameters first: "
            'jax.tree.map(lambda leaf: leaf.astype("float32"), params).'
        )
    if net.weight_count > MAX_WEIGHTS:
        raise ValueError(f"ONNX holds up to {MAX_WEIGHTS:,} weights, not {net.weight_count:,}.")
    graph, a = _Graph(), "x"
    for plan, layer in zip(net.plan, params.layers, strict=True):
        a_prev = a
        for part in plan.parts:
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
    graph.nodes.append(helper.make_node("Identity", [a], ["outputs"]))
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", width])]
        for name, width in (("x", net.sizes[0]), ("outputs", net.sizes[-1]))
    ]
    # The oldest file format that has this operator set, so that older runtimes can read it.
    return helper.make_model_gen_version(
        helper.make_graph(graph.nodes, "jaxnn", ends[0], ends[1], graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="jaxnn",
    )


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node, and return its output's name. An input is a name, numbers, or absent."""
        names = [self._name(value) for value in inputs if value is not None]
        output = f"{kind.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def _name(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, np.float32), name))
        return name


def _normalise(graph: _Graph, z: str, norm: Any) -> str:
    shift = np.zeros(norm.gain.shape) if norm.shift is None else norm.shift
    if norm.running is None:
        return graph.op("LayerNormalization", z, norm.gain, shift, epsilon=EPSILON)
    mean, variance, _ = norm.running
    return graph.op("BatchNormalization", z, norm.gain, shift, mean, variance, epsilon=EPSILON)


def _gelu(graph: _Graph, z: str) -> str:
    c = math.sqrt(2 / math.pi)
    factor = graph.op("Add", graph.op("Mul", graph.op("Mul", z, z), c * 0.044715), c)
    tanh = graph.op("Tanh", graph.op("Mul", z, factor))
    return graph.op("Mul", graph.op("Mul", z, 0.5), graph.op("Add", tanh, 1.0))


def _gelu_exact(graph: _Graph, z: str) -> str:
    erf = graph.op("Erf", graph.op("Mul", z, math.sqrt(0.5)))
    return graph.op("Mul", graph.op("Mul", z, 0.5), graph.op("Add", erf, 1.0))


# ONNX's default slopes and constants are those of jax.nn.
_OPERATORS: dict[Activation, str | Callable[[_Graph, str], str]] = {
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


def _activate(graph: _Graph, z: str, activation: Activation) -> str:
    if activation not in _OPERATORS:
        raise ValueError(
            f"The custom activation {activation.name!r} has no ONNX form. Use a built-in one, "
            "or export jaxnn.forward with jax.export."
        )
    operator = _OPERATORS[activation]
    return graph.op(operator, z) if isinstance(operator, str) else operator(graph, z)
