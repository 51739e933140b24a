"""The rule behind each "auto", and the portfolio of hyperparameters, sized to the table."""

import math
from typing import NamedTuple

import jax
import numpy as np

from jaxnn.network import MLP
from jaxnn.parameters import Params, draw_params
from jaxnn.randomness import Seed
from jaxnn.runtime.devices import is_on_cpu
from jaxnn.tabular.classification import Classes
from jaxnn.tabular.encoding import COSINE_SIZE, Encoder
from jaxnn.tabular.model import Task
from jaxnn.tabular.optimizer import TableRecipe

MOST_FOLDS = 4
MOST_HELD_OUT = 5000  # rows in each fold
_RARE_A_FOLD = 4  # rows outside the majority class that each fold should hold out
MOST_WEIGHTS = 2**23  # by default, in all the members; training keeps about ten copies of each
SMALL, LARGE = 400, 10_000  # rows
WIDE = 128  # numeric columns, past which a table gets more work and wider layers
WORK = 1e12  # floating-point operations that a fit on a CPU aims to stay under
ACCELERATED = 200  # times as many on any other device


class Hyperparameters(NamedTuple):
    """A recipe's numbers, before they are sized to a table. See `TableRecipe`.

    `numbers`, `one_hot`, `components` and `cosines` are the amplitudes of those kinds of input.
    """

    rate: float
    decay: float
    group_lasso: float
    first_layer: float
    gate_rate: float
    numbers: float
    one_hot: float
    components: float
    cosines: float  # cosine k of the periodic embedding has the amplitude cosines / k**fading
    fading: float


TUNED = (
    Hyperparameters(0.025, 0.15, 0.3, 0.4, 1.5, 1, 1, 1, 2.3, 0.8),
    Hyperparameters(0.029, 0.02, 0.15, 2, 1, 1, 1, 1, 0, 0.45),
    Hyperparameters(0.016, 0.2, 0.15, 0.6, 2, 2, 1, 2, 1.5, 0.4),
    Hyperparameters(0.012, 0.01, 1, 1.5, 2, 1, 2, 0.3, 0.9, 1.4),
)


class Plan(NamedTuple):
    """Each recipe trains one member for each fold. The members are in order of their recipes."""

    net: MLP
    recipes: list[TableRecipe]
    folds: int
    held_out_rows: int  # in each fold
    epochs: int
    batch_size: int
    patience: int

    @property
    def members(self) -> int:
        return len(self.recipes) * self.folds


def portfolio(count: int) -> list[Hyperparameters]:
    """`count` sets of hyperparameters: the tuned ones, then log-normal perturbations of them."""
    factors = np.random.default_rng(0).lognormal(0, 0.3, (count, len(Hyperparameters._fields)))
    factors[: len(TUNED)] = 1
    return [Hyperparameters(*TUNED[i % len(TUNED)] * factors[i]) for i in range(count)]


