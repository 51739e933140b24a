"""A fitted estimator as one immutable value, and what a solver is given to make one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import optax

from jaxnn.checks.batches import Batch
from jaxnn.network import MLP
from jaxnn.parameters import Params
from jaxnn.tabular.classification import Classes
from jaxnn.tabular.encoding import Encoded
from jaxnn.tabular.ensemble import Ensemble
from jaxnn.tabular.folds import Seen
from jaxnn.tabular.forecasting import Forecast
from jaxnn.tabular.options import Options
from jaxnn.tabular.preprocessing import Preprocessor
from jaxnn.tabular.regression import ErrorModel, Values


class History(NamedTuple):
    """The estimators' attributes of these names, less the trailing underscore."""

    loss_curve: list[float]
    n_iter: int
    best_epoch: int
    validation_losses: list[float] | None
    validation_scores: list[float] | None


@dataclass(frozen=True)
class Model[Targets: (Classes, Values)]:
    preprocessor: Preprocessor
    targets: Targets
    ensemble: Ensemble
    errors: ErrorModel | None  # a regressor's, for its intervals
    history: History
    seed: int
    seen: Seen
    forecast: Forecast | None = None  # for rows that are later than all in training
    optimizer: tuple[Params, optax.OptState] | None = None  # where partial_fit left the members

    def last_z(self, x: Encoded, columns: np.ndarray | None = None) -> np.ndarray:
        """The last layer's `z`, forecast for rows of later dates. With `columns`, its Jacobian."""
        z = self.ensemble.mean_z(x) if columns is None else self.ensemble.jacobian(x, columns)
        if self.forecast and (is_later := self.forecast.horizon(x) > 0).any():
            z[is_later] = self.forecast.extrapolate(Encoded(x.encoder, x.matrix[is_later]), columns)
        return z

    def jacobian(self, x: Encoded) -> np.ndarray:
        """The predictions' derivatives by each of the user's columns. NaN unless it is a number."""
        columns = self.preprocessor.columns
        numbers = np.flatnonzero([column.kind == "number" for column in columns])
        by_z = np.full((len(x), self.targets.outputs, len(columns)), np.nan)
        by_z[..., numbers] = self.last_z(x, numbers)
        return self.targets.jacobian(self.last_z(x), by_z)

    def interval(self: Model[Values], x: Encoded, coverage: float) -> np.ndarray:
        """Prediction intervals for the scaled targets, shaped (rows, targets, 2)."""
        if self.errors is None:
            raise ValueError(
                "Intervals come from held-out rows, and this model has no record of any. Call fit "
                "with early_stopping=True, on ten rows or more that it has not been trained on."
            )
        predicted, ends = self.targets.activate(self.last_z(x)), self.errors.ends(coverage)
        if self.forecast and self.forecast.backtest:
            ends = self.forecast.backtest.widened(ends, self.forecast.horizon(x), coverage)
            x = self.forecast.held(x)
        ends = predicted[..., None] + self.errors.sizes(x, predicted)[..., None] * ends
        return ends.clip(0) if self.targets.are_counts else ends


class Task(NamedTuple):
    """What a solver is to train on.

    Attributes:
        rows: Their `x` is `Encoded`, and their `y` holds the network's targets.
        groups: For each row, a number that it shares with the rows that are held out with it.
        unused: For each row, a bit mask of the folds that have never trained on it; see `Seen`.
        validation: The user's own validation set.
        start: The ensemble to go on from, and `optimizer` its state from `partial_fit`.
        epochs_done: How many epochs the earlier calls trained for.
        is_partial: Whether this is one call of `partial_fit`.
        is_shown: For each input, whether the networks may read it.
        is_counted: For each row, whether to use it. Unlike fewer rows, this compiles nothing new.
        most_recipes: Train only the first this many recipes of the portfolio.
    """

    options: Options
    targets: Classes | Values
    rows: Batch
    groups: np.ndarray
    unused: np.ndarray
    validation: Batch | None
    seed: int
    is_partial: bool = False
    start: Ensemble | None = None
    optimizer: tuple[Params, optax.OptState] | None = None
    epochs_done: int = 0
    is_shown: np.ndarray | bool = True
    is_counted: np.ndarray | bool = True
    most_recipes: int | None = None

    @property
    def counted(self) -> np.ndarray:
        return np.flatnonzero(np.broadcast_to(self.is_counted, len(self.groups)))

    def network(self, hidden: tuple[int, ...]) -> MLP:
        """The MLP to train. The options' hidden sizes, or a warm start's, override `hidden`."""
        options = self.options
        hidden = tuple(self.start.net.sizes[1:-1]) if self.start else hidden
        hidden = hidden if options.hidden_sizes is None else options.hidden_sizes
        sizes = self.rows.x.shape[1], *hidden, self.targets.outputs
        usual = "sin" if options.solver == "lm" else "gelu"
        activation = options.activation or (self.start.net.activation if self.start else usual)
        return MLP(sizes, activation=activation, loss=self.targets.loss, dropout=options.dropout)

    def members(self, by_rule: int) -> int:
        return self.options.members or (self.start.size if self.start else by_rule)


class Trained(NamedTuple):
    """What a solver returns.

    Attributes:
        histories: Each member's learning curves, as in `FitResult`.
        best_epoch: The latest of the selected members' best epochs.
        held_out: The ensemble's last `z` on rows that it was not trained on, and those rows.
        folds: The rows that each fold held out.
    """

    ensemble: Ensemble
    histories: list[dict[str, list[float]]]
    best_epoch: int
    held_out: tuple[np.ndarray, Batch] | None = None
    folds: Sequence[np.ndarray] = ()
    optimizer: tuple[Params, optax.OptState] | None = None
