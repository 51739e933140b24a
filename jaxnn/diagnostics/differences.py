"""The gradient found by nudging each weight and watching the loss."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jaxtyping import PyTree

from jaxnn.checks.arguments import by_name, number
from jaxnn.checks.batches import Batch, as_batch
from jaxnn.forward_pass import training_key, weighted_loss, with_mean_weights
from jaxnn.network import MLP
from jaxnn.parameters import Params, as_params, running_of, with_running
from jaxnn.runtime.devices import using_float64

_NUMBERS_AT_ONCE = 2**21  # bounds the memory of the nudged networks that run side by side
MAX_WORK = 10**13  # multiplications: weights x weights x rows


def finite_differences(
    net: MLP,
    params: Params,
    x: Any,
    y: Any,
    *,
    step: float = 1e-4,
    method: str = "forward",
    sample_weight: Any = None,
    key: Array | int | None = None,
) -> Params:
    """Estimate the gradients with one forward pass for each parameter, or two.

    In float32 the difference of two close losses is mostly rounding error, so this evaluates in
    float64. Under `jax.jit` or another transformation it cannot, and follows the dtype of
    `params`; in float32, use `method="central"` and a step near 1e-2 there.

    Args:
        net: The network.
        params: Its parameters.
        x: As in `loss`.
        y: As in `loss`.
        step: The size `h` of the nudge.
        method: `"forward"` is `(L(w + h) - L(w)) / h`, with an error in proportion to `h`.
            `"central"` is `(L(w + h) - L(w - h)) / 2h`, with an error in proportion to `h²`.
        sample_weight: As in `loss`.
        key: As in `forward`. Every pass drops the same units.

    Returns:
        Gradients with the structure, shapes and dtype of `params`.
    """
    central = by_name("method", method, {"forward": False, "central": True})
    if not isinstance(step, jax.core.Tracer):
        step = number("step", step)
    params = as_params(net, params)
    batch = as_batch(net, x, y, sample_weight)
    if (work := net.weight_count**2 * len(batch.x)) > MAX_WORK:
        raise ValueError(
            f"Nudging {net.weight_count:,} weights on {len(batch.x):,} rows takes {work:.0e} "
            f"multiplications, and the limit is {MAX_WORK:.0e}. Use fewer rows, or backprop."
        )
    arguments = (net, params, batch, training_key(net, key), step)
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(arguments)):
        return _nudge_each(*arguments, central=central, dtype=params.layers[0].w.dtype)
    with using_float64():
        return _nudge_each(*jax.device_get(arguments), central=central, dtype=np.dtype(np.float64))


@partial(jax.jit, static_argnames=("central", "dtype"))
def _nudge_each(
    net: MLP,
    params: Params,
    batch: Batch,
    key: Array | None,
    h: float,
    central: bool,
    dtype: np.dtype,
) -> Params:
    flat, unflatten = ravel_pytree(optax.tree.cast(params, dtype))
    batch = with_mean_weights(unflatten(flat), batch)

    def loss_at(point: Array) -> Array:
        with jax.default_matmul_precision("highest"):
            return weighted_loss(net, unflatten(point), batch, key)

    here = loss_at(flat)

    def slope(direction: Array) -> Array:
        nudge = direction * jnp.asarray(h, dtype)
        if central:
            return (loss_at(flat + nudge) - loss_at(flat - nudge)) / (2 * h)
        return (loss_at(flat + nudge) - here) / h

    slopes = for_each_direction(slope, jnp.arange(flat.size), flat, net, batch)
    grads = jax.tree.map(lambda g, p: g.astype(p.dtype), unflatten(slopes.astype(dtype)), params)
    # Running statistics move the loss, but they are not learnt.
    return with_running(grads, jax.tree.map(jnp.zeros_like, running_of(grads)))


def for_each_direction(
    function: Callable[[Array], PyTree], indices: Array, flat: Array, net: MLP, batch: Batch
) -> PyTree:
    """Call `function` on the unit vector of each index, as many at once as memory allows."""
    at_once = max(1, _NUMBERS_AT_ONCE // (flat.size + len(batch.x) * sum(net.sizes)))
    return lax.map(
        lambda index: function((jnp.arange(flat.size) == index).astype(flat.dtype)),
        indices,
        batch_size=min(at_once, len(indices)),
    )
