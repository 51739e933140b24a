"""Jacobians by the delta rule: a backward pass that starts from an output instead of the loss.

No row affects another at inference, so one pass gives that output's derivatives in all the rows.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxnn.checks.arguments import flag
from jaxnn.checks.arrays import NumArray
from jaxnn.checks.batches import as_inputs
from jaxnn.delta_rule import backward
from jaxnn.forward_pass import as_matrix, run_layers, with_axes_of
from jaxnn.layers import LayerCache
from jaxnn.network import MLP
from jaxnn.normalisation import standardised
from jaxnn.parameters import Params, as_params, dtype_of

_NUMBERS_A_BLOCK = 2**20  # in a layer's deltas: enough to share among cores, few enough to cache


class Factors(NamedTuple):
    """The derivatives by one matrix of parameters: by entry (i, j), `a[r, i] * delta[r, k, j]`."""

    a: Float[NumArray, "rows inputs"]
    delta: Float[NumArray, "rows outputs units"]


def output_seeds(net: MLP, last: LayerCache, logits: bool) -> Float[Array, "rows outputs outputs"]:
    """For each output, its derivatives by the last layer's `z`: where its backward pass starts."""
    rows, outputs = last.z.shape
    seeds = jnp.broadcast_to(jnp.eye(outputs, dtype=last.z.dtype), (rows, outputs, outputs))
    return seeds if logits else through_output(net, last, seeds)


def through_output(net: MLP, last: LayerCache, seeds: Array) -> Array:
    return jax.vmap(partial(net.plan[-1].activation.backward, last.z), 1, 1)(seeds)


def input_jacobian(
    net: MLP, params: Params, x: Array, logits: bool
) -> Float[Array, "rows outputs inputs"]:
    def of_row(row: Array) -> Array:
        caches = run_layers(net, params, row[None])
        (seeds,) = output_seeds(net, caches[-1], logits)
        return jax.vmap(lambda seed: backward(net, params, caches, seed[None])[0].a_prev[0])(seeds)

    with jax.default_matmul_precision("highest"):  # as in `predict`
        return jax.vmap(of_row)(x)  # what all the rows have in common is then computed once


def weight_factors(
    net: MLP, params: Params, caches: list[LayerCache], seeds: Array
) -> list[list[Factors]]:
    """The Jacobian by the parameters: for each layer, by `w` and `b`, gain and shift."""

    def deltas(seed: Array) -> list[tuple[Array, Array]]:
        return [(grad.delta, grad.u) for grad in backward(net, params, caches, seed)]

    factors, ones = [], jnp.ones((len(seeds), 1), seeds.dtype)
    passes = jax.vmap(deltas, 1, 1)(seeds)
    for layer, cache, (delta, grad_u) in zip(params.layers, caches, passes, strict=True):
        # The biases are one more row of weights, on an input that is always 1.
        a = cache.a_prev if layer.b is None else jnp.hstack([cache.a_prev, ones])
        own = [Factors(a, delta)]
        if layer.norm is not None:
            own.append(Factors(ones, grad_u * standardised(cache.z, cache.moments)[:, None]))
            if layer.norm.shift is not None:
                own.append(Factors(ones, grad_u))
        factors.append(own)
    return factors


def jacobian(
    net: MLP, params: Params, x: Any, *, logits: bool = False
) -> Float[Array, "*rows outputs inputs"]:
    """Compute the slope of each output by each input, by the delta rule, in inference mode.

    Args:
        net: The network.
        params: Its parameters.
        x: As in `forward`: (rows, inputs), one row, or with more leading axes.
        logits: Whether to differentiate the last layer's `z`, before the output activation.

    Returns:
        Shaped (..., outputs, inputs).

    Examples:
        >>> import jaxnn
        >>> net = jaxnn.MLP((2, 1))
        >>> params = jaxnn.from_weights(net, [[[2.0], [3.0]]])
        >>> print(jaxnn.jacobian(net, params, [[1.0, 1.0]]))
        [[[2. 3.]]]
    """
    return _COMPILED[flag("logits", logits)](net, as_params(net, params), as_inputs(net, x))


def _jacobian(net: MLP, params: Params, x: Array, *, logits: bool) -> Array:
    rows, width = as_matrix(x), net.sizes[-1] * max(net.sizes[1:])
    blocks = len(rows) // max(256, _NUMBERS_A_BLOCK // width)
    if blocks < 4:  # a loop pays only once the arrays are large
        return with_axes_of(x, input_jacobian(net, params, rows, logits))
    size = -(-len(rows) // blocks)

    def fill(number: Array, slopes: Array) -> Array:
        # JAX moves a slice that would run past the end back, so the last block overlaps.
        block = lax.dynamic_slice_in_dim(rows, number * size, size)
        part = input_jacobian(net, params, block, logits)
        return lax.dynamic_update_slice_in_dim(slopes, part, number * size, 0)

    slopes = jnp.empty((len(rows), net.sizes[-1], net.sizes[0]), dtype_of(params))
    return with_axes_of(x, lax.fori_loop(0, blocks, fill, slopes))


# A static argument would add a third to the time of a call on one row.
_COMPILED = {logits: jax.jit(partial(_jacobian, logits=logits)) for logits in (False, True)}
