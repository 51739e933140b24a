"""A data set: this process's rows, what is known about all the rows, and where they go."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from jaxnn.checks.arrays import NumArray, as_numbers
from jaxnn.checks.batches import LARGE, Batch, check_weights
from jaxnn.checks.targets import encode_targets
from jaxnn.data.sources import Arrays, Loader, Source
from jaxnn.data.statistics import (
    UNMEASURED,
    ColumnStatistics,
    DataStatistics,
    Sample,
    block_statistics,
    column_statistics,
    measure,
    over_processes,
    sample_size,
)
from jaxnn.network import MLP
from jaxnn.runtime.compiling import bounded_jit, capacity, empty, padded
from jaxnn.runtime.devices import Devices, within_reach

_NUMBERS_A_PART = 2**22  # of an array that the host has to convert first


@dataclass(frozen=True)
class Dataset:
    """Rows that have been checked and counted.

    Attributes:
        member_weights: Shaped (members, rows), if rows count differently for different members.
            They multiply the rows' own weights; zero keeps a row from that member.
    """

    source: Source
    statistics: DataStatistics
    devices: Devices
    member_weights: np.ndarray | None = None

    @property
    def has_a_target_an_output(self) -> bool:
        """False for class labels, and for the targets of a loss that takes its own shape."""
        return self.statistics.target_shape == (self.source.net.sizes[-1],)

    def weighted(self, member_weights: np.ndarray) -> Dataset:
        """The same rows, in the same copy on the device, with each member's own weights."""
        return replace(self, member_weights=member_weights / member_weights.mean(1, keepdims=True))

    def on_device(self) -> Batch:
        """All the rows, unless they are streamed."""
        source = self.source
        assert isinstance(source, Arrays)
        if source.on_device is None:
            source.on_device = put_rows(self.devices, self.pack(source.blocks(), len(source)))
        return source.on_device

    def weights_of(self, numbers: np.ndarray | slice, like: Batch) -> Array | None:
        """The members' weights for the rows of these numbers, which are packed in `like`."""
        if self.member_weights is None:
            return None
        return jax.device_put(padded(self.member_weights.T[numbers], len(like.x), like.x.dtype).T)

    def pack(self, batches: Iterable[Batch], most_rows: int) -> Batch:
        """Copy batches end to end into padded arrays."""
        found, dtype = self.statistics, self.source.dtype
        are_labels = self.source.net.objective.targets == "classes" and not found.target_shape
        room, start, packed = capacity(most_rows), 0, None
        for x, y, weight in batches:
            packed = packed or Batch(
                empty((room, *x.shape[1:]), dtype),
                empty((room, *y.shape[1:]), np.int32 if are_labels else dtype),
                empty((room,), dtype) if found.weighted else None,
            )
            rows = slice(start, start := start + len(x))
            packed.x[rows], packed.y[rows] = x, y
            if found.weighted:
                # Against the whole data set's mean, so that weights count even in a batch of one.
                packed.weight[rows] = (1 if weight is None else weight) / found.mean_weight
        assert packed is not None
        for array in jax.tree.leaves(packed):
            array[start:] = 0
        return packed


def open_dataset(source: Source, devices: Devices, measured: str = "") -> Dataset:
    """Check the rows in every process, and measure the columns of `measured`: "x", "y" or both."""
    is_accelerator = devices.hardware.platform != "cpu" and devices.mesh is None
    if is_accelerator and isinstance(source, Arrays) and source.resident_numbers >= LARGE:
        found = _upload(source, measured)
    else:
        found = measure(source.checked_batches(), measured)
    own = found, isinstance(source, Loader), source.streamed
    statistics, are_loaders, are_streamed = zip(*devices.processes.share(own), strict=True)
    if len(set(are_loaders)) > 1:
        raise ValueError("Some processes gave a loader and others arrays. Give all the same kind.")
    source.streamed = any(are_streamed)  # all must cut an epoch into the same chunks
    return Dataset(source, over_processes(statistics), devices)


def put_rows(devices: Devices, data: Batch) -> Batch:
    """Give each device all of this process's rows."""
    if devices.mesh is None:
        return jax.device_put(data)
    rows = max(devices.processes.share(len(data.x)))
    return jax.tree.map(
        lambda array: devices.each_own(
            array if len(array) == rows else padded(array, rows, array.dtype)
        ),
        data,
    )


def _upload(source: Arrays, measured: str) -> DataStatistics:
    """Send large arrays to an accelerator as they are, and check and measure them there.

    The host would take longer over one pass through the rows than the device takes to train.
    """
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


def _send(array: NumArray, dtype: np.dtype) -> list[Array]:
    """Copy an array to the device, in parts if the host has to convert it first."""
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
def _assemble(net: MLP, zero: Array, parts: Batch) -> tuple[Batch, PyTree]:
    """Join and pad the parts, in the dtype of `zero`. Also check and measure their values."""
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
    """Column statistics in units of 2**exponent, so that no square overflows, and the exponent."""
    array = jnp.where(weight[:, None] > 0, array, array[weight.argmax()][None])
    exponent = jnp.frexp(abs(array).max(0))[1].clip(-100, 100)
    array *= jnp.ldexp(jnp.ones_like(array[0]), -exponent)[None]
    mean = (weight[:, None] * array).sum(0) / weight.sum()
    with jax.default_matmul_precision("highest"):
        return column_statistics(array, weight, mean, jnp), exponent


def _in_float64(
    sample: np.ndarray, found: ColumnStatistics, exponent: np.ndarray
) -> ColumnStatistics:
    """Undo `_measure`'s scaling, in float64 on the host."""
    unit = 2.0 ** exponent.astype(np.float64)
    own = found.low * unit, found.high * unit, found.mean * unit, found.variance * unit**2
    # Rounding may make a column constant on the device. Measure the sample, so scaling can tell.
    columns = np.where(found.high > found.low, own, block_statistics(sample)[1:])
    return ColumnStatistics(float(found.weight), *columns)


def _sample(batch: Batch) -> Sample:
    """A random sample of the rows of nonzero weight, in their original precision."""
    x, y, weight = batch
    counted = len(x) if weight is None else np.flatnonzero(weight)
    count = min(sample_size(x), len(x) if weight is None else np.count_nonzero(weight))
    rows = np.sort(np.random.default_rng(0).choice(counted, count, replace=False))
    return Sample(np.zeros(count), as_numbers("x", x[rows]), as_numbers("y", y[rows]))
