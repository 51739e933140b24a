"""What became of each column, for people to read."""

from typing import Any, NamedTuple

from jaxnn.tables import cells
from jaxnn.tables.columns import Column
from jaxnn.tables.reader import TableReader


class ColumnSummary(NamedTuple):
    name: Any
    kind: str  # "number", "date", "category" or "ignored"
    note: str


class Summary(list[ColumnSummary]):
    """A list that prints as a table."""

    def __repr__(self) -> str:
        rows = [("column", "kind", "note"), *((str(name), kind, note) for name, kind, note in self)]
        width = max(len(row[0]) for row in rows)
        return "\n".join(f"{name:{width}}  {kind:8}  {note}".rstrip() for name, kind, note in rows)


def summarise(reader: TableReader) -> Summary:
    used, columns = set(reader.used_columns()), reader.columns
    names = reader.names or range(len(columns))
    return Summary(
        ColumnSummary(name, column.kind, _note(column))
        if j in used
        else ColumnSummary(name, "ignored", _why_ignored(column))
        for j, (name, column) in enumerate(zip(names, columns, strict=True))
    )


def _note(column: Column) -> str:
    units = {cells.DURATION: "in seconds", cells.ZONED: "in UTC"}
    notes = [f"{len(column.levels):,} levels"] if column.levels else []
    if column.one_hot < len(column.levels):
        notes.append("coded by their mean targets")
    if column.unit:
        notes.append(units.get(column.unit, f"in {column.unit}"))
    if column.is_european is not None and column.kind == "date":
        notes.append("day first" if column.is_european else "month first")
    elif column.is_european:
        notes.append("decimal comma")
    if column.known is not None and column.known < 1:
        notes.append(f"{1 - column.known:.1%} missing" + " or rare" * bool(column.levels))
    return ", ".join(notes)


def _why_ignored(column: Column) -> str:
    if column.kind == "category" and not column.levels:
        return "an identifier: no value occurs three times"
    return "no values" if column.kind == "empty" else "constant"
