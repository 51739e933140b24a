"""Stratified, grouped folds: which rows each member holds out as its validation set."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from jaxnn.checks.batches import blocks
from jaxnn.tabular.cells import is_missing
from jaxnn.tabular.frames import Matrix, dense

_FEW = 10  # rows outside the commonest class
_PAIRS = 2**20  # of cells, that are compared to see how often two rows agree by chance


def as_groups(groups: Any, rows: int) -> np.ndarray:
    """Number the user's labels. A row without one is a group of its own."""
    labels = np.asarray(groups, object)
    if labels.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"groups has shape {labels.shape}. Give one label a row: {rows}.")
    return _numbered(object() if is_missing(label) else label for label in labels.flat)


def with_duplicates(groups: np.ndarray | None, matrix: Matrix, y: np.ndarray) -> np.ndarray:
    """Join the groups, or single rows, that hold copies of one row."""
    rows = matrix.shape[0]
    copies = np.arange(rows) if _repeats_by_chance(matrix) else _copies(matrix, y)
    if groups is None:
        return copies
    links = sparse.coo_array((np.ones(rows), (groups, rows + copies)), (2 * rows, 2 * rows))
    return _numbered(connected_components(links, directed=False)[1][groups].tolist())


def hold_out(
    strata: np.ndarray, groups: np.ndarray, count: int, folds: int, seed: int
) -> list[np.ndarray]:
    """For each fold, about `count` rows: whole groups, with every stratum's share."""
    if 0 < len(strata) - np.bincount(strata).max() < min(_FEW, len(strata) / 10):
        return []  # a rare class needs all its rows, and so few would choose the epoch by luck
    # A group counts towards the rarest stratum in it.
    rarest_last = np.argsort(-np.bincount(strata)[strata], kind="stable")
    own = np.zeros(groups.max() + 1, int)
    own[groups[rarest_last]] = strata[rarest_last]
    line = _stratified_order(own, np.random.default_rng(seed))
    count = min(max(1, round(count * len(own) / len(groups))), len(line) - 1)
    if count < 1:
        return []
    parts = (line.take(np.arange(m * count, (m + 1) * count), mode="wrap") for m in range(folds))
    return [np.flatnonzero(np.isin(groups, part)) for part in parts]


def _stratified_order(strata: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Spread each stratum evenly along a line. Any stretch of it is then a fair sample."""
    sizes, shuffled = np.bincount(strata), rng.permutation(len(strata))
    grouped = shuffled[np.argsort(strata[shuffled], kind="stable")]
    own = strata[grouped]
    rank = np.arange(len(own)) - (np.cumsum(sizes) - sizes)[own]
    line = grouped[np.argsort((rank + rng.random(len(sizes))[own]) / sizes[own])]
    return line[sizes[strata[line]] > 1]  # a class's only row is needed for training


def _repeats_by_chance(matrix: Matrix) -> bool:
    """Whether the columns have so few values that new rows will repeat these, too."""
    rows, width = matrix.shape
    pairs = np.random.default_rng(0).integers(rows, size=(2, min(4096, max(16, _PAIRS // width))))
    first, second = (dense(matrix[each]) for each in pairs)
    agree = (first == second) | (np.isnan(first) & np.isnan(second))
    return rows * np.prod(agree.mean(0)) > 0.5


def _copies(matrix: Matrix, y: np.ndarray) -> np.ndarray:
    parts = (np.ascontiguousarray(dense(matrix[block])) for block in blocks(*matrix.shape))
    same_x = _numbered(hash(row.tobytes()) for part in parts for row in part)
    # Equal inputs with different targets were observed separately, and are no copies.
    first = np.unique(same_x, return_index=True)[1][same_x]
    is_separate = np.isin(same_x, same_x[(y != y[first]).reshape(len(y), -1).any(1)])
    return np.unique(np.where(is_separate, np.arange(len(y)), first), return_inverse=True)[1]


def _numbered(labels: Iterable[Hashable]) -> np.ndarray:
    seen: dict[Any, int] = {}
    return np.array([seen.setdefault(label, len(seen)) for label in labels])
