"""Training an ensemble with `fit`'s loop, and running it."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxnn.forward_pass import run_layers
from jaxnn.network import MLP
from jaxnn.parameters import Params
from jaxnn.sklearn.members import Share
from jaxnn.sklearn.planning import Plan
from jaxnn.training.compiling import jit_for_each_network
from jaxnn.training.loop import open_epochs
from jaxnn.training.prediction import in_parts, inference_rows
from jaxnn.training.results import Progress
from jaxnn.training.runs import plan_run
from jaxnn.training.validation import Validation, score

TOLERANCE = 0.02  # of the epochs this close to the best loss, the last is kept
_FEW_ROWS = 8


@dataclass
class Outcome:
    """An ensemble as it stood at the end of an epoch."""

    params: list[Params] = field(default_factory=list)
    states: list[tuple[Params, Any]] = field(default_factory=list)
    epoch: int = 0  # that `params` comes from
    losses: list[float] = field(default_factory=list)
    held_out_losses: list[float] = field(default_factory=list)
    held_out_scores: list[float] = field(default_factory=list)


def train(
    plan: Plan,
    keys: list[np.ndarray],
    states: list[tuple[Params, Any]],
    shares: list[Share],
    show: bool,
    outcome: Outcome,
) -> None:
    """Train, keeping `outcome` up to date, so that an interruption loses no finished epoch.

    The members share one best epoch, chosen on all their held-out rows together. On a small
    table each one's own few rows would choose badly.
    """
    net, patience = plan.net, plan.settings.patience
    runs = [
        plan_run(
            net, replace(plan.settings, key=key, patience=None), rows.training, None, plan.recipe
        )
        for key, rows in zip(keys, shares, strict=True)
    ]
    held_out = [Validation(net, rows.scored) for rows in shares if rows.scored]
    progress = [Progress(params, opt_state, {"loss": []}) for params, opt_state in states]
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
            if losses and epoch - 1 - np.argmin(losses) == patience:
                return


def _room(net: MLP, loss: float) -> float:
    # The Poisson loss leaves out a constant, so its distance from zero means nothing.
    return 0 if net.objective.targets == "counts" else loss


def stacked(members: list[Params]) -> Params:
    return jax.device_put(jax.tree.map(lambda *leaves: np.stack(leaves), *members))


def mean_z(net: MLP, members: Params, x: Any) -> np.ndarray:
    """The mean of the stacked members' last `z`, for any number of rows."""
    forward, size = partial(_mean_z, net, members), _rows_at_once(net, len(x))
    return in_parts(forward, lambda start, stop: x[start:stop], len(x), size, np.dtype(np.float32))


def _rows_at_once(net: MLP, rows: int) -> int:
    # Few rows all take one program, so that a row's result does not depend on its company.
    least = 512 if max(net.sizes) < 2**13 else 64
    return _FEW_ROWS if rows <= 64 else max(least, min(2048, inference_rows(net, rows)))


@jit_for_each_network
def _mean_z(net: MLP, members: Params, x: Array) -> Array:
    def last_z(params: Params) -> Array:
        return run_layers(net, params, x)[-1].z

    # A loop keeps each member's layers in the cache, but takes longer to start than few rows take.
    each = jax.vmap(last_z)(members) if len(x) == _FEW_ROWS else lax.map(last_z, members)
    return jnp.mean(each, 0)
