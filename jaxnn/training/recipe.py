"""How `fit` trains when it is not told: the optimiser, its schedule, and the sizes."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxnn.data.scaling import Scaling
from jaxnn.layers import Layer
from jaxnn.network import MLP
from jaxnn.parameters import Params, decay_mask

WARM_UP = 0.25  # the usual share of the steps over which the rate rises


def default_batch_size(rows: int) -> int:
    """A power of two near the square root of the rows, and more often below it."""
    return min(1024, max(min(rows, 2), 2 ** int(math.log2(rows) / 2 + 0.2)))


def default_epochs(steps_an_epoch: int) -> int:
    return max(20, math.ceil(3000 / steps_an_epoch))


def default_learning_rate(net: MLP, steps: int) -> float:
    """Adam moves each weight by about the rate, and the moves add up across and along layers."""
    hidden = net.plan[:-1]
    rate = 0.25 / math.sqrt(max(net.sizes[:-1])) / max(1, len(hidden))
    if hidden and all(layer.activation.name in ("sigmoid", "tanh") for layer in hidden):
        rate *= 2  # these units are flatter, and no step can switch them off for good
    return rate * min(3, (3000 / steps) ** 0.25)  # a short run has to hurry


def default_warm_up(epochs: int, steps: int) -> float:
    """A run of a few epochs is far from done when it ends, so it gets up to speed sooner."""
    return min(WARM_UP, max(epochs / 40, 30 / steps))


def default_weight_decay(net: MLP, rows: int) -> float:
    """The fewer rows there are for each input, the easier it is to learn their noise."""
    return min(1.0, 12 * net.sizes[0] / (rows + 500))


class Recipe(Protocol):
    """A pytree that makes its optimiser inside the compiled loop.

    Its numbers are traced, so new ones compile nothing, and members may differ in them.
    """

    def optimizer(self, net: MLP, scaling: Any) -> optax.GradientTransformation: ...

    def model(self, params: Params, opt_state: Any) -> Params:
        """The parameters to score and return."""


class DefaultRecipe(NamedTuple):
    """AdamW with a linear rise and fall."""

    learning_rate: Any
    weight_decay: Any
    steps: Any
    warm_up: Any

    def optimizer(self, net: MLP, scaling: Scaling) -> optax.GradientTransformation:
        # Adam's epsilon and its squares assume gradients of a modest size, whatever y's units.
        if scaling.output_scale is None:
            spread = slope = jnp.ones_like(scaling.output_shift)
        else:
            slope = _typical_slope(net, spread := jnp.asarray(scaling.output_scale))
        # A robust spread leaves out the far targets, which the network may yet learn to reach.
        grows = net.objective.is_robust and scaling.output_scale is not None
        return optax.chain(
            _multiply(hidden=1 / (slope * spread).max(), last=1 / slope),
            optax.scale_by_adam(b1=0.85, b2=0.995),
            _multiply(hidden=1, last=spread, grows=grows),
            optax.add_decayed_weights(self.weight_decay, decay_mask),
            optax.scale_by_learning_rate(self._rate),
            _multiply_each(scaling.step_sizes),
        )

    def model(self, params: Params, opt_state: Any) -> Params:
        return params

    def _rate(self, step: Array) -> Array:
        # optax's schedules need fixed lengths, so each gets the share of its phase that is over.
        rising = self.warm_up * self.steps
        rise = optax.linear_schedule(0, 1, 1)((step + 1) / rising)
        fall = optax.linear_schedule(1, 0, 1)((step - rising) / (self.steps - rising))
        return self.learning_rate * jnp.minimum(rise, fall)


@jax.tree_util.register_static
@dataclass(frozen=True)
class GivenOptimizer:
    """A user's optimiser, in the place of a recipe."""

    given: optax.GradientTransformation

    def optimizer(self, net: MLP, scaling: None) -> optax.GradientTransformation:
        return self.given

    def model(self, params: Params, opt_state: Any) -> Params:
        return params


def _typical_slope(net: MLP, spread: Array) -> Array:
    """The loss's derivative where each output is off by its targets' spread."""
    objective, error = net.objective, spread[None]
    if objective.from_logits or objective.targets != "values":
        return jnp.ones_like(spread)
    slope = abs(objective.derivative(error, jnp.zeros_like(error), *objective.args))[0]
    return jnp.where((slope > 0) & jnp.isfinite(slope), slope, 1)


def _multiply(hidden: Any, last: Array, grows: bool = False) -> optax.GradientTransformation:
    """Multiply the hidden layers' updates by one number, and the last layer's by one an output.

    If that number `grows`, it does so in step with the length of the output's weights.
    """

    def multiply(updates: Params, params: Params) -> Params:
        *earlier, final = updates.layers
        w = params.layers[-1].w / last[None]
        size = last * jnp.maximum(1, jnp.sqrt((w * w).sum(0) / 2)) if grows else last
        final = Layer(final.w * size[None], None if final.b is None else final.b * size)
        return Params((*jax.tree.map(lambda update: update * hidden, earlier), final))

    return optax.stateless(multiply)


def _multiply_each(factors: Params | None) -> optax.GradientTransformation:
    if factors is None:
        return optax.identity()
    return optax.stateless(lambda updates, _: jax.tree.map(jnp.multiply, updates, factors))
