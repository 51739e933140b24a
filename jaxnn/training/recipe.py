"""How `fit` trains when it is not told: the optimiser, its schedule, and the sizes."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxnn import soap
from jaxnn.checks.arrays import NumArray
from jaxnn.data.scaling import Scaling
from jaxnn.data.statistics import Sample
from jaxnn.layers import Layer, LayerPlan
from jaxnn.network import MLP
from jaxnn.parameters import (
    VARIANCES,
    Params,
    decay_mask,
    dtype_of,
    with_first_weights,
    with_layers,
)
from jaxnn.runtime.compiling import capacity, padded
from jaxnn.runtime.devices import local
from jaxnn.runtime.prediction import outputs_of

WARM_UP = 0.25  # the usual share of the steps over which the rate rises
_SMALLEST_INPUT = 1e-4  # the size that a constant input's weights count as having
_LEAST = 0.03  # of a factor on a whole layer's steps, so that it can still learn


def default_batch_size(rows: int, solver: str = "adam", epochs: int | None = None) -> int:
    """A power of two near the square root of the rows, and more often below it."""
    if solver == "soap":  # its steps cost more, so it takes fewer, unless the run is short
        rows *= min(4, epochs or 4)
    return min(1024, max(min(rows, 2), 2 ** int(math.log2(rows) / 2 + 0.2)))


def default_epochs(steps_an_epoch: int, solver: str) -> int:
    epochs, steps = (10, 1000) if solver == "soap" else (20, 3000)
    return max(epochs, math.ceil(steps / steps_an_epoch))


def default_learning_rate(net: MLP, steps: int, solver: str) -> float:
    """Adam moves each weight by about the rate, and the moves add up across and along layers."""
    hidden = net.plan[:-1]
    widest, depth = max(net.sizes[:-1]), max(1, len(hidden))
    if solver == "soap":
        return 2 / max(widest, 32) ** 0.75 / depth * min(1, (2000 / steps) ** 0.25)
    rate = 0.25 / math.sqrt(widest) / depth
    if hidden and all(layer.activation.name in ("sigmoid", "tanh") for layer in hidden):
        rate *= 2  # these units are flatter, and no step can switch them off for good
    return rate * min(3, (3000 / steps) ** 0.25)  # a short run has to hurry


def default_warm_up(epochs: int, steps: int, solver: str) -> float:
    """A run of a few epochs is far from done when it ends, so it gets up to speed sooner."""
    return min(WARM_UP, max(0.03, 10 / steps) if solver == "soap" else max(epochs / 40, 30 / steps))


def default_weight_decay(net: MLP, rows: int) -> float:
    """The fewer rows there are for each input, the easier it is to learn their noise."""
    return min(1.0, 12 * net.sizes[0] / (rows + 500))


class Recipe(Protocol):
    """A pytree that makes its optimiser inside the compiled loop.

    Its numbers are traced, so new ones compile nothing, and members may differ in them.
    """

    def optimizer(self, net: MLP, scaling: Any) -> optax.GradientTransformation: ...

    def model(self, params: Params, opt_state: optax.OptState) -> Params:
        """The parameters to score and return."""


class DefaultRecipe(NamedTuple):
    """AdamW with a linear rise and fall."""

    learning_rate: NumArray
    weight_decay: NumArray
    steps: NumArray
    warm_up: NumArray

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
            self._adaptive(net, scaling),
            _multiply(hidden=1, last=spread, grows=grows),
            optax.add_decayed_weights(self.weight_decay, decay_mask),
            optax.scale_by_learning_rate(self._rate),
            _multiply_each(scaling.step_sizes),
        )

    def model(self, params: Params, opt_state: optax.OptState) -> Params:
        return params

    def _adaptive(self, net: MLP, scaling: Scaling) -> optax.GradientTransformation:
        return optax.scale_by_adam(b1=0.85, b2=0.995)

    def _rate(self, step: Array) -> NumArray:
        # optax's schedules need fixed lengths, so each gets the share of its phase that is over.
        rising = self.warm_up * self.steps
        rise = optax.linear_schedule(0, 1, 1)((step + 1) / rising)
        fall = optax.linear_schedule(1, 0, 1)((step - rising) / (self.steps - rising))
        return self.learning_rate * jnp.minimum(rise, fall)


class SoapRecipe(DefaultRecipe):
    """The same, in each layer's eigenbases."""

    def _adaptive(self, net: MLP, scaling: Scaling) -> optax.GradientTransformation:
        def keep_constant_inputs(steps: Params, _: object) -> Params:
            return with_first_weights(steps, steps.layers[0].w * scaling.informative[:, None])

        return optax.chain(
            _multiply_each(scaling.step_sizes),  # the bases must suit the steps as they are taken
            soap.scale_by_soap(net, b1=1 - 1 / jnp.clip(self.steps / 25, 8, 25)),
            optax.stateless(keep_constant_inputs),
        )


