"""The estimators' usual solver: a few recipes, each cross-validated, then ensemble selection."""

import math
from collections.abc import Callable

import jax
import numpy as np

from jaxnn.checks.batches import Batch
from jaxnn.data.batching import Batching
from jaxnn.data.dataset import Dataset
from jaxnn.data.sources import Arrays
from jaxnn.data.statistics import measure
from jaxnn.network import MLP
from jaxnn.runtime import members
from jaxnn.runtime.devices import Devices
from jaxnn.tabular import folds, hyperparameters
from jaxnn.tabular.classification import Classes
from jaxnn.tabular.encoding import joined, take
from jaxnn.tabular.ensemble import Ensemble
from jaxnn.tabular.model import Task, Trained
from jaxnn.training.driver import Run
from jaxnn.training.driver import train as train_run
from jaxnn.training.minibatch import Descent
from jaxnn.training.state import EarlyStopping, TrainState
from jaxnn.training.validation import Validation

RESIDENT_BYTES = 2**31  # on a CPU, larger inputs are encoded afresh each epoch, a chunk at a time
MOST_TOLERANCE = 0.15  # early stopping keeps the last epoch within this share of the best loss
_WEIGHTS_TOGETHER = 2**18  # in the members that are batched together, so that they fit in cache
_MOST_HELD_OUT_NUMBERS = 2**24  # a cap on the predictions that ensemble selection compares
_NEGLIGIBLE = 2e-4  # selection's penalty on periodic embeddings, so a near tie picks a smooth fit


def train(task: Task) -> Trained:
    plan = hyperparameters.plan(task)
    held_out = []
    if plan.held_out_rows and not task.validation:
        y, classifies = task.rows.y, isinstance(task.targets, Classes)
        strata = y.ravel() if classifies and y.size == len(y) else np.zeros(len(y), int)
        unused = task.unused * task.is_counted
        held_out = folds.hold_out(
            strata, task.groups, unused, plan.held_out_rows, plan.folds, task.seed
        )
    seeds = np.random.SeedSequence([task.seed, task.epochs_done])
    keys = seeds.generate_state(2 * plan.members).reshape(-1, 2)
    run, solver = _run(task, plan, keys, held_out)

    recipes = [recipe for recipe in plan.recipes for _ in range(plan.folds)]
    if task.start:
        params = task.start.stacked
        if task.start.size != plan.members:  # a forecaster from the other solver
            own = np.arange(plan.members) % task.start.size
            params = jax.tree.map(lambda leaf: leaf[own], params)
    else:
        deviation, each = task.rows.x.encoder.deviation, zip(keys, recipes, strict=True)
        params = members.stack(
            [hyperparameters.first_params(plan.net, key, r.amplitude, deviation) for key, r in each]
        )
    state = solver.init(params, members.stack(recipes), None)
    if task.is_partial and task.optimizer:
        state = state._replace(params=task.optimizer[0], opt_state=task.optimizer[1])
    try:
        state = train_run(run, state, lambda state: state, show=task.options.verbose)
    except BaseException as error:
        state = vars(error).pop("result", None)
        if isinstance(error, KeyboardInterrupt) and state and state.epoch:
            vars(error)["result"] = _trained(task, plan, run, state, held_out)
        raise
    return _trained(task, plan, run, state, held_out)


