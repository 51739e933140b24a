"""What the classifier and the regressor share. An estimator is its parameters and one `Model`."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any, Self

import jax
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from jaxnn.activations import Activation
from jaxnn.checks.arguments import flag
from jaxnn.checks.batches import blocks
from jaxnn.parameters import Params
from jaxnn.runtime import members
from jaxnn.storage.files import PathLike
from jaxnn.tabular import learning, saving
from jaxnn.tabular.classification import Classes
from jaxnn.tabular.encoding import Encoded
from jaxnn.tabular.learning import Given
from jaxnn.tabular.model import Model
from jaxnn.tabular.options import as_options
from jaxnn.tabular.preprocessing import Summary, summarise
from jaxnn.tabular.regression import Values


def fitted(path: str) -> Any:
    """An attribute that reads the model. Before `fit` it raises `AttributeError`, as is usual."""
    return property(attrgetter(f"_model.{path}"))


class BaseMLP[Targets: (Classes, Values)](BaseEstimator):
    _model: Model[Targets]

    net_ = fitted("ensemble.net")
    n_members_ = fitted("ensemble.size")
    n_outputs_ = fitted("targets.outputs")
    loss_curve_ = fitted("history.loss_curve")
    validation_losses_ = fitted("history.validation_losses")
    validation_scores_ = fitted("history.validation_scores")
    n_iter_ = fitted("history.n_iter")
    best_epoch_ = fitted("history.best_epoch")

    @property
    def n_features_in_(self) -> int:
        return len(self._model.preprocessor.columns)

    @property
    def feature_names_in_(self) -> np.ndarray:
        if not self._model.preprocessor.has_feature_names:
            raise AttributeError("feature_names_in_: the training columns had no names of text.")
        return np.array(self._model.preprocessor.names, object)

    @property
    def columns_(self) -> Summary:
        """What became of each column: its `name`, its `kind` and a `note`. Prints as a table."""
        return summarise(self._model.preprocessor)

    @property
    def params_(self) -> list[Params]:
        """The selected members' parameters. One that counts for more is there several times."""
        _, stacked, selected = jax.device_get(self._model.ensemble)
        return [members.take(stacked, i) for i in selected.tolist()]

    @property
    def loss_(self) -> float:
        """The last epoch's training loss."""
        return self.loss_curve_[-1]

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
            X: An array, sparse matrix, list of rows or of dicts, or pandas, polars or Arrow table.
            y: The targets.
            sample_weight: Shaped (rows,). Only the ratios matter.
            groups: A label for each row, such as its customer. A group is held out whole.
            X_val: A validation set that chooses the best epoch, in place of rows held out from `X`.
            y_val: Its targets.
            sample_weight_val: Its weights.
        """
        if (X_val is None) != (y_val is None):
            raise ValueError("Give both X_val and y_val, or neither.")
        if X_val is not None and not self.early_stopping:
            raise ValueError("X_val chooses the best epoch, so it needs early_stopping=True.")
        validation = None if X_val is None else Given(X_val, y_val, sample_weight_val)
        return self._fit(Given(X, y, sample_weight, groups), validation)

    def _fit(self, given: Given, validation: Given | None = None, is_partial: bool = False) -> Self:
        goes_on = is_partial or flag("warm_start", self.warm_start)
        earlier = getattr(self, "_model", None) if goes_on else None
        options = as_options(self.get_params(deep=False))
        try:
            self._model = learning.fit(options, earlier, given, validation, is_partial)
        except BaseException as error:
            vars(error).pop("__notes__", None)  # they speak of `result`, which we keep instead
            if isinstance(so_far := vars(error).pop("result", None), Model):
                self._model = so_far
            raise
        return self

    def _inputs(self, X: Any) -> Encoded:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self._model.preprocessor.inputs(self._model.preprocessor.read(X)[1])

    def _z(self, inputs: Encoded) -> np.ndarray:
        return self._model.last_z(inputs)

    def encode(self, X: Any) -> np.ndarray:
        """Turn a table into the inputs that `net_` reads, for use with the pure functions.

        Returns:
            Shaped (rows, inputs), in float32.
        """
        inputs = self._inputs(X)
        return np.concatenate([inputs[rows].copy() for rows in blocks(*inputs.shape)])

    def save(self, path: PathLike) -> None:
        """Write the fitted estimator, preprocessing included, to one file that holds no code."""
        check_is_fitted(self)
        saving.save(path, self._model, self.get_params())

    @classmethod
    def load(cls, path: PathLike, *, custom: Sequence[Activation] = ()) -> Self:
        """Read what `save` wrote. `custom` is as in `jaxnn.load`."""
        model, settings = saving.load(path, cls().__sklearn_tags__().estimator_type, custom)
        estimator = cls().set_params(**settings)
        estimator._model = model
        return estimator

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags
