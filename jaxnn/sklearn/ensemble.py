"""Training an ensemble with `fit`'s loop, and running it."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxnn.batches import Batch
from jaxnn.forward_pass import run_layers
from jaxnn.network import MLP
from jaxnn.parameters import Params
from jaxnn.sklearn.recipe import TableRecipe
from jaxnn.training.datasets import Dataset
from jaxnn.training.devices import Devices
from jaxnn.training.loop import open_epochs
from jaxnn.training.prediction import in_parts, inference_rows
from jaxnn.training.results import Progress
from jaxnn.training.runs import plan_run
from jaxnn.training.settings import Settings
from jaxnn.training.sources import Table
from jaxnn.training.survey import take_survey
from jaxnn.training.validation import Validation, score

RESIDENT_BYTES = 2**31  # larger inputs are encoded afresh each epoch, a chunk at a time
TOLERANCE = 0.02  # of the epochs this close to the best loss, the last is kept
_FLOAT = np.dtype(np.float32)


class Member(NamedTuple):
    """One network's part: where it starts, and its rows."""

    key: Array
    state: tuple[Params, Any]
    training: Dataset
    held_out: Dataset | None


@dataclass
class Outcome:
    """An ensemble as it stood at the end of an epoch."""

    params: list[Params]
    states: list[tuple[Params, Any]]
    epoch: int = 0  # that `params` comes from
    losses: list[float] = field(default_factory=list)
    held_out_losses: list[float] = field(default_factory=list)
    held_out_scores: list[float] = field(default_factory=list)


class Rows:
    """Checked data, of which each member takes a part. All parts share one copy on the device."""

    def __init__(self, net: MLP, batch: Batch) -> None:
        self.devices, size = Devices(None), math.prod(batch.x.shape) * _FLOAT.itemsize
        streamed = size > RESIDENT_BYTES or not self.devices.can_hold(size)
        self.table = Table(net, _FLOAT, batch, None, streamed)
        # The survey needs no inputs, so none are encoded for it.
        self.targets = Table(
            net, _FLOAT, batch._replace(x=np.empty((len(batch.x), 0))), None, False
        )

    def part(self, rows: np.ndarray | None) -> Dataset:
        survey = take_survey(self.targets.view(rows), measure_x=False, measure_y=True)
        return Dataset(self.table.view(rows), survey, self.devices)


def hold_out(strata: np.ndarray, count: int, members: int, seed: int) -> list[np.ndarray]:
    """For each member, `count` rows to hold out: its own, with every stratum's share."""
    rng, sizes = np.random.default_rng(seed), np.bincount(strata)
    shuffled = rng.permutation(len(strata))
    grouped = shuffled[np.argsort(strata[shuffled], kind="stable")]
    own = strata[grouped]
    # Spread each stratum's rows evenly along a line. Any stretch of it is then a fair sample.
    rank = np.arange(len(own)) - (np.cumsum(sizes) - sizes)[own]
    line = grouped[np.argsort((rank + rng.random(len(sizes))[own]) / sizes[own])]
    line = line[sizes[strata[line]] > 1]  # a class's only row is needed for training
    count = min(count, len(line) - 1)
    if count < 1:
        return []
    return [line.take(np.arange(m * count, (m + 1) * count), mode="wrap") for m in range(members)]


def train(
    net: MLP,
    members: list[Member],
    recipe: TableRecipe,
    settings: Settings,
    show: bool,
    outcome: Outcome,
) -> None:
    """Train, keeping `outcome` up to date, so that an interruption loses no finished epoch.

    The members share one best epoch, chosen on all their held-out rows together. On a small
    table each one's own few rows would choose badly.
    """
    runs = [
        plan_run(net, replace(settings, key=m.key, patience=None), m.training, None, recipe)
        for m in members
    ]
    held_out = [Validation(net, m.held_out) for m in members if m.held_out]
    progress = [Progress(*m.state, {"loss": []}) for m in members]
    with open_epochs(runs, progress, show, one_at_a_time=True) as (stack, turns):
        for epoch, _ in enumerate(turns, 1):
            averages = [member.opt_state.average for member in progress]
            losses = outcome.held_out_losses
            if held_out:
                metrics = score(stack, list(zip(held_out, averages, strict=True)), None)
                loss, accuracy = np.mean([list(each.values()) for each in metrics], 0).tolist()
                losses.append(loss)
                outcome.held_out_scores.append(accuracy)
            outcome.losses.append(float(np.mean([m.history["loss"][-1] for m in progress])))
            outcome.states = [(member.params, member.opt_state) for member in progress]
            # Members that overfit a little do so in different ways, which their mean cancels.
            if not losses or losses[-1] - min(losses) <= TOLERANCE * _room(net, min(losses)):
                outcome.params, outcome.epoch = averages, epoch
            if losses and epoch - 1 - np.argmin(losses) == settings.patience:
                return


def _room(net: MLP, loss: float) -> float:
    # The Poisson loss leaves out a constant, so its distance from zero means nothing.
    return 0 if net.objective.targets == "counts" else loss


def stacked(members: list[Params]) -> Params:
    return jax.device_put(jax.tree.map(lambda *leaves: np.stack(leaves), *members))


def mean_z(net: MLP, members: Params, x: Any) -> np.ndarray:
    """The mean of the stacked members' last `z`, for any number of rows."""
    return in_parts(partial(_mean_z, net, members), x, _rows_at_once(net, len(x)), _FLOAT)


def _rows_at_once(net: MLP, rows: int) -> int:
    # Few rows all take one program, so that a row's result does not depend on its company.
    return 8 if rows <= 64 else max(512, min(2048, inference_rows(net, rows)))


@jax.jit
def _mean_z(net: MLP, members: Params, x: Array) -> Array:
    return jnp.mean(lax.map(lambda params: run_layers(net, params, x)[-1].z, members), 0)
