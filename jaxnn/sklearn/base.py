"""What the classifier and the regressor share: reading tables, training, and predicting."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import jax
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxnn.activations import Activation
from jaxnn.arguments import flag, is_several, number, positive_integer
from jaxnn.arrays import as_numbers, column_names
from jaxnn.batches import Batch, check_weights
from jaxnn.files import PathLike
from jaxnn.network import MLP
from jaxnn.parameters import Params
from jaxnn.sklearn import columns, encoding, ensemble, recipe, saving
from jaxnn.sklearn.encoding import Encoded
from jaxnn.sklearn.ensemble import Member, Outcome, Rows
from jaxnn.training.checks import blocks
from jaxnn.training.fitting import MAX_MODELS
from jaxnn.training.settings import Settings

MOST_HELD_OUT = 5000  # rows for each member, by default
_ACTIVATIONS = {"identity": "linear", "logistic": "sigmoid"}  # scikit-learn's names, and ours


class BaseMLP(BaseEstimator):
    """A subclass says what its targets are, and what to do with the network's last `z`."""

    hidden_layer_sizes: Any
    activation: Any
    n_members: Any
    embedding_size: Any
    dropout: Any
    weight_decay: Any
    batch_size: Any
    learning_rate_init: Any
    max_iter: Any
    early_stopping: Any
    validation_fraction: Any
    n_iter_no_change: Any
    shuffle: Any
    warm_start: Any
    random_state: Any
    verbose: Any

    def _learn_targets(self, y: Any, weight: np.ndarray | None, classes: Any) -> None:
        raise NotImplementedError

    def _targets(self, y: Any, weight: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
        """`y` as the network's targets, and the rows' final weights."""
        raise NotImplementedError

    def _loss(self) -> Any:
        raise NotImplementedError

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
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train the ensemble. After Ctrl-C, the estimator holds the best epoch so far.

        Args:
            X: An array, sparse matrix, list of rows, or pandas or polars frame.
            y: The targets.
            sample_weight: Shaped (rows,). Only the ratios matter.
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
        return self._fit((X, y, sample_weight), validation, is_new, whole=True)

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> Self:
        is_new = not self.__sklearn_is_fitted__()
        return self._fit((X, y, sample_weight), None, is_new, whole=False, classes=classes)

    def _fit(
        self, data: tuple[Any, ...], validation: Any, is_new: bool, whole: bool, classes: Any = None
    ) -> Self:
        before, outcome = dict(vars(self)), Outcome([], [])
        held_out: list[Batch] = []
        try:
            batch = self._learn_table(*data, classes, whole) if is_new else self._batch(*data)
            settings, table_recipe = self._plan(batch, is_new, whole)
            members, held_out = self._members_for(batch, validation, table_recipe, is_new, whole)
            ensemble.train(self.net_, members, table_recipe, settings, bool(self.verbose), outcome)
        except BaseException as error:
            if not (isinstance(error, KeyboardInterrupt) and outcome.epoch):
                self.__dict__ = before  # a refused call leaves the earlier model whole
            else:
                self._keep(outcome, held_out, is_new, whole)
            raise
        return self._keep(outcome, held_out, is_new, whole)

    def _learn_table(self, X: Any, y: Any, sample_weight: Any, classes: Any, whole: bool) -> Batch:
        """Start afresh: recognise the columns and the targets, and measure them."""
        table = columns.as_table(X)
        validate_data(self, X, y, skip_check_array=True)
        self._columns = columns.recognise(table)
        if not whole:  # later batches may fill a column that is empty in this one
            as_number = columns.Column("number")
            self._columns = [as_number if c.kind == "empty" else c for c in self._columns]
        matrix = self._read(table, column_names(X))
        weight = _checked_weights(sample_weight, matrix.shape[0])
        self._learn_targets(y, weight, classes)
        matrix, targets, weight = _counted_rows(matrix, *self._targets(y, weight))
        waves = (
            None if _is_auto(self.embedding_size) else _count("embedding_size", self.embedding_size)
        )
        self._encoder = encoding.measure(matrix, self._columns, waves, more_to_come=not whole)
        self._seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        return Batch(Encoded(self._encoder, matrix), targets, weight)

    def _batch(self, X: Any, y: Any, sample_weight: Any) -> Batch:
        matrix = self._inputs(X).matrix
        weight = _checked_weights(sample_weight, matrix.shape[0])
        matrix, targets, weight = _counted_rows(matrix, *self._targets(y, weight))
        return Batch(Encoded(self._encoder, matrix), targets, weight)

    def _inputs(self, X: Any) -> Encoded:
        table = columns.as_table(X)
        is_unnamed = table is X and type(X) is np.ndarray and not hasattr(self, "feature_names_in_")
        if not (is_unnamed and X.shape[1] == self.n_features_in_):  # else there is nothing to check
            validate_data(self, X, skip_check_array=True, reset=False)
        return Encoded(self._encoder, self._read(table, column_names(X)))

    def _read(self, table: Any, names: list[Any] | None) -> Any:
        matrix = columns.read(table, self._columns, names)
        encoding.check_no_infinity(matrix, names)
        return matrix

    def _plan(self, batch: Batch, is_new: bool, whole: bool) -> tuple[Settings, recipe.TableRecipe]:
        """Check the parameters, apply the rules for those left on "auto", and set `net_`."""
        rows, hidden = len(batch.x), self.hidden_layer_sizes
        if _is_auto(hidden):
            hidden = recipe.default_hidden_sizes(rows) if is_new else self.net_.sizes[1:-1]
        hidden = [
            positive_integer("hidden_layer_sizes", n)
            for n in (hidden if is_several(hidden) else [hidden])
        ]
        activation = self.activation
        net = MLP(
            (batch.x.shape[1], *hidden, self.n_outputs_),
            activation=_ACTIVATIONS.get(activation, activation)
            if isinstance(activation, str)
            else activation,
            loss=self._loss(),
            dropout=self.dropout,
        )
        if not is_new and net.sizes != self.net_.sizes:
            raise ValueError(
                f"The fitted network has the hidden sizes {self.net_.sizes[1:-1]}, so it cannot "
                f"go on as {tuple(hidden)}. Clone the estimator to start afresh."
            )
        self.net_ = net
        size = self._or_rule("batch_size", recipe.default_batch_size(rows))
        steps_an_epoch = -(-rows // size)
        epochs = self._or_rule("max_iter", recipe.default_epochs(net, rows, steps_an_epoch))
        count = recipe.default_members(net, rows, epochs) if is_new else self.n_members_
        self.n_members_ = self._or_rule("n_members", count)
        if self.n_members_ > MAX_MODELS or not (is_new or self.n_members_ == count):
            raise ValueError(
                f"n_members may be up to {MAX_MODELS:,}, and cannot change once fitted."
            )
        rate = recipe.default_learning_rate(net) / (1 if whole else 3)
        if not _is_auto(self.learning_rate_init):
            rate = number("learning_rate_init", self.learning_rate_init)
        settings = Settings(
            epochs=epochs if whole else 1,
            batch_size=size,
            shuffle=flag("shuffle", self.shuffle),
            patience=self._or_rule("n_iter_no_change", max(5, round(0.3 * epochs))),
        )
        decay = number("weight_decay", self.weight_decay, zero=True)
        variance, steps = (
            float(self._encoder.variance),
            epochs * steps_an_epoch if whole else math.inf,
        )
        return settings, recipe.table_recipe(rate, decay, variance, steps_an_epoch, steps)

    def _or_rule(self, name: str, by_rule: int) -> int:
        value = getattr(self, name)
        return by_rule if _is_auto(value) else positive_integer(name, value)

    def _members_for(
        self,
        batch: Batch,
        validation: Any,
        table_recipe: recipe.TableRecipe,
        is_new: bool,
        whole: bool,
    ) -> tuple[list[Member], list[Batch]]:
        """Each member's start and rows, and the rows that it is scored on."""
        net, count, rows = self.net_, self.n_members_, Rows(self.net_, batch)
        done = 0 if is_new else len(self.loss_curve_)
        seeds = np.random.SeedSequence([self._seed, done]).generate_state(count) >> 1
        keys = [jax.random.key(seed) for seed in seeds.tolist()]
        if is_new:
            starts = [recipe.first_params(net, key, float(self._encoder.variance)) for key in keys]
        else:
            starts = self.params_
        states = None if is_new or whole else self._states
        states = states or [(params, table_recipe.start(net, params)) for params in starts]

        folds = self._folds(batch) if whole and validation is None else []
        if folds:
            everything = np.arange(len(batch.x))
            parts = [(rows.part(np.delete(everything, fold)), rows.part(fold)) for fold in folds]
            held_out = [_take(batch, fold) for fold in folds]
        elif validation is not None:
            try:
                held_out = [self._batch(*validation)] * count
            except ValueError as error:
                raise ValueError(f"In the validation data: {error}") from None
            scored = Rows(net, held_out[0]).part(None)
            parts = [(rows.part(None), scored)] * count
        else:
            parts, held_out = [(rows.part(None), None)] * count, []
        members = zip(keys, states, parts, strict=True)
        return [
            Member(key, state, own.view(), held) for key, state, (own, held) in members
        ], held_out

    def _folds(self, batch: Batch) -> list[np.ndarray]:
        count = min(MOST_HELD_OUT, len(batch.x) // 10)
        if not _is_auto(self.validation_fraction):
            share = number("validation_fraction", self.validation_fraction, below=1)
            count = math.ceil(share * len(batch.x))
        if not flag("early_stopping", self.early_stopping):
            return []
        return ensemble.hold_out(self._strata(batch.y), count, self.n_members_, self._seed)

    def _keep(self, outcome: Outcome, held_out: list[Batch], is_new: bool, whole: bool) -> Self:
        members = jax.device_get(outcome.params)
        self._stacked = ensemble.stacked(
            self._calibrate(members, held_out) if held_out else members
        )
        self._states = None if whole else outcome.states
        earlier = [] if is_new else self.loss_curve_
        self.loss_curve_ = earlier + outcome.losses
        self.n_iter_, self.best_epoch_ = len(outcome.losses), len(earlier) + outcome.epoch
        self.validation_losses_ = outcome.held_out_losses or None
        self.validation_scores_ = outcome.held_out_scores or None
        return self

    def _z(self, X: Any) -> np.ndarray:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return ensemble.mean_z(self.net_, self._stacked, self._inputs(X)).astype(np.float64)

    def encode(self, X: Any) -> np.ndarray:
        """Return the inputs that `net_` reads, for use with the pure functions."""
        check_is_fitted(self)
        inputs = self._inputs(X)
        return np.concatenate([inputs[block] for block in blocks(*inputs.shape)])

    @property
    def params_(self) -> list[Params]:
        """Each member's parameters."""
        members = jax.device_get(self._stacked)
        return [
            jax.tree.map(lambda leaf, i=i: leaf[i], members)
            for i in range(len(members.layers[0].w))
        ]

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


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _count(name: str, value: Any) -> int:
    if isinstance(value, Integral) and 0 <= int(value) <= 256:
        return int(value)
    raise ValueError(f'{name} must be "auto" or an integer from 0 to 256, not {value!r}.')


def _checked_weights(sample_weight: Any, rows: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weight = as_numbers("sample_weight", sample_weight).astype(np.float64)
    if weight.shape not in ((rows,), ()):
        raise ValueError(f"sample_weight has shape {weight.shape}. Give one number a row: {rows}.")
    check_weights(weight := np.broadcast_to(weight, rows))
    if not weight.any():
        raise ValueError("Every sample_weight is zero. Give at least one row a positive weight.")
    return weight / weight.max()


def _counted_rows(matrix: Any, targets: np.ndarray, weight: np.ndarray | None) -> tuple[Any, ...]:
    """Leave out the rows of weight zero, so that they have no say even in the scaling."""
    if len(targets) != matrix.shape[0]:
        raise ValueError(
            f"X has {matrix.shape[0]} rows, but y has {len(targets)}. Give one entry a row."
        )
    if weight is None or weight.all():
        return matrix, targets, weight
    if not weight.any():
        raise ValueError("Every row's weight is zero. Check class_weight and sample_weight.")
    return matrix[weight > 0], targets[weight > 0], weight[weight > 0]


def _take(batch: Batch, rows: np.ndarray) -> Batch:
    x = Encoded(batch.x.encoder, batch.x.matrix[rows])
    return Batch(x, batch.y[rows], None if batch.weight is None else batch.weight[rows])
