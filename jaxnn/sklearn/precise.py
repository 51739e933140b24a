"""`MLPRegressor(solver="lm")`: the same reading of tables, then `fit(solver="lm")` on all rows."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxnn.checks.arguments import number
from jaxnn.checks.batches import Batch
from jaxnn.checks.values import blocks
from jaxnn.gauss_newton import check_size
from jaxnn.network import MLP
from jaxnn.parameters import Params
from jaxnn.runtime import members
from jaxnn.sklearn import planning
from jaxnn.sklearn.ensemble import Ensemble
from jaxnn.tables.encoding import Encoded, Encoder
from jaxnn.training.fitting import fit
from jaxnn.training.results import FitResult
from jaxnn.training.second_order.posterior import row_leverages

UNITS = 24  # in each of two hidden layers, by default
FIRST_LAYER_WEIGHTS = 1000  # with many inputs, the first has fewer units
_STRETCH = 32.0


def _check_settings(estimator: Any) -> None:
    if estimator.loss in ("absolute_error", "quantile"):
        raise ValueError(
            f"solver='lm' needs a smooth loss, not {estimator.loss!r}. Use 'squared_error', "
            "'huber' or 'poisson', or solver='adam'."
        )
    for name in ("batch_size", "learning_rate_init"):
        if planning.given(estimator, name, None) is not None:
            raise ValueError(
                f"solver='lm' works out each step from all the rows: leave {name} out."
            )


def straightened(encoder: Encoder) -> Encoder:
    """Keep numbers in the straight middle of the squashing, and leave the components out.

    A precise fit would have to undo the bend, and needs no help with inputs that move together.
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


def train(estimator: Any, data: tuple[Any, ...], validation: Any, is_new: bool) -> None:
    """After Ctrl-C the estimator holds what there is so far, and after an error what it held."""
    _check_settings(estimator)
    before = dict(vars(estimator))
    try:
        batch, _ = estimator._training_rows(*data, None, is_new, False)
        _train(estimator, batch, validation, is_new)
    except BaseException as error:
        vars(error).pop("__notes__", None)  # they speak of `result`; here, we hold the result
        is_kept = vars(estimator).get("_ensemble") is not before.get("_ensemble")
        if not (is_kept and isinstance(error, KeyboardInterrupt)):
            estimator.__dict__ = before
        raise


def _train(estimator: Any, batch: Batch, validation: Any, is_new: bool) -> None:
    if is_new:
        estimator._reader = estimator._reader._replace(encoder=straightened(batch.x.encoder))
        batch = batch._replace(x=Encoded(estimator._reader.encoder, batch.x.matrix))
    # Padding and constant inputs would only make the matrix larger.
    used = np.flatnonzero(batch.x.encoder.deviation > 0)
    used = used if len(used) else np.zeros(1, int)
    first = max(4, min(UNITS, FIRST_LAYER_WEIGHTS // len(used)))
    net = planning.network(estimator, estimator._loss(), batch.x.encoder, (first, UNITS), is_new)
    count = planning.given(estimator, "n_members", 1 if is_new else estimator.n_members_)
    planning.check_ensemble(estimator, net, count, is_new)

    def rows(part: Batch) -> Batch:
        return part._replace(x=np.vstack([part.x[b][:, used] for b in blocks(*part.x.shape)]))

    options: dict[str, Any] = {
        "solver": "lm",
        "epochs": planning.given(estimator, "max_iter", None),
        "weight_decay": planning.given(estimator, "weight_decay", None, _not_negative),
        "progress": bool(estimator.verbose),
    }
    if validation:
        options["validation"] = tuple(rows(estimator._validation_rows(*validation)))
        options["patience"] = planning.given(estimator, "n_iter_no_change", None)
    narrow = replace(net, sizes=(len(used), *net.sizes[1:]))
    check_size(narrow.weight_count, batch.y.size, "solver='lm'")  # before a sparse X is filled in
    x, y, weight = rows(batch)
    results: list[FitResult] = []
    try:
        for member in range(count):
            if not is_new:
                start = members.take(jax.device_get(estimator._ensemble.stacked), member)
                options["params"] = _with_first(start, start.layers[0].w[used])
            key = estimator._seed + member
            results.append(fit(narrow, x, y, sample_weight=weight, key=key, **options))
    except KeyboardInterrupt as error:
        unfinished = vars(error).pop("result", None)
        if not results and unfinished and unfinished.epoch:
            results.append(unfinished)
        if results:
            _keep(estimator, net, used, results, batch)
        raise
    _keep(estimator, net, used, results, batch)
    if estimator.early_stopping and len(y) >= 10:  # when the other solver gives intervals too
        _calibrate(estimator, batch, row_leverages(narrow, results[0].params, (x, y, weight)))


def _keep(
    estimator: Any, net: MLP, used: np.ndarray, results: list[FitResult], batch: Batch
) -> None:
    each = []
    for result in results:
        w = np.zeros(net.sizes[:2], np.float32)
        w[used] = result.params.layers[0].w
        each.append(_with_first(result.params, w))
    estimator.net_, estimator.n_members_, estimator._states = net, len(each), None
    estimator._ensemble = Ensemble(jax.device_put(members.stack(each)), np.arange(len(each)))
    estimator._note_training(batch.y)

    epochs = max(len(result.history["loss"]) for result in results)
    losses, *scores = (  # a member that has stopped stays at its last values
        np.mean([np.pad(c, (0, epochs - len(c)), "edge") for c in curves], 0).tolist()
        for curves in zip(*(result.history.values() for result in results), strict=True)
    )
    estimator.n_iter_ = epochs
    estimator.best_epoch_ = len(estimator.loss_curve_) + max(result.epoch for result in results)
    estimator.loss_curve_ = estimator.loss_curve_ + losses
    estimator.validation_losses_, estimator.validation_scores_ = scores or (None, None)


def _calibrate(estimator: Any, batch: Batch, leverages: np.ndarray) -> None:
    """No row was held out, so enlarge each error to what it would be if its row had been."""
    z, weight = (
        estimator._z(batch.x),
        np.ones(len(batch.y)) if batch.weight is None else batch.weight,
    )
    outputs = estimator._outputs(z)
    errors = (batch.y - outputs) / np.maximum(1 - leverages, 1e-3)
    estimator._calibrate(z, Batch(batch.x, outputs + errors, weight))


def _with_first(params: Params, w: Any) -> Params:
    return Params((params.layers[0]._replace(w=w), *params.layers[1:]))


def _not_negative(name: str, value: Any) -> float:
    return number(name, value, zero=True)
