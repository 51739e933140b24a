"""Layer and batch normalisation, forward and back."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

EPSILON = 1e-5  # added to a variance, so that a constant unit does not divide by zero
MOMENTUM = 0.9  # what a batch counts for in the running statistics, one step later


class Running(NamedTuple):
    """Batch normalisation's statistics of `z` over recent batches. Inference uses these.

    Attributes:
        mean: Shaped (units,).
        variance: Shaped (units,).
        rows: How many rows they stand for, older rows counting less.
    """

    mean: Float[Array, " units"]
    variance: Float[Array, " units"]
    rows: Float[Array, ""]


class Norm(NamedTuple):
    """A normalisation's parameters: `u = gain * (z - mean) / spread + shift`.

    Attributes:
        gain: Shaped (units,).
        shift: Shaped (units,), or `None` without biases.
        running: `None` for layer normalisation. It is measured, not learnt: its gradient is zero.
    """

    gain: Float[Array, " units"]
    shift: Float[Array, " units"] | None
    running: Running | None


class Moments(NamedTuple):
    """What a normalisation subtracted and divided by, and each row's share in them, if any."""

    mean: Array
    variance: Array
    share: Float[Array, "rows 1"] | None = None


def norm_forward(norm: Norm, z: Array, weight: Array | None) -> tuple[Array, Moments]:
    """Normalise `z`. `weight` has each row's weight in training, and is `None` at inference."""
    if norm.running is None:  # layer normalisation: across the units of each row
        moments = Moments(z.mean(1, keepdims=True), z.var(1, keepdims=True))
    elif weight is None:
        running = lax.stop_gradient(norm.running)
        moments = Moments(running.mean[None], running.variance[None])
    else:  # batch normalisation: down the rows of each unit
        share = shares(weight)[:, None]
        mean = (share * z).sum(0, keepdims=True)
        moments = Moments(mean, (share * (z - mean) ** 2).sum(0, keepdims=True), share)
    u = norm.gain[None] * standardised(z, moments)
    return (u if norm.shift is None else u + norm.shift[None]), moments


def norm_backward(norm: Norm, z: Array, moments: Moments, grad_u: Array) -> tuple[Array, Norm]:
    """Turn dL/du into dL/dz, and return the gradients of the gain and the shift too."""
    z_hat = standardised(z, moments)
    grad_gain, grad_shift = (grad_u * z_hat).sum(0), grad_u.sum(0)
    g = grad_u * norm.gain[None]  # dL/dz_hat
    # z also moves the mean and the variance. Those two paths are the two terms subtracted.
    if norm.running is None:
        g = g - g.mean(1, keepdims=True) - z_hat * (g * z_hat).mean(1, keepdims=True)
    elif moments.share is not None:
        g = g - moments.share * norm.gain[None] * (grad_shift[None] + z_hat * grad_gain[None])
    grads = Norm(
        grad_gain,
        None if norm.shift is None else grad_shift,
        jax.tree.map(jnp.zeros_like, norm.running),
    )
    return g * lax.rsqrt(moments.variance + EPSILON), grads


def standardised(z: Array, moments: Moments) -> Array:
    return (z - moments.mean) * lax.rsqrt(moments.variance + EPSILON)


def shares(weight: Array) -> Array:
    """Scale weights to sum to 1. If they are all zero, they stay zero."""
    total = weight.sum()
    return weight / jnp.where(total == 0, 1, total)


def update_running(running: Running, moments: Moments, weight: Array) -> Running:
    """Add a batch's statistics to the running ones, as if their rows were thrown together.

    Unlike a plain moving average, this is right from the first batch, and a batch of few rows
    counts for little.
    """
    batch_rows = (weight > 0).sum().astype(weight.dtype)
    rows = MOMENTUM * running.rows + batch_rows
    new = batch_rows / jnp.maximum(rows, 1)
    gap = moments.mean[0] - running.mean
    variance = (1 - new) * running.variance + new * moments.variance[0] + new * (1 - new) * gap**2
    return Running(running.mean + new * gap, variance, rows)
