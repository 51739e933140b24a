"""One step of gradient descent, written out with the numbers put into the formulas.

Every value comes from the library's one forward and backward pass.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnn.checks.arguments import check_concrete, number, positive_integer
from jaxnn.checks.arrays import NumArray
from jaxnn.checks.batches import Batch, as_batch
from jaxnn.delta_rule import forward_and_back
from jaxnn.diagnostics.cancellation import FlushingMLP, flush, flushed_standardised
from jaxnn.diagnostics.formulas import Writer
from jaxnn.diagnostics.worksheet import Explanation, Quantity, Worksheet
from jaxnn.forward_pass import loss_arguments, run_layers, training_key, with_mean_weights
from jaxnn.network import MLP
from jaxnn.normalisation import EPSILON
from jaxnn.parameters import Params, as_params
from jaxnn.runtime.devices import using_float64

MAX_WEIGHTS, MAX_ROWS = 200, 10


def explain(
    net: MLP,
    params: Params,
    x: Any,
    y: Any,
    learning_rate: float = 0.1,
    *,
    digits: int = 7,
    sample_weight: Any = None,
    key: Array | int | None = None,
) -> Explanation:
    """Write out the forward pass, the loss, the deltas, the gradients and a plain descent step.

    It computes in float64 and rounds only to print, except that a sum which cancels, such as
    0.1 + 0.2 − 0.3, is exactly 0. It takes up to 200 weights and 10 rows; with several rows, the
    first index of `x`, `y`, `z`, `a` and `δ` is the row.

    Args:
        net: The network.
        params: Its parameters.
        x: As in `loss`.
        y: As in `loss`.
        learning_rate: The rate `η` of the step.
        digits: How many significant digits to print.
        sample_weight: As in `loss`.
        key: As in `forward`.

    Examples:
        >>> import jaxnn
        >>> net = jaxnn.MLP((1, 1), loss="half_sse", bias=False)
        >>> params = jaxnn.from_weights(net, [[[2.0]]])
        >>> print(str(jaxnn.explain(net, params, [[3.0]], [[5.0]], 0.5)).splitlines()[-1].strip())
        new w1[1,1] = w1[1,1] − η·∂L/∂w1[1,1] = 2 − 0.5·3 = 0.5
    """
    params = as_params(net, params)
    batch, key = as_batch(net, x, y, sample_weight), training_key(net, key)
    check_concrete("explain", (params, batch, key))
    rate = Quantity("η", number("learning_rate", learning_rate, zero=True))
    sheet = Worksheet(positive_integer("digits", digits))
    if net.weight_count > MAX_WEIGHTS or len(batch.x) > MAX_ROWS:
        raise ValueError(
            f"explain takes up to {MAX_WEIGHTS} weights and {MAX_ROWS} rows, not "
            f"{net.weight_count:,} and {len(batch.x):,}. For more, use jaxnn.trace."
        )
    with using_float64():
        typed = jax.tree.map(_as_typed, (params, batch))
        values = jax.device_get(_compute(FlushingMLP(**net.__getstate__()), *typed, key))
    writer = Writer(net, values, sheet, len(batch.x))
    layers = range(1, len(net.sizes))
    for layer in layers:
        writer.forward(layer)
    writer.loss()
    writer.output_deltas()
    for layer in reversed(layers[:-1]):
        writer.hidden_deltas(layer)
    for layer in reversed(layers):
        writer.gradients(layer)
    writer.update(rate)
    return Explanation(sheet.sections)


def _as_typed(array: NumArray) -> np.ndarray:
    """In float64, as its author typed it: float32's 0.8 becomes 0.8, not 0.800000012."""
    array = np.asarray(array)
    return array.astype(str).astype(np.float64) if array.dtype.kind == "f" else array


@jax.jit
def _compute(net: MLP, params: Params, batch: Batch, key: Array | None) -> dict[str, Array]:
    """Every array of the step, under its symbol."""
    batch = with_mean_weights(params, batch)
    outputs = run_layers(net, params, batch.x, key, batch.weight)[-1].a
    if net.objective.targets == "values" and batch.y.shape == outputs.shape:
        # A loss may have a kink too, where an output meets its target.
        is_met = flush(outputs - batch.y, abs(outputs)) == 0
        batch = batch._replace(y=jnp.where(is_met, outputs, batch.y))
    value, caches, layer_grads = forward_and_back(net, params, batch, key)
    arguments, share = loss_arguments(net, caches[-1], batch.y), batch.weight
    values = {"x": batch.x, "y": arguments[1], "s": share, "L": value}
    values["ℓ"] = net.objective.function(*arguments)
    layers = zip(net.plan, params.layers, caches, layer_grads, strict=True)
    for n, (plan, layer, cache, grad) in enumerate(layers, 1):
        found = {"z": cache.z, "u": cache.u, "h": cache.h, "m": cache.mask, "a": cache.a}
        found |= {"δ": grad.delta, "∂L/∂u": grad.u, "∂L/∂h": grad.h, "∂L/∂a": grad.a}
        found |= {"w": layer.w, "b": layer.b, "∂L/∂w": grad.w, "∂L/∂b": grad.b}
        found["f′"] = plan.activation.backward(cache.u, jnp.ones_like(cache.u))
        if cache.mask is not None:
            found["d"] = cache.h * cache.mask
        if layer.norm:
            found |= {"γ": layer.norm.gain, "β": layer.norm.shift}
            found |= {"∂L/∂γ": grad.norm.gain, "∂L/∂β": grad.norm.shift}
            found |= {"μ": cache.moments.mean.ravel()}
            found |= {"ẑ": flushed_standardised(cache.z, cache.moments)}
            found |= {"σ": jnp.sqrt(cache.moments.variance.ravel() + EPSILON)}
            found |= {"∂L/∂ẑ": grad.u * layer.norm.gain[None], "batch": cache.moments.share}
        values |= {f"{name}{n}": array for name, array in found.items() if array is not None}
    values[f"∂L/∂a{len(net.plan)}"] = share[:, None] * net.objective.derivative(*arguments)
    return values
