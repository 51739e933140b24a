"""From a table to a `Model`: read the rows, have a solver train on them, and calibrate."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from jaxnn.checks.arrays import as_numbers
from jaxnn.checks.batches import Batch, check_some_weight, check_weights
from jaxnn.checks.forks import check_not_forked
from jaxnn.tabular import folds, measuring, portfolio, precise, recognition
from jaxnn.tabular.backtesting import fit_forecast
from jaxnn.tabular.classification import Classes, temperature_factor
from jaxnn.tabular.encoding import Encoded
from jaxnn.tabular.ensemble import Ensemble, with_outputs
from jaxnn.tabular.frames import as_table
from jaxnn.tabular.model import History, Model, Task, Trained
from jaxnn.tabular.optimizer import with_average
from jaxnn.tabular.options import Options
from jaxnn.tabular.preprocessing import Parsed, Preprocessor, parse, summarise
from jaxnn.tabular.regression import ErrorModel, Values, fit_errors
from jaxnn.tabular.target_encoding import TargetEncoding
from jaxnn.tabular.text import TextModel


class Given(NamedTuple):
    """The user's rows, not yet checked. `classes` lists the labels that may yet come."""

    X: Any
    y: Any
    weight: Any = None
    groups: Any = None
    classes: Any = None


class Checked(NamedTuple):
    """The validated rows. Those of zero weight are dropped, so they do not affect the scaling."""

    parsed: Parsed
    y: np.ndarray
    weight: np.ndarray | None
    groups: np.ndarray | None


def fit(
    options: Options,
    earlier: Model | None,
    given: Given,
    validation: Given | None = None,
    is_partial: bool = False,
) -> Model:
    """Train a new model, or warm-start from `earlier`. Ctrl-C's `result` is the model so far."""
    check_not_forked()
    if earlier:
        _check_can_go_on(options, earlier)
    preprocessor, targets, (parsed, y, weight, groups) = _read(options, earlier, given, is_partial)

    hashes, seen = folds.row_hashes(*parsed), earlier.seen if earlier else folds.Seen()
    has_copies = not is_partial and (
        preprocessor.text or not folds.repeats_by_chance(parsed.matrix)
    )
    groups = folds.with_duplicates(groups, hashes if has_copies else None, y)
    is_new, unused = seen.look_up(ids := folds.row_ids(hashes, y))
    if is_partial:  # a stream may repeat rows by chance; only a wholly repeated batch is old
        is_new[:] = is_new.any()
    if isinstance(targets, Values) and options.loss:
        targets = targets.learn(options.loss, y, weight, is_new)
        if options.solver == "lm":
            targets = targets._replace(margin=precise.MARGIN)
        if earlier:
            earlier = _rescaled(replace(earlier, preprocessor=preprocessor), targets)
            preprocessor = earlier.preprocessor
    rows = Batch(parsed, targets.scaled(y), weight)
    preprocessor, matrix = preprocessor.learn(rows, targets.outputs, groups, hashes, is_new)
    if earlier:
        encoder = measuring.widened(preprocessor.encoder, matrix)
    elif options.solver == "lm":
        cosines = 1 if options.embedding_size is None else options.embedding_size
        encoder = measuring.measure(matrix, preprocessor.columns, cosines, False)
        encoder = precise.straightened(encoder, options.embedding_size is not None)
    else:
        encoder = measuring.measure(
            matrix, preprocessor.columns, options.embedding_size, is_partial
        )
    preprocessor = preprocessor._replace(encoder=encoder)
    _check_has_inputs(preprocessor, is_partial or earlier is not None)

    seed = earlier.seed if earlier else check_random_state(options.random_state).randint(2**31 - 1)
    scored = validation and _validation_rows(options, preprocessor, targets, validation)
    rows = rows._replace(x=Encoded(encoder, matrix))
    task = Task(options, targets, rows, groups, unused, scored, int(seed), is_partial)
    return _train(task, preprocessor, earlier, partial(seen.after, ids))


def _train(
    task: Task,
    preprocessor: Preprocessor,
    earlier: Model | None,
    seen_after: Callable[[Sequence[np.ndarray]], folds.Seen],
) -> Model:
    train, losses = (precise if task.options.solver == "lm" else portfolio).train, []
    if earlier:
        losses = earlier.history.loss_curve
        task = task._replace(
            start=earlier.ensemble, optimizer=earlier.optimizer, epochs_done=len(losses)
        )

    def as_model(trained: Trained) -> Model:
        history, seen = _history(trained, losses), seen_after(trained.folds)
        ensemble, errors = _tempered(task, trained), _errors(task, trained)
        parts = preprocessor, task.targets, ensemble, errors, history
        return Model(*parts, task.seed, seen, optimizer=trained.optimizer)

    model = None
    try:
        model = as_model(train(task))
        forecast = fit_forecast(
            task,
            model,
            earlier.forecast if earlier else None,
            lambda task: _tempered(task, train(task)),
        )
    except KeyboardInterrupt as stop:
        so_far = vars(stop).pop("result", None)
        vars(stop)["result"] = model or (so_far and as_model(so_far))
        raise
    return replace(model, forecast=forecast)


def _check_can_go_on(options: Options, earlier: Model) -> None:
    net, members = earlier.ensemble.net, earlier.ensemble.size
    # A Poisson network's last layer gives logarithms, so no other loss can take it over.
    if options.loss and options.loss.targets != net.objective.targets:
        raise ValueError(
            'A warm start or partial_fit cannot change the loss to or from "poisson". '
            "Clone the estimator to start afresh."
        )
    has_same_sizes = options.hidden_sizes in (None, net.sizes[1:-1])
    if not (has_same_sizes and options.members in (None, members)):
        raise ValueError(
            f"The fitted ensemble has {members} members with the hidden sizes {net.sizes[1:-1]}, "
            "and cannot change shape. Clone it to start afresh."
        )


