"""Outputs for any number of rows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from jaxnn.checks.arrays import NumArray, as_numbers, column_names
from jaxnn.checks.batches import LARGE, as_data, as_rows, check_finite
from jaxnn.forward_pass import run_layers
from jaxnn.network import MLP
from jaxnn.parameters import Params, check_measured, check_network, dtype_of
from jaxnn.runtime.compiling import capacity, jit_for_each_network, padded
from jaxnn.runtime.devices import Devices, is_on_cpu, within_reach

Reader = Callable[[int, int], NumArray]  # the rows from a start to a stop
_POLLS = 500  # some tens of microseconds


def predict(net: MLP, params: Params, x: Any, *, mesh: Mesh | None = None) -> np.ndarray:
    """Run `forward` in inference mode on any number of rows, in bounded memory.

    Args:
        net: The network.
        params: Its parameters.
        x: An array, memory-mapped array, list or data frame shaped (rows, inputs).
            Columns are taken by position.
        mesh: Split the rows over these devices. Of a mesh that spans processes, each process uses
            its own devices for its own rows.

    Returns:
        A NumPy array shaped (rows, outputs), or (outputs,) for one bare row: values or
        probabilities. For class labels, take `.argmax(1)`.
    """
    check_network(net)
    dtype, columns = dtype_of(params), column_names(x)
    if any(isinstance(array, jax.core.Tracer) for array in (x, *jax.tree.leaves(params))):
        raise TypeError(
            "predict returns a NumPy array, so jax.grad, jax.jit and jax.vmap cannot pass through "
            "it. Use jaxnn.forward, which takes the same arguments."
        )
    check_measured(params)
    x = as_rows(net, x, as_data)
    on_host = x.size < LARGE or mesh is not None or is_on_cpu()
    x = as_numbers("x", x) if on_host else within_reach(x, params.layers[0].w)
    rows = x if x.ndim == 2 else x[None]

    def read(start: int, stop: int) -> np.ndarray:
        check_finite("x", part := as_numbers("x", rows[start:stop]), dtype, columns, start)
        return part

    if mesh is not None:
        outputs = _on_mesh(net, params, read, len(rows), Devices(mesh, own_only=True))
    elif not on_host:
        outputs = _on_accelerator(net, params, rows, read)
    else:
        forward, size = partial(outputs_of, net, params), inference_rows(net, len(rows))
        outputs = in_parts(forward, read, len(rows), size, dtype)
    return outputs if x.ndim == 2 else outputs[0]


@jit_for_each_network
def outputs_of(net: MLP, params: Params, x: jax.Array) -> jax.Array:
    with jax.default_matmul_precision("highest"):  # TF32 would keep three digits of a precise fit
        return run_layers(net, params, x)[-1].a


def _on_accelerator(net: MLP, params: Params, x: NumArray, checked: Reader) -> np.ndarray:
    """The device checks each part itself, and the host reads one only to name a bad value."""
    size, verdicts = inference_rows(net, len(x)), []

    def forward(part: NumArray) -> jax.Array:
        outputs, is_finite = _checked_outputs(net, params, part)
        verdicts.append(is_finite)
        return outputs

    with np.errstate(over="ignore"):
        outputs = in_parts(forward, lambda i, j: x[i:j], len(x), size, dtype_of(params))
    for number in np.flatnonzero(np.logical_not(jax.device_get(verdicts))).tolist():
        checked(number * size, (number + 1) * size)
    return outputs


@jit_for_each_network
def _checked_outputs(net: MLP, params: Params, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    return outputs_of(net, params, x), jnp.isfinite(x).all()


def _on_mesh(net: MLP, params: Params, read: Reader, rows: int, devices: Devices) -> np.ndarray:
    size = devices.own_count * inference_rows(net, -(-rows // devices.own_count))
    with devices.in_use():
        params = devices.replicate(params)

        def forward(part: np.ndarray) -> jax.Array:
            return outputs_of(net, params, devices.split(part, axis=0))

        return in_parts(forward, read, rows, size, dtype_of(params))


def in_parts(
    forward: Callable[..., jax.Array], read: Reader, rows: int, size: int, dtype: np.dtype
) -> np.ndarray:
    """Pass `size` rows forward at a time."""

    def begin(start: int) -> Any:
        part = read(start, start + size)
        return forward(
            part.astype(dtype, copy=False) if len(part) == size else padded(part, size, dtype)
        )

    pending = begin(0)
    if rows <= size:
        # A few rows take less time than a sleeping thread takes to wake, so stay awake a moment.
        for _ in range(_POLLS):
            if pending.is_ready():
                break
        return np.asarray(pending)[:rows].copy()
    outputs = np.empty((rows, pending.shape[1]), dtype)
    for start in range(0, rows, size):
        # The device works on the next part while the host waits for this one.
        current, pending = pending, begin(start + size) if start + size < rows else None
        outputs[start : start + size] = np.asarray(current)[: rows - start]
    return outputs


def inference_rows(net: MLP, rows: int) -> int:
    """How many rows to pass forward at once: what a CPU's cache holds, or 64 MB a layer."""
    most_rows, numbers = (2**13, 2**20) if rows <= 64 or is_on_cpu() else (2**18, 2**24)
    return capacity(min(rows, most_rows, max(64, numbers // max(net.sizes))))
