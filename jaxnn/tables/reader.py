"""All that was learnt about a table's columns, and the way from a table to a network's inputs."""

from typing import Any, NamedTuple

import numpy as np

from jaxnn.tables import columns, encoding, measuring
from jaxnn.tables.columns import Column
from jaxnn.tables.encoding import Encoded, Encoder
from jaxnn.tables.frames import Table
from jaxnn.tables.statistics import LevelStatistics


class TableReader(NamedTuple):
    """`columns` make a matrix of a table, `statistics` add to it, and `encoder` makes inputs."""

    names: list[Any] | None
    columns: list[Column]
    statistics: LevelStatistics
    encoder: Encoder

    def inputs(self, matrix: Any) -> Encoded:
        return Encoded(self.encoder, self.statistics.append(matrix))

    def widened(self, matrix: Any) -> "TableReader":
        return self._replace(encoder=measuring.widened(self.encoder, matrix))

    def used_columns(self) -> list[int]:
        used = self.encoder.used_columns() | set(self.statistics.columns.tolist())
        return sorted(j for j in used if j < len(self.columns))


def read_matrix(table: Table, kinds: list[Column]) -> np.ndarray:
    matrix = columns.read(table, kinds)
    encoding.check_no_infinity(matrix, table.names)
    return matrix
