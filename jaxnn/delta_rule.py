"""Backpropagation by the delta rule, with no autodiff. A layer's delta is dL/dz."""

from typing import Any, NamedTuple

import jax
from jax import Array
from jaxtyping import Float

from jaxnn.checks.batches import Batch, as_batch
from jaxnn.forward_pass import (
    loss_arguments,
    run_layers,
    total_loss,
    training_key,
    with_mean_weights,
)
from jaxnn.layers import Layer, LayerCache, LayerGradients
from jaxnn.network import MLP
from jaxnn.parameters import Params, as_params


def output_delta(net: MLP, last: LayerCache, y: Array) -> Float[Array, "rows outputs"]:
    """The derivative of each row's loss by the last layer's `z`."""
    slope = net.objective.derivative(*loss_arguments(net, last, y))
    if slope.shape != last.z.shape:
        raise ValueError(
            f"The derivative of the loss {net.objective.name!r} must have the shape of the "
            f"outputs, {last.z.shape}, not {slope.shape}."
        )
    if net.objective.from_logits:  # the activation is part of the loss already
        return slope
    return net.plan[-1].activation.backward(last.z, slope)


def backward(
    net: MLP, params: Params, caches: list[LayerCache], delta: Array
) -> list[LayerGradients]:
    """Carry the output delta back through the layers."""
    layer_grads: list[LayerGradients] = []
    carried = delta
    for plan, layer, cache in reversed(list(zip(net.plan, params.layers, caches, strict=True))):
        grad, parts = LayerGradients(a=carried), plan.parts
        if not layer_grads:  # the output delta has been through the last activation already
            grad, parts = LayerGradients(), parts[:-1]
        for part in reversed(parts):
            carried = part.backward(layer, cache, grad, carried)
        carried = grad.a_prev = grad.a_prev + carried  # jax.jit leaves it out if nothing reads it
        layer_grads.insert(0, grad)
    return layer_grads


class Pass(NamedTuple):
    """The outcome of going forward and back once."""

    value: Float[Array, ""]
    caches: list[LayerCache]
    layer_grads: list[LayerGradients]

    @property
    def grads(self) -> Params:
        return Params(tuple(Layer(grad.w, grad.b, grad.norm) for grad in self.layer_grads))


def forward_and_back(net: MLP, params: Params, batch: Batch, key: Array | None) -> Pass:
    """Differentiate the sum of the rows' losses, each times its weight."""
    caches = run_layers(net, params, batch.x, key, batch.weight)
    value = total_loss(net, caches[-1], batch.y, batch.weight)
    delta = batch.weight[:, None] * output_delta(net, caches[-1], batch.y)
    return Pass(value, caches, backward(net, params, caches, delta))


def backprop(
    net: MLP,
    params: Params,
    x: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    key: Array | int | None = None,
) -> tuple[Float[Array, ""], Params]:
    """Compute the loss and its gradients by the delta rule. The arguments are those of `loss`.

    Returns:
        The loss, and gradients with the structure and shapes of `params`.

    Examples:
        >>> import jaxnn
        >>> net = jaxnn.MLP((1, 1), loss="half_sse")
        >>> params = jaxnn.from_weights(net, [[[2.0]]])
        >>> value, grads = jaxnn.backprop(net, params, [[3.0]], [[5.0]])
        >>> print(value, grads.layers[0].w, grads.layers[0].b)
        0.5 [[3.]] [1.]
    """
    params = as_params(net, params)
    batch = as_batch(net, x, y, sample_weight)
    return _backprop(net, params, batch, training_key(net, key))


@jax.jit
def _backprop(net: MLP, params: Params, batch: Batch, key: Array | None) -> tuple[Array, Params]:
    outcome = forward_and_back(net, params, with_mean_weights(params, batch), key)
    return outcome.value, outcome.grads
