"""From the settings of a `fit` to its run and first state, with the defaults filled in."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxnn.data.batching import Batching
from jaxnn.data.dataset import Dataset, open_dataset
from jaxnn.data.scaling import Scaling, measure_scaling
from jaxnn.data.sources import Loader, open_source
from jaxnn.network import MLP, CentredMLP
from jaxnn.parameters import Params, draw_params
from jaxnn.runtime import members
from jaxnn.runtime.devices import Devices
from jaxnn.training import recipe as defaults
from jaxnn.training.driver import Run
from jaxnn.training.minibatch import Descent
from jaxnn.training.recipe import DefaultRecipe, GivenOptimizer, Recipe
from jaxnn.training.settings import Settings
from jaxnn.training.state import TrainState
from jaxnn.training.stopping import EarlyStopping
from jaxnn.training.validation import open_validation


def plan(
    net: MLP, settings: Settings, devices: Devices, rows: tuple[Any, ...], validation: Any
) -> tuple[Run, TrainState, Settings]:
    """Read `rows`, which is `(x, y, sample_weight)`. The settings come back filled in."""
    source = open_source(net, settings.dtype, devices, rows)
    data = open_dataset(source, devices, measured="xy" if settings.optimizer is None else "")
    held_out = None if validation is None else open_validation(data, validation)
    batching = _batching(settings, data)
    filled = _with_defaults(net, settings, batching)
    recipe, scaling = _recipe(net, settings, filled, batching)
    solver = Descent(CentredMLP.like(net) if scaling and net.bias else net, batching)
    run = Run(net, data, solver, batching.epochs, held_out, EarlyStopping(settings.patience))
    return run, solver.init(_first_params(net, settings, scaling), recipe, scaling), filled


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


def _recipe(
    net: MLP, given: Settings, filled: Settings, batching: Batching
) -> tuple[Recipe, Scaling | None]:
    if given.optimizer is not None:
        return GivenOptimizer(given.optimizer), None
    scaling, is_slice = measure_scaling(net, batching.data, given.params)
    rates, decays = filled.learning_rates, filled.weight_decays
    if (
        is_slice
    ):  # tread lightly: nothing would restore what large steps or decay took from the rest
        rates = tuple(
            own or rate / 10 for own, rate in zip(given.learning_rates, rates, strict=True)
        )
        decays = _given_or(given.weight_decays, 0)
    steps = [batching.epochs * batching.steps_an_epoch]
    return DefaultRecipe(*(np.array(each, given.dtype) for each in (rates, decays, steps))), scaling


def _first_params(net: MLP, settings: Settings, scaling: Scaling | None) -> Params:
    if (given := settings.params) is not None:
        return members.stack(
            [scaling.inputs.unfold(given) if scaling else given] * len(settings.keys)
        )
    drawn = [
        draw_params(net, np.array(key, np.uint32), None, settings.dtype) for key in settings.keys
    ]
    return members.stack(list(map(scaling.start, drawn)) if scaling else drawn)


def _given_or(values: tuple[Any, ...], default: float) -> tuple[float, ...]:
    return tuple(default if value is None else value for value in values)
