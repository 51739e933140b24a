"""A fitted estimator as one immutable value, and what a solver is given to make one."""

import warnings
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import optax

from jaxnn.checks.arrays import Names
from jaxnn.checks.batches import Batch
from jaxnn.network import MLP
from jaxnn.parameters import Params
from jaxnn.tabular import cells, columns
from jaxnn.tabular.classification import Classes
from jaxnn.tabular.columns import Column
from jaxnn.tabular.encoding import Encoded, Encoder
from jaxnn.tabular.ensemble import Ensemble
from jaxnn.tabular.frames import Matrix, as_table
from jaxnn.tabular.options import Options
from jaxnn.tabular.regression import ErrorModel, Values
from jaxnn.tabular.target_encoding import TargetEncoding

Targets = TypeVar("Targets", Classes, Values)


class Preprocessor(NamedTuple):
    """`columns` make a matrix of a table, `target_encoding` adds to it, `encoder` makes inputs."""

    names: Names
    columns: list[Column]
    target_encoding: TargetEncoding
    encoder: Encoder

    @property
    def has_feature_names(self) -> bool:
        """As scikit-learn sees it: only if all are text."""
        return self.names is not None and all(isinstance(name, str) for name in self.names)

    def read(self, X: Any) -> Matrix:
        """Find the training columns in a later table, and read them as those were read."""
        table = as_table(X) if self.names is None else as_table(X).select(self.names)
        if table.shape[1] != len(self.columns):
            raise ValueError(
                f"X has {table.shape[1]} features, but jaxnn is expecting {len(self.columns)} "
                "features as input."
            )
        if table.names is None and self.has_feature_names:
            warnings.warn(
                "X does not have valid feature names, but the estimator was fitted with feature "
                "names. Its columns are taken by position.",
                stacklevel=4,
            )
        matrix = columns.read(table, self.columns)
        columns.warn_of_lost_columns(table, matrix, self.columns)
        return matrix

    def inputs(self, matrix: Matrix) -> Encoded:
        return Encoded(self.encoder, self.target_encoding.append(matrix))

    def used_columns(self) -> list[int]:
        used = self.encoder.used_columns() | set(self.target_encoding.columns.tolist())
        return sorted(j for j in used if j < len(self.columns))


class ColumnSummary(NamedTuple):
    name: Hashable
    kind: str  # "number", "date", "category" or "ignored"
    note: str


class Summary(list[ColumnSummary]):
    """A list that prints as a table."""

    def __repr__(self) -> str:
        rows = [("column", "kind", "note"), *((str(name), kind, note) for name, kind, note in self)]
        width = max(len(row[0]) for row in rows)
        return "\n".join(f"{name:{width}}  {kind:8}  {note}".rstrip() for name, kind, note in rows)


def summarise(preprocessor: Preprocessor) -> Summary:
    used, columns = set(preprocessor.used_columns()), preprocessor.columns
    names = preprocessor.names or range(len(columns))
    return Summary(
        ColumnSummary(name, column.kind, _note(column))
        if j in used
        else ColumnSummary(name, "ignored", _why_ignored(column))
        for j, (name, column) in enumerate(zip(names, columns, strict=True))
    )


def _note(column: Column) -> str:
    units = {cells.DURATION: "in seconds", cells.ZONED: "in UTC"}
    notes = [f"{len(column.levels):,} levels"] if column.levels else []
    if column.one_hot < len(column.levels):
        notes.append("coded by their mean targets")
    if column.unit:
        notes.append(units.get(column.unit, f"in {column.unit}"))
    if column.is_european is not None and column.kind == "date":
        notes.append("day first" if column.is_european else "month first")
    elif column.is_european:
        notes.append("decimal comma")
    if column.known is not None and column.known < 1:
        notes.append(f"{1 - column.known:.1%} missing" + " or rare" * bool(column.levels))
    return ", ".join(notes)


def _why_ignored(column: Column) -> str:
    if column.kind == "category" and not column.levels:
        return "an identifier: no value occurs three times"
    return "no values" if column.kind == "empty" else "constant"


class History(NamedTuple):
    """The estimators' attributes of these names, less the trailing underscore."""

    loss_curve: list[float]
    n_iter: int
    best_epoch: int
    validation_losses: list[float] | None
    validation_scores: list[float] | None


@dataclass(frozen=True)
class Model(Generic[Targets]):
    preprocessor: Preprocessor
    targets: Targets
    ensemble: Ensemble
    errors: ErrorModel | None  # a regressor's, for its intervals
    history: History
    seed: int
    optimizer: tuple[Params, optax.OptState] | None = None  # where partial_fit left the members

    def jacobian(self, x: Encoded) -> np.ndarray:
        """The predictions' derivatives by each of the user's columns. NaN unless it is a number."""
        columns = self.preprocessor.columns
        numbers = np.flatnonzero([column.kind == "number" for column in columns])
        by_z = np.full((len(x), self.targets.outputs, len(columns)), np.nan)
        by_z[..., numbers] = self.ensemble.jacobian(x, numbers)
        return self.targets.jacobian(self.ensemble.mean_z(x), by_z)


class Task(NamedTuple):
    """What a solver is to train on.

    Attributes:
        rows: Their `x` is `Encoded`, and their `y` holds the network's targets.
        groups: For each row, a number that it shares with the rows that are held out with it.
        validation: The user's own validation set.
        earlier: The model to go on from.
        is_partial: Whether this is one call of `partial_fit`.
    """

    options: Options
    targets: Classes | Values
    rows: Batch
    groups: np.ndarray
    validation: Batch | None
    earlier: Model | None
    seed: int
    is_partial: bool

    def network(self, hidden: tuple[int, ...]) -> MLP:
        """With these hidden sizes, unless the options or the earlier model have others."""
        options = self.options
        hidden = tuple(self.earlier.ensemble.net.sizes[1:-1]) if self.earlier else hidden
        hidden = hidden if options.hidden_sizes is None else options.hidden_sizes
        sizes = self.rows.x.shape[1], *hidden, self.targets.outputs
        loss = self.targets.loss
        return MLP(sizes, activation=options.activation, loss=loss, dropout=options.dropout)

    def members(self, by_rule: int) -> int:
        return self.options.members or (self.earlier.ensemble.size if self.earlier else by_rule)


class Trained(NamedTuple):
    """What a solver returns.

    Attributes:
        histories: Each member's, as in `FitResult`.
        best_epoch: The latest that a selected member was kept from.
        held_out: The ensemble's last `z` on rows that it was not trained on, and those rows.
    """

    ensemble: Ensemble
    histories: list[dict[str, list[float]]]
    best_epoch: int
    held_out: tuple[np.ndarray, Batch] | None = None
    optimizer: tuple[Params, optax.OptState] | None = None
