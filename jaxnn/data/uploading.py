"""Large arrays for an accelerator: sent once as they are, and checked and measured there.

The host would take longer over one pass through the rows than the device takes to train on them.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnn.checks.arrays import as_numbers
from jaxnn.checks.batches import Batch, check_weights
from jaxnn.checks.targets import encode_targets
from jaxnn.data.sources import Arrays
from jaxnn.data.statistics import ColumnStatistics, DataStatistics
from jaxnn.network import MLP
from jaxnn.runtime.buffers import capacity, padded
from jaxnn.runtime.compiling import bounded_jit

_NUMBERS_A_PART = 2**22  # of an array that the host has to convert first


def upload(source: Arrays, measured: str) -> DataStatistics:
    """Fill `source.on_device`, and measure the columns of `measured`: "x", "y" or both."""
    (x, y, weight), rows, dtype = source.batch, len(source), source.dtype
    total_weight, shares = float(rows), None
    if weight is not None:  # on the host, since they may lie outside float32's range
        check_weights(weight)
        total_weight = weight.sum(dtype=np.float64)
        shares = padded(weight * np.float64(rows / (total_weight or 1)), capacity(rows), dtype)
    parts = Batch(_send(x, dtype), _send(y, dtype), jax.device_put(shares))
    source.on_device, found = _assemble(source.net, dtype.type(0), parts)
    is_sound, largest_target, *moments = jax.device_get(found)
    if not is_sound:
        for _ in source.checked_batches():  # to name the place
            pass
    shape, columns = y.shape[1:], {}
    for name, array, own in zip("xy", (x, y), moments, strict=True):
        columns[name] = ColumnStatistics()
        if name in measured and array.ndim == 2 and total_weight:
            columns[name].adopt(_sample(array, weight), total_weight, *own)
    return DataStatistics(
        (rows,), 1, rows, float(largest_target), total_weight, weight is not None, shape, **columns
    )


def _send(array: Any, dtype: np.dtype) -> list[Array]:
    is_ready = isinstance(array, jax.Array) or (
        array.flags.c_contiguous and array.itemsize <= dtype.itemsize
    )
    if is_ready:
        return [jax.device_put(array)]
    size = max(1, _NUMBERS_A_PART // array[0].size)
    with np.errstate(over="ignore"):  # the check will find it
        parts = (array[i : i + size].astype(dtype, "C") for i in range(0, len(array), size))
        return [jax.device_put(part).block_until_ready() for part in parts]


@bounded_jit
def _assemble(net: MLP, zero: Array, parts: Batch) -> tuple[Batch, tuple[Any, ...]]:
    """Join and pad the parts, in the dtype of `zero`. Also say what was found in them."""
    x, y = (jnp.concatenate(each).astype(zero.dtype) for each in parts[:2])
    rows, kind = len(x), net.objective.targets
    targets = encode_targets(y, kind, jnp.zeros((rows, net.sizes[-1]), x.dtype), 0)
    is_sound = jnp.isfinite(x).all() & jnp.isfinite(targets).all()
    measure = partial(
        _moments, jnp.ones(rows, x.dtype) if parts.weight is None else parts.weight[:rows]
    )
    found = is_sound, abs(y).max(), measure(x), measure(y.reshape(rows, -1))
    y = y.astype(np.int32) if kind == "classes" and y.ndim == 1 else y
    x, y = (padded(array, capacity(rows), array.dtype) for array in (x, y))
    return Batch(x, y, parts.weight), found


def _moments(weight: Array, array: Array) -> tuple[Array, ...]:
    """Each column's range, and its mean and variance as shares of that, so that none overflows."""
    share = (weight / weight.sum())[:, None]
    low = array.min(0, keepdims=True, where=share > 0, initial=np.inf)
    high = array.max(0, keepdims=True, where=share > 0, initial=-np.inf)
    places = jnp.where((share > 0) & (high > low), (array / 2 - low / 2) / (high / 2 - low / 2), 0)
    mean = (share * places).sum(0, keepdims=True)
    return low[0], high[0], mean[0], (share * (places - mean) ** 2).sum(0)


def _sample(array: Any, weight: np.ndarray | None) -> np.ndarray:
    """Some rows that count, with all the digits that they were given."""
    counted = len(array) if weight is None else np.flatnonzero(weight)
    count = min(
        ColumnStatistics.sample_size(array.shape[1]),
        len(array) if weight is None else np.count_nonzero(weight),
    )
    return as_numbers("x", array[np.sort(np.random.default_rng(0).choice(counted, count, False))])
