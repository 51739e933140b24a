"""How a column is read: decided once in `fit`, then applied strictly to each cell by itself."""

import math
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from jaxnn.checks.arrays import place
from jaxnn.checks.batches import blocks
from jaxnn.tabular import cells
from jaxnn.tabular.frames import Matrix, Table, dense

RARE = -1  # the code of a category that is unseen, or too rare to learn from
CYCLES = 86400 * np.array([1, 7, 365.2425])  # a day, a week and a year, in seconds
_LARGE_BATCH = 50  # rows


class Unreadable(ValueError):
    def __init__(self, cell: object, reason: str = "") -> None:
        super().__init__(f"the text {str(cell)[:40]!r}{reason}")


@dataclass(frozen=True)
class Column:
    """How to read one of the user's columns.

    Attributes:
        kind: "number", "date", "category", "text" or "empty".
        levels: The categories, the commonest first. Texts that repeat are categories too.
        unit: Of a number or a date. `None` accepts any.
        formats: The number or date formats that fit every training cell. Empty if none was needed.
        known: The share of training rows that had a value; for a category, one of `levels`.
        one_hot: How many of the levels, from the first, have an input of their own.
        spellings: The other ways in which training wrote the levels, for ONNX.
    """

    kind: str
    levels: tuple[str, ...] = ()
    unit: str | None = None
    formats: tuple[str, ...] = ()
    known: float | None = None
    one_hot: int = 0
    spellings: tuple[str, ...] = ()

    @property
    def is_one_level(self) -> bool:
        return self.kind == "category" and len(self.levels) == 1 and self.known == 1

    def read(self, cell: Any) -> float:
        """A number, a date's seconds, or a category's code. NaN if there is none."""
        if self.levels:
            return self.code(cell)
        if self.kind == "number" and type(cell) in (float, int) and not self.unit:
            return cell  # as below, but quicker
        if self.kind not in ("number", "date") or cells.is_blank(cell):
            return math.nan
        value, unit = self.reading(cell)
        # A cell may omit its unit, unless that is ambiguous: 12% may be written 12 or 0.12.
        needs_unit = self.unit == cells.ZONED or (value and self.unit in ("%", cells.DURATION))
        if self.unit not in (None, unit) and (unit or needs_unit):
            raise other_unit(cell, unit, self.unit or "")
        return value

    def reading(self, cell: Any) -> cells.Reading:
        """Parse a cell's value and unit, or raise `Unreadable` if it has no reading or several."""
        exact = cells.exact(self.kind, cell)
        if not isinstance(cell, str | bytes) or (exact and not self.formats):
            found = {exact} if exact else set()
        else:
            text = cells.tidied(cell)
            forms = self.formats or cells.formats_like(self.kind, text)
            each = [cells.parse(self.kind, text, form) for form in forms]
            # "1.200" is a plain number, unless training showed that a point marks thousands.
            found = {exact} if exact and None in each else set(filter(None, each))
        if len(found) > 1:
            raise Unreadable(cell, ", which can be read in two ways")
        if not found:
            raise Unreadable(
                cell, f", not in the format {self.formats[0]!r}" if self.formats else ""
            )
        return found.pop()

    def code(self, cell: Any) -> int:
        """The level spelt the same way or, failing that, the only one that means the same."""
        if (code := self._by_spelling.get(spelling := cells.as_category(cell))) is not None:
            return code
        code = self._by_meaning.get(cells.meaning(spelling), RARE) if spelling else RARE
        if code == RARE:
            return self._by_spelling.get("", RARE) if cells.is_blank(cell) else RARE
        # As text, "1.10" is not "1.1": sections and versions are numbered so.
        has_last_zero = re.search(r"\.\d*[1-9]0+\b", f"{spelling} {self.levels[code]}")
        return RARE if has_last_zero and isinstance(cell, str) else code

    @cached_property
    def _by_spelling(self) -> dict[str, int]:
        return {level: code for code, level in enumerate(self.levels)}

    @cached_property
    def _by_meaning(self) -> dict[object, int]:
        codes: dict[object, int] = {}
        for code, meaning in enumerate(map(cells.meaning, self.levels)):
            codes[meaning] = RARE if meaning in codes else code
        return codes


