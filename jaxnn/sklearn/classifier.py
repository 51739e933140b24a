"""The classifier: labels of any type in, calibrated probabilities out."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from jaxnn.activations import Activation
from jaxnn.sklearn.base import BaseMLP, fitted
from jaxnn.tabular.classification import Classes, as_labels
from jaxnn.tabular.learning import Given


class MLPClassifier(ClassifierMixin, BaseMLP[Classes]):
    """An ensemble of networks for binary, multi-class and multi-label tables.

    Every `"auto"` follows a rule on the size of the data.

    Args:
        hidden_layer_sizes: The number of units in each hidden layer.
        activation: One of jaxnn's, or scikit-learn's `"identity"` or `"logistic"`.
        class_weight: `"balanced"`, or a dictionary from label to weight.
        n_members: How many networks to train. More bring more recipes.
        embedding_size: How many extra inputs describe each numeric column. 0 turns them off.
        dropout: The share of hidden units dropped in training.
        weight_decay: AdamW's decay, which acts like an L2 penalty.
        batch_size: Rows a step.
        learning_rate_init: The peak rate.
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
        params_: The selected members' parameters, each as many times as it was selected.
        loss_curve_: The members' mean training loss, for each epoch since the start.
        loss_: The last of those.
        validation_losses_: Their mean held-out loss for each epoch of the last `fit`, or `None`.
        validation_scores_: Likewise, their mean accuracy, or R² in the regressor.
        n_iter_: How many epochs the last call ran.
        best_epoch_: The latest epoch that a selected member was kept from, counting from 1.

    Examples:
        >>> from jaxnn.sklearn import MLPClassifier
        >>> X, y = [["red", 1.0], ["blue", None]] * 20, ["stop", "go"] * 20
        >>> print(MLPClassifier(n_members=2).fit(X, y).predict([["red", 2.0]]))
        ['stop']
    """

    classes_ = fitted("targets.labels")

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] | int | str = "auto",
        activation: str | Activation = "gelu",
        *,
        class_weight: dict[object, float] | str | None = None,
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
            if classes is None and as_labels(y).ndim == 1:
                raise ValueError("classes must be passed on the first call to partial_fit.")
        elif classes is not None and set(as_labels(classes)) != set(self.classes_):
            raise ValueError(f"classes differs from the fitted classes_, {self.classes_}.")
        return self._fit(Given(X, y, sample_weight, classes=classes), is_partial=True)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Predict the classes' log probabilities.

        Returns:
            The logarithm of `predict_proba`.
        """
        z = self._z(self._inputs(X))
        return np.ascontiguousarray(self._model.targets.log_probabilities(z))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict each class's probability.

        Returns:
            Shaped (rows, classes), in the order of `classes_`.
        """
        logarithms = self.predict_log_proba(X)
        return np.exp(logarithms, logarithms)

    def predict(self, X: Any) -> np.ndarray:
        """Predict the most probable label.

        Returns:
            Shaped (rows,) or, for multi-label targets, a 0 or 1 for each label.
        """
        z = self._z(self._inputs(X))
        return self._model.targets.decode(z)

    def jacobian(self, X: Any) -> np.ndarray:
        """The derivative of `predict_proba` by each column, for one unit of the column.

        Returns:
            Shaped (rows, classes, columns), with the columns in their training order. NaN for a
            category, a date or a missing value.
        """
        inputs = self._inputs(X)
        return self._model.jacobian(inputs)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
