"""`MLPRegressor(solver="lm")`: `fit(solver="lm")` on all the rows, with leave-one-out errors."""

from dataclasses import replace

import jax
import numpy as np

from jaxnn.checks.batches import Batch, blocks
from jaxnn.network import MLP
from jaxnn.parameters import with_first_weights
from jaxnn.runtime import members
from jaxnn.second_order.gauss_newton import check_size
from jaxnn.second_order.laplace import row_leverages
from jaxnn.tabular.encoding import Encoder, take
from jaxnn.tabular.ensemble import Ensemble
from jaxnn.tabular.model import Task, Trained
from jaxnn.tabular.regression import Values
from jaxnn.training.driver import FitResult
from jaxnn.training.fitting import fit

UNITS = 24  # in each of two hidden layers, by default
FIRST_LAYER_WEIGHTS = 1000  # with many inputs, the first has fewer units
_STRETCH = 32.0


def straightened(encoder: Encoder) -> Encoder:
    """Keep numbers in the straight middle of the soft clipping, and leave the components out.

    A precise fit would have to undo the bend, and needs no help with correlated inputs.
    """
    factors = encoder.padded(_STRETCH, 1, 1, 1, 0).astype(np.float32)
    return encoder._replace(
        spread=encoder.spread * _STRETCH,
        low=encoder.low / _STRETCH,
        high=encoder.high / _STRETCH,
        knots=encoder.knots / _STRETCH,
        mean=encoder.mean * encoder.padded(0, 1, 1, 1, 1).astype(np.float32),
        factor=encoder.factor * factors,
        deviation=encoder.deviation * (factors > 0),
    )


def train(task: Task) -> Trained:
    task = task._replace(rows=take(task.rows, task.counted))
    # Padding and constant inputs would only make the Gauss-Newton matrix larger.
    used = np.flatnonzero(task.rows.x.encoder.deviation * task.is_shown > 0)
    used = used if len(used) else np.zeros(1, int)
    net = task.network((max(4, min(UNITS, FIRST_LAYER_WEIGHTS // len(used))), UNITS))
    narrow = replace(net, sizes=(len(used), *net.sizes[1:]))
    check_size(narrow.weight_count, task.rows.y.size, "solver='lm'")  # before X is made dense

    def narrowed(rows: Batch) -> Batch:
        return rows._replace(x=np.vstack([rows.x[b][:, used] for b in blocks(*rows.x.shape)]))

    (x, y, weight), options, results = narrowed(task.rows), task.options, []
    try:
        for member in range(task.members(1)):
            start = members.take(task.start.stacked, member) if task.start else None
            result = fit(
                narrow,
                x,
                y,
                solver="lm",
                epochs=options.epochs,
                weight_decay=options.weight_decay,
                params=start and with_first_weights(start, start.layers[0].w[used]),
                key=task.seed + member,
                sample_weight=weight,
                validation=task.validation and narrowed(task.validation),
                patience=task.validation and options.patience,
                progress=options.verbose,
            )
            results.append(result)
    except KeyboardInterrupt as stop:
        unfinished = vars(stop).pop("result", None)
        if kept := results or [unfinished] * bool(unfinished and unfinished.epoch):
            vars(stop)["result"] = _trained(net, used, kept)
        raise
    trained = _trained(net, used, results)
    if not options.early_stopping or len(y) < 10:  # the other solver gives no intervals then
        return trained
    # The leave-one-out error of a linear fit is its error over 1 less the row's leverage.
    assert isinstance(task.targets, Values)
    outputs = task.targets.activate(z := trained.ensemble.mean_z(task.rows.x))
    leverages = row_leverages(narrow, results[0].params, (x, y, weight))
    as_if_new = outputs + (y - outputs) / np.maximum(1 - leverages, 1e-3)
    weight = np.ones(len(y)) if weight is None else weight
    return trained._replace(held_out=(z, Batch(task.rows.x, as_if_new, weight)))


def _trained(net: MLP, used: np.ndarray, results: list[FitResult]) -> Trained:
    """Give the members back their unused inputs, with weights of zero."""
    each = []
    for result in results:
        w = np.zeros(net.sizes[:2], np.float32)
        w[used] = result.params.layers[0].w
        each.append(with_first_weights(result.params, w))
    ensemble = Ensemble(net, jax.device_put(members.stack(each)), np.arange(len(each)))
    return Trained(ensemble, [r.history for r in results], max(r.epoch for r in results))
