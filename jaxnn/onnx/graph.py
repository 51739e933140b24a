"""An ONNX graph, built one operator at a time."""

from typing import Any

import numpy as np

try:
    from onnx import ModelProto, helper, numpy_helper
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'ONNX export needs the extra "onnx". In a checkout of jaxnn, run: pip install ".[onnx]"'
    ) from error

OPSETS = {"": 18, "ai.onnx.ml": 2}
MAX_NUMBERS = 500_000_000  # an ONNX file holds up to 2 GB


class Graph:
    """Values go by their names. Ours begin with "jaxnn/", apart from the inputs and "outputs"."""

    def __init__(self) -> None:
        self.inputs: list[Any] = []
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def input(self, name: str, dtype: Any, *shape: int) -> str:
        if name in ("", "outputs", *(each.name for each in self.inputs)):
            raise ValueError(
                f"An ONNX input cannot be named {name!r}: each needs a name of its own, other "
                'than "outputs". Rename the column, and fit again.'
            )
        self.inputs.append(_described(name, dtype, shape))
        return name

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node, and return its output. An input is a value, float32 numbers, or absent."""
        names = [v if isinstance(v, str) else self.constant(v) for v in inputs if v is not None]
        output = f"jaxnn/{kind.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def constant(self, value: Any, dtype: Any = np.float32) -> str:
        name = f"jaxnn/constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def cast(self, value: str, dtype: Any) -> str:
        return self.op("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def columns(self, matrix: str, index: Any) -> str:
        return self.op("Gather", matrix, self.constant(index, np.int64), axis=1)

    def clip(self, value: str, low: Any, high: Any) -> str:
        return self.op("Min", self.op("Max", value, low), high)

    def model(self, outputs: str, dtype: Any, *shape: int) -> ModelProto:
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


def _described(name: str, dtype: Any, shape: tuple[int, ...]) -> Any:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, ["rows", *shape])
