"""The forward pass and the loss. Both are plain JAX, so `jax.grad` can check the delta rule."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxnn.checks.arguments import flag
from jaxnn.checks.batches import Batch, as_batch, as_inputs
from jaxnn.checks.targets import encode_targets
from jaxnn.layers import LayerCache
from jaxnn.network import MLP
from jaxnn.normalisation import shares
from jaxnn.parameters import Params, as_params, check_params, dtype_of
from jaxnn.randomness import checked_key


def run_layers(
    net: MLP, params: Params, x: Array, key: Array | None = None, weight: Array | None = None
) -> list[LayerCache]:
    """Pass the rows of `x` through every layer: in training mode with a key, else inference."""
    check_params(net, params)
    a = x.astype(dtype_of(params))
    if key is None:
        weight = None
    elif weight is None:
        weight = jnp.ones(len(x), a.dtype)

    caches = []
    for plan, layer in zip(net.plan, params.layers, strict=True):
        cache = LayerCache(a, key, None if plan.fixed_statistics else weight)
        for part in plan.parts:  # in a plain layer, Dense and then Activate
            a = part.forward(layer, cache, a)
        cache.a = a
        caches.append(cache)
    return caches


def loss_arguments(net: MLP, last: LayerCache, y: Array) -> tuple[Any, ...]:
    """What the loss and its derivative receive: outputs (or logits), targets and constants."""
    objective = net.objective
    targets = encode_targets(y, objective.targets, last.z, net.label_smoothing)
    return (last.z if objective.from_logits else last.a, targets, *objective.args)


def total_loss(net: MLP, last: LayerCache, y: Array, weight: Array) -> Float[Array, ""]:
    """Each row's loss times its weight, summed."""
    a, y, *constants = loss_arguments(net, last, y)
    row_losses = net.objective.function(a, y, *constants)
    if row_losses.shape != weight.shape:
        raise ValueError(
            f"The loss {net.objective.name!r} must return one value a row, shape {weight.shape}, "
            f"not {row_losses.shape}. It was given outputs of shape {a.shape} and targets of shape "
            f"{y.shape}. Make the shapes that you combine equal: (rows,) with (rows, 1) broadcasts "
            "to (rows, rows), and so compares every row with every other."
        )
    return (weight * row_losses).sum()


def with_mean_weights(params: Params, batch: Batch) -> Batch:
    """Scale the rows' weights to sum to 1, so that a weighted sum is the weighted mean."""
    dtype, rows = dtype_of(params), len(batch.x)
    if batch.weight is None:
        return batch._replace(weight=jnp.full(rows, 1 / rows, dtype))
    weight = jnp.where(batch.weight < 0, jnp.nan, batch.weight.astype(dtype))
    return batch._replace(weight=shares(weight))


def weighted_loss(net: MLP, params: Params, batch: Batch, key: Array | None) -> Float[Array, ""]:
    last = run_layers(net, params, batch.x, key, batch.weight)[-1]
    return total_loss(net, last, batch.y, batch.weight)


def training_key(net: MLP, key: Array | int | None) -> Array | None:
    """The key, if there is one and the network has a use for it."""
    return checked_key(key) if key is not None and net.has_training_mode else None


def forward(
    net: MLP, params: Params, x: Any, *, logits: bool = False, key: Array | int | None = None
) -> Float[Array, "*rows outputs"]:
    """Compute the network's outputs, after the output activation: values or probabilities.

    Args:
        net: The network.
        params: Its parameters.
        x: Shaped (..., inputs): one row, (rows, inputs), or with more axes such as (batch, time,
            inputs). Every position on the leading axes is a row.
        logits: Return the last layer's `z`, before the output activation.
        key: With a key the network is in training mode: dropout is on, and batch normalisation
            uses this batch's statistics.

    Returns:
        Shaped (..., outputs).
    """
    params = as_params(net, params)
    return _forward(net, params, as_inputs(net, x), training_key(net, key), flag("logits", logits))


@partial(jax.jit, static_argnames="logits")
def _forward(net: MLP, params: Params, x: Array, key: Array | None, logits: bool) -> Array:
    last = run_layers(net, params, as_matrix(x), key)[-1]
    return with_axes_of(x, last.z if logits else last.a)


def as_matrix(array: Array) -> Array:
    """The layers see only rows, so merge the leading axes."""
    return array.reshape(-1, array.shape[-1])


def with_axes_of(x: Array, rows: Array) -> Array:
    """Undo `as_matrix`, for anything that has one entry for each row of `x`."""
    return rows.reshape(*x.shape[:-1], *rows.shape[1:])


def loss(
    net: MLP,
    params: Params,
    x: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    key: Array | int | None = None,
) -> Float[Array, ""]:
    """Compute the network's loss: the mean over rows.

    A target that the loss cannot take, such as a label out of range, raises an error. Under
    `jax.jit`, where none can be raised, it makes the loss NaN.

    Args:
        net: The network.
        params: Its parameters.
        x: Shaped (..., inputs), as in `forward`.
        y: Shaped (..., outputs); or (...) for class labels, or for a single output.
        sample_weight: Shaped (...). The loss is then the weighted mean, and zero if all the
            weights are zero.
        key: As in `forward`.
    """
    params = as_params(net, params)
    batch = as_batch(net, x, y, sample_weight)
    return _loss(net, params, batch, training_key(net, key))


@jax.jit
def _loss(net: MLP, params: Params, batch: Batch, key: Array | None) -> Array:
    return weighted_loss(net, params, with_mean_weights(params, batch), key)
