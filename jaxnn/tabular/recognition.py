"""Type inference: what each training column holds, and in which format."""

import re
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from jaxnn.tabular import cells, text
from jaxnn.tabular.columns import RARE, Column, Unreadable, other_unit
from jaxnn.tabular.frames import ColumnData, Table

FEW_LEVELS = 20  # up to this many distinct values, any text is a fine category
ONE_HOT_IN_ALL = 1024  # inputs, shared among the columns
_TEXT_SHARE = 0.2  # of the rows, that must hold several words and be too rare for a category
# Too loose to read by, but enough to tell "(1,200)", "USD 3.50" and "3/4/20" from "user12".
_LOOKS_NUMERIC = re.compile(
    r"\W*\d[\d,' ]*(\.\d+)?(\W*| \D{,12})|\D{,5}\d[\d,]*[.,]\d+\D{,12}"
    r"|\d+(\D{1,8} \d+)+\D{1,8}|.{,30}\d:\d\d.{,15}"
    r"|(\d\d?|\d{4})(?P<mark>[-/. ])(\d\d?|[^\W\d]{3,9})(?P=mark)\d\d?|[^\W\d]{3}-\d\d"
)
_ADVICE = (
    "Convert it (see read_csv's decimal=, thousands=, na_values= and parse_dates=), "
    "or give it a categorical dtype if its values are categories."
)


def recognise(table: Table, more_to_come: bool = False) -> list[Column]:
    """Decide what each column holds. With `more_to_come`, an empty one may yet be filled."""
    if table.is_numeric:
        known = np.ones(table.shape[1]) if sparse.issparse(table.data) else _filled(table.data)
        found = [Column("number" if k else "empty", unit="", known=k) for k in known.tolist()]
        return [Column("number") if more_to_come and c.kind == "empty" else c for c in found]
    values = [table.values(j).distinct() for j in range(table.shape[1])]
    found = [_recognise(each, table.label(j)) for j, each in enumerate(values)]
    # A first batch is too little for target encoding, so more levels are one-hot encoded instead.
    most = _fair_share([len(c.levels) for c in found], ONE_HOT_IN_ALL * (4 if more_to_come else 1))
    for j, column in enumerate(found):
        if column.levels:
            found[j] = _spelt(_with_inputs(column, values[j], most), values[j])
        elif more_to_come and column.kind == "empty":
            found[j] = Column("number")
    return found


def with_spellings(columns: list[Column], table: Table) -> list[Column]:
    """Note the new ways in which a later table writes the levels."""
    return [
        _spelt(c, table.values(j, as_cells=True)) if c.levels else c for j, c in enumerate(columns)
    ]


def _spelt(column: Column, values: ColumnData) -> Column:
    """The column, with any new spellings of its levels in `values` added."""
    written = {str(c): c for c in values.cells if not cells.is_missing(c)}
    others = written.keys() - {*column.levels, *column.spellings}
    known = sorted(spelling for spelling in others if column.code(written[spelling]) != RARE)
    return replace(column, spellings=(*column.spellings, *known)) if known else column


def _fair_share(wanted: list[int], total: int) -> int:
    """The most that any one gets, if those that want less get all they want (max-min fairness)."""
    shares = np.arange(FEW_LEVELS, total + 1)
    return int(shares[np.minimum.outer(wanted, shares).sum(0) <= total].max(initial=FEW_LEVELS))


def _with_inputs(column: Column, values: ColumnData, most: int) -> Column:
    """Choose how many levels are one-hot encoded: fewer, the fewer rows the commonest cover."""
    if len(column.levels) <= most:
        return replace(column, one_hot=len(column.levels))
    counts = _counts(values)
    covered = sum(counts[level] for level in column.levels[:most] if level) / len(values.index)
    return replace(column, one_hot=round(most * (covered / (column.known or 1)) ** 4))


def _filled(matrix: np.ndarray) -> np.ndarray:
    """The share of each column that is not NaN."""
    gaps = sum(np.isnan(matrix[i : i + 1024]).sum(0) for i in range(0, len(matrix), 1024))
    return 1 - np.asarray(gaps) / len(matrix)


