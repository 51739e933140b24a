"""From a table to a `Model`: read the rows, have a solver train on them, and calibrate."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from jaxnn.checks.arrays import as_numbers
from jaxnn.checks.batches import Batch, check_some_weight, check_weights
from jaxnn.checks.forks import check_not_forked
from jaxnn.tabular import columns, folds, measuring, portfolio, precise
from jaxnn.tabular.classification import Classes, temperature_factor
from jaxnn.tabular.encoding import Encoded
from jaxnn.tabular.frames import Matrix, as_table
from jaxnn.tabular.model import History, Model, Preprocessor, Task, Trained
from jaxnn.tabular.options import Options
from jaxnn.tabular.regression import Values, fit_errors
from jaxnn.tabular.target_encoding import TargetEncoding


class Given(NamedTuple):
    """The user's rows, not yet checked. `classes` lists the labels that may yet come."""

    X: Any
    y: Any
    weight: Any = None
    groups: Any = None
    classes: Any = None


def fit(
    options: Options,
    earlier: Model | None,
    given: Given,
    validation: Given | None = None,
    is_partial: bool = False,
) -> Model:
    """Train a new model, or on from `earlier`. After Ctrl-C, the exception's `result` is one."""
    check_not_forked()
    if earlier:
        _check_can_go_on(options, earlier)
    preprocessor, targets, rows, groups = _training_rows(options, earlier, given, is_partial)
    scored = validation and _validation_rows(options, preprocessor, targets, validation)
    seed = earlier.seed if earlier else check_random_state(options.random_state).randint(2**31 - 1)
    task = Task(options, targets, rows, groups, scored, earlier, int(seed), is_partial)
    try:
        trained = (precise if options.solver == "lm" else portfolio).train(task)
    except KeyboardInterrupt as stop:
        if so_far := vars(stop).pop("result", None):
            vars(stop)["result"] = _finished(task, preprocessor, so_far)
        raise
    return _finished(task, preprocessor, trained)


def _check_can_go_on(options: Options, earlier: Model) -> None:
    net, members = earlier.ensemble.net, earlier.ensemble.size
    # A Poisson network's last layer gives logarithms, so no other loss can take it over.
    if options.loss and options.loss.targets != net.objective.targets:
        raise ValueError(
            'A warm start or partial_fit cannot change the loss to or from "poisson". '
            "Clone the estimator to start afresh."
        )
    if options.hidden_sizes not in (None, net.sizes[1:-1]) or options.members not in (
        None,
        members,
    ):
        raise ValueError(
            f"The fitted ensemble has {members} members with the hidden sizes {net.sizes[1:-1]}, "
            "and cannot change shape. Clone it to start afresh."
        )


def _training_rows(
    options: Options, earlier: Model | None, given: Given, is_partial: bool
) -> tuple[Preprocessor, Classes | Values, Batch, np.ndarray]:
    """Learn from the rows how to read others. Return them read, with their groups' numbers."""
    if earlier:
        matrix = earlier.preprocessor.read(given.X)
    else:
        kinds = columns.recognise(table := as_table(given.X), is_partial)
        matrix = columns.read(table, kinds)
    if given.y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    weight = _as_weights(given.weight, matrix.shape[0])
    if earlier:
        targets = earlier.targets
    elif options.loss:
        targets = Values.learn(options.loss, given.y, weight)
    else:
        targets = Classes.learn(given.y, given.classes)
    groups = None if given.groups is None else folds.as_groups(given.groups, matrix.shape[0])
    (matrix, y, weight), counted = _counted_rows(options, targets, matrix, given.y, weight)
    if options.loss:
        targets = targets.trained_on(options.loss, y)
    groups = None if groups is None else groups[counted]
    groups = np.arange(len(y)) if is_partial else folds.with_duplicates(groups, matrix, y)

    if earlier:
        names, kinds, coding, encoder = earlier.preprocessor
    else:
        names, coding = table.names, TargetEncoding.blank(kinds, targets.outputs)
    if is_partial and earlier:  # one batch says less than the statistics that there are
        matrix = coding.append(matrix)
    else:
        coding, matrix = coding.learn(matrix, y, weight, groups)
    if earlier:
        encoder = measuring.widened(encoder, matrix)
    elif options.solver == "lm":
        encoder = measuring.measure(matrix, kinds, options.embedding_size or 0, is_partial)
        encoder = precise.straightened(encoder)
    else:
        encoder = measuring.measure(matrix, kinds, options.embedding_size, is_partial)
    preprocessor = Preprocessor(names, kinds, coding, encoder)
    return preprocessor, targets, Batch(Encoded(encoder, matrix), y, weight), groups


def _validation_rows(
    options: Options, preprocessor: Preprocessor, targets: Classes | Values, given: Given
) -> Batch:
    try:
        matrix = preprocessor.read(given.X)
        weight = _as_weights(given.weight, matrix.shape[0])
        rows, _ = _counted_rows(options, targets, matrix, given.y, weight)
    except ValueError as error:
        raise ValueError(f"In the validation data: {error}") from None
    return rows._replace(x=preprocessor.inputs(rows.x))


def _as_weights(sample_weight: Any, rows: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weight = as_numbers("sample_weight", sample_weight).astype(np.float64)
    if weight.shape not in ((rows,), ()):
        raise ValueError(f"sample_weight has shape {weight.shape}. Give one number a row: {rows}.")
    check_weights(weight := np.broadcast_to(weight, rows))
    check_some_weight(weight.max())
    return weight / weight.max()


def _counted_rows(
    options: Options, targets: Classes | Values, matrix: Matrix, y: Any, weight: np.ndarray | None
) -> tuple[Batch, np.ndarray | slice]:
    """The rows with any weight, and which those are. Others have no say even in the scaling."""
    y = targets.encode(y)
    if len(y) != matrix.shape[0]:
        raise ValueError(f"X has {matrix.shape[0]} rows, but y has {len(y)}. Give one entry a row.")
    if isinstance(targets, Classes) and options.class_weight is not None:
        weight = targets.weigh(options.class_weight, y, weight)
    if weight is None or weight.all():
        return Batch(matrix, y, weight), slice(None)
    if not (counted := weight > 0).any():
        raise ValueError("Every row's weight is zero. Check class_weight and sample_weight.")
    return Batch(matrix[counted], y[counted], weight[counted]), counted


def _finished(task: Task, preprocessor: Preprocessor, trained: Trained) -> Model:
    """Calibrate on the held-out rows: a classifier's temperature, or a regressor's intervals."""
    ensemble, errors = trained.ensemble, None
    if trained.held_out:
        z, (x, y, weight) = trained.held_out
        if isinstance(task.targets, Values):
            errors = fit_errors(x, task.targets.activate(z), y, weight)
        else:
            ensemble = ensemble.rescaled(temperature_factor(z, y, weight))
    history = _history(trained, task.earlier.history.loss_curve if task.earlier else [])
    return Model(
        preprocessor, task.targets, ensemble, errors, history, task.seed, trained.optimizer
    )


def _history(trained: Trained, earlier_losses: list[float]) -> History:
    """The members' mean curves. One that has stopped stays at its last values."""
    epochs = max(len(history["loss"]) for history in trained.histories)
    losses, *scores = (
        np.mean([curve + curve[-1:] * (epochs - len(curve)) for curve in curves], 0).tolist()
        for curves in zip(*(history.values() for history in trained.histories), strict=True)
    )
    best_epoch = len(earlier_losses) + trained.best_epoch
    return History(earlier_losses + losses, epochs, best_epoch, *(scores or (None, None)))
