"""Class labels of any type, and their numbers."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import column_or_1d

from jaxnn.tables.cells import is_missing

MAX_CLASSES = 100_000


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


def classes_of(y: np.ndarray) -> np.ndarray:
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


def codes_of(y: np.ndarray, classes: np.ndarray) -> np.ndarray:
    codes = {label: code for code, label in enumerate(classes.tolist())}
    try:
        return np.array([codes[label] for label in y.tolist()], np.int32)
    except KeyError as error:
        raise ValueError(f"y has the label {error}, which is not in classes_: {classes}.") from None


def _missing(where: np.ndarray) -> ValueError:
    return ValueError(
        f"y has NaN, infinity or no label in row {np.argwhere(where)[0, 0]}. Drop such rows."
    )
