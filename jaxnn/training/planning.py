"""From the settings of a `fit` to its run and first state, with the defaults filled in."""

import warnings
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import optax

from jaxnn.data.batching import Batching
from jaxnn.data.dataset import Dataset, open_dataset
from jaxnn.data.scaling import Scaling, measure_scaling
from jaxnn.data.sources import Loader, UserRows, open_source
from jaxnn.network import MLP, TrainingMLP
from jaxnn.parameters import MANY_WEIGHTS, Params, blank_params, draw_params, is_measured
from jaxnn.runtime import members
from jaxnn.runtime.devices import Devices
from jaxnn.training import full_batch
from jaxnn.training import recipe as defaults
from jaxnn.training.driver import Run, Solver
from jaxnn.training.minibatch import Descent
from jaxnn.training.recipe import DefaultRecipe, GivenOptimizer, Recipe, SoapRecipe, warm_step_sizes
from jaxnn.training.settings import Settings
from jaxnn.training.state import EarlyStopping, TrainState
from jaxnn.training.validation import open_validation

LBFGS_ITERATIONS = 1000


def plan(
    net: MLP, settings: Settings, devices: Devices, rows: UserRows, validation: Any
) -> tuple[Run, TrainState, Settings]:
    """Read `rows`, which is `(x, y, sample_weight)`. The settings come back filled in."""
    if settings.solver == "lm":
        data, solver, state = full_batch.start(net, settings, devices, rows)
        settings = replace(settings, epochs=settings.epochs or full_batch.DEFAULT_ITERATIONS)
    else:
        measured = "xy" if settings.optimizer is None else "x" if _rounds(net, devices) else ""
        data = open_dataset(open_source(net, settings.dtype, devices, rows), devices, measured)
        batching = _batching(settings := _with_whole_batches(net, settings, data), data)
        settings = _with_defaults(net, settings, batching)
        solver, state = _descent(net, settings, batching)
    held_out = None if validation is None else open_validation(data, validation)
    epochs, stopping = settings.epochs or 0, EarlyStopping(settings.patience)
    return (
        Run(net, data, solver, epochs, held_out, stopping, settings.frozen_layers),
        state,
        settings,
    )


def _descent(net: MLP, settings: Settings, batching: Batching) -> tuple[Solver, TrainState]:
    data, (recipe, scaling) = batching.data, _recipe(net, settings, batching)
    is_centred = _rounds(net, data.devices) and (bool(scaling and net.bias) or _is_centred(data))
    # Frozen statistics that were never measured are of no use, so there each batch's own serve.
    fixed = tuple(i for i, layer in settings.frozen_layers.items() if is_measured(layer))
    form = TrainingMLP.like(net, centred=is_centred, frozen=settings.frozen, fixed_statistics=fixed)
    solver = Descent(form, batching)
    return solver, solver.init(_first_params(net, settings, scaling, solver), recipe, scaling)


def _rounds(net: MLP, devices: Devices) -> bool:
    on_cpu = devices.hardware.platform == "cpu"
    return net.precision == "bfloat16" or (net.precision == "default" and not on_cpu)


def _is_centred(data: Dataset) -> bool:
    x = data.statistics.x
    return bool((x.mean**2 <= 16 * x.variance).all())


def _batching(settings: Settings, data: Dataset) -> Batching:
    found, size = data.statistics, settings.batch_size
    if not isinstance(data.source, Loader):
        size = min(
            found.rows,
            size or defaults.default_batch_size(found.rows, settings.solver, settings.epochs),
        )
    elif size:
        raise ValueError("A loader makes its own batches. Set the batch size there instead.")
    batching = Batching(data, size or found.largest_batch, 1, settings.shuffle, settings.keys)
    return replace(
        batching,
        epochs=settings.epochs or defaults.default_epochs(batching.steps_an_epoch, settings.solver),
    )


