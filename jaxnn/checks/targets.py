"""What `y` may hold for each kind of loss, and how it becomes one target for each output."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnn.checks.arrays import NumArray, place


class Rule(NamedTuple):
    """`holds` works on NumPy arrays, to raise an error, and on traced ones, to give NaN."""

    holds: Callable[[NumArray], NumArray]
    demand: str


_PROBABILITY = Rule(lambda y: (y >= 0) & (y <= 1), "targets must be between 0 and 1")

KINDS = {
    "values": None,
    "classes": _PROBABILITY,
    "probabilities": _PROBABILITY,
    "counts": Rule(lambda y: y >= 0, "counts cannot be negative"),
}

_SUM_TOLERANCE = 0.02  # lets through probabilities rounded to two places, such as 3 x 0.33


def _is_label(y: NumArray, classes: int) -> NumArray:
    in_range = (y >= 0) & (y < classes)
    return in_range & (y == y.round()) if y.dtype.kind == "f" else in_range


def _sums_to_one(y: NumArray) -> NumArray:
    return abs(y.sum(1) - 1.0) <= _SUM_TOLERANCE


def shape_targets(y: NumArray, kind: str, outputs: int, any_shape: bool) -> NumArray:
    """Return `y` as class labels shaped (rows,), or shaped (rows, outputs), or else as it is."""
    one_a_row = y.ndim == 1 or (y.ndim == 2 and y.shape[1] == 1)
    if one_a_row and kind == "classes":
        return y if y.ndim == 1 else y[:, 0]
    if y.ndim == 2 and y.shape[1] == outputs:
        return y
    if one_a_row and outputs == 1:
        return y[:, None]
    if any_shape:
        return y
    if one_a_row:
        raise ValueError(
            f"y has one value a row, but the network has {outputs} outputs. For class labels, use "
            "loss='cross_entropy'. For one target a row, make the last of the sizes 1."
        )
    raise ValueError(
        f"y has shape {y.shape}, but the network's outputs have shape (rows, {outputs}). "
        "Make the last of the sizes equal the number of columns of y."
    )


def check_targets(y: np.ndarray, kind: str, outputs: int, first_row: int = 0) -> None:
    """Raise an error that names the first target that the loss cannot take."""
    if kind == "classes" and y.ndim == 1:
        if not (good := _is_label(y, outputs)).all():
            row = int(good.argmin())
            raise ValueError(
                f"y has the label {y[row]:.15g} in row {first_row + row}, but the labels for "
                f"{outputs} outputs are the whole numbers 0 to {outputs - 1}. Give the network one "
                "output a class, and number the classes with np.unique(y, return_inverse=True)."
            )
        return
    rule = KINDS[kind]
    if rule is not None and not (good := rule.holds(y)).all():
        index = tuple(np.argwhere(~good)[0])
        raise ValueError(
            f"y has {y[index]:.7g} in {place(index, None, first_row)}, but for this loss "
            f"{rule.demand}. Recode y, or choose another loss."
        )
    if kind == "classes" and not (good := _sums_to_one(y)).all():
        row = int(good.argmin())
        raise ValueError(
            f"Row {first_row + row} of y sums to {y[row].sum():g}, but class probabilities must "
            "sum to 1. If a row can be in several classes or none, use loss='binary_cross_entropy'."
        )


def encode_targets(y: Array, kind: str, like: Array, smoothing: float) -> Array:
    """Return targets in the dtype of `like`, with labels as one-hot rows.

    Compiled code cannot raise an error, so a target that the loss cannot take becomes NaN.
    """
    outputs = like.shape[-1]
    if kind == "classes" and y.ndim == 1:
        labels = y.astype(like.dtype if jnp.issubdtype(y.dtype, jnp.floating) else int)[:, None]
        one_hot = (labels == jnp.arange(outputs)[None]).astype(like.dtype)
        y = jnp.where(_is_label(labels, outputs), one_hot, jnp.nan)
    else:
        y = y.astype(like.dtype)
        if (rule := KINDS[kind]) is not None:
            y = jnp.where(rule.holds(y), y, jnp.nan)
        if kind == "classes":  # undo any rounding: the delta relies on a sum of exactly 1
            y = jnp.where(_sums_to_one(y)[:, None], y / y.sum(1, keepdims=True), jnp.nan)
    if smoothing:
        y = (1 - smoothing) * y + smoothing / (outputs if kind == "classes" else 2)
    return y
