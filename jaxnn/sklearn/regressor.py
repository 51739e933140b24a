"""The regressor: targets are scaled on the way in, and back on the way out."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from jaxnn import losses
from jaxnn.activations import Activation
from jaxnn.checks.arguments import by_name, number
from jaxnn.checks.arrays import as_numbers
from jaxnn.checks.batches import Batch
from jaxnn.checks.targets import check_targets
from jaxnn.checks.values import check_finite
from jaxnn.sklearn.base import BaseMLP
from jaxnn.sklearn.intervals import ErrorModel, fit_errors

_MARGIN = 0.5  # predictions may pass the training targets by this share of their range
_LOSSES = {"squared_error": "mse", "absolute_error": "mae"} | {
    name: name for name in ("huber", "quantile", "poisson")
}


class MLPRegressor(MultiOutputMixin, RegressorMixin, BaseMLP):
    """An ensemble of networks for one target or several.

    The other arguments and attributes are those of [`MLPClassifier`][jaxnn.sklearn.MLPClassifier],
    except `class_weight` and `classes_`.

    Args:
        solver: `"adam"`, or `"lm"` for a precise fit of a smooth function by Levenberg-Marquardt.
            With that, `"auto"` means one member with two layers of 24 units, no embeddings, at most
            200 iterations and a decay set from the data. No rows are held out.
        loss: `"squared_error"`, `"absolute_error"`, `"huber"`, `"quantile"` or `"poisson"`.
        quantile: The share of targets that the quantile loss wants below the prediction.
        delta: Where Huber's loss turns straight, in units of `target_scale_`.

    Attributes:
        target_shift_: For each target. A prediction is `target_shift_ + target_scale_ * output`.
        target_scale_: For each target. The losses in `loss_curve_` are those of scaled targets.
    """

    _target_range: np.ndarray  # the least and the greatest of the scaled targets in training
    _errors: ErrorModel | None

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] | int | str = "auto",
        activation: str | Activation = "gelu",
        *,
        solver: str = "adam",
        loss: str = "squared_error",
        quantile: float = 0.5,
        delta: float = 1.0,
        n_members: int | str = "auto",
        embedding_size: int | str = "auto",
        dropout: float = 0.0,
        weight_decay: float | str = "auto",
        batch_size: int | str = "auto",
        learning_rate_init: float | str = "auto",
        max_iter: int | str = "auto",
        early_stopping: bool = True,
        validation_fraction: float | str = "auto",
        n_iter_no_change: int | str = "auto",
        shuffle: bool = True,
        warm_start: bool = False,
        random_state: Any = None,
        verbose: bool | int = False,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.solver = solver
        self.loss = loss
        self.quantile = quantile
        self.delta = delta
        self.n_members = n_members
        self.embedding_size = embedding_size
        self.dropout = dropout
        self.weight_decay = weight_decay
        self.batch_size = batch_size
        self.learning_rate_init = learning_rate_init
        self.max_iter = max_iter
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.shuffle = shuffle
        self.warm_start = warm_start
        self.random_state = random_state
        self.verbose = verbose

    @available_if(lambda self: self.solver != "lm")
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one epoch on these rows. There is no such method with `solver="lm"`."""
        return self._partial_fit(X, y, sample_weight)

    def predict(self, X: Any) -> np.ndarray:
        """Shaped (rows,) for one target, and otherwise (rows, targets)."""
        return self._in_units_of_y(self._outputs(self._z(self._inputs(X))))

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """A low and a high end, between which the target falls for `coverage` of new rows.

        The intervals are wider where the held-out errors were larger. They hold for rows that are
        drawn like the training rows.

        Returns:
            Shaped (rows, 2) for one target, and otherwise (rows, targets, 2).
        """
        coverage, inputs = number("coverage", coverage, below=1), self._inputs(X)
        if self._errors is None:
            raise ValueError(
                "Intervals come from held-out rows, and this model has no record of any. Call fit "
                "with early_stopping=True, on ten rows or more."
            )
        ends = self._errors.interval(inputs, self._outputs(self._z(inputs)), coverage)
        ends = ends.clip(0) if self.net_.loss == "poisson" else ends
        return np.stack([self._in_units_of_y(ends[..., i]) for i in (0, 1)], -1)

    def jacobian(self, X: Any) -> np.ndarray:
        """The slope of `predict` by each column, in the units of `y` for one unit of the column.

        Returns:
            Shaped (rows, columns) for one target, and otherwise (rows, targets, columns), with the
            columns in their training order. NaN for a category, a date or a missing value.
        """
        z, slopes = self._z_and_slopes(X)
        outputs, (low, high) = self._outputs(z), self._limits()
        factor = self.target_scale_ * ((low < outputs) & (outputs < high))
        slopes *= (factor * outputs if self.net_.loss == "poisson" else factor)[..., None]
        return slopes[:, 0] if self.n_outputs_ == 1 else slopes

    def _outputs(self, z: np.ndarray) -> np.ndarray:
        z = z.astype(np.float64)
        return (np.exp(z.clip(max=700)) if self.net_.loss == "poisson" else z).clip(*self._limits())

    def _limits(self) -> tuple[np.ndarray, np.ndarray]:
        """No output lies much beyond the training targets, however wild the input."""
        low, high = self._target_range
        return low - _MARGIN * (high - low), high + _MARGIN * (high - low)

    def _in_units_of_y(self, outputs: np.ndarray) -> np.ndarray:
        y = self.target_shift_ + self.target_scale_ * outputs
        return y[:, 0] if self.n_outputs_ == 1 else y

    def _row_errors(self, z: np.ndarray, targets: np.ndarray) -> np.ndarray:
        loss = self.net_.objective
        return np.asarray(loss.function(z, targets, *loss.args))

    def _calibrate(self, z: np.ndarray, held_out: Batch) -> None:
        self._errors = fit_errors(held_out.x, self._outputs(z), *held_out[1:])

    def _note_training(self, targets: np.ndarray) -> None:
        low, high = self._target_range
        self._target_range = np.array(
            [np.minimum(low, targets.min(0)), np.maximum(high, targets.max(0))]
        )
        self._errors = None

    def _learn_targets(self, y: Any, weight: np.ndarray | None, classes: Any) -> None:
        y = _as_targets(y)
        if weight is not None and len(weight) == len(y):
            y, weight = y[weight > 0], weight[weight > 0]
        else:
            weight = None
        shift = np.average(y, 0, weight)
        scale = np.sqrt(np.average((y - shift) ** 2, 0, weight))
        if self.loss == "poisson":  # a shift would change the loss, but a factor only scales it
            shift, scale = np.zeros_like(shift), shift
        elif self.loss != "squared_error":  # these are chosen for outliers, which inflate both
            shift = np.median(y, 0)
            typical = 1.5 * np.median(abs(y - shift), 0)
            scale = np.where(typical > 0, typical, scale)
        self.n_outputs_, self.target_shift_ = y.shape[1], shift
        self._target_range = np.outer([np.inf, -np.inf], np.ones(y.shape[1]))  # empty, so far
        self.target_scale_ = np.where(scale > 1e-14 * abs(shift), scale, np.maximum(abs(shift), 1))

    def _targets(self, y: Any, weight: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
        y = _as_targets(y)
        if y.shape[1] != self.n_outputs_:
            raise ValueError(f"y has {y.shape[1]} columns, but had {self.n_outputs_} in training.")
        if self.loss == "poisson":
            check_targets(y, "counts", self.n_outputs_)
        return (y - self.target_shift_) / self.target_scale_, weight

    def _loss(self) -> Any:
        name = by_name("loss", self.loss, _LOSSES)
        if name == "quantile":
            return losses.quantile(number("quantile", self.quantile, below=1))
        return losses.huber(self.delta) if name == "huber" else name

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags


def _as_targets(y: Any) -> np.ndarray:
    y = as_numbers("y", y).astype(np.float64)
    if y.ndim not in (1, 2) or not y.size:
        raise ValueError(f"y has shape {y.shape}. Give (rows,), or (rows, targets).")
    check_finite("y", y, y.dtype, None, 0)
    return y.reshape(len(y), -1)
