"""Backpropagation by the delta rule, with no autodiff. A layer's delta is dL/dz."""

from typing import Any, NamedTuple

import jax
from jax import Array
from jaxtyping import Float

from jaxnn.batches import Batch, as_batch
from jaxnn.forward_pass import (
    Activity,
    loss_arguments,
    run_layers,
    total_loss,
    training_key,
    with_mean_weights,
)
from jaxnn.layers import dropout_backward, norm_backward, product
from jaxnn.network import MLP
from jaxnn.parameters import Layer, Params, as_params


def output_delta(net: MLP, last: Activity, y: Array) -> Float[Array, "rows outputs"]:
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


class Blame(NamedTuple):
    """What one layer computed on the way back: the derivatives of the loss."""

    grad_a: Float[Array, "rows outputs"] | None  # None in the last layer
    grad_u: Float[Array, "rows outputs"]  # the same as delta, unless the layer is normalised
    delta: Float[Array, "rows outputs"]
    grads: Layer


def backward(net: MLP, params: Params, activities: list[Activity], delta: Array) -> list[Blame]:
    """Carry the output delta back through the layers."""
    blames: list[Blame] = []
    grad_a = None
    for i in reversed(range(len(params.layers))):
        plan, layer, seen = net.plan[i], params.layers[i], activities[i]

        # A hidden layer's delta: what came back from downstream, times the activation's slope.
        if grad_a is not None:
            delta = plan.activation.backward(seen.u, dropout_backward(grad_a, seen.mask))
        grad_u, grad_norm = delta, None
        if layer.norm and seen.moments:
            delta, grad_norm = norm_backward(layer.norm, seen.z, seen.moments, grad_u)

        # A weight's gradient: the activation at its start times the delta at its end.
        grad_w = product(seen.a_prev.T, delta, plan.precision)
        grad_b = None if layer.b is None else delta.sum(0)
        blames.insert(0, Blame(grad_a, grad_u, delta, Layer(grad_w, grad_b, grad_norm)))

        # dL/da for the layer upstream: the deltas, sent back along the same weights.
        # (For the first layer nothing reads it, and jax.jit leaves it out.)
        sent_back = product(delta, layer.w.T, plan.precision)
        grad_a = sent_back + grad_a if plan.residual and grad_a is not None else sent_back
    return blames


class Pass(NamedTuple):
    """The outcome of going forward and back once."""

    value: Float[Array, ""]
    activities: list[Activity]
    blames: list[Blame]

    @property
    def grads(self) -> Params:
        return Params(tuple(blame.grads for blame in self.blames))


def forward_and_back(net: MLP, params: Params, batch: Batch, key: Array | None) -> Pass:
    """Differentiate the sum of the rows' losses, each times its weight."""
    activities = run_layers(net, params, batch.x, key, batch.weight)
    value = total_loss(net, activities[-1], batch.y, batch.weight)
    delta = batch.weight[:, None] * output_delta(net, activities[-1], batch.y)
    return Pass(value, activities, backward(net, params, activities, delta))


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
