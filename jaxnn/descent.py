"""One step of gradient descent: the delta rule's gradients, handed to an optax optimiser."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jaxtyping import Float, PyTree

from jaxnn.checks.batches import Batch, as_batch, as_inputs, check_finite, is_readable
from jaxnn.delta_rule import forward_and_back
from jaxnn.forward_pass import as_matrix, run_layers, training_key, weighted_loss, with_mean_weights
from jaxnn.network import MLP
from jaxnn.normalisation import Running, update_running
from jaxnn.parameters import Params, as_params, dtype_of, running_of, with_layers, with_running
from jaxnn.randomness import checked_key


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
    net: MLP,
    optimizer: optax.GradientTransformation,
    params: Params,
    opt_state: optax.OptState,
    batch: Batch,
    key: Array | None,
) -> tuple[Params, optax.OptState, Array]:
    return descend(net, optimizer, params, opt_state, with_mean_weights(params, batch), key)


def descend(
    net: MLP,
    optimizer: optax.GradientTransformation,
    params: Params,
    opt_state: optax.OptState,
    batch: Batch,
    key: Array | None,
) -> tuple[Params, optax.OptState, Array]:
    """The step that `update` and `fit` share. It uses the batch's weights as they are."""
    outcome = forward_and_back(net, params, batch, key)
    frozen = {plan.number: params.layers[plan.number] for plan in net.plan if plan.frozen}
    # With zeros for their gradients, jax.jit drops the work that went into them.
    value, grads = outcome.value, with_layers(outcome.grads, optax.tree.zeros_like(frozen))
    # The optimiser sees zeros for the running statistics, which are measured and not learnt.
    learnt = with_running(params, running_of(grads))
    # Most optimisers ignore the keywords. Polyak's step size and line searches need them.
    updates, opt_state = with_keywords(optimizer).update(
        grads,
        _restart_unlearnt(net, optimizer, opt_state, learnt),
        learnt,
        value=value,
        grad=grads,
        value_fn=lambda trial: loss_by_delta_rule(net, batch, key)(
            with_layers(with_running(trial, running_of(params)), frozen)
        ),
    )
    running = [
        old and update_running(old, cache.moments, batch.weight)
        for old, cache in zip(running_of(params), outcome.caches, strict=True)
    ]
    params = with_layers(with_running(optax.apply_updates(params, updates), running), frozen)
    return params, _restart_unlearnt(net, optimizer, opt_state, params), value


def _restart_unlearnt(
    net: MLP, optimizer: optax.GradientTransformation, opt_state: optax.OptState, params: Params
) -> optax.OptState:
    """Make the state for running statistics and frozen layers what `init(params)` would.

    Some optimisers keep a copy of the parameters. A schedule-free one extrapolates from it, which
    would turn a variance negative unless the copy is up to date.
    """
    frozen = [plan.number for plan in net.plan if plan.frozen]
    if not (frozen or any(running_of(params))):
        return opt_state

    def restart(kept: PyTree, fresh: PyTree) -> PyTree:
        if not isinstance(kept, Params):
            return kept
        return with_layers(
            with_running(kept, running_of(fresh)), {i: fresh.layers[i] for i in frozen}
        )

    return jax.tree.map(
        restart, opt_state, optimizer.init(params), is_leaf=lambda node: isinstance(node, Params)
    )


def measure_batch_norm(net: MLP, params: Params, x: Any) -> Params:
    """Measure batch normalisation's statistics on `x`, for inference.

    `fit` and `update` keep the statistics up to date. Call this after a loop of your own over
    `jax.grad`, `backprop` or `pullback`, which move only what has a gradient.

    Args:
        net: The network.
        params: Its parameters.
        x: The training rows, or a few thousand of them drawn at random. They form one batch.

    Returns:
        The parameters, with new statistics and nothing else changed.
    """
    params, x = as_params(net, params), as_matrix(as_inputs(net, x))
    check_batch_size(net, len(x))
    if is_readable(x):  # one NaN would spoil every later prediction
        check_finite("x", np.asarray(x), dtype_of(params), None, 0)
    # Dropout stays off, as it will be when the statistics are used.
    return with_running(params, _measure(replace(net, dropout=0), params, x))


@jax.jit
def _measure(net: MLP, params: Params, x: Array) -> list[Running | None]:
    caches = run_layers(net, params, x, key=checked_key(0))  # any key means training mode
    rows = jnp.asarray(len(x), dtype_of(params))
    return [
        Running(cache.moments.mean[0], cache.moments.variance[0], rows)
        if plan.norm == "batch"
        else None
        for plan, cache in zip(net.plan, caches, strict=True)
    ]


def loss_by_delta_rule(net: MLP, batch: Batch, key: Array | None) -> Callable[[Params], Array]:
    """The loss for a line search, which differentiates it: JAX is told to use the delta rule."""

    @jax.custom_jvp
    def value(params: Params, batch: Batch, key: Array | None) -> Array:
        return weighted_loss(net, params, batch, key)

    @value.defjvp
    def along(
        point: tuple[Params, Batch, Array], direction: tuple[Params, ...]
    ) -> tuple[Array, Array]:
        outcome = forward_and_back(net, *point)
        return outcome.value, optax.tree.vdot(outcome.grads, direction[0])

    return lambda params: value(params, batch, key)


def with_keywords(optimizer: optax.GradientTransformation) -> optax.GradientTransformationExtraArgs:
    """optax goes by an optimiser's class, and so would keep the loss from `MultiSteps`."""
    takes_them = inspect.getfullargspec(optimizer.update).varkw
    return optimizer if takes_them else optax.with_extra_args_support(optimizer)


def check_optimizer(optimizer: optax.GradientTransformation) -> None:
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
