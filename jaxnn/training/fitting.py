"""`fit`: the loop over epochs, with its progress bar, callback and checkpoint."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import optax
from jax import Array
from tqdm import tqdm

from jaxnn.arguments import flag
from jaxnn.files import PathLike
from jaxnn.network import MLP
from jaxnn.parameters import Params
from jaxnn.training.checkpoints import Checkpoint
from jaxnn.training.epochs import EpochRunner
from jaxnn.training.results import EpochReport, FitResult, Progress
from jaxnn.training.runs import Run, plan_run

QUIET_SECONDS = 3.0  # shorter runs show no progress bar, unless asked to

Callback = Callable[[EpochReport], object]


def fit(
    net: MLP,
    x: Any,
    y: Any = None,
    *,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    weight_decay: float | None = None,
    optimizer: optax.GradientTransformation | None = None,
    params: Params | None = None,
    key: Array | int = 0,
    shuffle: bool = True,
    sample_weight: Any = None,
    validation: Any = None,
    patience: int | None = None,
    callback: Callback | None = None,
    checkpoint: PathLike | None = None,
    progress: bool | None = None,
) -> FitResult:
    """Train a network by minimising its loss.

    The default recipe is AdamW with a rate that rises and then falls to zero. It needs no scaled
    data: it scales inside, and the parameters that it returns read raw inputs.

    Any exception that ends training, `KeyboardInterrupt` included, gets an attribute `result`:
    the `FitResult` up to the last finished epoch.

    Args:
        net: The network.
        x: An array, memory-mapped array, list or data frame shaped (rows, inputs). Or, without
            `y`, any re-iterable source of `(x, y)` or `(x, y, sample_weight)` batches.
        y: Shaped (rows, outputs); or (rows,) for class labels, or for a single output.
        epochs: How many times to use every row. By default, more for fewer rows.
        batch_size: Rows a step, from 1 to `len(x)` for full-batch descent. By default, more for
            more rows.
        learning_rate: The default recipe's peak rate.
        weight_decay: The default recipe's decay. It spares biases and gains.
        optimizer: An optax optimiser to use exactly as given, on the data as it is.
        params: Where to start, instead of random weights. Training follows their dtype.
        key: A JAX random key or an integer seed, for the first weights, shuffling and dropout.
        shuffle: Whether each epoch takes the rows in a new order. A loader keeps its own order.
        sample_weight: Shaped (rows,). Only the ratios matter, taken over the whole data set.
        validation: `(x, y)`, `(x, y, sample_weight)` or a loader, scored after each epoch.
            The epoch with the lowest validation loss is the one returned.
        patience: Stop after this many epochs without a lower validation loss.
        callback: Called with an `EpochReport` after each epoch. Return `True` to stop.
        checkpoint: A file to save progress in. The same call resumes from it.
        progress: Whether to show a progress bar. By default it appears after a few seconds.

    Raises:
        ValueError: If an argument or the data is bad. The message names the cause.
        DivergenceError: If the loss or the weights blow up.

    Examples:
        >>> import jaxnn
        >>> x, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
        >>> net = jaxnn.MLP((2, 16, 2), loss="cross_entropy")
        >>> result = jaxnn.fit(net, x, y)
        >>> jaxnn.predict(net, result.params, x).argmax(1)
        array([0, 1, 1, 0])
    """
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of one EpochReport, not {callback!r}.")
    show = None if progress is None else flag("progress", progress)
    run = plan_run(
        net,
        (x, y, sample_weight),
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        weight_decay=weight_decay,
        optimizer=optimizer,
        params=params,
        key=key,
        shuffle=shuffle,
        validation=validation,
        patience=patience,
    )
    return _train(run, None if checkpoint is None else Checkpoint(checkpoint, run), callback, show)


def _train(
    run: Run, file: Checkpoint | None, callback: Callback | None, show: bool | None
) -> FitResult:
    run, progress = file.resume() if file else (run, run.start())
    try:
        with _progress_bar(run, progress, show) as bar:
            runner = EpochRunner(run, bar.update, one_at_a_time=callback is not None)
            while not run.is_finished(progress):
                progress = runner.advance(progress)
                _label(bar, run, progress)
                if file:
                    file.save_if_due(progress)
                if callback is not None and _asks_to_stop(callback, run, progress):
                    break
        if file:
            file.save(progress)
        return run.result(progress)
    except BaseException as error:
        error.result = run.result(progress)  # type: ignore[attr-defined]
        error.add_note(
            f"fit had finished {progress.epoch} epochs. Their weights and history are in this "
            "exception's `result` (at a prompt: sys.last_value.result)."
        )
        if file:
            with suppress(OSError):  # the first error is the one to report
                file.save(progress)
        raise


def _asks_to_stop(callback: Callback, run: Run, progress: Progress) -> bool:
    answer = callback(
        EpochReport(progress.epoch, progress.metrics(), run.for_raw_inputs(progress.params))
    )
    # Only a boolean counts: a callback such as `lambda report: file.write(...)` returns a number.
    return getattr(answer, "dtype", type(answer)) in (bool, np.bool_) and bool(answer)


def _label(bar: tqdm, run: Run, progress: Progress) -> None:
    figures = ", ".join(f"{name}={value:.4g}" for name, value in progress.metrics().items())
    bar.set_description(f"Epoch {progress.epoch}/{run.schedule.epochs}", refresh=False)
    bar.set_postfix_str(figures, refresh=False)


def _progress_bar(run: Run, progress: Progress, show: bool | None) -> tqdm:
    return tqdm(
        total=run.schedule.epochs * run.steps_an_epoch,
        initial=progress.epoch * run.steps_an_epoch,
        unit="step",
        disable=show is False,
        delay=0 if show else QUIET_SECONDS,
        mininterval=0.3,
        miniters=1,
    )
