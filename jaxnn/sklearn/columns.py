"""From a table as people have it to a matrix of numbers, with a code for each category."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from jaxnn.checks.arrays import as_numbers, column_label, column_names, place
from jaxnn.sklearn import cells

FEW_LEVELS = 20  # up to this many distinct values, any text is a fine category
MOST_LEVELS = 1024  # in one column
LEVELS_IN_ALL = 4096  # shared among the columns
RARE = -1  # the code of a category that is unseen, or too rare to learn from
_CYCLES = 86400 * np.array([1, 7, 365.2425])  # a day, a week and a year, in seconds


class Column(NamedTuple):
    """How to read one of the user's columns."""

    kind: str  # "number", "date", "category" or "empty"
    levels: tuple[str, ...] = ()


def as_table(x: Any) -> Any:
    """A numeric matrix, dense or sparse, if `x` is one; else a frame or a matrix of cells."""
    if _is_frame(x):
        is_plain = hasattr(x, "iloc") and all(dtype.kind in "biuf" for dtype in x.dtypes)
        if not (is_plain or 0 in x.shape):
            return x
        x = as_numbers("X", x)
    if type(x) is np.ndarray and x.ndim == 2 and x.size and x.dtype.kind in "biuf":
        return x
    if isinstance(x, np.ma.MaskedArray):
        x = as_numbers("X", x)
    if isinstance(x, list | tuple) and np.asarray(x[:1]).dtype.kind in "US":
        x = np.array(x, object)  # or NumPy would turn the numbers into text
    return check_array(x, accept_sparse="csr", dtype=None, ensure_all_finite=False, input_name="X")


