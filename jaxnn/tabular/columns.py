"""What each column holds, and from there a matrix of numbers, with a code for each category."""

import re
import warnings
from collections import Counter
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from jaxnn.checks.arrays import place
from jaxnn.checks.batches import blocks
from jaxnn.tabular import cells
from jaxnn.tabular.frames import Matrix, Table, Values, dense

FEW_LEVELS = 20  # up to this many distinct values, any text is a fine category
MOST_ONE_HOT = 256  # levels of one column; with more it gets a target encoding
ONE_HOT_IN_ALL = 1024  # shared among the columns
RARE = -1  # the code of a category that is unseen, or too rare to learn from
CYCLES = 86400 * np.array([1, 7, 365.2425])  # a day, a week and a year, in seconds
_COMMON = 0.005  # a level with this share of the rows is one-hot even beside a target encoding
_LARGE_BATCH = 50  # rows
_READERS = {"number": cells.as_number, "date": cells.as_date}
# Too loose to read by, but enough to tell "(1,200)", "USD 3.50" and "3/4/20" from "user12".
_LOOKS_NUMERIC = re.compile(
    r"\W*\d[\d,' ]*(\.\d+)?(\W*| \D{,12})|\D{,5}\d[\d,]*[.,]\d+\D{,12}"
    r"|\d+(\D{1,8} \d+)+\D{1,8}|.*\d:\d\d.*"
    r"|(\d\d?|\d{4})(?P<mark>[-/. ])(\d\d?|[^\W\d]{3,9})(?P=mark)\d\d?|[^\W\d]{3}-\d\d"
)
_ADVICE = (
    "Convert it (see read_csv's decimal=, thousands=, na_values= and parse_dates=), "
    "or give it a categorical dtype if its values are categories."
)


class Column(NamedTuple):
    """How to read one of the user's columns."""

    kind: str  # "number", "date", "category" or "empty"
    levels: tuple[str, ...] = ()
    unit: str | None = None  # None accepts any
    is_european: bool | None = None  # see cells.Reading; None if training gave no sign
    known: float | None = None  # the share of training rows that had a value, or one of `levels`
    one_hot: int = 0  # how many of the levels, from the first, have an input of their own


