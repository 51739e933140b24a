"""A run: everything that decides the result of a `fit`, checked and with the defaults filled in."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxnn.arguments import flag, number, positive_integer, random_key
from jaxnn.descent import check_batch_size, check_optimizer
from jaxnn.network import MLP
from jaxnn.parameters import Params, check_network, check_params, dtype_of, init, named_leaves
from jaxnn.training import recipe as defaults
from jaxnn.training.chunks import Layout, Schedule
from jaxnn.training.recipe import GivenOptimizer, Recipe
from jaxnn.training.results import FitResult, Progress
from jaxnn.training.scaling import InputScaling, Scaling, measure_scaling
from jaxnn.training.sources import Loader, Source, open_source
from jaxnn.training.steps import start_optimizer
from jaxnn.training.survey import Survey, take_survey
from jaxnn.training.validation import Validation

MAX_STEPS = 2**31 - 1  # optax counts steps in 32 bits


@dataclass(frozen=True)
class Run:
    net: MLP
    source: Source
    survey: Survey
    layout: Layout
    schedule: Schedule
    steps_an_epoch: int
    key: jax.Array
    recipe: Recipe | GivenOptimizer
    scaling: Scaling | None  # None with a user's optimiser, which sees the data as it is
    given_params: Params | None
    validation: Validation | None
    patience: int | None

    @property
    def input_scaling(self) -> InputScaling | None:
        return self.scaling and self.scaling.inputs

    def start(self) -> Progress:
        params = self.given_params
        if params is None:
            params = init(self.net, self.key)
            params = self.scaling.start(params) if self.scaling else params
        elif self.scaling:
            params = self.scaling.inputs.unfold(params)
        names = ("loss", *(self.validation.names if self.validation else ()))
        opt_state = start_optimizer(self.net, self.recipe, params)
        return Progress(params, opt_state, {name: [] for name in names})

    def is_finished(self, progress: Progress) -> bool:
        waited = progress.epoch - progress.best_epoch
        return progress.epoch >= self.schedule.epochs or waited == self.patience

    def for_raw_inputs(self, params: Params) -> Params:
        return self.scaling.inputs.fold(params) if self.scaling else params

    def result(self, progress: Progress) -> FitResult:
        params = self.for_raw_inputs(progress.best_params or progress.params)
        return FitResult(params, progress.finished_history(), progress.best_epoch or progress.epoch)


def plan_run(
    net: MLP,
    data: tuple[Any, Any, Any],
    *,
    epochs: int | None,
    batch_size: int | None,
    learning_rate: float | None,
    weight_decay: float | None,
    optimizer: Any,
    params: Params | None,
    key: Any,
    shuffle: bool,
    validation: Any,
    patience: int | None,
) -> Run:
    """Check `fit`'s arguments, the cheap ones first and then the data, and fill in defaults."""
    check_network(net)
    epochs = None if epochs is None else positive_integer("epochs", epochs)
    batch_size = None if batch_size is None else positive_integer("batch_size", batch_size)
    patience = None if patience is None else positive_integer("patience", patience)
    shuffle = flag("shuffle", shuffle)
    if learning_rate is not None:
        learning_rate = number("learning_rate", learning_rate)
    if weight_decay is not None:
        weight_decay = number("weight_decay", weight_decay, zero=True)
    if patience and validation is None:
        raise ValueError("patience watches the validation loss, so it needs validation=(x, y).")
    if optimizer is not None:
        check_optimizer(optimizer)
        if learning_rate is not None or weight_decay is not None:
            raise ValueError(
                "learning_rate and weight_decay set the default recipe, and an optimizer is used "
                "exactly as given. Give one or the other."
            )
    dtype = np.dtype(np.float32) if params is None else _check_start(net, params)

    source = open_source(net, dtype, *data)
    if isinstance(source, Loader) and batch_size:
        raise ValueError("A loader makes its own batches. Set the batch size there instead.")
    survey = take_survey(source, measure_x=optimizer is None, measure_y=optimizer is None)
    held_out = None if validation is None else Validation(net, dtype, validation)
    if isinstance(source, Loader):
        batch_size, steps_an_epoch = survey.largest_batch, survey.batches
    else:
        batch_size = min(survey.rows, batch_size or defaults.default_batch_size(survey.rows))
        steps_an_epoch = -(-survey.rows // batch_size)
    check_batch_size(net, batch_size)
    epochs = epochs or defaults.default_epochs(steps_an_epoch)
    if (steps := epochs * steps_an_epoch) > MAX_STEPS:
        raise ValueError(
            f"This run has {steps:,} steps, and the limit is {MAX_STEPS:,}. "
            "Use fewer epochs or larger batches."
        )

    recipe: Recipe | GivenOptimizer = GivenOptimizer(optimizer)
    scaling = None
    if optimizer is None:
        scaling = measure_scaling(net, survey.x, survey.y, dtype, source.columns)
        learning_rate = learning_rate or defaults.default_learning_rate(net, steps)
        if weight_decay is None:
            weight_decay = defaults.default_weight_decay(net, survey.rows)
        rate, decay, length = np.array([learning_rate, weight_decay, steps], dtype)
        recipe = Recipe(rate, decay, length, scaling.output_scale)
    key = random_key(key)
    return Run(
        net=net,
        source=source,
        survey=survey,
        layout=survey.layout(batch_size, dtype),
        schedule=Schedule(epochs, shuffle, tuple(np.asarray(jax.random.key_data(key)).tolist())),
        steps_an_epoch=steps_an_epoch,
        key=key,
        recipe=recipe,
        scaling=scaling,
        given_params=params,
        validation=held_out,
        patience=patience,
    )


def _check_start(net: MLP, params: Params) -> np.dtype:
    check_params(net, params)
    for name, leaf in named_leaves(params).items():
        if not np.isfinite(np.asarray(leaf)).all():
            raise ValueError(f"params has NaN or infinity in {name}. Start from finite weights.")
    return dtype_of(params)
