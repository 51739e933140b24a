"""What the forward and backward pass computed, layer by layer and row by row."""

from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxnn.checks.batches import Batch, as_batch, as_inputs
from jaxnn.delta_rule import forward_and_back
from jaxnn.forward_pass import as_matrix, run_layers, training_key, with_axes_of, with_mean_weights
from jaxnn.network import MLP
from jaxnn.normalisation import Norm, standardised
from jaxnn.parameters import Params, as_params, dtype_of


class LayerTrace(NamedTuple):
    """One layer's part in a forward and backward pass. Without targets, only `z` and `a` are set.

    Attributes:
        z: `a_prev @ w + b`, shaped (rows, outputs), or with all the leading axes of `x`.
        a: The layer's output, after any dropout and residual sum. Shaped like `z`.
        delta: `dL/dz`, shaped like `z`. `L` is a mean, so this includes the factor 1 / rows.
        grad_w: Shaped (inputs, outputs).
        grad_b: Shaped (outputs,), or `None` if the layer has no bias.
        grad_norm: The gradients of the normalisation's parameters, or `None`.
    """

    z: Float[Array, "rows outputs"]
    a: Float[Array, "rows outputs"]
    delta: Float[Array, "rows outputs"] | Any = None
    grad_w: Float[Array, "inputs outputs"] | Any = None
    grad_b: Float[Array, " outputs"] | None = None
    grad_norm: Norm | None = None


def trace(
    net: MLP,
    params: Params,
    x: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    key: Array | int | None = None,
) -> list[LayerTrace]:
    """Run `backprop`, and return all that it computed: one entry for each of `params.layers`.

    The arguments are those of `loss`. Without `y`, it runs the forward pass alone.

    Examples:
        >>> import jaxnn
        >>> net = jaxnn.MLP((1, 1), loss="half_sse")
        >>> (layer,) = jaxnn.trace(net, jaxnn.from_weights(net, [[[2.0]]]), [[3.0]], [[5.0]])
        >>> print(layer.z, layer.delta, layer.grad_w)
        [[6.]] [[1.]] [[3.]]
    """
    params = as_params(net, params)
    x, key = as_inputs(net, x), training_key(net, key)
    if y is None and sample_weight is not None:
        raise ValueError("sample_weight weighs the rows' losses, so it needs y.")
    batch = Batch(x, None) if y is None else as_batch(net, x, y, sample_weight)
    return _trace(net, params, batch, key, x.shape[:-1] or (1,))


@partial(jax.jit, static_argnames="leading")
def _trace(
    net: MLP, params: Params, batch: Batch, key: Array | None, leading: tuple[int, ...]
) -> list[LayerTrace]:
    def shaped(rows: Array) -> Array:
        return rows.reshape(*leading, rows.shape[-1])

    if batch.y is None:
        caches = run_layers(net, params, as_matrix(batch.x), key)
        return [LayerTrace(shaped(cache.z), shaped(cache.a)) for cache in caches]
    _, caches, layer_grads = forward_and_back(net, params, with_mean_weights(params, batch), key)
    return [
        LayerTrace(shaped(cache.z), shaped(cache.a), shaped(grad.delta), grad.w, grad.b, grad.norm)
        for cache, grad in zip(caches, layer_grads, strict=True)
    ]


def gradient_norms(
    net: MLP, params: Params, x: Any, y: Any, *, key: Array | int | None = None
) -> Float[Array, " rows"]:
    """For each row, the length of the gradient of that row's own loss, over all parameters.

    A row's `grad_w` is the outer product of its `a_prev` and its `delta`, so its length is the
    product of theirs, and no row's gradient is ever formed. The arguments are those of `loss`,
    except `sample_weight`: a row's own loss has no weight.

    Returns:
        Shaped (rows,), or as the leading axes of `x`.
    """
    params = as_params(net, params)
    x = as_inputs(net, x)
    batch = as_batch(net, x, y, None)
    if key is not None and any(layer.norm == "batch" for layer in net.plan):
        raise ValueError(
            "In training mode batch normalisation mixes the rows, so no row has a gradient of "
            "its own. Leave out key=."
        )
    norms = _gradient_norms(net, params, batch, training_key(net, key))
    return with_axes_of(x, norms) if x.ndim > 2 else norms


@jax.jit
def _gradient_norms(net: MLP, params: Params, batch: Batch, key: Array | None) -> Array:
    def length(rows: Array) -> Array:
        return jnp.linalg.norm(rows, axis=1)

    ones = jnp.ones(len(batch.x), dtype_of(params))  # a sum of losses, so no row is divided by n
    _, caches, layer_grads = forward_and_back(net, params, batch._replace(weight=ones), key)
    lengths = []
    for layer, cache, grad in zip(params.layers, caches, layer_grads, strict=True):
        lengths.append(length(cache.a_prev) * length(grad.delta))
        if layer.b is not None:
            lengths.append(length(grad.delta))
        if layer.norm:
            lengths.append(length(grad.u * standardised(cache.z, cache.moments)))
            if layer.norm.shift is not None:
                lengths.append(length(grad.u))
    return reduce(jnp.hypot, lengths)  # the root of the sum of squares, safe from overflow
