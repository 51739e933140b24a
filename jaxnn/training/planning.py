"""From the settings of a `fit` to its run and first state, with the defaults filled in."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxnn.data.batching import Batching
from jaxnn.data.dataset import Dataset, open_dataset
from jaxnn.data.scaling import Scaling, measure_scaling
from jaxnn.data.sources import Loader, open_source
from jaxnn.network import MLP, TrainingMLP
from jaxnn.parameters import MANY_WEIGHTS, Params, draw_params, is_measured
from jaxnn.runtime import members
from jaxnn.runtime.devices import Devices
from jaxnn.training import recipe as defaults
from jaxnn.training.driver import Run
from jaxnn.training.head_start import head_start
from jaxnn.training.minibatch import Descent
from jaxnn.training.recipe import DefaultRecipe, GivenOptimizer, Recipe
from jaxnn.training.second_order import solver as second_order
from jaxnn.training.second_order.lbfgs import with_whole_batches
from jaxnn.training.settings import Settings
from jaxnn.training.state import TrainState
from jaxnn.training.stopping import EarlyStopping
from jaxnn.training.validation import open_validation
from jaxnn.training.warm_start import step_sizes


def plan(
    net: MLP, settings: Settings, devices: Devices, rows: tuple[Any, ...], validation: Any
) -> tuple[Run, TrainState, Settings]:
    """Read `rows`, which is `(x, y, sample_weight)`. The settings come back filled in."""
    if settings.solver == "lm":
        return second_order.plan(net, settings, devices, rows, validation)
    source = open_source(net, settings.dtype, devices, rows)
    measured = "xy" if settings.optimizer is None else "x" if _rounds(net, devices) else ""

    def compile_for(stand_in: Dataset) -> None:
        solver, state, _ = _descent(net, settings, stand_in)
        solver.compile(state)

    kind = net, settings.batch_size, id(settings.optimizer)
    with head_start(compile_for, source, devices, kind) as is_compiling:
        data = open_dataset(source, devices, measured)
        held_out = None if validation is None else open_validation(data, validation)
        solver, state, filled = _descent(net, settings, data)
        if is_compiling:
            data.on_device()
    epochs, stopping = solver.batching.epochs, EarlyStopping(settings.patience)
    run = Run(net, data, solver, epochs, held_out, stopping, settings.frozen_layers)
    return run, state, filled


def _descent(net: MLP, settings: Settings, data: Dataset) -> tuple[Descent, TrainState, Settings]:
    settings = with_whole_batches(net, settings, data)
    batching = _batching(settings, data)
    filled = _with_defaults(net, settings, batching)
    recipe, scaling = _recipe(net, filled, batching)
    is_centred = _rounds(net, data.devices) and (bool(scaling and net.bias) or _is_centred(data))
    # Frozen statistics that were never measured are of no use, so there each batch's own serve.
    fixed = tuple(i for i, layer in settings.frozen_layers.items() if is_measured(layer))
    form = TrainingMLP.like(net, centred=is_centred, frozen=settings.frozen, fixed_statistics=fixed)
    solver = Descent(form, batching)
    params = _first_params(net, settings, scaling, solver)
    return solver, solver.init(params, recipe, scaling), filled


def _rounds(net: MLP, devices: Devices) -> bool:
    on_cpu = devices.hardware.platform == "cpu"
    return net.precision == "bfloat16" or (net.precision == "default" and not on_cpu)


def _is_centred(data: Dataset) -> bool:
    x = data.statistics.x
    return bool((x.mean**2 <= 16 * x.variance).all())


def _batching(settings: Settings, data: Dataset) -> Batching:
    found, size = data.statistics, settings.batch_size
    if not isinstance(data.source, Loader):
        size = min(found.rows, size or defaults.default_batch_size(found.rows))
    elif size:
        raise ValueError("A loader makes its own batches. Set the batch size there instead.")
    batching = Batching(data, size or found.largest_batch, 1, settings.shuffle, settings.keys)
    return replace(
        batching, epochs=settings.epochs or defaults.default_epochs(batching.steps_an_epoch)
    )


def _with_defaults(net: MLP, settings: Settings, batching: Batching) -> Settings:
    filled = replace(settings, epochs=batching.epochs, batch_size=batching.batch_size)
    if settings.optimizer is not None:
        return filled
    rate = defaults.default_learning_rate(net, batching.epochs * batching.steps_an_epoch)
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
    warm_up = defaults.default_warm_up(batching.epochs, steps)
    numbers = settings.learning_rates, settings.weight_decays, [steps], [warm_up]
    recipe = DefaultRecipe(*(np.array(each, settings.dtype) for each in numbers))
    scaling = measure_scaling(net, batching.data)
    if settings.params is not None:
        sizes = step_sizes(net, settings.params, scaling, batching.data.statistics.sample)
        scaling = scaling._replace(step_sizes=sizes)
    return recipe, scaling


def _first_params(net: MLP, settings: Settings, scaling: Scaling | None, solver: Descent) -> Params:
    keys, zero = np.array(settings.keys, np.uint32), settings.dtype.type(0)
    if (given := settings.params) is not None:
        return members.stack([scaling.inputs.unfold(given) if scaling else given] * len(keys))
    if len(keys) < members.MANY and len(keys) * net.weight_count < MANY_WEIGHTS:
        return members.stack([_draw(net, scaling, zero, key) for key in keys])
    return members.for_each(
        _draw, solver.hardware, (net, scaling, zero), (keys,), most_together=len(keys)
    )


def _draw(net: MLP, scaling: Scaling | None, zero: Any, key: Any) -> Params:
    params = draw_params(net, key, None, zero.dtype)
    return scaling.start(params) if scaling else params


def _given_or(values: tuple[Any, ...], default: float) -> tuple[float, ...]:
    return tuple(default if value is None else value for value in values)