def plan(task: Task) -> Plan:
    """Resolve each "auto" option from the table's size and a budget of floating-point work."""
    options, encoder, rows = task.options, task.rows.x.encoder, len(task.rows.x)
    net = task.network(_hidden_sizes(rows, encoder))
    size = min(rows, options.batch_size or min(1024, 2 ** round(math.log2(rows) / 2 + 1)))
    work = WORK * min(5, max(1, len(encoder.numeric) / WIDE)) * (1 if is_on_cpu() else ACCELERATED)
    affordable = work / (6 * net.weight_count * rows)  # epochs, for all the members
    wanted = max(30, math.ceil(1200 / math.ceil(rows / size)))
    epochs = options.epochs or max(10, min(wanted, 300, int(affordable / 2)))
    most = min(affordable / epochs, MOST_WEIGHTS / net.weight_count)
    # A fourth fold pays only with few rows or a rare class, or where it costs no time.
    classifies = isinstance(task.targets, Classes)
    for_rare_class = _rows_for_rare_class(task.rows.y) if classifies else 0
    has_plenty = rows >= SMALL and for_rare_class <= rows // 10
    enough = len(TUNED) * (MOST_FOLDS - 1 if has_plenty and is_on_cpu() else MOST_FOLDS)
    members = task.members(min(enough, 2 ** max(0, round(math.log2(most)))))
    folds = max(k for k in range(1, MOST_FOLDS + 1) if members % k == 0 and k * k <= members)

    # A label says less than a number, so classification needs more regularisation and validation.
    def recipe(own: Hyperparameters) -> TableRecipe:
        rate = own.rate * min(1, math.sqrt(128 / max(net.sizes[1:-1], default=1)))
        own = own._replace(
            group_lasso=own.group_lasso * (1.1 if classifies else 0.7),
            rate=options.learning_rate or rate / (3 if task.is_partial else 1),
            decay=own.decay if options.weight_decay is None else options.weight_decay,
        )
        return _sized(own, task, size, None if task.is_partial else epochs)

    held_out = max(rows // 16, min(rows // 10, 40))
    if classifies:
        held_out = max(rows // 10, min(rows // 4, for_rare_class) * (rows >= 10))
    held_out = min(MOST_HELD_OUT, held_out)
    if options.validation_fraction:
        held_out = math.ceil(rows * options.validation_fraction)
    return Plan(
        net,
        [recipe(own) for own in portfolio(members // folds)[: task.most_recipes]],
        folds,
        held_out if options.early_stopping and not task.is_partial else 0,
        1 if task.is_partial else epochs,
        size,
        options.patience or max(5, round(0.3 * epochs)),
    )


def _rows_for_rare_class(labels: np.ndarray) -> int:
    """How many rows a fold needs, to hold a few that are outside the majority class."""
    y, rows = labels.astype(int), len(labels)
    common = np.bincount(y).max() if y.ndim == 1 else np.maximum(y.sum(0), rows - y.sum(0))
    return _RARE_A_FOLD * rows // max(int(np.sum(rows - common)), 1)


def _hidden_sizes(rows: int, encoder: Encoder) -> tuple[int, ...]:
    units = 64 if rows < LARGE else 256 if len(encoder.numeric) > WIDE else 128
    first = min(units, max(16, MOST_WEIGHTS // 2 // len(encoder.mean)))
    return (first, units) if rows < LARGE else (first, units, units)


def _sized(own: Hyperparameters, task: Task, batch_size: int, epochs: int | None) -> TableRecipe:
    """Scale hyperparameters to this table. Without `epochs`, the learning rate does not decay."""
    encoder, rows = task.rows.x.encoder, len(task.rows.x)
    # A recipe without periodic embeddings still gets the calendar's cyclic encoding.
    cosines = np.maximum(own.cosines / encoder.frequency**own.fading, encoder.is_cyclic)
    cosines *= np.sqrt(encoder.frequency) / COSINE_SIZE  # cancel the encoder's own factor
    amplitude = task.is_shown * encoder.padded(own.numbers, cosines, 1, own.one_hot, own.components)
    deviations = amplitude * encoder.deviation
    variance, steps_an_epoch = _total_variance(deviations), math.ceil(rows / batch_size)
    steps = epochs * steps_an_epoch if epochs else math.inf
    warm_up = max(1, steps / 10) if epochs else 30
    # A useless input still has a steady gradient by chance, about sqrt(batch / rows) of a batch's
    # and larger for a larger input. The group lasso is sized to cancel much of that. Its roots of
    # `sizes` and `filled` were tuned, not derived.
    chance = math.sqrt(batch_size / rows) if epochs else 0.05
    sizes = deviations / math.sqrt(variance / len(deviations))
    # Padding has no gradient, and so makes the shared second moment smaller and the steps larger.
    filled = math.sqrt(max((amplitude > 0).mean(), 1e-9))
    recipe = TableRecipe(
        own.rate,
        own.decay,
        # The steps of all the inputs' weights add up in z, so many inputs need a lower rate.
        first_layer=own.first_layer * filled * min(1, math.sqrt(100 / variance)),
        gate_rate=own.gate_rate,
        amplitude=amplitude,
        column=encoder.sources(),
        group_lasso=own.group_lasso * chance * np.sqrt(sizes / filled),
        warm_up=warm_up,
        steps=max(1, steps - warm_up),
        span=max(50, 2 * steps_an_epoch),
    )
    recipe = jax.tree.map(lambda value: np.asarray(value, np.float32), recipe)
    return recipe._replace(column=recipe.column.astype(np.int32))


def first_params(
    net: MLP, key: np.ndarray, amplitude: np.ndarray, deviations: np.ndarray
) -> Params:
    """He's initialisation, adapted to inputs of unequal sizes, with the outputs near zero."""
    layers = list(jax.device_get(draw_params(net, Seed(*key), "he", np.dtype(np.float32))).layers)
    layers[-1] = layers[-1]._replace(w=layers[-1].w * np.float32(0.05**0.5))
    # An input that training never varies, such as a category with no rows, must have no effect.
    is_used = (deviations > 0) | (not deviations.any())  # one row shows no variation at all
    gain = amplitude * is_used * (2 * net.sizes[0] / _total_variance(amplitude * deviations)) ** 0.5
    # Random biases spread the units' kinks over the inputs' range, so curves are learnt sooner.
    b = np.random.default_rng(key).normal(0, 0.5 * (len(layers) > 1), net.sizes[1])
    layers[0] = layers[0]._replace(w=layers[0].w * gain[:, None], b=b.astype(np.float32))
    return Params(tuple(layers))


def _total_variance(deviations: np.ndarray) -> float:
    return max(1.0, float((deviations**2).sum()))