def recognise(table: Table, more_to_come: bool = False) -> list[Column]:
    """Decide what each column holds. With `more_to_come`, an empty one may yet be filled."""
    if table.is_numeric:
        known = np.ones(table.shape[1]) if sparse.issparse(table.data) else _filled(table.data)
        found = [Column("number" if k else "empty", unit="", known=k) for k in known.tolist()]
    else:
        found = [_recognise(table.values(j), table.label(j)) for j in range(table.shape[1])]
    # A first batch says little about each level's targets, so more of them get inputs instead.
    room = 4 if more_to_come else 1
    most = room * MOST_ONE_HOT
    while most > FEW_LEVELS and sum(_one_hot(c, most) for c in found) > room * ONE_HOT_IN_ALL:
        most = max(FEW_LEVELS, most // 2)
    found = [c._replace(one_hot=_one_hot(c, most)) if c.levels else c for c in found]
    return [Column("number") if more_to_come and c.kind == "empty" else c for c in found]


def _one_hot(column: Column, most: int) -> int:
    return len(column.levels) if len(column.levels) <= most else min(most, column.one_hot)


def read(table: Table, columns: list[Column]) -> Matrix:
    """A matrix with a column for each of the user's, then each date's phase in its cycles."""
    if table.is_numeric and all(c.kind in ("number", "empty") and not c.unit for c in columns):
        matrix = table.data
    else:
        parts = [_read(table, j, column) for j, column in enumerate(columns)]
        dates = [part for part, column in zip(parts, columns, strict=True) if column.kind == "date"]
        matrix = np.array(parts + [date % cycle for date in dates for cycle in CYCLES], float).T
    if matrix.dtype.kind == "f" and (not sparse.issparse(matrix) or np.isinf(matrix.data).any()):
        for block in blocks(*matrix.shape):
            if (infinite := np.isinf(dense(matrix[block]))).any():
                where = place(np.argwhere(infinite)[0], table.names, block.start)
                raise ValueError(f"X has infinity in {where}. Replace it with NaN or a number.")
    return matrix


def warn_of_lost_columns(table: Table, matrix: Matrix, columns: list[Column]) -> None:
    """Say so if a column that counts has no value to go by, in more rows than chance explains."""
    if (rows := table.shape[0]) < _LARGE_BATCH or sparse.issparse(matrix):
        return
    for j in range(len(columns)):
        column, values = columns[j], matrix[:, j]
        if column.levels:
            gap = column.levels.index("") if "" in column.levels else RARE
            is_lost = ((values == RARE) | (values == gap)).all()
        else:
            is_lost = values[0] != values[0] and np.isnan(values).all()
        if is_lost and column.known and (1 - column.known) ** rows < 1e-9:
            what = "missing or unseen in training" if column.levels else "missing"
            message = f"In X, all {rows:,} values of {table.label(j)} are {what}."
            warnings.warn(f"{message} The model does without that column.", stacklevel=5)


def _filled(matrix: np.ndarray) -> np.ndarray:
    gaps = sum(np.isnan(matrix[i : i + 1024]).sum(0) for i in range(0, len(matrix), 1024))
    return 1 - np.asarray(gaps) / len(matrix)


def _recognise(values: Values, label: str) -> Column:
    if values.index is None:
        known = 1 - float(np.isnan(values.cells).mean())
        kind = "date" if values.cells.dtype.kind == "M" else "number"
        return Column(kind if known else "empty", unit=values.unit, known=known)
    if values.is_declared:
        return _as_categories(values)
    if all(map(cells.is_missing, values.cells)):
        return Column("empty", known=0.0)
    filled = [cell for cell in values.cells if not cells.is_blank(cell)]
    sample, culprit = filled[:: 1 + len(filled) // 200], None
    for kind, reader in _READERS.items():
        if sum(reader(cell) is not None for cell in sample) > 0.8 * len(sample):
            try:
                numbers, column = _numbers(values.cells, Column(kind))
                return column._replace(known=1 - float(np.isnan(numbers)[values.index].mean()))
            except _Unreadable as error:
                culprit = error
                break
    if len(filled) > FEW_LEVELS and not _are_codes(sample):
        if culprit:
            raise ValueError(f"In X, {label} looks like {kind}s, but holds {culprit}. {_ADVICE}")
        alike = [cell for cell in sample if _LOOKS_NUMERIC.fullmatch(str(cell).strip())]
        if len(alike) > 0.8 * len(sample):
            raise ValueError(
                f"In X, {label} looks like numbers or dates, but holds the text "
                f"{_shown(alike[0])}. {_ADVICE}"
            )
    return _as_categories(values)


def _are_codes(sample: list[Any]) -> bool:
    """Whether they are like the seats "12A" and "3F", whose letters are too many to be units."""
    endings = {found[1] for cell in sample if (found := re.fullmatch(r"\d+([A-Z]+)", str(cell)))}
    return len(endings) > 3


def _as_categories(values: Values) -> Column:
    """The commonest first. Of many undeclared levels, only those that repeat."""
    counts: Counter[str] = Counter()
    rows = np.bincount(values.index, minlength=len(values.cells)).tolist()
    for cell, count in zip(values.cells, rows, strict=True):
        counts[cells.as_category(cell)] += count
    least = 0 if values.is_declared or len(counts) <= FEW_LEVELS else 3
    levels = sorted((v for v in counts if counts[v] >= least), key=lambda v: (-counts[v], v))
    known = sum(counts[level] for level in levels if level) / len(values.index)
    common = sum(counts[level] >= max(_COMMON * len(values.index), 20) for level in levels)
    return Column("category", tuple(levels), known=known, one_hot=common)


class _Unreadable(Exception):
    def __init__(self, distinct: list[Any], index: int, reason: str = "") -> None:
        super().__init__(f"the text {_shown(distinct[index])}{reason}")
        self.index = index


def _numbers(distinct: list[Any], column: Column) -> tuple[np.ndarray, Column]:
    """Read all the cells by one convention and in one unit, and note which those were."""
    either, unit = np.full((2, len(distinct)), np.nan), column.unit
    for i, cell in enumerate(distinct):
        if cells.is_blank(cell):
            continue
        reading = _READERS[column.kind](cell)
        if reading is None:
            raise _Unreadable(distinct, i)
        unit = reading.unit if unit is None else unit
        if reading.unit != unit and not (column.unit and _may_omit(unit, reading.unit)):
            raise _Unreadable(distinct, i, f", {_in(reading.unit)} where others are {_in(unit)}")
        either[:, i] = reading[:2]
    is_filled = ~np.isnan(either).all(0)
    fails, differs = np.isnan(either) & is_filled, (either[0] != either[1]) & is_filled
    if fails.any(1).all():
        first = int(fails.argmax(1).max())
        raise _Unreadable(distinct, first, ", written unlike the cells before it")
    is_european = column.is_european
    if fails.any():
        is_european = bool(fails[0].any())
    elif is_european is None:
        for i in np.flatnonzero(differs).tolist():
            if column.kind == "date" or "," in str(distinct[i]):  # a lone point is a decimal one
                raise _Unreadable(distinct, i, ", which can be read in two ways")
    return either[int(bool(is_european))], column._replace(unit=unit, is_european=is_european)


def _may_omit(unit: str, found: str) -> bool:
    """Whether a bare number can stand for one in `unit`. "12%" could have become 12 or 0.12."""
    return not found and unit not in ("%", cells.DURATION, cells.ZONED)


def _in(unit: str) -> str:
    names = {"": "bare", cells.ZONED: "in a time zone", cells.DURATION: "as a length of time"}
    return names.get(unit, f"in {unit!r}")


def _shown(cell: Any) -> str:
    return repr(str(cell)[:40])


def _read(table: Table, j: int, column: Column) -> np.ndarray:
    if column.kind == "empty" or (column.kind == "category" and not column.levels):
        return np.full(table.shape[0], np.nan)
    if column.kind == "category":
        values = table.values(j, as_cells=True)
        return codes_of(values.cells, column.levels)[values.index]
    values = table.values(j)
    if values.index is None:
        kind, is_usual = values.cells.dtype.kind, column.unit in (None, values.unit)
        if is_usual and column.kind == "date" and kind == "M":
            return cells.seconds_of(values.cells)
        if is_usual and column.kind == "number" and kind != "M":
            return values.cells / np.timedelta64(1, "s") if kind == "m" else values.cells
        values = table.values(j, as_cells=True)
    try:
        return _numbers(values.cells, column)[0][values.index]
    except _Unreadable as error:
        raise ValueError(
            f"In row {(values.index == error.index).argmax()}, {table.label(j)}, X has {error}. "
            f"That column held {column.kind}s in training. Write the cell as those were, or "
            "leave it empty."
        ) from None


def codes_of(distinct: list[Any], levels: tuple[str, ...]) -> np.ndarray:
    """A level spelt the same way or, failing that, the only one that means the same."""
    by_spelling = {level: code for code, level in enumerate(levels)}
    spellings = [cells.as_category(cell) for cell in distinct]
    codes = np.array([by_spelling.get(spelling, RARE) for spelling in spellings])
    if (codes == RARE).any():
        by_meaning = _by_meaning(levels)
        for i in np.flatnonzero(codes == RARE).tolist():
            codes[i] = by_meaning.get(cells.meaning(spellings[i]), RARE)
    return codes


@lru_cache(256)
def _by_meaning(levels: tuple[str, ...]) -> dict[Any, int]:
    codes: dict[Any, int] = {}
    for code, meaning in enumerate(map(cells.meaning, levels)):
        codes[meaning] = RARE if meaning in codes else code
    return codes
