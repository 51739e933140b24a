"""All that was learnt about a table's columns, and the way from a table to a network's inputs."""

import warnings
from collections.abc import Hashable
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from jaxnn.checks.arrays import Names
from jaxnn.checks.batches import Batch
from jaxnn.tabular import cells, columns
from jaxnn.tabular.columns import Column
from jaxnn.tabular.encoding import Encoded, Encoder
from jaxnn.tabular.frames import Matrix, Table, as_table
from jaxnn.tabular.target_encoding import TargetEncoding
from jaxnn.tabular.text import TextModel, term_counts


class Parsed(NamedTuple):
    """A table as its `Column`s read it: numbers and codes, and the term counts of any texts."""

    matrix: Matrix
    counts: sparse.csr_array | None

    def take(self, rows: np.ndarray) -> Parsed:
        return Parsed(self.matrix[rows], None if self.counts is None else self.counts[rows])


def parse(table: Table, kinds: list[Column]) -> Parsed:
    texts = [j for j, column in enumerate(kinds) if column.kind == "text"]
    return Parsed(columns.read(table, kinds), term_counts(table, texts) if texts else None)


class Preprocessor(NamedTuple):
    """The fitted pipeline: parse by `columns`, append target and text encodings, then `encoder`."""

    names: Names
    columns: list[Column]
    target_encoding: TargetEncoding
    text: TextModel | None
    encoder: Encoder = None  # type: ignore[assignment]  # until the first rows are measured

    @property
    def has_feature_names(self) -> bool:
        """As scikit-learn sees it: only if all are text."""
        return self.names is not None and all(isinstance(name, str) for name in self.names)

    def read(self, X: Any) -> tuple[Table, Parsed]:
        """Find the training columns in a later table, and read them as those were read."""
        table = as_table(X, needs_dtypes=False)
        table = table if self.names is None else table.select(self.names)
        if table.shape[1] != len(self.columns):
            raise ValueError(
                f"X has {table.shape[1]} features, but jaxnn is expecting {len(self.columns)} "
                "features as input."
            )
        if table.names is None and self.has_feature_names:
            warnings.warn(
                "X does not have valid feature names, but the estimator was fitted with feature "
                "names. Its columns are taken by position.",
                stacklevel=4,
            )
        parsed = parse(table, self.columns)
        columns.warn_of_lost_columns(table, parsed.matrix, self.columns)
        return table, parsed

    def inputs(self, parsed: Parsed) -> Encoded:
        parts = [parsed.matrix]
        if len(self.target_encoding.columns):
            parts.append(self.target_encoding.predict(parsed.matrix))
        if self.text:
            parts.append(self.text.predict(parsed.counts))
        return Encoded(self.encoder, np.hstack(parts) if parts[1:] else parsed.matrix)

    def learn(
        self, rows: Batch, outputs: int, groups: np.ndarray, hashes: np.ndarray, is_new: np.ndarray
    ) -> tuple[Self, Matrix]:
        """Fit the target encoding and the text model. Also return the cross-fitted matrix."""
        (matrix, counts), y, weight = rows.x, rows.y, rows.weight_or_ones
        coding, text, parts = self.target_encoding, self.text, [matrix]
        weight = weight / weight.mean()
        if len(coding.columns):
            vectors = _as_vectors(y, outputs, coding.table.shape[1] - 1)
            coding, encoded = coding.learn(matrix, vectors, weight, groups, is_new)
            parts.append(encoded)
        if text:
            # The fold goes by a group's least hash, so that a row keeps it from call to call.
            np.minimum.at(least := np.full(len(y), hashes.max()), groups, hashes)
            vectors = _as_vectors(y, outputs, text.weights.shape[2])
            text, encoded = text.learn(counts, vectors, weight, least[groups] % len(text.weights))
            parts.append(encoded)
        matrix = np.hstack(parts) if parts[1:] else matrix
        return self._replace(target_encoding=coding, text=text), matrix

    def rescaled(self, factor: np.ndarray, offset: np.ndarray) -> Self:
        """For targets that are `factor` times what they were, plus `offset`."""

        def projected(width: int) -> tuple[np.ndarray, np.ndarray]:
            own = factor if width == len(factor) else np.full(width, factor.mean())
            return own, _as_vectors(offset[None], len(offset), width)[0]

        coding = self.target_encoding.rescaled(*projected(self.target_encoding.table.shape[1] - 1))
        text = self.text and self.text.rescaled(*projected(self.text.weights.shape[2]))
        return self._replace(target_encoding=coding, text=text)

    def used_columns(self) -> list[int]:
        used = self.encoder.used_columns() | set(self.target_encoding.columns.tolist())
        return [j for j, column in enumerate(self.columns) if j in used or column.kind == "text"]


def _as_vectors(y: np.ndarray, outputs: int, width: int) -> np.ndarray:
    """Targets, or class numbers as one-hot rows, in a random projection if `width` is too few."""
    rng = np.random.default_rng(0)
    directions = np.eye(width) if outputs == width else rng.normal(size=(outputs, width))
    return y @ directions if y.ndim == 2 else directions[y]


class ColumnSummary(NamedTuple):
    name: Hashable
    kind: str  # "number", "date", "category", "text" or "ignored"
    note: str


class Summary(list[ColumnSummary]):
    """A list that prints as a table."""

    def __repr__(self) -> str:
        rows = [("column", "kind", "note"), *((str(name), kind, note) for name, kind, note in self)]
        width = max(len(row[0]) for row in rows)
        return "\n".join(f"{name:{width}}  {kind:8}  {note}".rstrip() for name, kind, note in rows)


def summarise(preprocessor: Preprocessor) -> Summary:
    used, columns = set(preprocessor.used_columns()), preprocessor.columns
    names = preprocessor.names or range(len(columns))
    return Summary(
        ColumnSummary(name, column.kind, _note(column))
        if j in used
        else ColumnSummary(name, "ignored", _why_ignored(column))
        for j, (name, column) in enumerate(zip(names, columns, strict=True))
    )


def _note(column: Column) -> str:
    units = {cells.DURATION: "in seconds", cells.ZONED: "in UTC"}
    notes = ["read as words"] if column.kind == "text" else []
    if column.levels:
        notes.append("constant" if column.is_one_level else f"{len(column.levels):,} levels")
    if column.one_hot < len(column.levels):
        notes.append("coded by their mean targets")
    if column.unit:
        notes.append(units.get(column.unit, f"in {column.unit}"))
    if column.formats:
        notes.append(f"written as {column.formats[0]}")
    if column.known is not None and column.known < 1:
        notes.append(f"{1 - column.known:.1%} missing" + " or rare" * (column.kind == "category"))
    return ", ".join(notes)


def _why_ignored(column: Column) -> str:
    if column.kind == "category" and not column.levels:
        return "an identifier: no value occurs three times"
    return "empty" if column.kind == "empty" else "constant"
