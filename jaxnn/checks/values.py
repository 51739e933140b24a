"""Checks of the data given to `fit` and `predict`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxnn.checks.arrays import as_numbers, place
from jaxnn.checks.batches import Batch, check_weights, check_width, shape_batch
from jaxnn.checks.targets import check_targets

if TYPE_CHECKING:
    from jaxnn.network import MLP

LARGE = 2**18  # numbers that an accelerator checks sooner than its host
_NUMBERS_A_BLOCK = 2**18  # small enough to stay in the cache, and to bound temporary arrays


def as_data(name: str, data: Any) -> Any:
    """Like `as_numbers`, but a large JAX array stays on its device."""
    if type(data) is np.ndarray:  # quicker than asking JAX, which counts for one row
        return as_numbers(name, data)
    is_placed = isinstance(data, jax.Array) and not isinstance(data, jax.core.Tracer)
    stays = is_placed and data.size >= LARGE and len(data.devices()) == 1
    return data if stays and data.dtype.kind != "c" else as_numbers(name, data)


def as_rows(net: "MLP", x: Any, read: Any = as_numbers) -> Any:
    """Return `x` shaped (rows, inputs). A flat `x` is a column, if the network has one input."""
    x = read("x", x)
    if x.shape[:1] == (0,):
        raise ValueError("x has no rows. Give at least one.")
    if x.ndim == 1 and net.sizes[0] == 1:
        x = x[:, None]
    check_width(net, x.shape)
    return x


def as_host_batch(
    net: "MLP", x: Any, y: Any, sample_weight: Any = None, read: Any = as_numbers
) -> Batch:
    """Check shapes. The arrays keep their dtypes, and memory-mapped ones stay on disk."""
    weight = None if sample_weight is None else as_numbers("sample_weight", sample_weight)
    x = as_rows(net, x, read)
    return shape_batch(net, Batch(x if x.ndim == 2 else x[None], read("y", y), weight))


def blocks(rows: int, width: int) -> Iterator[slice]:
    size = max(1, _NUMBERS_A_BLOCK // width)
    return (slice(start, start + size) for start in range(0, rows, size))


def check_values(
    net: "MLP", batch: Batch, dtype: np.dtype, columns: list[Any] | None = None, first_row: int = 0
) -> None:
    check_finite("x", batch.x, dtype, columns, first_row)
    check_finite("y", batch.y, dtype, None, first_row)
    check_targets(batch.y, net.objective.targets, net.sizes[-1], first_row)
    if batch.weight is not None:
        check_weights(batch.weight, first_row)


def check_finite(
    name: str, array: np.ndarray, dtype: np.dtype, columns: list[Any] | None, first_row: int
) -> None:
    if array.dtype.kind != "f" or _fits(array, dtype):
        return
    index = tuple(np.argwhere(~(abs(array) <= np.finfo(dtype).max))[0])
    where, value = place(index, columns, first_row), array[index]
    if np.isfinite(value):
        raise ValueError(f"{name} has {value} in {where}, too large for {dtype}. Rescale it.")
    what = "NaN (a missing value)" if np.isnan(value) else "infinity"
    raise ValueError(f"{name} has {what} in {where}. Fill in such values, or drop their rows.")


def _fits(array: np.ndarray, dtype: np.dtype) -> bool:
    if array.itemsize <= dtype.itemsize:
        return bool(np.isfinite(array).all())
    most = np.finfo(dtype).max
    return bool(-most <= array.min(initial=0) and array.max(initial=0) <= most)  # false for NaN
