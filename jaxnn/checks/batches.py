"""Rows of data, checked against the network that will read them."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from jaxnn.checks.arrays import Names, NumArray, as_array, as_numbers, place
from jaxnn.checks.targets import check_targets, shape_targets

Reader = Callable[[str, object], NumArray]  # `as_numbers` or `as_data`

LARGE = 2**18  # numbers that an accelerator checks sooner than its host
_NUMBERS_A_BLOCK = 2**18  # small enough to stay in the cache, and to bound temporary arrays


class Objective(Protocol):
    @property
    def targets(self) -> str: ...
    @property
    def takes_any_shape(self) -> bool: ...


class Network(Protocol):
    """What the checks need to know of an `MLP`."""

    @property
    def sizes(self) -> Sequence[int]: ...
    @property
    def objective(self) -> Objective: ...


class Batch(NamedTuple):
    """Rows of data, in NumPy or JAX arrays.

    `x` is (rows, inputs). `y` is (rows,) for class labels, and otherwise (rows, outputs),
    unless a user's loss takes another shape. `weight` is (rows,), or `None` if all rows count
    alike.
    """

    x: Any
    y: Any
    weight: Any = None

    @property
    def weight_or_ones(self) -> np.ndarray:
        return np.ones(len(self.y)) if self.weight is None else np.asarray(self.weight, float)


def as_inputs(net: Network, x: Any) -> Any:
    """Return the `x` given to a pure function as an array: (..., inputs)."""
    x = as_array("x", x)
    if x.shape[-1:] != (net.sizes[0],):
        check_width(net, x.shape)
    return x


def as_batch(net: Network, x: Any, y: Any, sample_weight: Any) -> Batch:
    """Check a pure function's arguments: shapes always, and values if they can be read."""
    x, y = as_inputs(net, x), as_array("y", y)
    weight = None if sample_weight is None else as_array("sample_weight", sample_weight)
    if x.ndim == 1:  # one bare row, as under jax.vmap
        has_own_shape = net.objective.takes_any_shape and y.size != net.sizes[-1]
        x, y = x[None], y[None] if has_own_shape else y.reshape(1, -1)
        weight = None if weight is None else weight.reshape(-1)
    elif x.ndim > 2:
        leading = x.shape[:-1]
        x, y = _as_rows("x", x, leading), _as_rows("y", y, leading)
        weight = None if weight is None else _as_rows("sample_weight", weight, leading)
    batch = shape_batch(net, Batch(x, y, weight))
    if is_readable(batch.y):
        check_targets(np.asarray(batch.y), net.objective.targets, net.sizes[-1])
    if weight is not None and is_readable(batch.weight):
        check_weights(weight := np.asarray(batch.weight, np.float64))
        # Only the ratios matter, and the weights themselves may lie outside float32's range.
        batch = batch._replace(weight=weight / (weight.max() or 1))
    return batch


def _as_rows(name: str, array: NumArray, leading: tuple[int, ...]) -> NumArray:
    """Merge the leading axes, such as (batch, time), into one."""
    if array.shape[: len(leading)] != leading:
        raise ValueError(
            f"{name} has shape {array.shape}, but it must begin with the leading axes of x, "
            f"{leading}. Give one entry for each row of x."
        )
    return array.reshape(math.prod(leading), *array.shape[len(leading) :])


def is_readable(array: NumArray) -> bool:
    """False for an array that is traced, or that lies partly in another process."""
    return not isinstance(array, jax.core.Tracer) and getattr(array, "is_fully_addressable", True)