def _recognise(values: ColumnData, label: str) -> Column:
    if isinstance(values.cells, np.ndarray):
        known = 1 - float(np.isnan(values.cells).mean())
        kind = "date" if values.cells.dtype.kind == "M" else "number"
        return Column(kind if known else "empty", unit=values.unit, known=known)
    if values.is_declared:
        return _as_categories(values)
    if all(map(cells.is_missing, values.cells)):
        return Column("empty", known=0.0)
    is_filled = np.array([not cells.is_blank(cell) for cell in values.cells])
    filled = [cell for cell, is_so in zip(values.cells, is_filled, strict=True) if is_so]
    sample, trouble = filled[:: 1 + len(filled) // 200], ""
    for kind in ("number", "date"):
        if sum(_could_be(kind, cell) for cell in sample) > 0.8 * len(sample):
            try:
                return replace(_with_format(kind, filled), known=is_filled[values.index].mean())
            except Unreadable as error:
                trouble = f"{kind}s, but holds {error}"
                break
    alike = [cell for cell in sample if _LOOKS_NUMERIC.fullmatch(str(cell).strip()[:99])]
    if not trouble and len(alike) > 0.8 * len(sample):
        trouble = f"numbers or dates, but holds {Unreadable(alike[0])}"
    if trouble and len(filled) > FEW_LEVELS and not _are_codes(sample):
        raise ValueError(f"In X, {label} looks like {trouble}. {_ADVICE}")
    return _as_categories(values)


def _could_be(kind: str, cell: Any) -> bool:
    if (exact := cells.exact(kind, cell)) or not isinstance(cell, str | bytes):
        return bool(exact)
    tidy = cells.tidied(cell[:99])
    return any(cells.parse(kind, tidy, form) for form in cells.formats_like(kind, tidy))


def _with_format(kind: str, filled: list[Any]) -> Column:
    """Infer the formats and the one unit that fit every cell, or raise `Unreadable`."""
    exact = [cells.exact(kind, cell) for cell in filled]
    odd = [cell for cell, reading in zip(filled, exact, strict=True) if not reading]
    formats = cells.formats_like(kind, cells.tidied(odd[0])) if odd else ()
    # Narrow the formats cell by cell. A plain number such as "1.5" rules out a decimal comma. An
    # ISO date or a bare "0" rules out none, and "1e5" passes while the point can mark decimals.
    for cell in (filled if kind == "number" else odd) if odd else ():
        if isinstance(cell, str | bytes) and cells.tidied(cell) != "0":
            fitting = [form for form in formats if cells.parse(kind, cells.tidied(cell), form)]
            if not fitting and ("1,234.5" not in formats or not cells.exact(kind, cell)):
                raise Unreadable(cell, ", written unlike the others" * _could_be(kind, cell))
            formats = tuple(fitting) or formats
    # "1:30" may be h:mm or m:ss. Take h:mm: the two differ by a factor, which scaling removes.
    column = Column(kind, formats=formats[:1] if "h:mm" in formats else formats)
    readings = [column.reading(cell) for cell in filled] if odd else list(filter(None, exact))
    unit = next((unit for value, unit in readings if value or unit), "")
    spelt: dict[float, str] = {}
    for cell, (value, own) in zip(filled, readings, strict=True):
        if own != unit and (own or value):
            raise other_unit(cell, own, unit)
        if kind == "number" and not odd and isinstance(cell, str):
            spelling = re.sub(r"^\+|\.0*$", "", cell.strip().lower()) if value else "0"
            if spelt.setdefault(value, spelling) != spelling:
                raise Unreadable(cell, f" beside {spelt[value]!r}: one number, or two codes")
    return replace(column, unit=unit)


def _are_codes(sample: list[Any]) -> bool:
    """Whether they are like the seats "12A" and "3F", whose letters are too many to be units."""
    endings = {found[1] for cell in sample if (found := re.fullmatch(r"\d+([A-Z]+)", str(cell)))}
    return len(endings) > 3


def _counts(values: ColumnData) -> Counter[str]:
    counts: Counter[str] = Counter()
    rows = np.bincount(values.index, minlength=len(values.cells)).tolist()
    for cell, count in zip(values.cells, rows, strict=True):
        counts[cells.as_category(cell)] += count
    return counts


def _as_categories(values: ColumnData) -> Column:
    """A category or free-text column. Of many undeclared levels, the rare ones are dropped."""
    counts, rows = _counts(values), len(values.index)
    least = 0 if values.is_declared or len(counts) <= FEW_LEVELS else 3
    levels = sorted((v for v in counts if counts[v] >= least), key=lambda v: (-counts[v], v))
    known = sum(counts[level] for level in levels if level) / rows
    rare = [value for value in counts if counts[value] < least]
    is_text = sum(map(counts.__getitem__, rare)) >= _TEXT_SHARE * (rows - counts[""])
    if is_text and text.is_prose(rare):
        return Column("text", tuple(levels), known=1 - counts[""] / rows)
    return Column("category", tuple(levels), known=known)
