"""What the classifier and the regressor share: reading tables, training, and predicting."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, Self

import jax
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from jaxnn.activations import Activation
from jaxnn.checks.arguments import flag
from jaxnn.checks.arrays import as_numbers
from jaxnn.checks.batches import Batch, check_some_weight, check_weights
from jaxnn.checks.values import blocks
from jaxnn.network import MLP
from jaxnn.parameters import Params
from jaxnn.runtime import members
from jaxnn.sklearn import ensemble, folds, planning, saving
from jaxnn.sklearn.recipe import first_params
from jaxnn.storage.files import PathLike
from jaxnn.tables import columns, encoding
from jaxnn.tables.encoding import Encoded
from jaxnn.tables.frames import Table, as_table
from jaxnn.tables.summary import Summary, summarise
from jaxnn.training.driver import Run, train
from jaxnn.training.state import TrainState


class BaseMLP(BaseEstimator, ABC):
    """A subclass says what its targets are, and what to do with the network's last `z`."""

    net_: MLP
    early_stopping: bool
    warm_start: bool
    random_state: Any
    verbose: int
    loss_curve_: list[float]
    validation_losses_: list[float] | None
    validation_scores_: list[float] | None
    _stacked: Params
    _states: tuple[Params, Any] | None  # where partial_fit left each member's optimiser

    @abstractmethod
    def _learn_targets(self, y: Any, weight: np.ndarray | None, classes: Any) -> None:
        """Set `n_outputs_`, and whatever `_targets` needs."""

    @abstractmethod
    def _targets(self, y: Any, weight: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
        """`y` as the network's targets, and the rows' final weights."""

    @abstractmethod
    def _loss(self) -> Any: ...

    def _strata(self, targets: np.ndarray) -> np.ndarray:
        return np.zeros(len(targets), int)

    def _calibrate(self, members: list[Params], held_out: list[Batch]) -> list[Params]:
        return members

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
        before = dict(vars(self))
        try:
            if is_new:
                batch, kept = self._learn_table(*data, classes, is_partial)
            else:
                planning.check_same_loss(self.net_, self._loss())
                batch, kept = self._batch(*data)
            groups = None if groups is None else folds.as_groups(groups, len(kept))[kept]
            plan = planning.make_plan(
                self,
                self._loss(),
                self._encoder,
                len(batch.x),
                is_new=is_new,
                is_partial=is_partial,
            )
            self.net_, self.n_members_ = plan.net, plan.members
            if is_new:
                self.loss_curve_ = []
            held_out, validation = self._hold_out(plan, batch, groups, validation)
            seeds = np.random.SeedSequence([self._seed, len(self.loss_curve_)])
            keys = seeds.generate_state(2 * plan.members).reshape(-1, 2)
            run, solver = ensemble.plan_run(plan, keys.tolist(), batch, held_out, validation)
            state = solver.init(self._start(keys, is_new), members.stack([plan.recipe]), None)
            if is_partial and not is_new and self._states:
                state = state._replace(params=self._states[0], opt_state=self._states[1])
            scored = (
                [validation] * plan.members if validation else [_take(batch, f) for f in held_out]
            )
            state = train(run, state, lambda state: state, show=bool(self.verbose))
        except BaseException as error:
            vars(error).pop("__notes__", None)  # they speak of `result`; here, we hold the result
            state = vars(error).pop("result", None)
            if isinstance(error, KeyboardInterrupt) and state and state.epoch:
                self._keep(run, state, scored, is_partial)
            else:
                self.__dict__ = before  # a refused call leaves the earlier model whole
            raise
        return self._keep(run, state, scored, is_partial)

    def _learn_table(
        self, X: Any, y: Any, sample_weight: Any, classes: Any, is_partial: bool
    ) -> tuple[Batch, np.ndarray]:
        """Start afresh: recognise the columns and the targets, and measure them."""
        table = as_table(X)
        if y is None:
            raise ValueError("This estimator requires y to be passed, but the target y is None.")
        self.n_features_in_, self._names = table.shape[1], table.names
        self.__dict__.pop("feature_names_in_", None)
        if table.names and all(isinstance(name, str) for name in table.names):
            self.feature_names_in_ = np.array(table.names, object)
        self._columns = columns.recognise(table)
        if is_partial:  # later batches may fill a column that is empty in this one
            as_number = columns.Column("number")
            self._columns = [as_number if c.kind == "empty" else c for c in self._columns]
        matrix = self._read(table)
        weight = _checked_weights(sample_weight, matrix.shape[0])
        self._learn_targets(y, weight, classes)
        matrix, targets, weight, kept = _counted_rows(matrix, *self._targets(y, weight))
        self._encoder = encoding.measure(
            matrix, self._columns, planning.embedding_size(self), is_partial
        )
        self._seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        return Batch(Encoded(self._encoder, matrix), targets, weight), kept

    def _batch(self, X: Any, y: Any, sample_weight: Any) -> tuple[Batch, np.ndarray]:
        matrix = self._inputs(X).matrix
        weight = _checked_weights(sample_weight, matrix.shape[0])
        matrix, targets, weight, kept = _counted_rows(matrix, *self._targets(y, weight))
        return Batch(Encoded(self._encoder, matrix), targets, weight), kept

    def _inputs(self, X: Any) -> Encoded:
        table, name = as_table(X), type(self).__name__
        if self._names is not None:
            table = table.select(self._names)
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
        matrix = self._read(table)
        columns.warn_of_lost_columns(table, matrix, self._columns)
        return Encoded(self._encoder, matrix)

    def _read(self, table: Table) -> Any:
        matrix = columns.read(table, self._columns)
        encoding.check_no_infinity(matrix, table.names)
        return matrix

    def _hold_out(
        self, plan: planning.Plan, batch: Batch, groups: np.ndarray | None, validation: Any
    ) -> tuple[list[np.ndarray], Batch | None]:
        try:
            validation = validation and self._batch(*validation)[0]
        except ValueError as error:
            raise ValueError(f"In the validation data: {error}") from None
        held_out = []
        if plan.held_out_rows and not validation:
            groups = folds.with_repeats(groups, batch.x.matrix, batch.y)
            strata = self._strata(batch.y)
            held_out = folds.hold_out(strata, groups, plan.held_out_rows, plan.members, self._seed)
        return held_out, validation

    def _start(self, keys: np.ndarray, is_new: bool) -> Params:
        if not is_new:
            return self._stacked
        return members.stack(
            [first_params(self.net_, key, self._encoder.deviation) for key in keys]
        )

    def _keep(self, run: Run, state: TrainState, held_out: list[Batch], is_partial: bool) -> Self:
        self._stacked = run.best(state)
        if held_out:
            self._stacked = members.stack(self._calibrate(self.params_, held_out))
        self._stacked = jax.device_put(self._stacked)
        self._states = (state.params, state.opt_state) if is_partial else None
        losses, *scores = (curve.mean(0).tolist() for curve in state.curves().values())
        self.n_iter_ = state.epoch
        self.best_epoch_ = len(self.loss_curve_) + int(state.best_epoch[0] or state.epoch)
        self.loss_curve_ = self.loss_curve_ + losses
        self.validation_losses_, self.validation_scores_ = scores or (None, None)
        return self

    def _predict(self, X: Any, finish: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Apply `finish` to the members' mean `z`, a block at a time so as to stay in the cache."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        z = ensemble.mean_z(self.net_, self._stacked, self._inputs(X))
        # In Fortran's order, NumPy is several times as quick at sums along short rows.
        parts = (finish(z[block].astype(np.float64, order="F")) for block in blocks(*z.shape))
        first = next(parts)
        if len(first) == len(z):
            return np.ascontiguousarray(first)
        outputs = np.empty((len(z), *first.shape[1:]), first.dtype)
        for block, part in zip(blocks(*z.shape), chain([first], parts), strict=True):
            outputs[block] = part
        return outputs

    def encode(self, X: Any) -> np.ndarray:
        """Return the inputs that `net_` reads, for use with the pure functions."""
        check_is_fitted(self)
        inputs = self._inputs(X)
        return np.concatenate([inputs[block] for block in blocks(*inputs.shape)])

    @property
    def columns_(self) -> Summary:
        """What became of each column: its `name`, its `kind` and a `note`. Prints as a table."""
        names = self._names or list(range(self.n_features_in_))
        return summarise(names, self._columns, self._encoder)

    @property
    def params_(self) -> list[Params]:
        """Each member's parameters."""
        stacked = jax.device_get(self._stacked)
        return [members.take(stacked, i) for i in range(len(stacked.layers[0].w))]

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
        return hasattr(self, "_stacked")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags


def _take(batch: Batch, rows: np.ndarray) -> Batch:
    x = Encoded(batch.x.encoder, batch.x.matrix[rows])
    return Batch(x, batch.y[rows], None if batch.weight is None else batch.weight[rows])


def _checked_weights(sample_weight: Any, rows: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weight = as_numbers("sample_weight", sample_weight).astype(np.float64)
    if weight.shape not in ((rows,), ()):
        raise ValueError(f"sample_weight has shape {weight.shape}. Give one number a row: {rows}.")
    check_weights(weight := np.broadcast_to(weight, rows))
    check_some_weight(weight.max())
    return weight / weight.max()


def _counted_rows(matrix: Any, targets: np.ndarray, weight: np.ndarray | None) -> tuple[Any, ...]:
    """Leave out the rows of weight zero, so that they have no say even in the scaling."""
    if len(targets) != matrix.shape[0]:
        raise ValueError(
            f"X has {matrix.shape[0]} rows, but y has {len(targets)}. Give one entry a row."
        )
    if weight is None or weight.all():
        return matrix, targets, weight, np.ones(len(targets), bool)
    if not weight.any():
        raise ValueError("Every row's weight is zero. Check class_weight and sample_weight.")
    kept = weight > 0
    return matrix[kept], targets[kept], weight[kept], kept
