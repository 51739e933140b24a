"""`MLPRegressor(solver="lm")`: a few fits on all the rows, chosen by their leave-one-out errors."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxnn.checks.batches import Batch, blocks
from jaxnn.layers import Layer
from jaxnn.network import MLP
from jaxnn.parameters import Params, from_weights, with_first_weights, with_layers
from jaxnn.runtime import members
from jaxnn.runtime.prediction import predict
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
MOST_GROUPS = 8  # of outputs, each with a network of its own
MARGIN = 10.0  # see Values; a few samples can miss most of a smooth function's range
_STRETCH = 32.0  # numbers are divided by this before the soft clipping, and multiplied after
_SQUEEZED = 100  # interquartile ranges: in a wider column, a straight scale hides the middle
_TARGETS_IN_ALL = 900  # over the starts that are tried, since more rows leave them less to differ


class Start(NamedTuple):
    size: float  # of the first layer's random weights
    last_layer_first: bool  # whether that is fitted alone, before all the layers are


# A polynomial needs small hidden weights and huge last ones. A fit of all the layers at once lets
# the hidden weights grow instead, and stalls. `None` is `fit`'s own start, which suits fine detail.
STARTS = None, Start(0.15, True), Start(0.3, False)


class _Fit(NamedTuple):
    outputs: np.ndarray  # which of the targets
    result: FitResult
    errors: np.ndarray  # leave-one-out


def straightened(encoder: Encoder, embeds: bool) -> Encoder:
    """Encode numbers linearly, in the middle of the soft clipping, and drop the PCA inputs.

    Unless it `embeds` all, only a date's phases, and a column with outliers or distant clusters,
    keep their cosines.
    """
    reach = np.maximum(encoder.high, -encoder.low).clip(1)
    stretch, cosines = _STRETCH * reach, embeds | (reach > _SQUEEZED)[encoder.embedded]
    is_kept = cosines[encoder.cosine_of] | encoder.is_cyclic
    factors = encoder.padded(stretch, is_kept, 1, 1, 0).astype(np.float32)
    return encoder._replace(
        spread=encoder.spread * stretch,
        low=encoder.low / stretch,
        high=encoder.high / stretch,
        knots=encoder.knots / stretch[encoder.embedded],
        mean=encoder.mean * encoder.padded(0, 1, 1, 1, 1).astype(np.float32),
        factor=encoder.factor * factors,
        deviation=encoder.deviation * (factors > 0),
    )


def train(task: Task) -> Trained:
    """Multi-start Levenberg-Marquardt: each member keeps its least leave-one-out error."""
    task = task._replace(rows=take(task.rows, task.counted))
    # Padding and constant inputs would only make the Gauss-Newton matrix larger.
    used = np.flatnonzero(task.rows.x.encoder.deviation * task.is_shown > 0)
    used = used if len(used) else np.zeros(1, int)
    net = task.network((max(4, min(UNITS, FIRST_LAYER_WEIGHTS // len(used))), UNITS))
    net = replace(net, precision="highest")  # TF32 would lose the digits that were fitted
    narrow = replace(net, sizes=(len(used), *net.sizes[1:]))
    check_size(narrow.weight_count, task.rows.y.size, "solver='lm'")  # before X is made dense

    def narrowed(rows: Batch) -> Batch:
        return rows._replace(x=np.vstack([rows.x[b][:, used] for b in blocks(*rows.x.shape)]))

    rows, validation = narrowed(task.rows), task.validation and narrowed(task.validation)
    weight = rows.weight_or_ones
    dense, fits, plan = task._replace(rows=rows, validation=validation), list[_Fit](), []
    try:
        for member, (outputs, start) in enumerate(plan := _members(dense, narrow, used)):
            count = max(1, _TARGETS_IN_ALL // rows.y[:, outputs].size)
            for each in [start] if start else STARTS[:count]:
                # `fits` ends with this member's best so far, if it has one, ready for Ctrl-C.
                tried = *fits[member:], _fit(dense, narrow, outputs, each, task.seed + member)
                fits[member:] = [min(tried, key=lambda found: (weight @ abs(found.errors)).sum())]
    except KeyboardInterrupt as stop:
        unfinished = vars(stop).pop("result", None)
        if not fits and unfinished and unfinished.epoch and plan:
            fits = [_Fit(plan[0][0], unfinished, np.zeros(0))]
        vars(stop)["result"] = _trained(net, used, fits) if fits else None
        raise
    trained = _trained(net, used, fits)
    if not task.options.early_stopping or len(rows.y) < 10:  # as the other solver: no intervals
        return trained
    z, errors = trained.ensemble.mean_z(task.rows.x), np.zeros(rows.y.shape)
    sharing = np.bincount(np.hstack([found.outputs for found in fits]))
    for found in fits:  # the mean's error is the mean of its members'
        errors[:, found.outputs] += found.errors / sharing[found.outputs]
    assert isinstance(task.targets, Values)
    as_if_new = task.targets.activate(z) + errors
    return trained._replace(held_out=(z, Batch(task.rows.x, as_if_new, weight)))


def _members(task: Task, net: MLP, used: np.ndarray) -> list[tuple[np.ndarray, Params | None]]:
    """For each member, its outputs and any warm start. A hard output would spoil easy ones."""
    every = np.arange(net.sizes[-1])
    if task.start:  # undo `_trained`: a member has the outputs whose last weights are not zero
        stacked = jax.device_get(task.start.stacked)
        each: list[Any] = [members.take(stacked, i) for i in range(task.start.size)]
        has = np.array([np.any(params.layers[-1].w, 0) for params in each])
        has[0] |= ~has.any(0)  # Ctrl-C may have left outputs without a member
        has[~has.any(1)] = True
        each = [with_first_weights(params, params.layers[0].w[used]) for params in each]
        return [
            (every[own], _with_last(p, (p.layers[-1].w * has.mean(0))[:, own], p.layers[-1].b[own]))
            for p, own in zip(each, has, strict=True)
        ]
    if task.options.members:
        return [(every, None)] * task.options.members
    if len(every) > MOST_GROUPS:  # group those that a brief fit finds about equally hard
        brief = task._replace(options=task.options._replace(epochs=20))
        every = np.argsort(abs(_fit(brief, net, every, None, task.seed).errors).mean(0))
    return [(np.sort(group), None) for group in np.array_split(every, min(len(every), MOST_GROUPS))]


def _with_last(params: Params, w: Any, b: Any) -> Params:
    return with_layers(params, {len(params.layers) - 1: Layer(w.astype(np.float32), b)})


def _fit(task: Task, net: MLP, outputs: np.ndarray, start: Params | Start | None, key: int) -> _Fit:
    net, options = replace(net, sizes=(*net.sizes[:-1], len(outputs))), task.options
    x, y, weight = task.rows._replace(y=task.rows.y[:, outputs])
    validation = task.validation and task.validation._replace(y=task.validation.y[:, outputs])
    run = partial(fit, net, x, y, solver="lm", sample_weight=weight)
    if isinstance(start, Start):
        size, last_layer_first = start
        start = _drawn(net, size, key)
        if last_layer_first:
            hidden = range(len(net.plan) - 1)
            start = run(params=start, frozen=hidden, epochs=20, weight_decay=1e-7).params
    result = run(
        epochs=options.epochs,
        weight_decay=options.weight_decay,
        params=start,
        key=key,
        validation=validation,
        patience=validation and options.patience,
        progress=options.verbose,
    )
    # The leave-one-out error of a linear fit is its error over 1 less the row's leverage (PRESS).
    leverages = row_leverages(net, result.params, (x, y, weight))
    errors = (y - predict(net, result.params, x)) / np.maximum(1 - leverages, 1e-3)
    return _Fit(outputs, result, errors)


def _drawn(net: MLP, first_size: float, key: int) -> Params:
    """Random weights for standardised inputs and targets, with the units' phases spread out."""
    rng, weights, biases = np.random.default_rng(key), [], []
    for plan in net.plan:
        size = 0.1 if plan is net.plan[-1] else 1 if plan.number else first_size
        weights.append(rng.normal(0, size / plan.inputs**0.5, (plan.inputs, plan.outputs)))
        biases.append(rng.uniform(-1, 1, plan.outputs) * (size if plan.number else np.pi / 2))
    return from_weights(net, weights, biases, dtype=np.float32)


def _trained(net: MLP, used: np.ndarray, fits: list[_Fit]) -> Trained:
    """Give the members all the inputs and outputs, so that their mean is each output's own fit."""
    has = np.array([np.isin(np.arange(net.sizes[-1]), each.outputs) for each in fits])
    biases, each = np.zeros(has.shape, np.float32), []
    biases[has] = np.hstack([np.asarray(f.result.params.layers[-1].b) for f in fits])
    biases = np.where(has, biases, biases.sum(0) / has.sum(0).clip(1)).astype(np.float32)
    for (outputs, result, _), b in zip(fits, biases, strict=True):
        last = np.zeros((len(result.params.layers[-1].w), len(b)), np.float32)
        last[:, outputs] = np.asarray(result.params.layers[-1].w) / has.mean(0)[outputs]
        params, first = _with_last(result.params, last, b), np.zeros(net.sizes[:2], np.float32)
        first[used] = params.layers[0].w
        each.append(with_first_weights(params, first))
    ensemble = Ensemble(net, jax.device_put(members.stack(each)), np.arange(len(each)))
    return Trained(ensemble, [f.result.history for f in fits], max(f.result.epoch for f in fits))