def _run(
    task: Task, plan: hyperparameters.Plan, keys: np.ndarray, held_out: list[np.ndarray]
) -> tuple[Run, Descent]:
    """Set up training. Members validate on the user's validation set, or else on their folds."""
    net, rows = plan.net, len(task.rows.x)
    data, scored = _dataset(net, task.rows), task.validation and _dataset(net, task.validation)
    if held_out:
        is_held = np.array([np.bincount(fold, minlength=rows) > 0 for fold in held_out])
        is_held = np.tile(is_held, (len(plan.recipes), 1))
        data, scored = data.weighted(~is_held & task.is_counted), data.weighted(is_held)
    elif len(task.counted) < rows:
        data = data.weighted(np.broadcast_to(task.is_counted, (plan.members, rows)))
    order = task.options.shuffle, keys.tolist()
    batching = Batching(data, plan.batch_size, plan.epochs, *order, same_order=True)
    # Larger ensembles stop later, since averaging cancels slight overfitting. A recipe's folds
    # stop together, since one fold's few validation rows would choose the best epoch badly.
    tolerance = min(MOST_TOLERANCE, 0.01 * plan.members)
    if net.objective.targets == "counts":  # a relative tolerance fails: Poisson loss can be < 0
        tolerance = 0
    stopping = EarlyStopping(plan.patience if scored else None, tolerance, together=plan.folds)
    together = max(1, _WEIGHTS_TOGETHER // net.weight_count)
    solver = Descent(net, batching, together)
    validation = Validation(scored, together) if scored else None
    return Run(net, data, solver, plan.epochs, validation, stopping), solver


def _dataset(net: MLP, rows: Batch) -> Dataset:
    """Wrap rows that are already checked, and stream them if their inputs are too large to keep."""
    devices, size = Devices(None), 4 * math.prod(rows.x.shape)
    most = RESIDENT_BYTES * (1 if devices.hardware.platform == "cpu" else 4)
    source = Arrays(net, np.dtype(np.float32), rows, size > most or not devices.can_hold(size))
    return Dataset(source, measure([rows], "y"), devices)


def _trained(
    task: Task, plan: hyperparameters.Plan, run: Run, state: TrainState, parts: list[np.ndarray]
) -> Trained:
    """Take each member's best epoch, then run ensemble selection on the out-of-fold predictions."""
    scored = [task.validation] if task.validation else [take(task.rows, i) for i in parts]
    ensemble = Ensemble(plan.net, jax.device_put(run.best(state)), np.arange(plan.members))
    held_out = None
    if scored:
        z, rows = _out_of_fold(ensemble, len(plan.recipes), scored)

        def error(z: np.ndarray) -> float:
            return np.average(task.targets.row_errors(z, rows.y), weights=rows.weight)

        recipes = select(z, error, plan.members)
        selected = np.sort(recipes * plan.folds + np.arange(plan.members) % plan.folds)
        ensemble = ensemble._replace(selected=selected)
        held_out = np.tensordot(np.bincount(recipes, minlength=len(z)), z, 1) / len(selected), rows
    best_epoch = int(state.best_epoch[ensemble.selected].max()) or state.epoch
    optimizer = (state.params, state.opt_state) if task.is_partial else None
    return Trained(ensemble, run.histories(state), best_epoch, held_out, parts, optimizer)


def _out_of_fold(ensemble: Ensemble, recipes: int, scored: list[Batch]) -> tuple[np.ndarray, Batch]:
    """Each recipe's last `z` on rows that its members held out, and those rows.

    `scored` has a batch for each fold, or one batch that no member was trained on.
    """
    most = max(100, _MOST_HELD_OUT_NUMBERS // (ensemble.size * ensemble.net.sizes[-1]))
    scored = [take(batch, slice(None, None, 1 + len(batch.x) // most)) for batch in scored]
    by_fold = np.arange(ensemble.size).reshape(recipes, len(scored), -1).swapaxes(0, 1)
    z = [
        [ensemble._replace(selected=own).mean_z(batch.x) for own in by_recipe]
        for batch, by_recipe in zip(scored, by_fold, strict=True)
    ]
    return np.concatenate(z, 1), joined(scored)


def select(z: np.ndarray, loss: Callable[[np.ndarray], float], count: int) -> np.ndarray:
    """Greedy ensemble selection with replacement (Caruana et al., 2004).

    `z` has each recipe's last `z` on the held-out rows. Each of the `count` recipes returned is the
    one that most helps those before it.
    """
    chosen, total = [], np.zeros(z.shape[1:])
    penalty = np.array([_NEGLIGIBLE * (h.cosines > 0) for h in hyperparameters.portfolio(len(z))])
    for size in range(1, count + 1):
        chosen.append(int(np.argmin([loss((total + each) / size) for each in z] + penalty / size)))
        total += z[chosen[-1]]
    return np.sort(chosen)
