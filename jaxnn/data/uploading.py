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
from jaxnn.data.statistics import (
    UNMEASURED,
    ColumnStatistics,
    DataStatistics,
    Sample,
    block_statistics,
    column_statistics,
    sample_size,
)
from jaxnn.network import MLP
from jaxnn.runtime.buffers import capacity, padded
from jaxnn.runtime.compiling import bounded_jit
from jaxnn.runtime.devices import within_reach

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
    is_sound, largest_target, *columns = jax.device_get(found)
    if not is_sound:
        for _ in source.checked_batches():  # to name the place
            pass
    statistics = DataStatistics(
        (rows,), 1, rows, float(largest_target), total_weight, weight is not None, y.shape[1:]
    )
    if not (measured and total_weight):
        return statistics
    sample = _sample(source.batch)
    return statistics._replace(
        x=_in_float64(sample.x, *columns[0]),
        y=_in_float64(sample.y, *columns[1]) if y.ndim == 2 else UNMEASURED,
        sample=sample,
    )


def _send(array: Any, dtype: np.dtype) -> list[Array]:
    array = within_reach(array)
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
        _measure, jnp.ones(rows, x.dtype) if parts.weight is None else parts.weight[:rows]
    )
    found = is_sound, abs(y).max(), measure(x), measure(y.reshape(rows, -1))
    y = y.astype(np.int32) if kind == "classes" and y.ndim == 1 else y
    x, y = (padded(array, capacity(rows), array.dtype) for array in (x, y))
    return Batch(x, y, parts.weight), found


def _measure(weight: Array, array: Array) -> tuple[ColumnStatistics, Array]:
    """The statistics in units of a power of two, so that no square overflows; and its exponent."""
    array = jnp.where(weight[:, None] > 0, array, array[weight.argmax()][None])
    exponent = jnp.frexp(abs(array).max(0))[1].clip(-100, 100)
    array *= jnp.ldexp(jnp.ones_like(array[0]), -exponent)[None]
    mean = (weight[:, None] * array).sum(0) / weight.sum()
    with jax.default_matmul_precision("highest"):
        return column_statistics(array, weight, mean, jnp), exponent


def _in_float64(
    sample: np.ndarray, found: ColumnStatistics, exponent: np.ndarray
) -> ColumnStatistics:
    unit = 2.0 ** exponent.astype(np.float64)
    own = found.low * unit, found.high * unit, found.mean * unit, found.variance * unit**2
    # What is constant in the device's dtype may vary in the sample's, and must be seen to.
    columns = np.where(found.high > found.low, own, block_statistics(sample)[1:])
    return ColumnStatistics(float(found.weight), *columns)


def _sample(batch: Batch) -> Sample:
    """Some rows that count, with all the digits that they were given."""
    x, y, weight = batch
    counted = len(x) if weight is None else np.flatnonzero(weight)
    count = min(sample_size(x), len(x) if weight is None else np.count_nonzero(weight))
    rows = np.sort(np.random.default_rng(0).choice(counted, count, replace=False))
    return Sample(np.zeros(count), as_numbers("x", x[rows]), as_numbers("y", y[rows]))