def _check_has_inputs(preprocessor: Preprocessor, more_to_come: bool) -> None:
    """Refuse a table with no usable column. An array of constants passes: an intercept-only fit."""
    columns = preprocessor.columns
    is_constants = preprocessor.names is None and all(c.kind == "number" for c in columns)
    varying = [
        j for j in preprocessor.used_columns() if more_to_come or not columns[j].is_one_level
    ]
    if not (varying or is_constants):
        reasons = "; ".join(f"{name!r} is {note}" for name, _, note in summarise(preprocessor)[:8])
        raise ValueError(f"X has no column to learn from: {reasons}. Give it others.")


def _read(
    options: Options, earlier: Model | None, given: Given, is_partial: bool
) -> tuple[Preprocessor, Classes | Values, Checked]:
    """Decide how to read the columns and the targets, unless `earlier` has."""
    if earlier:
        (table, parsed), targets = earlier.preprocessor.read(given.X), earlier.targets
        kinds = recognition.with_spellings(earlier.preprocessor.columns, table)
        return (
            earlier.preprocessor._replace(columns=kinds),
            targets,
            _checked(options, targets, parsed, given),
        )
    table = as_table(given.X)
    if given.y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    loss = options.loss
    targets = Values.blank(loss, given.y) if loss else Classes.learn(given.y, given.classes)
    parsed = parse(table, kinds := recognition.recognise(table, is_partial))
    text = None if parsed.counts is None else TextModel.blank(targets.outputs)
    preprocessor = Preprocessor(
        table.names, kinds, TargetEncoding.blank(kinds, targets.outputs), text
    )
    return preprocessor, targets, _checked(options, targets, parsed, given)


def _rescaled(model: Model, targets: Values) -> Model:
    """Convert the last layers to the targets' new scale (PopArt; van Hasselt et al., 2016).

    Target and text encodings follow that scale too, so that they stay within their inputs' range.
    """
    factor, offset = targets.conversion(model.targets)
    change = (1, np.log(factor)) if targets.are_counts else (factor, offset)
    optimizer, forecast = model.optimizer, model.forecast
    if optimizer:
        on_params = partial(with_outputs, factor=change[0], offset=change[1])
        optimizer = on_params(optimizer[0]), with_average(optimizer[1], on_params)
    return replace(
        model,
        preprocessor=model.preprocessor.rescaled(factor, offset),
        ensemble=model.ensemble.rescaled(*change),
        forecast=forecast and forecast.rescaled(*change),
        optimizer=optimizer,
    )


def _validation_rows(
    options: Options, preprocessor: Preprocessor, targets: Classes | Values, given: Given
) -> Batch:
    try:
        parsed, y, weight, _ = _checked(options, targets, preprocessor.read(given.X)[1], given)
    except ValueError as error:
        raise ValueError(f"In the validation data: {error}") from None
    return Batch(preprocessor.inputs(parsed), targets.scaled(y), weight)


def _as_weights(sample_weight: Any, rows: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weight = as_numbers("sample_weight", sample_weight).astype(np.float64)
    if weight.shape not in ((rows,), ()):
        raise ValueError(f"sample_weight has shape {weight.shape}. Give one number a row: {rows}.")
    check_weights(weight := np.broadcast_to(weight, rows))
    check_some_weight(weight.max())
    return weight / weight.max()


def _checked(options: Options, targets: Classes | Values, parsed: Parsed, given: Given) -> Checked:
    weight, y = _as_weights(given.weight, rows := parsed.matrix.shape[0]), targets.encode(given.y)
    groups = None if given.groups is None else folds.as_groups(given.groups, rows)
    if len(y) != rows:
        raise ValueError(f"X has {rows} rows, but y has {len(y)}. Give one entry a row.")
    if isinstance(targets, Classes) and options.class_weight is not None:
        weight = targets.weigh(options.class_weight, y, weight)
    if weight is None or weight.all():
        return Checked(parsed, y, weight, groups)
    if not (kept := weight > 0).any():
        raise ValueError("Every row's weight is zero. Check class_weight and sample_weight.")
    groups = None if groups is None else np.unique(groups[kept], return_inverse=True)[1]
    return Checked(parsed.take(kept), y[kept], weight[kept], groups)


def _tempered(task: Task, trained: Trained) -> Ensemble:
    """The ensemble. A classifier's is calibrated on held-out rows (temperature scaling)."""
    if not (trained.held_out and isinstance(task.targets, Classes)):
        return trained.ensemble
    z, (_, y, weight) = trained.held_out
    return trained.ensemble.rescaled(temperature_factor(z, y, weight))


def _errors(task: Task, trained: Trained) -> ErrorModel | None:
    """A regressor's model for its prediction intervals, if any rows were held out."""
    if not (trained.held_out and isinstance(task.targets, Values)):
        return None
    z, (x, y, weight) = trained.held_out
    return fit_errors(x, task.targets.activate(z), y, weight)


def _history(trained: Trained, earlier_losses: list[float]) -> History:
    """The members' mean curves. One that has stopped stays at its last values."""
    epochs = max(len(history["loss"]) for history in trained.histories)
    losses, *scores = (
        np.mean([curve + curve[-1:] * (epochs - len(curve)) for curve in curves], 0).tolist()
        for curves in zip(*(history.values() for history in trained.histories), strict=True)
    )
    best_epoch = len(earlier_losses) + trained.best_epoch
    return History(earlier_losses + losses, epochs, best_epoch, *(scores or (None, None)))
