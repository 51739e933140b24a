"""The network's inputs: scaled numbers, their embeddings, missing-value flags and one-hot codes.

docs/learn/embeddings.md explains the choices. Nothing here is trained.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from jaxnn.checks.arrays import place
from jaxnn.checks.values import blocks
from jaxnn.tables.columns import Column

MAX_COLUMNS = 200_000
WAVES_IN_ALL = 192  # by default, shared among the numeric columns
MOST_WAVES = 48
ROWS_A_WAVE = 16  # a quicker wave could only fit noise
_KNOTS = 256  # at most this many values of a column have their rank stored
_SAMPLE_NUMBERS = 2**23  # medians and ranks come from a sample of about this size
_SOFT_LIMIT = 3.0
_FARTHEST = 6.0  # no input lies farther from zero, however rare its value


class Encoder(NamedTuple):
    """All that was measured on the training rows, as arrays.

    `numeric`, `embedded`, `gappy` and `coded` list the columns that give each kind of input.
    """

    numeric: np.ndarray
    median: np.ndarray
    spread: np.ndarray
    embedded: np.ndarray
    waves: np.ndarray  # how many for each embedded column
    knots: np.ndarray  # (embedded, _KNOTS): values in rising order, the last repeated
    ranks: np.ndarray  # their places between 0 and 1
    gappy: np.ndarray
    coded: np.ndarray
    levels: np.ndarray  # how many for each coded column
    mean: np.ndarray  # of each input, to subtract
    factor: np.ndarray  # for each input; zero for a constant one, and for padding
    deviation: np.ndarray  # of each finished input

    def encode(self, matrix: Any) -> np.ndarray:
        """Turn a few rows of `columns.read`'s matrix into inputs."""
        inputs = self._uncentred(dense(matrix))
        inputs -= self.mean
        inputs *= self.factor
        return inputs

    def used_columns(self) -> set[int]:
        varying = self.numeric[self.factor[: len(self.numeric)] > 0]
        return set(np.concatenate([varying, self.gappy, self.coded]).tolist())

    def _uncentred(self, matrix: np.ndarray) -> np.ndarray:
        inputs = np.zeros((len(matrix), len(self.mean)), np.float32)
        end = len(self.numeric)
        numbers = matrix if end == matrix.shape[1] else matrix[:, self.numeric]
        inputs[:, :end] = _squash(numbers, self.median, self.spread)
        if len(self.embedded):
            ranks = _look_up(matrix.T[self.embedded], self.knots, self.ranks)
            angles = np.repeat(ranks.T, self.waves, 1) * (np.float32(np.pi) * _orders(self.waves))
            inputs[:, end : (end := end + angles.shape[1])] = np.cos(angles)
        if len(self.gappy):
            inputs[:, end : (end := end + len(self.gappy))] = np.isnan(matrix[:, self.gappy])
        if len(self.coded):
            codes = matrix[:, self.coded].astype(np.int32)
            row, column = np.nonzero(codes >= 0)
            firsts = end + np.cumsum(self.levels) - self.levels
            inputs[row, firsts[column] + codes[row, column]] = 1
        return inputs


class Encoded:
    """The inputs of all the rows, computed only when some are asked for."""

    def __init__(self, encoder: Encoder, matrix: Any) -> None:
        self.encoder, self.matrix = encoder, matrix
        self.shape = matrix.shape[0], len(encoder.mean)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> np.ndarray:
        return self.encoder.encode(self.matrix[rows])


def check_no_infinity(matrix: Any, names: list[Any] | None) -> None:
    if matrix.dtype.kind != "f" or (sparse.issparse(matrix) and not np.isinf(matrix.data).any()):
        return
    for block in blocks(*matrix.shape):
        if (infinite := np.isinf(dense(matrix[block]))).any():
            where = place(np.argwhere(infinite)[0], names, block.start)
            raise ValueError(f"X has infinity in {where}. Replace it with NaN or a number.")


