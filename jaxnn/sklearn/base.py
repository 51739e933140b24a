"""What the classifier and the regressor share: reading tables, training, and predicting."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import jax
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from jaxnn.activations import Activation
from jaxnn.checks.arguments import by_name, flag
from jaxnn.checks.arrays import as_numbers
from jaxnn.checks.batches import Batch, check_some_weight, check_weights
from jaxnn.checks.forks import check_not_forked
from jaxnn.checks.values import blocks
from jaxnn.network import MLP
from jaxnn.parameters import Params
from jaxnn.runtime import members
from jaxnn.sklearn import ensemble, folds, planning, portfolio, precise, saving, slopes
from jaxnn.sklearn.ensemble import Ensemble
from jaxnn.sklearn.planning import Plan
from jaxnn.storage.files import PathLike
from jaxnn.tables import columns, measuring
from jaxnn.tables.encoding import Encoded
from jaxnn.tables.frames import as_table
from jaxnn.tables.reader import TableReader, read_matrix
from jaxnn.tables.statistics import LevelStatistics
from jaxnn.tables.summary import Summary, summarise
from jaxnn.training.driver import Run, train
from jaxnn.training.state import TrainState


class BaseMLP(BaseEstimator, ABC):
    """A subclass says what its targets are, and what to do with the network's last `z`."""

    net_: MLP
    solver = "adam"
    early_stopping: bool
    warm_start: bool
    random_state: Any
    verbose: int
    n_outputs_: int
    loss_curve_: list[float]
    validation_losses_: list[float] | None
    validation_scores_: list[float] | None
    _reader: TableReader
    _ensemble: Ensemble
    _states: tuple[Params, Any] | None  # where partial_fit left each member's optimiser

    @abstractmethod
    def _learn_targets(self, y: Any, weight: np.ndarray | None, classes: Any) -> None:
        """Set `n_outputs_`, and whatever `_targets` needs."""

    @abstractmethod
    def _targets(self, y: Any, weight: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
        """`y` as the network's targets, and the rows' final weights."""

    @abstractmethod
    def _loss(self) -> Any: ...

    @abstractmethod
    def _row_errors(self, z: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """What the recipes are picked by."""

    @abstractmethod
    def _calibrate(self, z: np.ndarray, held_out: Batch) -> None:
        """Learn how far to trust the ensemble, from its `z` on rows that it was not trained on."""

    def _note_training(self, targets: np.ndarray) -> None:
        """Called each time that the members have been trained on these."""

    def _strata(self, targets: np.ndarray) -> np.ndarray:
        return np.zeros(len(targets), int)

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train the ensemble. After Ctrl-C, the estimator holds the best epoch so far.

        Args:
            X: An array, sparse matrix, list of rows or of dicts, or pandas or polars frame.
            y: The targets.
            sample_weight: Shaped (rows,). Only the ratios matter.
            groups: A label for each row, such as its customer. A group is held out whole.
            X_val: Rows that choose the best epoch, in place of rows held out from `X`.
            y_val: Their targets.
            sample_weight_val: Their weights.
        """
        if (X_val is None) != (y_val is None):
            raise ValueError("Give both X_val and y_val, or neither.")
        if X_val is not None and not self.early_stopping:
            raise ValueError("X_val chooses the best epoch, so it needs early_stopping=True.")
        is_new = not (flag("warm_start", self.warm_start) and self.__sklearn_is_fitted__())
        validation = None if X_val is None else (X_val, y_val, sample_weight_val)
        return self._fit((X, y, sample_weight), validation, is_new, False, groups=groups)

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> Self:
        is_new = not self.__sklearn_is_fitted__()
        return self._fit((X, y, sample_weight), None, is_new, is_partial=True, classes=classes)

    def _fit(
        self,
        data: tuple[Any, Any, Any],
        validation: Any,
        is_new: bool,
        is_partial: bool,
        classes: Any = None,
        groups: Any = None,
    ) -> Self:
        check_not_forked()
        if by_name("solver", self.solver, {"adam": False, "lm": True}):
            precise.train(self, (*data, groups), validation, is_new)
            return self
        before = dict(vars(self))
        try:
            batch, groups = self._training_rows(*data, groups, classes, is_new, is_partial)
            plan = planning.make_plan(
                self, self._loss(), batch.x.encoder, len(batch.x), is_new, is_partial
            )
            self.net_, self.n_members_ = plan.net, plan.members
            validation, held_out = validation and self._validation_rows(*validation), []
            if plan.held_out_rows and not validation:
                strata, count = self._strata(batch.y), plan.held_out_rows
                held_out = folds.hold_out(strata, groups, count, plan.folds, self._seed)
            seeds = np.random.SeedSequence([self._seed, len(self.loss_curve_)])
            keys = seeds.generate_state(2 * plan.members).reshape(-1, 2)
            run, solver = ensemble.plan_run(plan, keys.tolist(), batch, held_out, validation)
            state = solver.init(*self._start(plan, keys, is_new), None)
            if is_partial and not is_new and self._states:
                state = state._replace(params=self._states[0], opt_state=self._states[1])
            scored = (
                [validation] if validation else [ensemble.take(batch, rows) for rows in held_out]
            )
            with ensemble.compiling_ahead(run, state, scored):
                state = train(run, state, lambda state: state, show=bool(self.verbose))
        except BaseException as error:
            vars(error).pop("__notes__", None)  # they speak of `result`; here, we hold the result
            state = vars(error).pop("result", None)
            if isinstance(error, KeyboardInterrupt) and state and state.epoch:
                self._keep(plan, run, state, batch.y, scored, is_partial)
            else:
                self.__dict__ = before  # a refused call leaves the earlier model whole
            raise
        return self._keep(plan, run, state, batch.y, scored, is_partial)

    def _training_rows(
        self, X: Any, y: Any, weight: Any, groups: Any, classes: Any, is_new: bool, is_partial: bool
    ) -> tuple[Batch, np.ndarray]:
        """Read the rows, learn from them how to read others, and number their groups."""
        if is_new:
            table = as_table(X)
            kinds = columns.recognise(table, is_partial)
            matrix = read_matrix(table, kinds)
            self._start_afresh(table.names, len(kinds))
        else:
            planning.check_same_loss(self.net_, self._loss())
            matrix = self._matrix(X)
        if y is None:
            raise ValueError("This estimator requires y to be passed, but the target y is None.")
        weight = _checked_weights(weight, matrix.shape[0])
        groups = None if groups is None else folds.as_groups(groups, matrix.shape[0])
        if is_new:
            self._learn_targets(y, weight, classes)
        matrix, y, weight, groups = _counted_rows(matrix, *self._targets(y, weight), groups)
        groups = np.arange(len(y)) if is_partial else folds.with_repeats(groups, matrix, y)
        levels = (
            LevelStatistics.blank(kinds, self.n_outputs_) if is_new else self._reader.statistics
        )
        if is_partial and not is_new:  # one batch says less than the statistics that there are
            matrix = levels.append(matrix)
        else:
            levels, matrix = levels.learn(matrix, y, weight, groups)
        if is_new:
            encoder = measuring.measure(matrix, kinds, planning.embedding_size(self), is_partial)
            self._reader = TableReader(table.names, kinds, levels, encoder)
        else:
            self._reader = self._reader._replace(statistics=levels).widened(matrix)
        return Batch(Encoded(self._reader.encoder, matrix), y, weight), groups

    def _start_afresh(self, names: list[Any] | None, count: int) -> None:
        self.n_features_in_, self.loss_curve_ = count, []
        self._seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        self.__dict__.pop("feature_names_in_", None)
        if names and all(isinstance(name, str) for name in names):
            self.feature_names_in_ = np.array(names, object)

    def _validation_rows(self, X: Any, y: Any, weight: Any) -> Batch:
        try:
            matrix = self._matrix(X)
            weight = _checked_weights(weight, matrix.shape[0])
            matrix, y, weight = _counted_rows(matrix, *self._targets(y, weight))
        except ValueError as error:
            raise ValueError(f"In the validation data: {error}") from None
        return Batch(self._reader.inputs(matrix), y, weight)

    def _matrix(self, X: Any) -> Any:
        table, name = as_table(X), type(self).__name__
        if self._reader.names is not None:
            table = table.select(self._reader.names)
        if table.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {table.shape[1]} features, but {name} is expecting "
                f"{self.n_features_in_} features as input."
            )
        if table.names is None and hasattr(self, "feature_names_in_"):
            warnings.warn(
                f"X does not have valid feature names, but {name} was fitted with feature names. "
                "Its columns are taken by position.",
                stacklevel=4,
            )
        matrix = read_matrix(table, self._reader.columns)
        columns.warn_of_lost_columns(table, matrix, self._reader.columns)
        return matrix

    def _start(self, plan: Plan, keys: np.ndarray, is_new: bool) -> tuple[Params, Any]:
        """Each member's parameters, and its recipe."""
        recipes = [recipe for recipe in plan.recipes for _ in range(plan.folds)]
        if not is_new:
            return self._ensemble.stacked, members.stack(recipes)
        deviation = self._reader.encoder.deviation
        each = zip(keys, recipes, strict=True)
        params = [portfolio.first_params(plan.net, k, r.amplitude, deviation) for k, r in each]
        return members.stack(params), members.stack(recipes)

    def _keep(
        self, plan: Plan, run: Run, state: TrainState, y: Any, scored: list[Batch], is_partial: bool
    ) -> Self:
        self._ensemble = Ensemble(jax.device_put(run.best(state)), np.arange(plan.members))
        self._states = (state.params, state.opt_state) if is_partial else None
        self._note_training(y)
        if scored:
            z, held_out = ensemble.held_out_z(plan, self._ensemble.stacked, scored)

            def error(z: np.ndarray) -> float:
                return np.average(self._row_errors(z, held_out.y), weights=held_out.weight)

            recipes = portfolio.choose(z, error, plan.members)
            picks = np.sort(recipes * plan.folds + np.arange(plan.members) % plan.folds)
            self._ensemble = self._ensemble._replace(picks=picks)
            self._calibrate(
                np.tensordot(np.bincount(recipes, minlength=len(z)), z, 1) / len(picks), held_out
            )
        # A member that has stopped stays at its last values.
        latest = np.minimum(np.arange(state.epoch), state.epochs[:, None] - 1)
        curves = (np.take_along_axis(curve, latest, 1) for curve in state.curves().values())
        losses, *scores = (curve.mean(0).tolist() for curve in curves)
        best = int(state.best_epoch[self._ensemble.picks].max()) or state.epoch
        self.n_iter_, self.best_epoch_ = state.epoch, len(self.loss_curve_) + best
        self.loss_curve_ = self.loss_curve_ + losses
        self.validation_losses_, self.validation_scores_ = scores or (None, None)
        return self

    def _inputs(self, X: Any) -> Encoded:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self._reader.inputs(self._matrix(X))

    def _z(self, inputs: Encoded) -> np.ndarray:
        check_not_forked()
        return self._ensemble.mean_z(self.net_, inputs)

    def _z_and_slopes(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        check_not_forked()
        inputs = self._inputs(X)
        by_column = slopes.z_slopes(self.net_, self._ensemble, inputs, self._reader.columns)
        return self._z(inputs), by_column

    def encode(self, X: Any) -> np.ndarray:
        """Return the inputs that `net_` reads, for use with the pure functions."""
        inputs = self._inputs(X)
        return np.concatenate([inputs[rows].copy() for rows in blocks(*inputs.shape)])

    @property
    def columns_(self) -> Summary:
        """What became of each column: its `name`, its `kind` and a `note`. Prints as a table."""
        return summarise(self._reader)

    @property
    def params_(self) -> list[Params]:
        """The picked members' parameters. One that counts for more is there several times."""
        stacked = jax.device_get(self._ensemble.stacked)
        return [members.take(stacked, i) for i in self._ensemble.picks.tolist()]

    @property
    def loss_(self) -> float:
        """The last epoch's training loss."""
        return self.loss_curve_[-1]

    def save(self, path: PathLike) -> None:
        """Write the fitted estimator, preprocessing included, to one file that holds no code."""
        check_is_fitted(self)
        saving.save(path, self)

    @classmethod
    def load(cls, path: PathLike, *, custom: Sequence[Activation] = ()) -> Self:
        """Read what `save` wrote. `custom` is as in `jaxnn.load`."""
        return saving.load(path, cls, custom)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_ensemble")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags


def _checked_weights(sample_weight: Any, rows: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weight = as_numbers("sample_weight", sample_weight).astype(np.float64)
    if weight.shape not in ((rows,), ()):
        raise ValueError(f"sample_weight has shape {weight.shape}. Give one number a row: {rows}.")
    check_weights(weight := np.broadcast_to(weight, rows))
    check_some_weight(weight.max())
    return weight / weight.max()


def _counted_rows(matrix: Any, targets: np.ndarray, weight: Any, *others: Any) -> tuple[Any, ...]:
    """Leave out the rows of weight zero, so that they have no say even in the scaling."""
    if len(targets) != matrix.shape[0]:
        raise ValueError(
            f"X has {matrix.shape[0]} rows, but y has {len(targets)}. Give one entry a row."
        )
    if weight is None or weight.all():
        return matrix, targets, weight, *others
    if not weight.any():
        raise ValueError("Every row's weight is zero. Check class_weight and sample_weight.")
    return tuple(a if a is None else a[weight > 0] for a in (matrix, targets, weight, *others))
