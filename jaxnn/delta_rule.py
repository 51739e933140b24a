"""Backpropagation by the delta rule, with no autodiff. A layer's delta is dL/dz."""

from functools import partial
from typing import Any, NamedTuple

import jax
from jax import Array
from jaxtyping import Float

from jaxnn.checks.arguments import flag
from jaxnn.checks.arrays import as_array
from jaxnn.checks.batches import Batch, as_batch, as_inputs
from jaxnn.forward_pass import (
    as_matrix,
    loss_arguments,
    run_layers,
    total_loss,
    training_key,
    with_axes_of,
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


def parameter_grads(layer_grads: list[LayerGradients]) -> Params:
    return Params(tuple(Layer(grad.w, grad.b, grad.norm) for grad in layer_grads))


class Pass(NamedTuple):
    """The outcome of going forward and back once."""

    value: Float[Array, ""]
    caches: list[LayerCache]
    layer_grads: list[LayerGradients]

    @property
    def grads(self) -> Params:
        return parameter_grads(self.layer_grads)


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


def pullback(
    net: MLP,
    params: Params,
    x: Any,
    grad_outputs: Any,
    *,
    logits: bool = False,
    key: Array | int | None = None,
) -> tuple[Params, Float[Array, "*rows inputs"]]:
    """Carry any gradient of the outputs back by the delta rule. The network's loss plays no part.

    Args:
        net: The network.
        params: Its parameters.
        x: As in `forward`.
        grad_outputs: The derivative of your loss by each number that `forward` returned.
        logits: As in that call of `forward`.
        key: As in that call of `forward`. The same key drops the same units.

    Returns:
        Your loss's gradients: by `params`, and by `x`.

    Examples:
        >>> import jaxnn
        >>> net = jaxnn.MLP((1, 1))
        >>> params = jaxnn.from_weights(net, [[[2.0]]])
        >>> grads, grad_x = jaxnn.pullback(net, params, [[3.0]], [[10.0]])
        >>> print(grads.layers[0].w, grad_x)
        [[30.]] [[20.]]
    """
    params, x = as_params(net, params), as_inputs(net, x)
    grad_outputs = as_array("grad_outputs", grad_outputs)
    if grad_outputs.shape != (shape := (*x.shape[:-1], net.sizes[-1])):
        raise ValueError(
            f"grad_outputs has shape {grad_outputs.shape}. Give one number an output: {shape}."
        )
    return _pullback(net, params, x, grad_outputs, training_key(net, key), flag("logits", logits))


@partial(jax.jit, static_argnames="logits")
def _pullback(
    net: MLP, params: Params, x: Array, grad_outputs: Array, key: Array | None, logits: bool
) -> tuple[Params, Array]:
    caches = run_layers(net, params, as_matrix(x), key)
    delta = as_matrix(grad_outputs).astype(caches[-1].z.dtype)
    if not logits:
        delta = net.plan[-1].activation.backward(caches[-1].z, delta)
    layer_grads = backward(net, params, caches, delta)
    return parameter_grads(layer_grads), with_axes_of(x, layer_grads[0].a_prev)
