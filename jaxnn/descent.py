"""One step of gradient descent: the delta rule's gradients, handed to an optax optimiser."""

import inspect
from functools import partial
from typing import Any

import jax
import optax
from jax import Array
from jaxtyping import Float

from jaxnn.checks.batches import Batch, as_batch
from jaxnn.delta_rule import forward_and_back
from jaxnn.forward_pass import training_key, weighted_loss, with_mean_weights
from jaxnn.network import MLP
from jaxnn.normalisation import update_running
from jaxnn.parameters import Params, as_params, with_running


def update(
    net: MLP,
    optimizer: optax.GradientTransformation,
    params: Params,
    opt_state: optax.OptState,
    x: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    key: Array | int | None = None,
) -> tuple[Params, optax.OptState, Float[Array, ""]]:
    """Take one optimiser step on a batch.

    It is compiled already, once for each optimiser object and batch shape. To wrap it in your
    own `jax.jit`, pass `static_argnames="optimizer"`.

    Args:
        net: The network.
        optimizer: An optax optimiser. It also receives the parameters and the loss.
        params: The parameters before the step. They stay valid.
        opt_state: From `optimizer.init(params)`, or from the previous step.
        x: As in `loss`.
        y: As in `loss`.
        sample_weight: As in `loss`.
        key: Required with dropout or batch normalisation. Use a new one for each step.

    Returns:
        The new parameters, the new optimiser state, and the loss before the step.

    Examples:
        >>> import jaxnn, optax
        >>> net, sgd = jaxnn.MLP((1, 1), bias=False), optax.sgd(0.25)
        >>> params = jaxnn.from_weights(net, [[[0.0]]])
        >>> params, _, value = jaxnn.update(net, sgd, params, sgd.init(params), [[1.0]], [2.0])
        >>> print(value, params.layers[0].w)
        4.0 [[1.]]
    """
    params = as_params(net, params)
    batch = as_batch(net, x, y, sample_weight)
    check_optimizer(optimizer)
    if net.has_training_mode and key is None:
        raise ValueError(
            "This network has dropout or batch normalisation, so update needs key=. "
            "Pass a new one each step, such as jax.random.fold_in(key, step)."
        )
    check_batch_size(net, len(batch.x))
    return _update(net, optimizer, params, opt_state, batch, training_key(net, key))


@partial(jax.jit, static_argnames="optimizer")
def _update(
    net: MLP, optimizer: Any, params: Params, opt_state: Any, batch: Batch, key: Array | None
) -> tuple[Params, optax.OptState, Array]:
    return descend(net, optimizer, params, opt_state, with_mean_weights(params, batch), key)


def descend(
    net: MLP, optimizer: Any, params: Params, opt_state: Any, batch: Batch, key: Array | None
) -> tuple[Params, optax.OptState, Array]:
    """The step that `update` and `fit` share. It uses the batch's weights as they are."""
    outcome = forward_and_back(net, params, batch, key)
    value, grads = outcome.value, outcome.grads
    # Most optimisers ignore the keywords. Polyak's step size and line searches need them.
    updates, opt_state = with_keywords(optimizer).update(
        grads,
        opt_state,
        params,
        value=value,
        grad=grads,
        value_fn=lambda trial: weighted_loss(net, trial, batch, key),
    )
    # Written after the step, so that nothing the optimiser does to them (decay, say) survives.
    running = [
        update_running(layer.norm.running, cache.moments, batch.weight)
        if layer.norm and layer.norm.running
        else None
        for layer, cache in zip(params.layers, outcome.caches, strict=True)
    ]
    return with_running(optax.apply_updates(params, updates), running), opt_state, value


def with_keywords(optimizer: Any) -> Any:
    """optax goes by an optimiser's class, and so would keep the loss from `MultiSteps`."""
    takes_them = inspect.getfullargspec(optimizer.update).varkw
    return optimizer if takes_them else optax.with_extra_args_support(optimizer)


def check_optimizer(optimizer: Any) -> None:
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise TypeError(
            f"optimizer must be an optax optimiser, such as optax.adam(1e-3), not {optimizer!r}."
        )


def check_batch_size(net: MLP, rows: int) -> None:
    if rows < 2 and any(layer.norm == "batch" for layer in net.plan):
        raise ValueError(
            "Batch normalisation cannot learn from a batch of one row. "
            "Use larger batches, or norm='layer'."
        )
