"""Outputs for any number of rows."""

from typing import Any

import numpy as np

from jaxnn.arrays import column_names
from jaxnn.forward_pass import compiled_forward
from jaxnn.network import MLP
from jaxnn.parameters import Params, check_network, dtype_of
from jaxnn.training.buffers import capacity, padded
from jaxnn.training.checks import as_rows, blocks, check_finite


def predict(net: MLP, params: Params, x: Any) -> np.ndarray:
    """Run `forward` in inference mode on any number of rows, in bounded memory.

    Args:
        net: The network.
        params: Its parameters.
        x: An array, memory-mapped array, list or data frame shaped (rows, inputs).
            Columns are taken by position.

    Returns:
        A NumPy array shaped (rows, outputs), or (outputs,) for one bare row: values or
        probabilities. For class labels, take `.argmax(1)`.
    """
    check_network(net)
    dtype, columns, x = dtype_of(params), column_names(x), as_rows(net, x)
    rows = x if x.ndim == 2 else x[None]
    for block in blocks(*rows.shape):
        check_finite("x", rows[block], dtype, columns, block.start)

    outputs = np.empty((len(rows), net.sizes[-1]), dtype)
    size = inference_rows(net, len(rows))
    for start in range(0, len(rows), size):
        part = rows[start : start + size]
        filled = part.astype(dtype, copy=False) if len(part) == size else padded(part, size, dtype)
        outputs[start : start + size] = np.asarray(compiled_forward(net, params, filled))[
            : len(part)
        ]
    return outputs if x.ndim == 2 else outputs[0]


def inference_rows(net: MLP, rows: int) -> int:
    """How many rows to pass forward at once: a power of two, and a few megabytes a layer."""
    most = capacity(max(64, min(2**14, 2**20 // max(net.sizes))))
    return min(capacity(rows), most)