def recognise(table: Any) -> list[Column]:
    """Decide what each column holds."""
    if _is_numeric(table):
        # Only a column that starts with a gap can be empty.
        gaps = [] if sparse.issparse(table) else np.flatnonzero(np.isnan(table[0])).tolist()
        empty = {j for j in gaps if np.isnan(table[:, j]).all()}
        return [Column("empty" if j in empty else "number") for j in range(table.shape[1])]
    names, found = column_names(table), {}
    for j, (values, is_declared) in enumerate(_columns_of(table)):
        found[j] = _recognise(values, is_declared, column_label(j, names))
    categories = sum(isinstance(column, Counter) for column in found.values())
    most = min(MOST_LEVELS, max(FEW_LEVELS, LEVELS_IN_ALL // max(1, categories)))
    return [_keep_common(c, most) if isinstance(c, Counter) else c for c in found.values()]


def read(table: Any, columns: list[Column], names: list[Any] | None) -> Any:
    """A matrix with a column for each of the user's, then each date's places in its cycles."""
    if _is_numeric(table) and all(column.kind in ("number", "empty") for column in columns):
        return table
    parts = [
        _read(values, column, j, names)
        for j, ((values, _), column) in enumerate(zip(_columns_of(table), columns, strict=True))
    ]
    dates = [part for part, column in zip(parts, columns, strict=True) if column.kind == "date"]
    return np.array(parts + [date % cycle for date in dates for cycle in _CYCLES], float).T


def _is_frame(x: Any) -> bool:
    return hasattr(x, "columns") and hasattr(x, "dtypes")


def _is_numeric(table: Any) -> bool:
    return not _is_frame(table) and table.dtype.kind in "biuf"


def _columns_of(table: Any) -> Iterator[tuple[np.ndarray, bool]]:
    """Each column's values, and whether its dtype declares it a category."""
    if not _is_frame(table):
        yield from (
            (values, False) for values in (table.toarray() if sparse.issparse(table) else table).T
        )
        return
    for series in (s for _, s in table.items()) if hasattr(table, "items") else table.get_columns():
        yield np.asarray(series), str(series.dtype).lower().startswith(("categor", "enum"))


def _distinct(values: np.ndarray, label: str) -> tuple[list[Any], np.ndarray]:
    """The distinct cells, and each row's index into them."""
    if values.dtype.kind in "biufmM":
        distinct, index = np.unique(values, return_inverse=True)
        return list(distinct), index
    seen: dict[Any, int] = {}
    try:
        index = np.array([seen.setdefault(cell, len(seen)) for cell in values.tolist()])
        wrong = [cell for cell in seen if not cells.is_supported(cell)]
    except TypeError:  # a list or a dictionary, say
        wrong = [cell for cell in values.tolist() if not cells.is_supported(cell)]
    if wrong:
        raise TypeError(
            f"In X, {label} holds a {type(wrong[0]).__name__}, but each cell of the argument must "
            "be a string, a number or a date. Convert the column, or drop it."
        )
    return list(seen), index


def _recognise(values: np.ndarray, is_declared: bool, label: str) -> Column | Counter[str]:
    """The kind of column or, for a category, how often each level occurs."""
    if values.dtype.kind in "biufmM" and not is_declared:
        is_empty = values.dtype.kind in "fmM" and np.isnan(values).all()
        return Column("empty" if is_empty else "date" if values.dtype.kind == "M" else "number")
    distinct, index = _distinct(values, label)
    filled = [cell for cell in distinct if not cells.is_blank(cell)]
    if not is_declared:
        if all(cells.is_missing(cell) for cell in distinct):
            return Column("empty")
        for kind, convert in (("number", cells.as_number), ("date", cells.as_seconds)):
            if filled and all(convert(cell) is not None for cell in filled):
                return Column(kind)
        _refuse_numbers_in_disguise(filled, label)
    counts: Counter[str] = Counter()
    for cell, count in zip(distinct, np.bincount(index).tolist(), strict=True):
        counts[cells.as_category(cell)] += count
    return counts


def _refuse_numbers_in_disguise(distinct: list[Any], label: str) -> None:
    if len(distinct) <= FEW_LEVELS:
        return
    sample = distinct[:: 1 + len(distinct) // 1000]
    for convert, looks_so, kind in (
        (cells.as_number, cells.is_nearly_a_number, "numbers or dates"),
        (cells.as_seconds, lambda cell: cells.as_seconds(cell) is not None, "dates"),
    ):
        if sum(map(looks_so, sample)) > 0.8 * len(sample):
            culprit = next(cell for cell in distinct if convert(cell) is None)
            raise ValueError(
                f"In X, {label} looks like {kind}, but holds the text {str(culprit)[:40]!r}. "
                "Convert it (see read_csv's decimal=, thousands=, na_values= and parse_dates=), "
                "or give it a categorical dtype if its values are categories."
            )


def _keep_common(counts: Counter[str], most: int) -> Column:
    """Of many levels, keep those that repeat. An identifier then has none."""
    least = 1 if len(counts) <= FEW_LEVELS else 3
    common = sorted(counts, key=lambda level: (-counts[level], level))[:most]
    return Column("category", tuple(sorted(level for level in common if counts[level] >= least)))


def _read(values: np.ndarray, column: Column, j: int, names: list[Any] | None) -> np.ndarray:
    kind = values.dtype.kind
    if column.kind == "empty" or (column.kind == "category" and not column.levels):
        return np.full(len(values), np.nan)
    if column.kind == "number" and kind in "biufm":
        return values / np.timedelta64(1, "s") if kind == "m" else values
    if column.kind == "date" and kind == "M":
        return cells.seconds_of(values)
    distinct, index = _distinct(values, column_label(j, names))
    if column.kind == "category":
        codes = {level: code for code, level in enumerate(column.levels)}
        return np.array([codes.get(cells.as_category(cell), RARE) for cell in distinct])[index]
    convert = cells.as_number if column.kind == "number" else cells.as_seconds
    numbers = [np.nan if cells.is_blank(cell) else convert(cell) for cell in distinct]
    if None in numbers:
        row = int((index == numbers.index(None)).argmax())
        raise ValueError(
            f"X has {str(values[row])[:40]!r} in {place((row, j), names)}, which held "
            f"{column.kind}s in training. Convert it, or leave the cell empty."
        )
    return np.array(numbers)[index]