def measure(matrix: Any, columns: list[Column], waves: int | None, more_to_come: bool) -> Encoder:
    """Measure the training rows. With `more_to_come`, a constant column may yet vary."""
    if (width := matrix.shape[1]) > MAX_COLUMNS:
        raise ValueError(
            f"X has {width:,} columns, and the limit is {MAX_COLUMNS:,}. Reduce it first, with "
            "sklearn.decomposition.TruncatedSVD for example."
        )
    coded = np.array([j for j, column in enumerate(columns) if column.levels], int)
    unscaled = [j for j, column in enumerate(columns) if column.kind in ("category", "empty")]
    numeric = np.setdiff1d(np.arange(width), unscaled)
    sample = _sample(matrix, width)
    low, high, has_gaps = (extreme[numeric] for extreme in _extremes(matrix))
    in_order = np.sort(sample.T[numeric].astype(float), 1)  # NaN goes last
    median, spread = _median_and_spread(in_order, low, high)

    # Two values need no embedding: a straight line already fits any function of them.
    distinct = 1 + (np.diff(in_order) > 0).sum(1)
    if waves is None:
        share = WAVES_IN_ALL // max(1, (distinct > 2).sum())
        waves = min(MOST_WAVES, share, share if more_to_come else matrix.shape[0] // ROWS_A_WAVE)
        waves = waves if waves > 1 else 0
    is_embedded = (distinct > 2) & (waves > 0)
    counts = np.minimum(waves, distinct[is_embedded] - 1)
    tables = np.reshape([_rank(v, waves) for v in in_order[is_embedded]], (-1, 2, _KNOTS))

    levels = np.array([len(columns[j].levels) for j in coded], int)
    amplitudes = 0.6 / np.sqrt(_orders(counts))  # quick waves start faint, and so are learnt last
    factor = np.concatenate(
        [np.ones(len(numeric)), amplitudes, np.ones(has_gaps.sum() + levels.sum())]
    )
    factor = np.pad(factor, (0, _padding(len(factor))))
    encoder = Encoder(
        numeric=numeric,
        median=median,
        spread=spread,
        embedded=numeric[is_embedded],
        waves=counts,
        knots=tables[:, 0],
        ranks=tables[:, 1],
        gappy=numeric[has_gaps],
        coded=coded,
        levels=levels,
        mean=np.zeros(len(factor), np.float32),
        factor=np.ones(len(factor), np.float32),
        deviation=np.ones(len(factor), np.float32),
    )
    return _centred(encoder, matrix, factor, (low, high), more_to_come)


def _centred(
    encoder: Encoder, matrix: Any, factor: np.ndarray, ends: tuple[Any, Any], more_to_come: bool
) -> Encoder:
    """Centre every input, and give each scaled number a deviation of 1 in place of its factor."""
    inputs = encoder.encode(_sample(matrix, max(matrix.shape[1], len(factor))))
    mean, deviation = inputs.mean(0, dtype=float), inputs.std(0, dtype=float)
    numbers = slice(len(encoder.numeric))
    reach = abs(_squash(np.array(ends), encoder.median, encoder.spread) - mean[numbers]).max(0)
    scale = np.maximum(deviation[numbers], reach / _FARTHEST)
    if_constant = np.full(len(scale), float(more_to_come))
    factor[numbers] = np.divide(1, scale, if_constant, where=(ends[1] > ends[0]) & (scale > 0))
    mean, factor, deviation = np.array([mean, factor, deviation * factor], np.float32)
    return encoder._replace(mean=mean, factor=factor, deviation=deviation)


def dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def _sample(matrix: Any, width: int) -> np.ndarray:
    rows, most = matrix.shape[0], max(200, min(2**16, _SAMPLE_NUMBERS // width))
    if rows > most:
        matrix = matrix[np.sort(np.random.default_rng(0).choice(rows, most, replace=False))]
    return dense(matrix)


def _extremes(matrix: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each column's least and greatest value, and whether it has missing ones."""
    low, high = np.full((2, matrix.shape[1]), np.nan)
    has_gaps = np.zeros(matrix.shape[1], bool)
    for block in blocks(*matrix.shape):
        part = dense(matrix[block])
        low, high = np.fmin(low, np.fmin.reduce(part)), np.fmax(high, np.fmax.reduce(part))
        has_gaps |= np.isnan(part).any(0)
    return np.nan_to_num(low), np.nan_to_num(high), has_gaps


def _median_and_spread(
    in_order: np.ndarray, low: np.ndarray, high: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The spread is twice the median distance from the median, leaving out distances of zero.

    For a smooth column that is the interquartile range. Unlike that, it is not zero for a column
    that is mostly zeros.
    """

    def middle(values: np.ndarray) -> np.ndarray:
        return values[np.arange(len(values)), np.maximum(0, (~np.isnan(values)).sum(1) - 1) // 2]

    median = middle(in_order)
    median = np.where(np.isnan(median), low, median)
    distances = abs(in_order - median[:, None])
    spread = 2 * middle(np.sort(np.where(distances > 0, distances, np.nan), 1))
    unseen = np.where(high > low, high - low, np.maximum(abs(median), 1))
    return median, np.where(np.isnan(spread), unseen, spread)


def _squash(numbers: np.ndarray, median: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Scale, then bend smoothly so that nothing passes `_SOFT_LIMIT`. A missing value becomes 0."""
    with np.errstate(over="ignore"):
        z = np.subtract(numbers, median)
        z = np.divide(z, spread, z).astype(np.float32)
    z.clip(-1e6, 1e6, z)
    z[np.isnan(z)] = 0
    return np.divide(z, np.sqrt(1 + z * z * _SOFT_LIMIT**-2), z)


def _look_up(columns: np.ndarray, knots: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Each value's rank in its column. A missing value takes the middle."""
    # Even counting the sort, np.interp is several times as quick on values that are in order.
    order = np.arange(len(columns))[:, None], columns.argsort(1)
    found = np.empty(columns.shape, np.float32)
    found[order] = [np.interp(*each) for each in zip(columns[order], knots, ranks, strict=True)]
    found[np.isnan(found)] = 0.5
    return found


def _rank(in_order: np.ndarray, waves: int) -> np.ndarray:
    """Some of a column's values, and their ranks from 0 to 1."""
    values, counts = np.unique(in_order[~np.isnan(in_order)], return_counts=True)
    room = np.minimum(counts, counts.sum() / waves)  # a common value must not crowd out the rest
    ranks = (np.cumsum(room) - room / 2) / room.sum()
    if len(values) > _KNOTS:
        chosen = np.unique(np.searchsorted(ranks, np.linspace(ranks[0], ranks[-1], _KNOTS)))
        values, ranks = values[chosen], ranks[chosen]
    return np.pad([values, ranks], ((0, 0), (0, _KNOTS - len(values))), "edge")


def _orders(waves: np.ndarray) -> np.ndarray:
    """1, 2, ... up to each column's number of waves, end to end."""
    firsts = np.repeat(np.cumsum(waves) - waves, waves)
    return (np.arange(1, len(firsts) + 1) - firsts).astype(np.float32)


def _padding(inputs: int) -> int:
    """Zeros to add, so that tables that differ by a few categories share their compiled code."""
    step = max(32, 2 ** (inputs.bit_length() - 4))
    return -inputs % step if inputs else step
