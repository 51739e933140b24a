"""The regressor: targets are scaled on the way in, and back on the way out."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from jaxnn.activations import Activation
from jaxnn.checks.arguments import number
from jaxnn.sklearn.base import BaseMLP, fitted
from jaxnn.tabular.learning import Given
from jaxnn.tabular.regression import Values


class MLPRegressor(MultiOutputMixin, RegressorMixin, BaseMLP[Values]):
    """An ensemble of networks for one target or several.

    The other arguments and attributes are those of [`MLPClassifier`][jaxnn.sklearn.MLPClassifier],
    except `class_weight` and `classes_`.

    Args:
        activation: `"auto"` is `"gelu"`, or `"sin"` with `solver="lm"`.
        solver: `"adam"`, or `"lm"` for a precise fit of a smooth function by Levenberg-Marquardt.
            With that, `"auto"` means a member for each target (up to eight), with two layers of 24
            units, at most 200 iterations and a decay set from the data. No rows are held out.
        loss: `"squared_error"`, `"absolute_error"`, `"huber"`, `"quantile"` or `"poisson"`.
        quantile: The share of targets that the quantile loss wants below the prediction.
        delta: Where Huber's loss turns straight, in units of `target_scale_`.

    Attributes:
        target_shift_: For each target. A prediction is `target_shift_ + target_scale_ * output`.
        target_scale_: For each target. The losses in `loss_curve_` are those of scaled targets.
    """

    target_shift_ = fitted("targets.shift")
    target_scale_ = fitted("targets.scale")

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] | int | str = "auto",
        activation: str | Activation = "auto",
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
        random_state: int | np.random.RandomState | None = None,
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
        return self._fit(Given(X, y, sample_weight), is_partial=True)

    def predict(self, X: Any) -> np.ndarray:
        """Predict the targets.

        Returns:
            Shaped (rows,) for one target, and otherwise (rows, targets).
        """
        z, targets = self._z(self._inputs(X)), self._model.targets
        return targets.decode(targets.activate(z))

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """A low and a high end, between which the target falls for `coverage` of new rows.

        The intervals are wider where the held-out errors were larger. They hold for rows that are
        drawn like the training rows. For later dates they come from a backtest, and widen.

        Returns:
            Shaped (rows, 2) for one target, and otherwise (rows, targets, 2).
        """
        coverage, inputs = number("coverage", coverage, below=1), self._inputs(X)
        ends = self._model.interval(inputs, coverage)
        return np.stack([self._model.targets.decode(ends[..., i]) for i in (0, 1)], -1)

    def jacobian(self, X: Any) -> np.ndarray:
        """The derivative of `predict` by each column, in the data's own units.

        Returns:
            Shaped (rows, columns) for one target, and otherwise (rows, targets, columns), with the
            columns in their training order. NaN for a category, a date or a missing value.
        """
        inputs = self._inputs(X)
        return self._model.jacobian(inputs)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags
