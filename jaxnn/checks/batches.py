"""A batch of rows, checked against the network that will read it."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from jaxnn.checks.arrays import as_array
from jaxnn.checks.targets import check_targets, shape_targets

if TYPE_CHECKING:
    from jaxnn.network import MLP


class Batch(NamedTuple):
    """Rows of data, in NumPy or JAX arrays.

    `x` is (rows, inputs). `y` is (rows,) for class labels, and otherwise (rows, outputs),
    unless a user's loss takes another shape. `weight` is (rows,), or `None` if all rows count
    alike.
    """

    x: Any
    y: Any
    weight: Any = None


def as_inputs(net: "MLP", x: Any) -> Any:
    """Return the `x` given to a pure function as an array: (..., inputs)."""
    x = as_array("x", x)
    if x.shape[-1:] != (net.sizes[0],):
        check_width(net, x.shape)
    return x


def as_batch(net: "MLP", x: Any, y: Any, sample_weight: Any) -> Batch:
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


def _as_rows(name: str, array: Any, leading: tuple[int, ...]) -> Any:
    """Merge the leading axes, such as (batch, time), into one."""
    if array.shape[: len(leading)] != leading:
        raise ValueError(
            f"{name} has shape {array.shape}, but it must begin with the leading axes of x, "
            f"{leading}. Give one entry for each row of x."
        )
    return array.reshape(math.prod(leading), *array.shape[len(leading) :])


def is_readable(array: Any) -> bool:
    """False for an array that is traced, or that lies partly in another process."""
    return not isinstance(array, jax.core.Tracer) and getattr(array, "is_fully_addressable", True)


def check_width(net: "MLP", shape: tuple[int, ...]) -> None:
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


def shape_batch(net: "MLP", batch: Batch) -> Batch:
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
