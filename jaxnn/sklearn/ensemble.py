"""Training an ensemble with `fit`'s driver, and running it."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import sparse

from jaxnn.checks.batches import Batch
from jaxnn.data.batching import Batching
from jaxnn.data.dataset import Dataset
from jaxnn.data.sources import Arrays
from jaxnn.data.statistics import measure
from jaxnn.forward_pass import run_layers
from jaxnn.network import MLP
from jaxnn.parameters import Params
from jaxnn.runtime.compiling import bounded_jit, jit_for_each_network
from jaxnn.runtime.devices import Devices, Hardware
from jaxnn.runtime.threads import with_settings
from jaxnn.sklearn.planning import Plan
from jaxnn.tables.encoding import Encoded, Encoder
from jaxnn.training.driver import Run
from jaxnn.training.minibatch import Descent
from jaxnn.training.prediction import in_parts, inference_rows
from jaxnn.training.state import TrainState
from jaxnn.training.stopping import EarlyStopping
from jaxnn.training.validation import Validation

RESIDENT_BYTES = 2**31  # on a CPU, larger inputs are encoded afresh each epoch, a chunk at a time
MOST_TOLERANCE = 0.15  # of the epochs this close to a recipe's best loss, the last is kept
_WEIGHTS_TOGETHER = 2**18  # of members that share each operation, and so a core's cache
_MOST_HELD_OUT_NUMBERS = 2**24  # outputs that are enough to pick the recipes by
_FEW_ROWS, _SOME_ROWS = 8, 512  # that are passed forward at once
_MANY_ROWS = 10_000  # that repay compiling the encoder for the device


class Ensemble(NamedTuple):
    """All the trained members, and those that were picked. The picked ones' `z` is averaged."""

    stacked: Params
    picks: np.ndarray  # in order; a member may be picked several times, or never

    def mean_z(self, net: MLP, x: Encoded) -> np.ndarray:
        """For any number of rows."""
        shares = np.bincount(self.picks, minlength=len(self.stacked.layers[0].w)) / len(self.picks)
        model, rows = (net, self.stacked, shares.astype(np.float32)), len(x)
        sizes = rows, _rows_at_once(net, rows), np.dtype(np.float32)
        if rows < _MANY_ROWS:
            return in_parts(partial(_mean_z, *model), lambda start, stop: x[start:stop], *sizes)
        encoder = jax.device_put(x.encoder._replace(median=np.zeros(0), spread=np.zeros(0)))
        return in_parts(
            partial(_encoding_too(Devices(None).hardware), *model, encoder),
            lambda start, stop: x.encoder.scale(x.matrix[start:stop]),
            *sizes,
        )