def _with_defaults(net: MLP, settings: Settings, batching: Batching) -> Settings:
    filled = replace(settings, epochs=batching.epochs, batch_size=batching.batch_size)
    if settings.optimizer is not None:
        return filled
    rate = defaults.default_learning_rate(
        net, batching.epochs * batching.steps_an_epoch, settings.solver
    )
    decay = defaults.default_weight_decay(net, batching.data.statistics.rows)
    return replace(
        filled,
        learning_rates=_given_or(settings.learning_rates, rate),
        weight_decays=_given_or(settings.weight_decays, decay),
    )


def _recipe(net: MLP, settings: Settings, batching: Batching) -> tuple[Recipe, Scaling | None]:
    if settings.optimizer is not None:
        return GivenOptimizer(settings.optimizer), None
    steps = batching.epochs * batching.steps_an_epoch
    warm_up = defaults.default_warm_up(batching.epochs, steps, settings.solver)
    numbers = settings.learning_rates, settings.weight_decays, [steps], [warm_up]
    kind = SoapRecipe if settings.solver == "soap" else DefaultRecipe
    recipe = kind(*(np.array(each, settings.dtype) for each in numbers))
    scaling = measure_scaling(net, batching.data)
    if settings.params is not None:
        sizes = warm_step_sizes(net, settings.params, scaling, batching.data.statistics.sample)
        scaling = scaling._replace(step_sizes=sizes)
    return recipe, scaling


def _first_params(net: MLP, settings: Settings, scaling: Scaling | None, solver: Descent) -> Params:
    keys, zero = np.array(settings.keys, np.uint32), settings.dtype.type(0)
    if (given := settings.params) is not None:
        return members.stack([scaling.inputs.unfold(given) if scaling else given] * len(keys))
    draw: Any = _draw_for_soap if settings.solver == "soap" else _draw
    if len(keys) < members.MANY and len(keys) * net.weight_count < MANY_WEIGHTS:
        return members.stack([draw(net, scaling, zero, key) for key in keys])
    return members.for_each(
        draw, solver.hardware, (net, scaling, zero), (keys,), most_together=len(keys)
    )


def _draw(net: MLP, scaling: Scaling | None, zero: np.floating, key: np.ndarray) -> Params:
    params = draw_params(net, key, None, zero.dtype)
    return scaling.start(params) if scaling else params


def _draw_for_soap(net: MLP, scaling: Scaling, zero: np.floating, key: np.ndarray) -> Params:
    return scaling.start(defaults.soap_start(draw_params(net, key, None, zero.dtype)))


def _given_or(values: tuple[float | None, ...], default: float) -> tuple[float, ...]:
    return tuple(default if value is None else value for value in values)


def _with_whole_batches(net: MLP, settings: Settings, data: Dataset) -> Settings:
    """If the optimiser is L-BFGS, make all the rows the default batch.

    It learns the curvature from how the gradient changes, so every step must see the same loss.
    """
    if settings.optimizer is None or not _is_lbfgs(net, settings.optimizer):
        return settings
    rows = data.statistics.rows
    if not data.source.streamed and settings.batch_size is None:
        settings = replace(settings, batch_size=rows)
    size = data.statistics.largest_batch if isinstance(data.source, Loader) else settings.batch_size
    if size and size >= rows:
        settings = replace(settings, epochs=settings.epochs or LBFGS_ITERATIONS)
        if not any(layer.dropout for layer in net.plan):
            return settings
    warnings.warn(
        "L-BFGS stalls if the loss changes from step to step, as it does with batches or dropout. "
        "Give it all the rows as one batch, without dropout, or use solver='lm'.",
        stacklevel=4,
    )
    return settings


def _is_lbfgs(net: MLP, optimizer: optax.GradientTransformation) -> bool:
    def is_memory(node: object) -> bool:
        return isinstance(node, optax.ScaleByLBFGSState)

    state = jax.eval_shape(optimizer.init, blank_params(net))
    return any(map(is_memory, jax.tree.leaves(state, is_memory)))
