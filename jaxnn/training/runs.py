"""A run: everything that decides the result of a `fit`, checked and with the defaults filled in."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxnn.descent import check_batch_size
from jaxnn.network import MLP, CentredMLP
from jaxnn.parameters import Params, init
from jaxnn.training import recipe as defaults
from jaxnn.training.chunks import Layout, Schedule
from jaxnn.training.datasets import Dataset
from jaxnn.training.recipe import AnyRecipe, GivenOptimizer, Recipe
from jaxnn.training.results import FitResult, Progress
from jaxnn.training.scaling import InputScaling, Scaling, measure_scaling
from jaxnn.training.settings import Settings
from jaxnn.training.sources import Loader
from jaxnn.training.validation import Validation

MAX_STEPS = 2**31 - 1  # optax counts steps in 32 bits


@dataclass(frozen=True)
class Run:
    net: MLP
    settings: Settings
    data: Dataset
    validation: Validation | None
    layout: Layout
    schedule: Schedule
    steps_an_epoch: int
    recipe: AnyRecipe
    scaling: Scaling | None  # None with a user's optimiser, which sees the data as it is

    @property
    def input_scaling(self) -> InputScaling | None:
        return self.scaling and self.scaling.inputs

    @property
    def is_streamed(self) -> bool:
        held_out = self.validation is not None and self.validation.data.source.streamed
        return self.data.source.streamed or held_out

    @cached_property
    def step_net(self) -> MLP:
        """The network that the steps run. Its first product may round if the inputs are centred."""
        return CentredMLP.like(self.net) if self.scaling and self.net.bias else self.net

    def start(self) -> Progress:
        params = self.settings.params
        if params is None:
            params = init(self.net, self.settings.key, dtype=self.settings.dtype)
            params = self.scaling.start(params) if self.scaling else params
        elif self.scaling:
            params = self.scaling.inputs.unfold(params)
        names = ("loss", *(self.validation.names if self.validation else ()))
        opt_state = self.recipe.start(self.net, params)
        return Progress(params, opt_state, {name: [] for name in names})

    def is_finished(self, progress: Progress) -> bool:
        waited = progress.epoch - progress.best_epoch
        return progress.epoch >= self.schedule.epochs or waited == self.settings.patience

    def for_raw_inputs(self, params: Params) -> Params:
        params = self.data.devices.collect(params)
        return self.scaling.inputs.fold(params) if self.scaling else params

    def result(self, progress: Progress) -> FitResult:
        params = self.for_raw_inputs(progress.best_params or progress.params)
        return FitResult(params, progress.finished_history(), progress.best_epoch or progress.epoch)


def plan_run(
    net: MLP,
    settings: Settings,
    data: Dataset,
    validation: Validation | None,
    recipe: AnyRecipe | None = None,
) -> Run:
    """Fill in the settings that were left out, now that the data is known."""
    survey, batch_size = data.survey, settings.batch_size
    if isinstance(data.source, Loader):
        if batch_size:
            raise ValueError("A loader makes its own batches. Set the batch size there instead.")
        batch_size, steps_an_epoch = survey.largest_batch, survey.batches
    else:
        batch_size = min(survey.rows, batch_size or defaults.default_batch_size(survey.rows))
        steps_an_epoch = -(-survey.rows // batch_size)
    check_batch_size(net, batch_size)
    epochs = settings.epochs or defaults.default_epochs(steps_an_epoch)
    if (steps := epochs * steps_an_epoch) > MAX_STEPS:
        raise ValueError(
            f"This run has {steps:,} steps, and the limit is {MAX_STEPS:,}. "
            "Use fewer epochs or larger batches."
        )
    return Run(
        net,
        settings,
        data,
        validation,
        data.layout(batch_size),
        Schedule(epochs, settings.shuffle, settings.key_numbers),
        steps_an_epoch,
        *(_choose_recipe(net, settings, data, steps) if recipe is None else (recipe, None)),
    )


def _choose_recipe(
    net: MLP, settings: Settings, data: Dataset, steps: int
) -> tuple[AnyRecipe, Scaling | None]:
    if settings.optimizer is not None:
        return GivenOptimizer(settings.optimizer), None
    survey, dtype, decay = data.survey, settings.dtype, settings.weight_decay
    names = data.source.names.x
    scaling, is_slice = measure_scaling(net, survey.x, survey.y, dtype, names, settings.params)
    # On a slice, tread lightly: nothing would restore what large steps or decay took from the rest.
    rate = settings.learning_rate or defaults.default_learning_rate(net, steps) / 10**is_slice
    if decay is None:
        decay = 0 if is_slice else defaults.default_weight_decay(net, survey.rows)
    rate, decay, length = np.array([rate, decay, steps], dtype)
    return Recipe(rate, decay, length, scaling.output_scale), scaling
