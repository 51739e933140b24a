"""Step sizes for training on from given weights.

Adam moves every weight by about the learning rate, which suits the weights that `init` draws for
standardised data. It would wipe out much smaller ones. So, as in LAMB and Adafactor, steps shrink
with the weights. docs/guides/training.md has the rule.
"""

import jax
import numpy as np
from jax import Array

from jaxnn.data.scaling import Scaling
from jaxnn.data.statistics import Sample
from jaxnn.initializers import VARIANCES
from jaxnn.layers import Layer, LayerPlan
from jaxnn.network import MLP
from jaxnn.parameters import Params, dtype_of, with_layers
from jaxnn.runtime.buffers import capacity, padded
from jaxnn.runtime.devices import local
from jaxnn.training.prediction import outputs_of

_SMALLEST_INPUT = 1e-4  # the size that a constant input's weights count as having
_LEAST = 0.03  # of a factor on a whole layer's steps, so that it can still learn


def step_sizes(net: MLP, given: Params, scaling: Scaling, sample: Sample) -> Params:
    """A factor of at most 1 on each array's steps, and in the first layer on each input's."""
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
