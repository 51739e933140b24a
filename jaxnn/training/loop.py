"""The loop over epochs, with its progress bar, callback and checkpoint."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from tqdm import tqdm

from jaxnn.runtime.signals import exiting_on_sigterm
from jaxnn.storage.files import PathLike
from jaxnn.training.checkpoints import Checkpoint
from jaxnn.training.epochs import EpochRunner
from jaxnn.training.results import EpochReport, FitResult, Progress
from jaxnn.training.runs import Run
from jaxnn.training.stacks import Stack, open_stack

QUIET_SECONDS = 3.0  # shorter runs show no progress bar, unless asked to

Callback = Callable[[EpochReport], object]


def train(
    run: Run, path: PathLike | None, callback: Callback | None, show: bool | None
) -> FitResult:
    if path is None:
        return _train(run, run.start(), None, callback, show)
    with Checkpoint(path, run) as file:
        return _train(*file.resume(), file, callback, show)


def _train(
    run: Run, start: Progress, file: Checkpoint | None, callback: Callback | None, show: bool | None
) -> FitResult:
    devices = run.data.devices
    params, opt_state = devices.replicate((start.params, start.opt_state))
    members = [start._replace(params=params, opt_state=opt_state)]
    has_callback = any(devices.team.share(callback is not None))
    try:
        with open_epochs([run], members, show, one_at_a_time=has_callback) as (_, turns):
            for _ in turns:
                if file:
                    file.save_if_due(members[0])
                if has_callback and any(
                    devices.team.share(_asks_to_stop(callback, run, members[0]))
                ):
                    break
        if file:
            file.save(members[0])
        return run.result(members[0])
    except BaseException as error:
        _attach(error, run.result(members[0]), members)
        if file:
            with suppress(OSError):  # the first error is the one to report
                file.save(members[0])
        raise


def train_all(runs: list[Run], show: bool | None) -> list[FitResult]:
    members = [run.start() for run in runs]
    try:
        with open_epochs(runs, members, show, one_at_a_time=False) as (_, turns):
            for _ in turns:
                pass
    except BaseException as error:
        _attach(error, list(map(Run.result, runs, members)), members)
        raise
    return list(map(Run.result, runs, members))


@contextmanager
def open_epochs(
    runs: list[Run], members: list[Progress], show: bool | None, one_at_a_time: bool
) -> Iterator[tuple[Stack, Iterator[Any]]]:
    """Each turn of the iterator moves `members` forward, in place, by an epoch or a few."""
    platform = runs[0].data.devices.hardware.platform
    at_once = 1 if runs[0].is_streamed else len(runs)  # only data on the device can be shared
    with (
        exiting_on_sigterm(saves=False, waits=False),
        _progress_bar(runs[0], members[0], show) as bar,
        open_stack(at_once, platform) as stack,
    ):
        runner = EpochRunner(runs, stack, bar.update, one_at_a_time)

        def turns() -> Iterator[None]:
            while not all(map(Run.is_finished, runs, members)):
                members[:] = runner.advance(members)
                _label(bar, runs[0], max(members, key=lambda member: member.epoch))
                yield

        yield stack, turns()


def _attach(error: BaseException, result: object, members: list[Progress]) -> None:
    error.result = result  # type: ignore[attr-defined]
    error.add_note(
        f"fit had finished {max(member.epoch for member in members)} epochs. Their weights and "
        "history are in this exception's `result` (at a prompt: sys.last_value.result)."
    )


def _asks_to_stop(callback: Callback | None, run: Run, progress: Progress) -> bool:
    if callback is None:
        return False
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
        disable=show is False or not run.data.devices.team.leads,
        delay=0 if show else QUIET_SECONDS,
        mininterval=0.3,
        miniters=1,
    )