def other_unit(cell: object, unit: str, usual: str) -> Unreadable:
    names = {"": "bare", cells.ZONED: "in a time zone", cells.DURATION: "as a length of time"}
    its, others = (names.get(each, f"in {each!r}") for each in (unit, usual))
    return Unreadable(cell, f", {its} where others are {others}")


def phase_columns(columns: Sequence[Column]) -> dict[int, np.ndarray]:
    """For each date column, where `read` puts its phases in the `CYCLES`."""
    dates = [j for j, column in enumerate(columns) if column.kind == "date"]
    places = len(columns) + np.arange(len(dates) * len(CYCLES)).reshape(-1, len(CYCLES))
    return dict(zip(dates, places, strict=True))


def read(table: Table, columns: Sequence[Column]) -> Matrix:
    """A matrix with a column for each of the user's, then each date's phase in its cycles."""
    if table.is_numeric and all(c.kind in ("number", "empty") and not c.unit for c in columns):
        matrix = table.data
    else:
        parts = [_read(table, j, column) for j, column in enumerate(columns)]
        for date in [parts[j] for j, column in enumerate(columns) if column.kind == "date"]:
            with np.errstate(invalid="ignore"):
                parts += [np.mod(date, cycle) for cycle in CYCLES]
        matrix = np.array(parts, float).T
    if matrix.dtype.kind == "f" and (not sparse.issparse(matrix) or np.isinf(matrix.data).any()):
        for block in blocks(*matrix.shape):
            if (infinite := np.isinf(dense(matrix[block]))).any():
                where = place(np.argwhere(infinite)[0], table.names, block.start)
                raise ValueError(f"X has infinity in {where}. Replace it with NaN or a number.")
    return matrix


def _read(table: Table, j: int, column: Column) -> Sequence[float] | np.ndarray:
    if not column.levels and column.kind not in ("number", "date"):
        return np.full(table.shape[0], np.nan)
    values = table.values(j, as_cells=bool(column.levels))
    if isinstance(values.cells, np.ndarray):
        kind = values.cells.dtype.kind
        if column.unit in (None, values.unit) and (kind == "M") == (column.kind == "date"):
            numbers = values.cells / np.timedelta64(1, "s") if kind == "m" else values.cells
            return cells.seconds_of(numbers) if kind == "M" else numbers
        values = table.values(j, as_cells=True)
    found: list[float] = []
    try:
        for cell in values.cells:
            found.append(column.read(cell))
    except Unreadable as error:
        row = len(found) if values.index is None else (values.index == len(found)).argmax()
        raise ValueError(
            f"In row {row}, {table.label(j)}, X has {error}. That column held {column.kind}s in "
            "training. Write the cell as those were, or leave it empty."
        ) from None
    return found if values.index is None else np.array(found, float)[values.index]


def warn_of_lost_columns(table: Table, matrix: Matrix, columns: Sequence[Column]) -> None:
    """Warn if a column is missing or unseen in every row, where training makes that unlikely."""
    if (rows := table.shape[0]) < _LARGE_BATCH or sparse.issparse(matrix):
        return
    for j, column in enumerate(columns):
        values = matrix[:, j]
        if column.kind == "text":
            is_lost: Any = all(map(cells.is_missing, table.values(j, as_cells=True).cells))
        elif column.levels:
            is_lost = ((values == RARE) | (values == column.code(None))).all()
        else:
            is_lost = values[0] != values[0] and np.isnan(values).all()
        if is_lost and column.known and (1 - column.known) ** rows < 1e-9:
            what = "missing or unseen in training" if column.kind == "category" else "missing"
            message = f"In X, all {rows:,} values of {table.label(j)} are {what}."
            warnings.warn(f"{message} The model does without that column.", stacklevel=5)
