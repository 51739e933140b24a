"""A few different ways to train, and how much each counts for the table at hand."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxnn.network import MLP
from jaxnn.parameters import Params, draw_params
from jaxnn.randomness import Seed
from jaxnn.sklearn.recipe import TableRecipe
from jaxnn.tables.encoding import Encoder


class Style(NamedTuple):
    """A recipe's numbers, before they are sized to a table. The last five are amplitudes."""

    rate: float
    decay: float
    pull: float
    first_layer: float
    gate_rate: float
    numbers: float
    one_hot: float
    components: float
    cosines: float  # cosine k has the amplitude cosines / k**fading
    fading: float


STYLES = (
    Style(0.025, 0.15, 0.3, 0.4, 1.5, 1, 1, 1, 2.3, 0.8),
    Style(0.029, 0.02, 0.15, 2, 1, 1, 1, 1, 0, 0.45),
    Style(0.016, 0.2, 0.15, 0.6, 2, 2, 1, 2, 1.5, 0.4),
    Style(0.012, 0.01, 1, 1.5, 2, 1, 2, 0.3, 0.9, 1.4),
)
_NEGLIGIBLE = 2e-4  # of the targets' variance: a gain that is not worth the cosines' ripples


def styles(count: int) -> list[Style]:
    """The measured ones, then variations on them."""
    factors = np.random.default_rng(0).lognormal(0, 0.3, (count, len(Style._fields)))
    factors[: len(STYLES)] = 1
    return [Style(*STYLES[i % len(STYLES)] * factors[i]) for i in range(count)]


def table_recipe(
    style: Style, encoder: Encoder, rows: int, batch_size: int, epochs: int | None
) -> TableRecipe:
    """Without `epochs`, more rows may follow, and the rate stays level."""
    cosines = style.cosines / 0.6 * encoder.frequency ** (0.5 - style.fading)  # over the encoder's
    amplitude = encoder.padded(style.numbers, cosines, 1, style.one_hot, style.components)
    deviations = amplitude * encoder.deviation
    variance, steps_an_epoch = _total_variance(deviations), math.ceil(rows / batch_size)
    steps = epochs * steps_an_epoch if epochs else math.inf
    rising = max(1, steps / 10) if epochs else 30
    # An input that tells nothing still has a steady gradient by chance, about sqrt(batch / rows)
    # of a batch's and larger for a larger input. The pull is sized to cancel much of that.
    chance = math.sqrt(batch_size / rows) if epochs else 0.05
    sizes = deviations / math.sqrt(variance / len(deviations))
    # Padding has no gradient, and so makes the shared scale smaller and the other steps larger.
    filled = math.sqrt(max((amplitude > 0).mean(), 1e-9))
    recipe = TableRecipe(
        style.rate,
        style.decay,
        first_layer=style.first_layer * filled * min(1, math.sqrt(100 / variance)),  # steps add up
        gate_rate=style.gate_rate,
        amplitude=amplitude,
        column=0,
        pull=style.pull * chance * np.sqrt(sizes * filled) / filled,
        rising=rising,
        steps=max(1, steps - rising),
        span=max(50, 2 * steps_an_epoch),
    )
    recipe = jax.tree.map(lambda value: np.asarray(value, np.float32), recipe)
    return recipe._replace(column=encoder.sources())


def first_params(net: MLP, key: Any, amplitude: np.ndarray, deviations: np.ndarray) -> Params:
    """Draw weights that suit inputs of unequal sizes, and start the outputs near zero."""
    layers = list(jax.device_get(draw_params(net, Seed(*key), "he", np.dtype(np.float32))).layers)
    layers[-1] = layers[-1]._replace(w=layers[-1].w * np.float32(0.05**0.5))
    # An input that training never varies, such as a category with no rows, must have no effect.
    is_used = (deviations > 0) | (not deviations.any())  # one row shows no variation at all
    gain = amplitude * is_used * (2 * net.sizes[0] / _total_variance(amplitude * deviations)) ** 0.5
    # Units that bend at different places can draw a curve from the start.
    b = np.random.default_rng(key).normal(0, 0.5 * (len(layers) > 1), net.sizes[1])
    layers[0] = layers[0]._replace(w=layers[0].w * gain[:, None], b=b.astype(np.float32))
    return Params(tuple(layers))


def choose(z: np.ndarray, loss: Callable[[np.ndarray], float], count: int) -> np.ndarray:
    """Pick `count` recipes, each the one that most helps those before it (Caruana et al., 2004).

    `z` has each recipe's last `z` on the held-out rows. A recipe may be picked many times.
    """
    picks, total = [], np.zeros(z.shape[1:])
    roughness = np.array([_NEGLIGIBLE * (style.cosines > 0) for style in styles(len(z))])
    for size in range(1, count + 1):
        picks.append(int(np.argmin([loss((total + each) / size) for each in z] + roughness / size)))
        total += z[picks[-1]]
    return np.sort(picks)


def _total_variance(deviations: np.ndarray) -> float:
    return max(1.0, float((deviations**2).sum()))
