"""What `fit` hands back."""

from dataclasses import dataclass
from typing import Any

from jaxnn.parameters import Params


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
    """

    params: Params
    history: dict[str, list[float]]
    epoch: int
    opt_state: Any = None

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

    result: Any
