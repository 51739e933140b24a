"""An ONNX graph, built one operator at a time, and a network's layers as such operators."""

import math
from collections.abc import Callable
from typing import Any, assert_never

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from jaxnn import activations
from jaxnn.activations import Activation
from jaxnn.layers import Activate, Dense, Dropout, Normalise, Residual
from jaxnn.network import MLP
from jaxnn.normalisation import EPSILON
from jaxnn.parameters import Params

try:
    from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'ONNX export needs the extra "onnx". In a checkout of jaxnn, run: pip install ".[onnx]"'
    ) from error

OPSETS = {"": 18, "ai.onnx.ml": 2}
MAX_NUMBERS = 500_000_000  # an ONNX file holds up to 2 GB


class Graph:
    """Values go by their names. Ours begin with "jaxnn/", apart from the inputs and "outputs"."""

    def __init__(self) -> None:
        self.inputs: list[ValueInfoProto] = []
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def input(self, name: str, dtype: DTypeLike, *shape: int) -> str:
        if name in ("", "outputs", *(each.name for each in self.inputs)):
            raise ValueError(
                f"An ONNX input cannot be named {name!r}: each needs a name of its own, other "
                'than "outputs". Rename the column, and fit again.'
            )
        self.inputs.append(_described(name, dtype, shape))
        return name

    def op(self, kind: str, *inputs: ArrayLike | None, **attributes: Any) -> str:
        """Add a node, and return its output. An input is a value, float32 numbers, or absent."""
        names = [v if isinstance(v, str) else self.constant(v) for v in inputs if v is not None]
        output = f"jaxnn/{kind.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def constant(self, value: ArrayLike, dtype: DTypeLike = np.float32) -> str:
        name = f"jaxnn/constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def cast(self, value: str, dtype: DTypeLike) -> str:
        return self.op("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def columns(self, matrix: str, index: ArrayLike) -> str:
        return self.op("Gather", matrix, self.constant(index, np.int64), axis=1)

    def clip(self, value: str, low: ArrayLike, high: ArrayLike) -> str:
        return self.op("Min", self.op("Max", value, low), high)

    def model(self, outputs: str, dtype: DTypeLike, *shape: int) -> ModelProto:
        nodes = [*self.nodes, helper.make_node("Identity", [outputs], ["outputs"])]
        ends = self.inputs, [_described("outputs", dtype, shape)]
        # The oldest file format that has these operator sets, so that older runtimes can read it.
        return helper.make_model_gen_version(
            helper.make_graph(nodes, "jaxnn", *ends, self.constants),
            opset_imports=[
                helper.make_opsetid(domain, OPSETS[domain])
                for domain in sorted({node.domain for node in nodes})
            ],
            producer_name="jaxnn",
        )


def check_size(weights: int) -> None:
    if weights > MAX_NUMBERS:
        raise ValueError(f"ONNX holds up to {MAX_NUMBERS:,} weights, not {weights:,}.")


def _described(name: str, dtype: DTypeLike, shape: tuple[int, ...]) -> ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, ["rows", *shape])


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
    activations.sin: "Sin",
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