def plan_run(
    plan: Plan, keys: list[Any], batch: Batch, folds: list[np.ndarray], validation: Batch | None
) -> tuple[Run, Descent]:
    """Score each member on `validation`, or else on its fold, if there are folds."""
    data, scored = _dataset(plan.net, batch), validation and _dataset(plan.net, validation)
    if folds:
        is_held = np.array([np.bincount(fold, minlength=len(batch.x)) > 0 for fold in folds])
        is_held = np.tile(is_held, (len(plan.recipes), 1))
        data, scored = data.weighted(~is_held), data.weighted(is_held)
    batching = Batching(data, plan.batch_size, plan.epochs, plan.shuffle, keys, same_order=True)
    # Members that overfit a little do so in different ways, which the mean of many cancels. And on
    # a small table, each one's own few rows would choose the best epoch badly.
    tolerance = min(MOST_TOLERANCE, 0.01 * plan.members)
    if plan.net.objective.targets == "counts":  # that loss's zero means nothing
        tolerance = 0
    stopping = EarlyStopping(plan.patience if scored else None, tolerance, together=plan.folds)
    together = min(plan.folds, max(1, _WEIGHTS_TOGETHER // plan.net.weight_count))
    solver = Descent(plan.net, batching, together)
    validator = Validation(scored, together) if scored else None
    return Run(plan.net, data, solver, plan.epochs, validator, stopping), solver


@contextmanager
def compiling_ahead(run: Run, state: TrainState, scored: list[Batch]) -> Iterator[None]:
    """The training loop compiles on one core, so meanwhile let another compile the scoring."""

    def score() -> None:
        if run.validation and not run.validation.data.source.streamed:
            run.validation.score(state.params, None, np.arange(len(state.epochs)) == 0)
            first = Ensemble(jax.device_put(state.params), np.zeros(1, int))
            first.mean_z(run.net, take(scored[0], slice(_SOME_ROWS)).x)

    if not run.data.source.streamed:
        run.data.on_device()  # or both threads would put the rows there
    with ThreadPoolExecutor(1, "jaxnn-compile") as pool:
        if scored:
            pool.submit(with_settings(score))  # any error will come again when it matters
        yield


def take(batch: Batch, rows: Any) -> Batch:
    x = Encoded(batch.x.encoder, batch.x.matrix[rows])
    return Batch(x, batch.y[rows], None if batch.weight is None else batch.weight[rows])


def held_out_z(plan: Plan, stacked: Params, scored: list[Batch]) -> tuple[np.ndarray, Batch]:
    """Each recipe's last `z` on held-out rows, and those rows.

    `scored` has a batch for each fold, or one batch that no member was trained on.
    """
    most = max(100, _MOST_HELD_OUT_NUMBERS // (plan.members * plan.net.sizes[-1]))
    scored = [take(batch, slice(None, None, 1 + len(batch.x) // most)) for batch in scored]
    groups, z = np.arange(plan.members).reshape(len(plan.recipes), len(scored), -1), []
    for batch, by_recipe in zip(scored, groups.swapaxes(0, 1), strict=True):
        z.append([Ensemble(stacked, picks).mean_z(plan.net, batch.x) for picks in by_recipe])
    matrices = [batch.x.matrix for batch in scored]
    matrix = sparse.vstack(matrices) if sparse.issparse(matrices[0]) else np.vstack(matrices)
    y = np.concatenate([batch.y for batch in scored])
    weight = np.concatenate([np.ones(len(y)) if w is None else w for _, y, w in scored])
    return np.concatenate(z, 1), Batch(Encoded(scored[0].x.encoder, matrix), y, weight)


def _dataset(net: MLP, batch: Batch) -> Dataset:
    """Of rows that have been checked already."""
    devices, size = Devices(None), 4 * math.prod(batch.x.shape)
    most = RESIDENT_BYTES * (1 if devices.hardware.platform == "cpu" else 4)
    streamed = size > most or not devices.can_hold(size)
    return Dataset(
        Arrays(net, np.dtype(np.float32), batch, streamed), measure([batch], "y"), devices
    )


def _rows_at_once(net: MLP, rows: int) -> int:
    # Few rows all take one program, so that a row's result does not depend on its company.
    if rows <= 64:
        return _FEW_ROWS
    return inference_rows(net, _SOME_ROWS if rows < _MANY_ROWS else rows)


@cache
def _encoding_too(hardware: Hardware) -> Callable[..., Array]:
    def mean_z(net: MLP, stacked: Params, shares: Array, encoder: Encoder, scaled: Array) -> Array:
        with jax.default_matmul_precision("highest"):  # faint components are small differences
            x = encoder.expand(scaled, jnp)
        return _mean_z(net, stacked, shares, x)

    return bounded_jit(mean_z, compiler_options=dict(hardware.compiler_options))


@jit_for_each_network
def _mean_z(net: MLP, stacked: Params, shares: Array, x: Array) -> Array:
    def last_z(params: Params) -> Array:
        return run_layers(net, params, x)[-1].z

    def add(total: Array, member: tuple[Params, Array]) -> tuple[Array, None]:
        params, share = member
        return lax.cond(share > 0, lambda: total + share * last_z(params), lambda: total), None

    # A loop skips the members without a share, but takes longer to start than few rows take.
    if len(x) == _FEW_ROWS:
        return (shares[:, None, None] * jax.vmap(last_z)(stacked)).sum(0)
    return lax.scan(add, jnp.zeros((len(x), net.sizes[-1]), x.dtype), (stacked, shares))[0]
