"""Export to ONNX, to run a trained network or estimator where there is no JAX."""

import numpy as np

from jaxnn.network import MLP
from jaxnn.onnx.estimator import estimator_model
from jaxnn.onnx.graph import Graph, ModelProto, add_network, check_size
from jaxnn.parameters import Params, check_measured, check_network, check_params, dtype_of
from jaxnn.sklearn.base import BaseMLP
from jaxnn.storage.files import PathLike, write_atomically

__all__ = ["export", "to_model"]


def export(path: PathLike, net: MLP | BaseMLP, params: Params | None = None) -> None:
    """Write a network or a fitted estimator to an ONNX file. If that fails, the old file is kept.

    A network, in inference mode, maps `"x"`, shaped (rows, inputs), to `"outputs"`, shaped (rows,
    outputs). Both are float32, and the number of rows is free.

    An estimator has an input for each column that it uses, named after the column and shaped
    (rows,): float64 for numbers (NaN if missing) and for dates (seconds from 1970), and strings
    for categories (empty if missing). One fitted on an array has the single input `"x"`. Its
    `"outputs"` are those of `predict_proba` in float32, or the regressor's `predict` in float64.

    Args:
        path: The file.
        net: The network, or the estimator.
        params: The network's parameters. An estimator has its own.
    """
    write_atomically(path, to_model(net, params).SerializeToString())


def to_model(net: MLP | BaseMLP, params: Params | None = None) -> ModelProto:
    """Build the ONNX model that `export` writes."""
    if params is None:
        return estimator_model(net)
    check_network(net)
    check_params(net, params)
    check_measured(params)
    if dtype_of(params) != np.float32:
        raise ValueError(
            "ONNX runtimes lack many activations in float64. Convert the parameters first: "
            'jax.tree.map(lambda leaf: leaf.astype("float32"), params).'
        )
    check_size(net.weight_count)
    graph = Graph()
    outputs = add_network(graph, net, params, graph.input("x", np.float32, net.sizes[0]))
    return graph.model(outputs, np.float32, net.sizes[-1])
