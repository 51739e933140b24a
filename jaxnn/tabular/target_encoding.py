"""Target encoding, for a category of many levels: each level's mean target, and its count."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from jaxnn.tabular.columns import Column

_FOLDS = 10
_MOST_TARGETS = 8  # more, or as many classes, are projected on to this many directions
_PRIOR_ROWS = 5  # each level's mean is drawn towards that of all rows, as if by this many rows more


class TargetEncoding(NamedTuple):
    """One table for all such columns. Each has a row for unseen levels, then one for each level."""

    columns: np.ndarray
    starts: np.ndarray  # of each column's rows
    table: np.ndarray

    @classmethod
    def blank(cls, columns: list[Column], targets: int) -> "TargetEncoding":
        chosen = np.array([j for j, c in enumerate(columns) if len(c.levels) > c.one_hot], int)
        sizes = np.array([1 + len(columns[j].levels) for j in chosen], int)
        width = 1 + min(targets, _MOST_TARGETS)
        return cls(chosen, np.cumsum(sizes) - sizes, np.zeros((sizes.sum(), width)))

    def append(self, matrix: np.ndarray) -> np.ndarray:
        """The matrix with each row's statistics as further columns."""
        return _beside(matrix, self.table[self._rows(matrix)]) if len(self.columns) else matrix

    def learn(
        self, matrix: np.ndarray, y: np.ndarray, weight: np.ndarray | None, groups: np.ndarray
    ) -> tuple["TargetEncoding", np.ndarray]:
        """Measure the levels that occur in these rows, whose targets or class numbers are `y`.

        Also returns the matrix for training, where a row's statistics come from other folds only
        (cross-fitting).
        With its own target among them, the network would trust them more than new rows deserve.
        """
        if not len(self.columns):
            return self, matrix
        rows, weight = self._rows(matrix), np.ones(len(y)) if weight is None else weight
        y = _as_vectors(y, self.table.shape[1] - 1)
        terms = (
            np.c_[y - np.average(y, 0, weight), np.ones(len(y))] * (weight / weight.mean())[:, None]
        )
        places = np.arange(len(y)).repeat(rows.shape[1]), rows.ravel()
        has = sparse.csr_array((np.ones(rows.size), places), (len(y), len(self.table)))
        sums, seen = has.T @ terms, np.empty((*rows.shape, terms.shape[1]))
        fold = np.random.default_rng(0).permutation(groups.max() + 1)[groups] % _FOLDS
        for own in (fold == k for k in range(_FOLDS)):
            seen[own] = _statistics((sums - has[own].T @ terms[own])[rows[own]])
        table = np.where(sums[:, -1:] > 0, _statistics(sums), self.table)
        return self._replace(table=table), _beside(matrix, seen)

    def _rows(self, matrix: np.ndarray) -> np.ndarray:
        return matrix[:, self.columns].astype(int) + 1 + self.starts


def _as_vectors(y: np.ndarray, width: int) -> np.ndarray:
    count = y.shape[1] if y.ndim == 2 else max(width, y.max() + 1)
    rng = np.random.default_rng(0)
    directions = np.eye(width) if count == width else rng.normal(size=(count, width))
    return y @ directions if y.ndim == 2 else directions[y]


def _statistics(sums: np.ndarray) -> np.ndarray:
    count = sums[..., -1:].clip(0)
    return np.concatenate([sums[..., :-1] / (count + _PRIOR_ROWS), np.log1p(count)], -1)


def _beside(matrix: np.ndarray, statistics: np.ndarray) -> np.ndarray:
    return np.hstack([matrix, statistics.reshape(len(matrix), -1)])