def soap_start(params: Params) -> Params:
    """Fresh weights that bend more gently, and at more places. SOAP then finds smoother fits."""
    first, *later = params.layers
    if later:
        b: Any = np.linspace(-0.9, 0.9, first.w.shape[1], dtype=first.w.dtype)
        first = first._replace(w=first.w / 2, b=None if first.b is None else b)
    return Params((first, *later))


@jax.tree_util.register_static
@dataclass(frozen=True)
class GivenOptimizer:
    """A user's optimiser, in the place of a recipe."""

    given: optax.GradientTransformation

    def optimizer(self, net: MLP, scaling: None) -> optax.GradientTransformation:
        return self.given

    def model(self, params: Params, opt_state: optax.OptState) -> Params:
        return params


def _typical_slope(net: MLP, spread: Array) -> Array:
    """The loss's derivative where each output is off by its targets' spread."""
    objective, error = net.objective, spread[None]
    if objective.from_logits or objective.targets != "values":
        return jnp.ones_like(spread)
    slope = abs(objective.derivative(error, jnp.zeros_like(error), *objective.args))[0]
    return jnp.where((slope > 0) & jnp.isfinite(slope), slope, 1)


def _multiply(
    hidden: Array | float, last: Array, grows: bool = False
) -> optax.GradientTransformation:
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


def warm_step_sizes(net: MLP, given: Params, scaling: Scaling, sample: Sample) -> Params:
    """A factor of at most 1 on each array's steps, and in the first layer on each input's.

    Adam moves every weight by about the learning rate, which would wipe out weights that are much
    smaller than fresh ones. So, as in LAMB and Adafactor, a warm start's steps shrink with them.
    """
    first, *later = scaling.inputs.unfold(given).layers
    # An input's weights look small if they were learnt on a wider range than this data has, which
    # then says little about them. But so do random weights on an input in small units.
    sizes = _sizes(net.plan[0], first.w)
    sizes = np.where(sizes > 0, (sizes * scaling.informative).clip(_SMALLEST_INPUT, 1), 1)
    by_input = sizes ** (2 * _skill(net, given, sample))
    # Nothing in such data would restore what the other weights lose of the wider range.
    overall = max(_LEAST, by_input.min() ** (1 / 3))
    # Weights between hidden layers have no units. Small ones, as in a SIREN, are meant to be.
    pairs = zip(net.plan[1:-1], later, strict=False)
    inner = [
        np.clip(np.mean(_sizes(plan, layer.w) ** 2) ** 0.5, _LEAST, 1) for plan, layer in pairs
    ]
    by_layer = [inner[0], *inner, 1] if inner else [1] * len(net.plan)
    cast = dtype_of(given).type
    layers = [
        jax.tree.map(lambda _, size=size: cast(overall * size), layer)
        for layer, size in zip(given.layers, by_layer, strict=True)
    ]
    return Params((layers[0]._replace(w=layers[0].w * cast(by_input)[:, None]), *layers[1:]))


def _sizes(plan: LayerPlan, w: Array) -> np.ndarray:
    """The root mean square of each input's weights, over that of fresh ones."""
    fresh = VARIANCES[plan.activation.initializer](plan.inputs, plan.outputs)
    return np.sqrt(np.asarray((w * w).mean(1), np.float64) / fresh)


def _skill(net: MLP, params: Params, sample: Sample) -> float:
    """From 0 for untrained weights to 1 for a perfect fit.

    The errors are compared with those of a last layer that is given noise for its inputs.
    """
    x, y, last = sample.x, sample.y, params.layers[-1]
    if net.objective.targets == "classes" and y.ndim == 1:
        y = y[:, None] == np.arange(net.sizes[-1])
    if y.shape[1:] != (net.sizes[-1],):  # only the user's loss knows what such targets mean
        return 0
    x, w = padded(x, capacity(len(x)), dtype_of(params)), local(last.w)

    def error(layer: Layer) -> float:
        changed = with_layers(params, {len(net.plan) - 1: layer})
        return abs(np.asarray(outputs_of(net, changed, x))[: len(y)] - y).mean()

    # Each input a becomes ±a ± 1.
    signs = np.random.default_rng(0).choice(np.array([-1, 1], w.dtype), (8, 2, len(w), 1))
    noisy = (
        Layer(w * s, None if last.b is None else local(last.b) + (w * t).sum(0)) for s, t in signs
    )
    own, by_chance = error(last), np.mean([error(layer) for layer in noisy])
    # Random weights can fit by luck, but only training moves the biases from zero.
    biases = [abs(local(layer.b)).max() for layer in params.layers if layer.b is not None]
    trained = min(1, 100 * max(biases, default=0))
    return float(trained * (1 - own / by_chance)) if own < by_chance < np.inf else 0
