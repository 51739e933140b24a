"""The estimators' first weights and their optimiser."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxnn.network import MLP
from jaxnn.parameters import Params, decay_mask, init

_B1, _B2 = 0.9, 0.99


def first_params(net: MLP, key: Any, deviations: np.ndarray) -> Params:
    """Draw weights that suit inputs of unequal sizes, and start the outputs near zero."""
    layers = list(jax.device_get(init(net, key, initializer="he")).layers)
    for index, factor in ((0, 2 * net.sizes[0] / _total_variance(deviations)), (-1, 0.05)):
        layers[index] = layers[index]._replace(w=layers[index].w * np.float32(factor**0.5))
    is_used = (deviations > 0) | (not deviations.any())  # one row shows no variation at all
    # An input that training never varies, such as a category with no rows, must have no effect.
    layers[0] = layers[0]._replace(w=layers[0].w * is_used[:, None])
    return Params(tuple(layers))


class State(NamedTuple):
    step: Any
    momentum: Params
    squares: Params  # of the gradients; for the first layer's weights, one number for all
    average: Params  # of the recent parameters: the model that is scored and kept


class TableRecipe(NamedTuple):
    """AdamW, changed for tables. Its numbers are traced, so new ones compile nothing.

    Adam gives every weight steps of one size, which lets a rare category or a useless column be
    learnt as fast as a telling one. So the first layer's weights share one scale instead, and
    each input's weights are pulled towards zero as a group.
    """

    learning_rate: Any
    weight_decay: Any
    first_layer: Any  # its rate, as a share of the others'
    sparsity: Any  # for each input, how hard its weights are pulled
    rising: Any  # steps of warm-up
    steps: Any  # after those; by the last, the rate has fallen to a tenth
    memory: Any  # steps that the average spans

    def optimizer(self, net: MLP, scaling: None) -> optax.GradientTransformation:
        def init(params: Params) -> State:
            zeros, zero = optax.tree.zeros_like(params), jnp.zeros((), np.float32)
            return State(zero, zeros, _with_first_weights(zeros, zero), zeros)

        return optax.GradientTransformation(init, self._update)

    def model(self, params: Params, opt_state: State) -> Params:
        return opt_state.average

    def _update(self, grads: Params, state: State, params: Params) -> tuple[Params, State]:
        step, tree = state.step + 1, optax.tree
        squares = jax.tree.map(jnp.square, grads)
        squares = _with_first_weights(squares, squares.layers[0].w.mean())
        squares = tree.update_moment(squares, state.squares, _B2, 1)
        momentum = tree.update_moment(grads, state.momentum, _B1, 1)
        unbias = jnp.sqrt(1 - _B2**step) / (1 - _B1**step)
        moves = jax.tree.map(lambda m, v: unbias * m * jax.lax.rsqrt(v + 1e-16), momentum, squares)

        w = params.layers[0].w
        pull = self.sparsity[:, None] * w * jax.lax.rsqrt((w * w).mean(1, keepdims=True) + 1e-12)
        moves = _with_first_weights(moves, self.first_layer * (moves.layers[0].w + pull))
        rate = self._rate(step)
        updates = jax.tree.map(
            lambda move, leaf, decays: (
                -rate * (move + self.weight_decay * leaf if decays else move)
            ),
            *(moves, params, decay_mask(params)),
        )
        newest = jnp.maximum(1 / self.memory, 4 / (step + 3))  # forget the first steps quickly
        average = optax.incremental_update(
            optax.apply_updates(params, updates), state.average, newest
        )
        return updates, State(step, momentum, squares, average)

    def _rate(self, step: Array) -> Array:
        fall = 1 - 0.9 * (step - self.rising) / self.steps
        return self.learning_rate * jnp.minimum(step / self.rising, fall).clip(0, 1)


def table_recipe(
    learning_rate: float,
    weight_decay: float,
    deviations: np.ndarray,
    rows: int,
    batch_size: int,
    epochs: int | None,
) -> TableRecipe:
    """Without `epochs`, more rows may follow, and the rate stays level."""
    variance, steps_an_epoch = _total_variance(deviations), math.ceil(rows / batch_size)
    steps = epochs * steps_an_epoch if epochs else math.inf
    rising = max(1, steps / 10) if epochs else 30
    # An input that tells nothing still has a steady gradient by chance, about sqrt(batch / rows)
    # of a batch's and larger for a larger input. The pull is sized to cancel much of that.
    chance = math.sqrt(batch_size / rows) if epochs else 0.05
    sizes = deviations / math.sqrt(variance / len(deviations))
    recipe = TableRecipe(
        learning_rate,
        weight_decay,
        first_layer=min(1, math.sqrt(100 / variance)),  # many inputs' steps add up
        sparsity=0.45 * chance * np.sqrt(sizes),
        rising=rising,
        steps=max(1, steps - rising),
        memory=max(50, 2 * steps_an_epoch),
    )
    return jax.tree.map(lambda value: np.asarray(value, np.float32), recipe)


def _total_variance(deviations: np.ndarray) -> float:
    return max(1.0, float((deviations**2).sum()))


def _with_first_weights(tree: Params, w: Any) -> Params:
    return Params((tree.layers[0]._replace(w=w), *tree.layers[1:]))
