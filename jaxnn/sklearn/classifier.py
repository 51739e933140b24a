"""The classifier: labels of any type in, calibrated probabilities out."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import jax
import numpy as np
from scipy import special
from sklearn.base import ClassifierMixin

from jaxnn.activations import Activation
from jaxnn.checks.batches import Batch
from jaxnn.sklearn import labels
from jaxnn.sklearn.base import BaseMLP
from jaxnn.sklearn.calibration import best_factor, with_factor


class MLPClassifier(ClassifierMixin, BaseMLP):
    """An ensemble of networks for binary, multi-class and multi-label tables.

    Every `"auto"` follows a rule on the size of the data.

    Args:
        hidden_layer_sizes: The number of units in each hidden layer. Two layers of 64, or
            three of 128 from 10,000 rows.
        activation: One of jaxnn's, or scikit-learn's `"identity"` or `"logistic"`.
        class_weight: `"balanced"`, or a dictionary from label to weight.
        n_members: How many networks to train: 16, or fewer on a large table. More bring more
            recipes.
        embedding_size: How many extra inputs describe each numeric column. 0 turns them off.
        dropout: The share of hidden units dropped in training.
        weight_decay: AdamW's decay. By default each recipe has its own.
        batch_size: Rows a step.
        learning_rate_init: The peak rate. By default each recipe has its own.
        max_iter: The number of epochs, unless training stops early.
        early_stopping: Whether rows are held out, to choose the epochs and the recipes by.
        validation_fraction: The share of rows in each fold.
        n_iter_no_change: Stop after this many epochs without a lower held-out loss.
        shuffle: Whether each epoch takes the rows in a new order.
        warm_start: Whether `fit` goes on from the fitted weights and preprocessing.
        random_state: An integer, for the same result each time.
        verbose: Whether to show a progress bar.

    Attributes:
        classes_: The labels, in the order of `predict_proba`'s columns.
        columns_: What became of each column.
        net_: The `jaxnn.MLP` that all members share. It reads `encode(X)`.
        params_: The picked members' parameters, each as many times as it was picked.
        loss_curve_: The members' mean training loss, for each epoch since the start.
        validation_losses_: Their mean held-out loss for each epoch of the last `fit`, or `None`.
        validation_scores_: Likewise, their mean accuracy, or R² in the regressor.
        n_iter_: How many epochs the last call ran.
        best_epoch_: The latest epoch that a picked member was kept from, counting from 1.

    Examples:
        >>> from jaxnn.sklearn import MLPClassifier
        >>> X, y = [["red", 1.0], ["blue", None]] * 20, ["stop", "go"] * 20
        >>> print(MLPClassifier(n_members=2).fit(X, y).predict([["red", 2.0]]))
        ['stop']
    """

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] | int | str = "auto",
        activation: str | Activation = "gelu",
        *,
        class_weight: dict[Any, float] | str | None = None,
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
        self.class_weight = class_weight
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

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Train for one epoch on these rows. The first call needs every label in `classes`."""
        if isinstance(self.class_weight, str):
            raise ValueError(
                "partial_fit cannot see all the rows, so it needs class_weight as a dictionary. "
                "sklearn.utils.class_weight.compute_class_weight gives the balanced weights."
            )
        if not self.__sklearn_is_fitted__():
            if classes is None and labels.as_labels(y).ndim == 1:
                raise ValueError("classes must be passed on the first call to partial_fit.")
        elif classes is not None and set(labels.as_labels(classes)) != set(self.classes_):
            raise ValueError(f"classes differs from the fitted classes_, {self.classes_}.")
        return self._partial_fit(X, y, sample_weight, classes)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        return np.ascontiguousarray(self._log_probabilities(self._z(self._inputs(X))))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's probability, shaped (rows, classes)."""
        logarithms = self.predict_log_proba(X)
        return np.exp(logarithms, logarithms)

    def predict(self, X: Any) -> np.ndarray:
        """The most probable label or, for multi-label targets, a 0 or 1 for each label."""
        z = self._z(self._inputs(X))
        if self._multilabel:
            return (z > 0).astype(int)
        return self.classes_[z.argmax(1) if self.n_outputs_ > 1 else (z[:, 0] > 0).astype(int)]

    def jacobian(self, X: Any) -> np.ndarray:
        """The slope of `predict_proba` by each column, for one unit of the column.

        Returns:
            Shaped (rows, classes, columns), with the columns in their training order. NaN for a
            category, a date or a missing value.
        """
        z, slopes = self._z_and_slopes(X)
        chances = np.exp(self._log_probabilities(z))[..., None]
        if self._multilabel:
            return chances * (1 - chances) * slopes
        if self.n_outputs_ == 1:  # the first class's z is 0
            slopes = np.hstack([0 * slopes, slopes])
        return chances * (slopes - (chances * slopes).sum(1, keepdims=True))

    def _log_probabilities(self, z: np.ndarray) -> np.ndarray:
        # In Fortran's order, NumPy is several times as quick at sums along short rows.
        z = z.astype(np.float64, order="F")
        if self._multilabel:
            return special.log_expit(z)
        if self.n_outputs_ == 1:
            return special.log_expit(np.hstack([-z, z]))
        z -= z.max(1, keepdims=True)
        z -= np.log(np.exp(z).sum(1, keepdims=True))
        return z

    def _learn_targets(self, y: Any, weight: np.ndarray | None, classes: Any) -> None:
        y = labels.as_labels(y, warn=False)
        self._multilabel = y.ndim == 2
        if self._multilabel:
            self.classes_ = np.arange(y.shape[1])
        else:
            self.classes_ = labels.classes_of(y if classes is None else labels.as_labels(classes))
        count = len(self.classes_)
        self.n_outputs_ = 1 if count == 2 and not self._multilabel else count

    def _targets(self, y: Any, weight: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
        y = labels.as_labels(y, warn=True)
        if y.shape[1:] != ((self.n_outputs_,) if self._multilabel else ()):
            raise ValueError(
                f"y has shape {y.shape}, unlike the y that the estimator was fitted on."
            )
        if self._multilabel:
            if self.class_weight is not None:
                raise ValueError("class_weight needs one label a row. Use sample_weight instead.")
            return y, weight
        codes = labels.codes_of(y, self.classes_)
        if self.class_weight is not None and (weight is None or len(weight) == len(codes)):
            weight = self._class_weights(codes, weight)[codes] * (1 if weight is None else weight)
        return (codes[:, None] if self.n_outputs_ == 1 else codes), weight

    def _class_weights(self, codes: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            totals = np.bincount(codes, weight, len(self.classes_))
            return np.divide(1, totals, np.zeros(len(totals)), where=totals > 0)
        if not isinstance(self.class_weight, Mapping):
            raise ValueError(
                f'class_weight must be "balanced" or a dictionary, not {self.class_weight!r}.'
            )
        weights = np.array([self.class_weight.get(label, np.nan) for label in self.classes_], float)
        # A fold of a cross-validation may lack a class. A key beside an unweighted class is a slip.
        unweighted = [label not in self.class_weight for label in self.classes_]
        if any(unweighted) and (strays := set(self.class_weight) - set(self.classes_)):
            raise ValueError(f"class_weight has {strays}, but the classes are {self.classes_}.")
        weights[unweighted] = 1
        if not (np.isfinite(weights) & (weights >= 0)).all():
            raise ValueError(
                f"class_weight must be finite and not negative, not {self.class_weight}."
            )
        return weights

    def _loss(self) -> str:
        is_binary = self._multilabel or self.n_outputs_ == 1
        return "binary_cross_entropy" if is_binary else "cross_entropy"

    def _strata(self, targets: np.ndarray) -> np.ndarray:
        return super()._strata(targets) if self._multilabel else targets.ravel()

    def _row_errors(self, z: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """The squared error, which a few confident mistakes sway less than they do the loss."""
        if targets.ndim == 2:
            return ((special.expit(z) - targets) ** 2).sum(1)
        chances = np.exp(self._log_probabilities(z))
        return (chances**2).sum(1) - 2 * chances[np.arange(len(z)), targets] + 1

    def _calibrate(self, z: np.ndarray, held_out: Batch) -> None:
        stacked = with_factor(self._ensemble.stacked, best_factor(z, *held_out[1:]))
        self._ensemble = self._ensemble._replace(stacked=jax.device_put(stacked))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
