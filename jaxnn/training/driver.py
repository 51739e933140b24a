"""The one loop over epochs. `fit`, `fit_many` and the estimators differ in the `Run` they pass."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol

import jax
import numpy as np
import optax
from tqdm import tqdm

from jaxnn.data.dataset import Dataset
from jaxnn.data.scaling import InputScaling
from jaxnn.layers import Layer
from jaxnn.network import MLP
from jaxnn.parameters import Params, with_layers
from jaxnn.runtime import members
from jaxnn.runtime.signals import exiting_on_sigterm, uninterrupted
from jaxnn.training.state import EarlyStopping, TrainState
from jaxnn.training.validation import Validation

QUIET_SECONDS = 3.0  # shorter runs show no progress bar, unless asked to


@dataclass(frozen=True)
class FitResult:
    """A trained network's parameters, and how training went.

    Attributes:
        params: The parameters after the last epoch or, with validation, after the best one.
        history: One value an epoch. `"loss"` is the mean over the epoch's rows, each taken just
            before its step. Validation adds `"val_loss"`, and `"val_accuracy"` or `"val_r2"`.
        epoch: The epoch that `params` comes from, counting from 1. It is 0 if none finished.
        opt_state: The optimiser's state after the last epoch, as a schedule-free optimiser's
            `eval_params` needs it. With validation, `params` may be from an earlier epoch.
        unknowns: From `fit_residuals`, the fitted constants by name.
    """

    params: Params
    history: dict[str, list[float]]
    epoch: int
    opt_state: optax.OptState = None
    unknowns: dict[str, np.ndarray] = field(default_factory=dict)

    def __repr__(self) -> str:
        at_epoch = {name: values[self.epoch - 1] for name, values in self.history.items() if values}
        figures = "".join(f", {name}={value:.4g}" for name, value in at_epoch.items())
        return f"FitResult(epoch={self.epoch}{figures}, params=..., history=...)"


@dataclass(frozen=True)
class EpochReport:
    """What a callback receives after each epoch.

    Attributes:
        epoch: The epoch just finished, counting from 1.
        metrics: That epoch's entries of `history`.
        params: The parameters now, ready for `predict` or `save`.
    """

    epoch: int
    metrics: dict[str, float]
    params: Params


class DivergenceError(FloatingPointError):
    """The loss or the weights blew up during `fit`.

    Attributes:
        result: The run up to its last finished epoch. From `fit_many`, a list of them.
    """

    result: FitResult | list[FitResult]


Callback = Callable[[EpochReport], object]


class Solver(Protocol):
    """A way to move the parameters. `minibatch.Descent` is the usual one."""

    @property
    def steps_an_epoch(self) -> int: ...

    def step(
        self, state: TrainState, most_epochs: int, active: np.ndarray, tick: Callable[[int], object]
    ) -> tuple[TrainState, np.ndarray]:
        """Run from one epoch up to `most_epochs`, calling `tick` with each few steps taken.

        Return the state with its new `params` and `opt_state`, and the losses, shaped (members,
        epochs). The given state's arrays must stay valid. Only the members `active` matter.
        """

    def model(self, state: TrainState) -> Params:
        """The parameters to score and return: the state's own, or perhaps an average."""


class Saver(Protocol):
    def save(self, state: TrainState, *, only_if_due: bool = False) -> None: ...