def check_width(net: Network, shape: tuple[int, ...]) -> None:
    inputs = net.sizes[0]
    if len(shape) in (1, 2) and shape[-1] == inputs:
        return
    if len(shape) > 2 and inputs not in (shape[-1], math.prod(shape[1:])):
        raise ValueError(
            f"x has shape {shape}, but its last axis must hold the network's {inputs} inputs."
        )
    if len(shape) == 2:
        raise ValueError(
            f"x has {shape[1]} columns, but the network has {inputs} inputs. Make the first of "
            "the sizes equal the number of columns; rows are samples."
        )
    raise ValueError(
        f"x has shape {shape}, but the network needs (rows, {inputs}). "
        f"Reshape it with x.reshape(-1, {inputs})."
    )


def shape_batch(net: Network, batch: Batch) -> Batch:
    """Check that `y` and the weights have an entry for each row of `x`, and shape them."""
    x, y, weight = batch
    if len(x) == 0:
        raise ValueError("x has no rows. Give at least one.")
    for name, array in (("y", y), ("sample_weight", weight)):
        if array is not None and array.shape[:1] != x.shape[:1]:
            has = array.shape[0] if array.ndim else "a single number"
            raise ValueError(f"x has {len(x)} rows, but {name} has {has}. Give one entry a row.")
    if weight is not None and weight.ndim > 1:
        if weight.size != len(x):
            raise ValueError(f"sample_weight has shape {weight.shape}. Give one number a row.")
        weight = weight.reshape(-1)
    loss = net.objective
    return Batch(x, shape_targets(y, loss.targets, net.sizes[-1], loss.takes_any_shape), weight)


def check_some_weight(total: float) -> None:
    if not total:
        raise ValueError("Every sample_weight is zero. Give at least one row a positive weight.")


def check_weights(weight: np.ndarray, first_row: int = 0) -> None:
    good = (weight >= 0) & (weight < np.inf)
    if not good.all():
        row = int(good.argmin())
        raise ValueError(
            f"sample_weight has {weight[row]} in row {first_row + row}. "
            "Weights must be finite and not negative."
        )


def as_data(name: str, data: Any) -> NumArray:
    """Like `as_numbers`, but a large JAX array stays on its device."""
    if type(data) is np.ndarray:  # quicker than asking JAX, which counts for one row
        return as_numbers(name, data)
    is_placed = isinstance(data, jax.Array) and not isinstance(data, jax.core.Tracer)
    stays = is_placed and data.size >= LARGE and len(data.devices()) == 1
    return data if stays and data.dtype.kind != "c" else as_numbers(name, data)


def as_rows(net: Network, x: Any, read: Reader = as_numbers) -> Any:
    """Return `x` shaped (rows, inputs). A flat `x` is a column, if the network has one input."""
    x = read("x", x)
    if x.shape[:1] == (0,):
        raise ValueError("x has no rows. Give at least one.")
    if x.ndim == 1 and net.sizes[0] == 1:
        x = x[:, None]
    check_width(net, x.shape)
    return x


def as_host_batch(
    net: Network, x: Any, y: Any, sample_weight: Any = None, read: Reader = as_numbers
) -> Batch:
    """Check shapes. The arrays keep their dtypes, and memory-mapped ones stay on disk."""
    weight = None if sample_weight is None else as_numbers("sample_weight", sample_weight)
    x = as_rows(net, x, read)
    return shape_batch(net, Batch(x if x.ndim == 2 else x[None], read("y", y), weight))


def blocks(rows: int, width: int) -> Iterator[slice]:
    size = max(1, _NUMBERS_A_BLOCK // width)
    return (slice(start, start + size) for start in range(0, rows, size))


def check_values(
    net: Network,
    batch: Batch,
    dtype: np.dtype,
    columns: Names = None,
    first_row: int = 0,
) -> None:
    check_finite("x", batch.x, dtype, columns, first_row)
    check_finite("y", batch.y, dtype, None, first_row)
    check_targets(batch.y, net.objective.targets, net.sizes[-1], first_row)
    if batch.weight is not None:
        check_weights(batch.weight, first_row)


def check_finite(
    name: str, array: np.ndarray, dtype: np.dtype, columns: Names, first_row: int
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
