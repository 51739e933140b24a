"""Target encoding, for a category of many levels: each level's mean target, and its count."""

from collections.abc import Sequence
from typing import NamedTuple, Self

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
    sums: np.ndarray  # of the targets and, last, of the weights, over all the calls so far

    @classmethod
    def blank(cls, columns: Sequence[Column], targets: int) -> Self:
        chosen = np.array([j for j, c in enumerate(columns) if len(c.levels) > c.one_hot], int)
        sizes = np.array([1 + len(columns[j].levels) for j in chosen], int)
        zeros = np.zeros((sizes.sum(), 1 + min(targets, _MOST_TARGETS)))
        return cls(chosen, np.cumsum(sizes) - sizes, zeros, zeros)

    def predict(self, matrix: np.ndarray) -> np.ndarray:
        return self.table[self._rows(matrix)].reshape(len(matrix), -1)

    def learn(
        self,
        matrix: np.ndarray,
        y: np.ndarray,
        weight: np.ndarray,
        groups: np.ndarray,
        is_new: np.ndarray,
    ) -> tuple[Self, np.ndarray]:
        """Add the rows that are new. `y` has a vector of targets for each row.

        Also returns the rows' encodings for training, each from other folds only (cross-fitting).
        With its own target among them, the network would trust them more than new rows deserve.
        """
        rows, terms = self._rows(matrix), np.c_[y, np.ones(len(y))] * weight[:, None]
        places = np.arange(len(y)).repeat(rows.shape[1]), rows.ravel()
        has = sparse.csr_array((np.ones(rows.size), places), (len(y), len(self.table)))
        sums = self.sums + has[is_new].T @ terms[is_new]
        encoded = np.empty((*rows.shape, terms.shape[1]))
        mean = sums[:, :-1].sum(0) / sums[:, -1].sum()
        fold = np.random.default_rng(0).permutation(groups.max() + 1)[groups] % _FOLDS
        for own in (fold == k for k in range(_FOLDS)):
            encoded[own] = _shrunk((sums - has[own].T @ terms[own])[rows[own]], mean)
        table = np.where(sums[:, -1:] > 0, _shrunk(sums, mean), self.table)
        return self._replace(table=table, sums=sums), encoded.reshape(len(y), -1)

    def rescaled(self, factor: np.ndarray, offset: np.ndarray) -> Self:
        """For targets that are `factor` times what they were, plus `offset`."""
        totals, weight = self.sums[:, :-1], self.sums[:, -1:]
        return self._replace(sums=np.c_[totals * factor + weight * offset, weight])

    def _rows(self, matrix: np.ndarray) -> np.ndarray:
        return matrix[:, self.columns].astype(int) + 1 + self.starts


def _shrunk(sums: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Each level's smoothed mean target (m-estimate) less the overall mean, and log(1 + count)."""
    count = sums[..., -1:].clip(0)
    centred = sums[..., :-1] - count * mean
    return np.concatenate([centred / (count + _PRIOR_ROWS), np.log1p(count)], -1)
