"""Training an ensemble with `fit`'s driver, and running it."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxnn.checks.batches import Batch
from jaxnn.data.batching import Batching
from jaxnn.data.dataset import Dataset
from jaxnn.data.sources import Arrays
from jaxnn.data.statistics import measure
from jaxnn.forward_pass import run_layers
from jaxnn.network import MLP
from jaxnn.parameters import Params
from jaxnn.runtime.compiling import jit_for_each_network
from jaxnn.runtime.devices import Devices
from jaxnn.sklearn.planning import Plan
from jaxnn.training.driver import Run
from jaxnn.training.minibatch import Descent
from jaxnn.training.prediction import in_parts, inference_rows
from jaxnn.training.stopping import EarlyStopping
from jaxnn.training.validation import Validation

RESIDENT_BYTES = 2**31  # larger inputs are encoded afresh each epoch, a chunk at a time
TOLERANCE = 0.02  # of the epochs this close to the best loss, the last is kept
_FEW_ROWS = 8


def plan_run(
    plan: Plan, keys: list[Any], batch: Batch, folds: list[np.ndarray], validation: Batch | None
) -> tuple[Run, Descent]:
    """Score each member on `validation`, or else on its fold, if there are folds."""
    data, scored = _dataset(plan.net, batch), validation and _dataset(plan.net, validation)
    if folds:
        is_held = np.array([np.bincount(fold, minlength=len(batch.x)) > 0 for fold in folds])
        data, scored = data.weighted(~is_held), data.weighted(is_held)
    batching = Batching(data, plan.batch_size, plan.epochs, plan.shuffle, keys, same_order=True)
    # Members that overfit a little do so in different ways, which their mean cancels. And on a
    # small table, each one's own few rows would choose the best epoch badly.
    tolerance = 0 if plan.net.objective.targets == "counts" else TOLERANCE  # its zero means nothing
    stopping = EarlyStopping(plan.patience if scored else None, tolerance, together=True)
    solver = Descent(plan.net, batching)
    return Run(
        plan.net, data, solver, plan.epochs, Validation(scored) if scored else None, stopping
    ), solver


def _dataset(net: MLP, batch: Batch) -> Dataset:
    """Of rows that have been checked already."""
    devices, size = Devices(None), 4 * math.prod(batch.x.shape)
    streamed = size > RESIDENT_BYTES or not devices.can_hold(size)
    return Dataset(
        Arrays(net, np.dtype(np.float32), batch, streamed), measure([batch], "y"), devices
    )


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
