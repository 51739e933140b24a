"""Stratified, grouped folds: which rows each member holds out as its validation set."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from xxhash import xxh3_64_intdigest

from jaxnn.checks.batches import blocks
from jaxnn.tabular.cells import is_missing
from jaxnn.tabular.encoding import runs
from jaxnn.tabular.frames import Matrix, dense

NEVER_USED = 255  # the bit mask of a row that no fold has trained on
_MOST_SEEN = 2**24  # rows, at 9 bytes each
_PAIRS = 2**20  # of cells, that are compared to see how often two rows agree by chance


def as_groups(groups: Any, rows: int) -> np.ndarray:
    """Number the user's labels. A row without one is a group of its own."""
    labels = np.asarray(groups, object)
    if labels.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"groups has shape {labels.shape}. Give one label a row: {rows}.")
    return _numbered(object() if is_missing(label) else label for label in labels.flat)


def row_hashes(matrix: Matrix, counts: sparse.csr_array | None) -> np.ndarray:
    """For each row, a hash of its cells and of which terms its texts hold."""
    # Adding 0 makes -0.0 and 0.0 one value.
    parts = (
        np.add(dense(matrix[block]), 0.0, order="C", dtype=float) for block in blocks(*matrix.shape)
    )
    hashes = np.fromiter((xxh3_64_intdigest(row) for part in parts for row in part), np.uint64)
    if counts is not None:
        texts = (counts.indices[i:j].astype(np.int64) for i, j in pairwise(counts.indptr))
        hashes ^= np.fromiter(map(xxh3_64_intdigest, texts), np.uint64)
    return hashes


def with_duplicates(
    groups: np.ndarray | None, hashes: np.ndarray | None, y: np.ndarray
) -> np.ndarray:
    """Merge groups that share a duplicate row (connected components), so none leaks across folds.

    Without `groups`, each row starts as its own. Without `hashes`, no row is a duplicate.
    """
    rows = len(y)
    copies = np.arange(rows) if hashes is None else _copies(hashes, y)
    if groups is None:
        return copies
    links = sparse.coo_array((np.ones(rows), (groups, rows + copies)), (2 * rows, 2 * rows))
    return _numbered(connected_components(links, directed=False)[1][groups].tolist())


def row_ids(hashes: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A hash of each row and its targets, to know it in later calls. Duplicates get their own."""
    targets = np.ascontiguousarray(y.reshape(len(y), -1), float)
    ids = np.fromiter(map(xxh3_64_intdigest, targets, hashes.tolist(), strict=True), np.uint64)
    order = np.argsort(ids, kind="stable")
    ids[order] += (np.arange(len(ids)) - np.searchsorted(ids[order], ids[order])).astype(np.uint64)
    return ids


class Seen(NamedTuple):
    """The rows of the earlier calls, so that no member validates on a row that it has trained on.

    Attributes:
        ids: Their `row_ids`, sorted.
        unused: For each, bit k says that the members of fold k have always held it out.
        is_complete: If not, any other row may have been trained on too.
    """

    ids: np.ndarray = np.zeros(0, np.uint64)
    unused: np.ndarray = np.zeros(0, np.uint8)
    is_complete: bool = True

    def look_up(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Whether each row is new, and its `unused` bit mask."""
        place = np.searchsorted(self.ids, ids)
        is_new = np.pad(self.ids, (0, 1))[place] != ids
        bits = np.where(is_new, NEVER_USED * self.is_complete, np.pad(self.unused, (0, 1))[place])
        return is_new, bits.astype(np.uint8)

    def after(self, ids: np.ndarray, held_out: Sequence[np.ndarray]) -> Seen:
        """The record after training on the rows `ids`, of which fold k held out `held_out[k]`."""
        if len(self.ids) + len(ids) > _MOST_SEEN or not self.is_complete:
            return Seen(is_complete=False)
        bits = np.zeros(len(ids), np.uint8)
        for k, fold in enumerate(held_out):
            bits[fold] |= 1 << k
        every = np.concatenate([ids, self.ids])
        order = np.argsort(every, kind="stable")  # which is quick on a long sorted run
        kept = order[np.append(True, np.diff(every[order]) > 0)]
        return Seen(every[kept], np.concatenate([bits, self.unused])[kept])


def hold_out(
    strata: np.ndarray, groups: np.ndarray, unused: np.ndarray, count: int, folds: int, seed: int
) -> list[np.ndarray]:
    """Each fold's validation rows: about `count`, in whole groups, and stratified.

    `unused` has the rows' bits from `Seen`. A group that an earlier call has met stays in the
    folds that have never trained on it. If any fold would be empty, there are none.
    """
    # A group counts towards the rarest stratum in it.
    rarest_last = np.argsort(-np.bincount(strata)[strata], kind="stable")
    stratum = np.zeros(groups.max() + 1, int)
    stratum[groups[rarest_last]] = strata[rarest_last]
    bits = np.full(len(stratum), NEVER_USED, np.uint8)
    np.bitwise_and.at(bits, groups, unused)
    new = np.flatnonzero(bits == NEVER_USED)
    order, bits[new] = new[_stratified_order(stratum[new], np.random.default_rng(seed))], 0
    # Fold k takes the k-th slice of the new groups: at least one if all are new, and never all.
    least = 1 if len(new) == len(stratum) else 0
    size = min(max(least, round(count * len(new) / len(groups))), len(order) - 1)
    for k in range(folds) if size > 0 else ():
        bits[order.take(np.arange(k * size, (k + 1) * size), mode="wrap")] |= 1 << k
    parts = [np.flatnonzero(bits[groups] & 1 << k) for k in range(folds)]
    return parts if all(0 < len(part) < len(groups) for part in parts) else []


def _stratified_order(strata: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Systematic sampling: an order in which any contiguous slice is a stratified sample."""
    sizes, shuffled = np.bincount(strata), rng.permutation(len(strata))
    grouped = shuffled[np.argsort(strata[shuffled], kind="stable")]
    own, rank = runs(sizes)
    line = grouped[np.argsort((rank + rng.random(len(sizes))[own]) / sizes[own])]
    return line[sizes[strata[line]] > 1]  # a class's only row is needed for training


def repeats_by_chance(matrix: Matrix) -> bool:
    """Whether the columns have so few values that duplicate rows are expected by chance."""
    rows, width = matrix.shape
    pairs = np.random.default_rng(0).integers(rows, size=(2, min(4096, max(16, _PAIRS // width))))
    first, second = (dense(matrix[each]) for each in pairs)
    agree = (first == second) | (np.isnan(first) & np.isnan(second))
    return rows * np.prod(agree.mean(0)) > 0.5


def _copies(hashes: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A group number for each row, shared by its exact duplicates."""
    same_x = np.unique(hashes, return_inverse=True)[1]
    # Equal inputs with different targets were observed separately, and are no copies.
    first = np.unique(same_x, return_index=True)[1][same_x]
    is_separate = np.isin(same_x, same_x[(y != y[first]).reshape(len(y), -1).any(1)])
    return np.unique(np.where(is_separate, np.arange(len(y)), first), return_inverse=True)[1]


def _numbered(labels: Iterable[Hashable]) -> np.ndarray:
    seen: dict[Any, int] = {}
    return np.array([seen.setdefault(label, len(seen)) for label in labels])
