"""A classifier's targets: labels of any type in, calibrated probabilities out."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import optimize, sparse, special
from sklearn.utils.validation import column_or_1d

from jaxnn import losses
from jaxnn.tabular.cells import is_missing

MAX_CLASSES = 100_000
_PRIOR = 3.0  # an L2 penalty on log(temperature), or a few correct rows would drive it to 0


class Classes(NamedTuple):
    """The label encoding. Two classes have one output, the second's logit. More have one each."""

    labels: np.ndarray
    is_multilabel: bool

    @classmethod
    def learn(cls, y: Any, classes: Any) -> Self:
        if (y := as_labels(y)).ndim == 2:
            return cls(np.arange(y.shape[1]), True)
        return cls(_distinct(y if classes is None else as_labels(classes)), False)

    @property
    def outputs(self) -> int:
        return 1 if len(self.labels) == 2 and not self.is_multilabel else len(self.labels)

    @property
    def loss(self) -> losses.Loss:
        is_binary = self.is_multilabel or self.outputs == 1
        return losses.binary_cross_entropy if is_binary else losses.cross_entropy

    def encode(self, y: Any) -> np.ndarray:
        y = as_labels(y, warn=True)
        if y.shape[1:] != ((self.outputs,) if self.is_multilabel else ()):
            raise ValueError(
                f"y has shape {y.shape}, unlike the y that the estimator was fitted on."
            )
        if self.is_multilabel:
            return y
        numbers = {label: number for number, label in enumerate(self.labels.tolist())}
        try:
            y = np.array([numbers[label] for label in y.tolist()], np.int32)
        except KeyError as error:
            message = f"y has the label {error}, which is not in classes_: {self.labels}."
            raise ValueError(message) from None
        return y[:, None] if self.outputs == 1 else y

    def scaled(self, y: np.ndarray) -> np.ndarray:
        return y

    def decode(self, z: np.ndarray) -> np.ndarray:
        if self.is_multilabel:
            return (z > 0).astype(int)
        return self.labels[z.argmax(1) if self.outputs > 1 else (z[:, 0] > 0).astype(int)]

    def weigh(self, class_weight: Any, y: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
        """Each row's weight, times its class's."""
        if self.is_multilabel:
            raise ValueError("class_weight needs one label a row. Use sample_weight instead.")
        if isinstance(class_weight, str) and class_weight == "balanced":
            totals = np.bincount(y.ravel(), weight, len(self.labels))
            by_class = np.divide(1, totals, np.zeros(len(totals)), where=totals > 0)
        elif isinstance(class_weight, Mapping):
            # A fold of a cross-validation may lack a class. But a key that matches no class, beside
            # a class that has no key, is a typing error.
            unknown = set(class_weight) - set(self.labels)
            if unknown and set(self.labels) - set(class_weight):
                raise ValueError(f"class_weight has {unknown}, but the classes are {self.labels}.")
            by_class = np.array([class_weight.get(label, 1) for label in self.labels], float)
        else:
            raise ValueError(
                f'class_weight must be "balanced" or a dictionary, not {class_weight!r}.'
            )
        if not (np.isfinite(by_class) & (by_class >= 0)).all():
            raise ValueError(f"class_weight must be finite and not negative, not {class_weight}.")
        return by_class[y.ravel()] * (1 if weight is None else weight)

    def log_probabilities(self, z: np.ndarray) -> np.ndarray:
        # In Fortran's order, NumPy is several times as quick at sums along short rows.
        z = z.astype(np.float64, order="F")
        if self.is_multilabel:
            return special.log_expit(z)
        if self.outputs == 1:
            return special.log_expit(np.concatenate([-z, z], 1))
        z -= z.max(1, keepdims=True)
        z -= np.log(np.exp(z).sum(1, keepdims=True))
        return z

    def jacobian(self, z: np.ndarray, by_z: np.ndarray) -> np.ndarray:
        """The chain rule, from the derivatives of `z` to those of the probabilities."""
        chances = np.exp(self.log_probabilities(z))[..., None]
        if self.is_multilabel:
            return chances * (1 - chances) * by_z
        if self.outputs == 1:  # the first class's z is 0
            by_z = np.hstack([0 * by_z, by_z])
        return chances * (by_z - (chances * by_z).sum(1, keepdims=True))

    def row_errors(self, z: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The Brier score, for ensemble selection: confident errors sway it less than log loss."""
        if y.ndim == 2:
            return ((special.expit(z) - y) ** 2).sum(1)
        chances = np.exp(self.log_probabilities(z))
        return (chances**2).sum(1) - 2 * chances[np.arange(len(z)), y] + 1


def temperature_factor(z: np.ndarray, y: np.ndarray, weight: np.ndarray) -> float:
    """Temperature scaling: the factor on the logits that gives held-out rows the least loss."""
    z, weight = z.astype(np.float64), weight / weight.mean()

    def cost(log_factor: float) -> float:
        scaled = np.exp(log_factor) * z
        if y.ndim == 1:
            row_losses = special.logsumexp(scaled, 1) - scaled[np.arange(len(y)), y]
        else:
            row_losses = (np.logaddexp(0, scaled) - y * scaled).sum(1)
        return (weight * row_losses).sum() + _PRIOR * log_factor**2

    return np.exp(optimize.minimize_scalar(cost, bounds=(-1.5, 1.5), options={"xatol": 1e-3}).x)


def as_labels(y: Any, warn: bool = False) -> np.ndarray:
    """Return `y` shaped (rows,) or, for multi-label targets, as 0s and 1s in several columns."""
    given, y = y, y.toarray() if sparse.issparse(y) else np.asarray(y)
    if y.dtype.kind in "US" and isinstance(given, list | tuple):
        cells = np.array(given, object)  # NumPy turns a NaN or a number among words into text
        y = y if len(set(map(type, cells.flat))) == 1 else cells
    if y.ndim != 2 or y.shape[1] < 2:
        y = y if y.ndim == 1 and y.dtype.kind != "c" else column_or_1d(y, warn=warn)
    if y.dtype.kind == "T" and hasattr(y.dtype, "na_object"):  # text that may have gaps
        y = y.astype(object)
    if y.dtype == object:
        distinct = set(y.flat)
        if any(map(is_missing, distinct)):
            raise _missing(np.reshape([is_missing(label) for label in y.flat], y.shape))
        if all(isinstance(label, int | float | np.number | np.bool_) for label in distinct):
            y = np.array(y.tolist())
    if y.dtype.kind in "fmM" and not np.isfinite(y).all():
        raise _missing(~np.isfinite(y))
    if y.dtype.kind == "f" and (y != y.round()).any():
        raise ValueError(
            f"Unknown label type: continuous. y has {y[y != y.round()][0]}, which is no whole "
            "number. Use MLPRegressor, or turn the labels into text."
        )
    if y.ndim == 2 and not (y.dtype.kind in "biuf" and ((y == 0) | (y == 1)).all()):
        raise ValueError(
            "A y of several columns must hold 0 or 1 for each label. For several multi-class "
            "targets, use sklearn.multioutput.MultiOutputClassifier."
        )
    return y


def _distinct(y: np.ndarray) -> np.ndarray:
    if y.dtype == object:
        distinct = list(dict.fromkeys(y))
        try:
            distinct.sort()
        except TypeError:  # labels that have no order, or are of mixed types
            distinct.sort(key=repr)
        classes = np.fromiter(distinct, object)
    else:
        classes = np.unique(y)
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {classes}. A classifier needs at least two.")
    if len(classes) > MAX_CLASSES:
        raise ValueError(f"y has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}.")
    return classes


def _missing(where: np.ndarray) -> ValueError:
    return ValueError(
        f"y has NaN, infinity or no label in row {np.argwhere(where)[0, 0]}. Drop such rows."
    )