@dataclass(frozen=True)
class Run:
    """All about a run that stays the same from epoch to epoch."""

    net: MLP
    data: Dataset
    solver: Solver
    epochs: int
    validation: Validation | None
    stopping: EarlyStopping
    frozen: dict[int, Layer] = field(default_factory=dict)  # as given: scaling would round them

    def active(self, state: TrainState) -> np.ndarray:
        """Which members are not finished."""
        return (state.epochs < self.epochs) & ~(state.converged | self.stopping.has_given_up(state))

    def for_raw_inputs(self, state: TrainState, stacked: Params) -> list[Params]:
        """Each member's parameters as users get them."""
        fold = state.scaling and jax.tree_util.Partial(InputScaling.fold, state.scaling.inputs)
        each = members.unstack(self.data.devices.collect(stacked), fold or None)
        frozen = jax.device_put(self.frozen)
        return [with_layers(params, frozen) for params in each]

    def best(self, state: TrainState) -> Params:
        """The parameters to return: those that the stopping rule chose, or else the latest."""
        latest = self.solver.model(state)
        return members.select(state.best_epoch > 0, state.best_params or latest, latest)

    def histories(self, state: TrainState) -> list[dict[str, list[float]]]:
        names, curves = (
            ("loss", *(self.validation.names if self.validation else ())),
            state.curves(),
        )
        return [
            {name: curves[name][member, :epochs].tolist() if epochs else [] for name in names}
            for member, epochs in enumerate(state.epochs)
        ]

    def results(self, state: TrainState) -> list[FitResult]:
        opt_state = self.data.devices.collect(state.opt_state)
        each = zip(self.for_raw_inputs(state, self.best(state)), self.histories(state), strict=True)
        return [
            FitResult(
                *pair, int(state.best_epoch[i] or state.epochs[i]), members.take(opt_state, i)
            )
            for i, pair in enumerate(each)
        ]


def train[T](
    run: Run,
    state: TrainState,
    finish: Callable[[TrainState], T],
    *,
    checkpoint: Saver | None = None,
    callback: Callback | None = None,
    show: bool | None = None,
) -> T:
    """Train to the end and return `finish(state)`. An exception gets that as its `result`."""
    processes = run.data.devices.processes
    has_callback = any(processes.share(callback is not None))
    most_epochs = 1 if has_callback or run.validation else run.epochs
    try:
        with exiting_on_sigterm(saves=False, waits=False), _progress_bar(run, state, show) as bar:
            while run.active(state).any():
                state = _advance(run, state, most_epochs, bar.update)
                _label(bar, run, state)
                if checkpoint:
                    checkpoint.save(state, only_if_due=True)
                if has_callback and any(processes.share(_asks_to_stop(callback, run, state))):
                    break
        if checkpoint:
            checkpoint.save(state)
        return finish(state)
    except BaseException as error:
        with uninterrupted():
            error.result = finish(state)  # type: ignore[attr-defined]
            error.add_note(
                f"fit had finished {state.epoch} epochs. Their weights and history are in this "
                "exception's `result` (at a prompt: sys.last_value.result)."
            )
            if checkpoint:
                with suppress(OSError):  # the first error is the one to report
                    checkpoint.save(state)
        raise


def _advance(
    run: Run, before: TrainState, most_epochs: int, tick: Callable[[int], object]
) -> TrainState:
    """Train for an epoch or a few, validate, and note the best."""
    active = run.active(before)
    state, losses = run.solver.step(before, most_epochs, active, tick)
    params, opt_state = members.select(
        active, (state.params, state.opt_state), (before.params, before.opt_state)
    )
    epochs = before.epochs + active * losses.shape[1]
    state = state._replace(params=params, opt_state=opt_state, epochs=epochs)
    state.history.setdefault("loss", []).extend(losses.T)
    if run.validation is None:
        return state
    model = run.solver.model(state)
    for name, values in run.validation.score(model, state.scaling, active).items():
        state.history.setdefault(name, []).append(values)
    return run.stopping.judge(state, model, active)


def _asks_to_stop(callback: Callback | None, run: Run, state: TrainState) -> bool:
    if callback is None:
        return False
    (params,) = run.for_raw_inputs(state, run.solver.model(state))
    answer = callback(EpochReport(state.epoch, state.metrics(), params))
    # Only a boolean counts: a callback such as `lambda report: file.write(...)` returns a number.
    return getattr(answer, "dtype", type(answer)) in (bool, np.bool_) and bool(answer)


def _label(bar: tqdm, run: Run, state: TrainState) -> None:
    figures = ", ".join(f"{name}={value:.4g}" for name, value in state.metrics().items())
    bar.set_description(f"Epoch {state.epoch}/{run.epochs}", refresh=False)
    bar.set_postfix_str(figures, refresh=False)


def _progress_bar(run: Run, state: TrainState, show: bool | None) -> tqdm:
    return tqdm(
        total=run.epochs * run.solver.steps_an_epoch,
        initial=state.epoch * run.solver.steps_an_epoch,
        unit="step",
        disable=show is False or not run.data.devices.processes.leads,
        delay=0 if show else QUIET_SECONDS,
        mininterval=0.3,
        miniters=1,
    )
