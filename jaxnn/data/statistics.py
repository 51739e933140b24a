"""One pass over the data before training: count the rows, measure the columns, draw a sample."""

from collections.abc import Iterable, Sequence
from functools import reduce
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from jaxnn.checks.arrays import NumArray
from jaxnn.checks.batches import Batch, check_some_weight

_SAMPLE_ROWS, _SAMPLE_NUMBERS = 2048, 2**17  # a sample has the fewer of these


class ColumnStatistics(NamedTuple):
    """Each column's range, weighted mean and variance, over rows whose weights sum to `weight`."""

    weight: float
    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    variance: np.ndarray

    def merged(self, other: ColumnStatistics) -> ColumnStatistics:
        """Those of both sets of rows, by the pairwise update of Chan, Golub and LeVeque."""
        if not (self.weight and other.weight):
            return self if self.weight else other
        share, gap = other.weight / (self.weight + other.weight), other.mean - self.mean
        return ColumnStatistics(
            self.weight + other.weight,
            np.fmin(self.low, other.low),
            np.fmax(self.high, other.high),
            self.mean + share * gap,
            (1 - share) * (self.variance + share * gap**2) + share * other.variance,
        )


def column_statistics(
    rows: NumArray, weight: NumArray | None, origin: NumArray, xp: ModuleType = np
) -> ColumnStatistics:
    """The shifted-data algorithm: sum about an `origin` near the rows, to avoid cancellation.

    With `jax.numpy` as `xp`, this runs on the device. On the host, a missing value is left out of
    its column's range, and makes the mean NaN.
    """
    centred = rows - origin[None]
    weighted = centred if weight is None else centred * weight[:, None]
    total: Any = len(rows) if weight is None else weight.sum()
    mean = xp.einsum("ij->j", weighted) / total
    variance = xp.maximum(xp.einsum("ij,ij->j", weighted, centred) / total - mean**2, 0)
    ends = (np.fmin.reduce, np.fmax.reduce) if xp is np else (xp.min, xp.max)
    low, high = (end(rows, 0).astype(origin.dtype) for end in ends)
    return ColumnStatistics(total, low, high, origin + mean, variance)


def block_statistics(rows: np.ndarray, weight: np.ndarray | None = None) -> ColumnStatistics:
    """`column_statistics` in float64, on the host. Every weight must be positive."""
    if rows.shape[1] < 64:  # NumPy reduces slowly across short rows
        rows = np.asfortranarray(rows)
    weight = None if weight is None else weight.astype(np.float64)
    return column_statistics(rows, weight, rows[0].astype(np.float64))


def median_and_distance(sample: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    """Each column's median, and the distance from it within which `share` of the other cells lie.

    With a share of 0.5 that is the median absolute deviation, except that cells at the median do
    not count, so it is not zero for a sparse column. Missing cells do not count either. Where no
    cell is left, the result is NaN.
    """

    def quantile(values: np.ndarray, share: float) -> np.ndarray:
        last = np.maximum(0, (~np.isnan(values)).sum(1) - 1)  # sorting puts NaN at the end
        return np.sort(values, 1)[np.arange(len(values)), (share * last).astype(int)]

    columns = np.array(sample.T, np.float64, order="C")
    median = quantile(columns, 0.5)
    distances = abs(columns - median[:, None])
    return median, quantile(np.where(distances > 0, distances, np.nan), share)


class Sample(NamedTuple):
    """A reservoir sample: every row draws a random priority, and the lowest are kept."""

    priority: np.ndarray
    x: np.ndarray
    y: np.ndarray

    def merged(self, other: Sample) -> Sample:
        if not (len(self.x) and len(other.x)):
            return self if len(self.x) else other
        size = sample_size(self.x)
        if len(self.x) == size and other.priority[0] >= self.priority[-1]:
            return self
        return Sample(*map(np.concatenate, zip(self, other, strict=True))).lowest(size)

    def lowest(self, count: int) -> Sample:
        """A copy of the rows with the lowest priorities, in rising order of those."""
        rows = np.argpartition(self.priority, min(count, len(self.x)) - 1)[:count]
        rows = rows[np.argsort(self.priority[rows])]
        return Sample(*(array[rows] for array in self))


def sample_size(x: NumArray) -> int:
    return max(64, min(_SAMPLE_ROWS, _SAMPLE_NUMBERS // x.shape[1]))


UNMEASURED, NO_SAMPLE = ColumnStatistics(0, *np.zeros((4, 0))), Sample(*np.zeros((3, 0)))


class DataStatistics(NamedTuple):
    """What the pass found. The last three are of the rows with any weight, if they were asked for.

    Attributes:
        batches: The greatest number of batches in any process.
        largest_batch: The sum, over the processes, of the rows in each one's largest batch.
        target_shape: That of one row's `y`, which is () for a class label.
    """

    rows_by_process: tuple[int, ...]
    batches: int
    largest_batch: int
    largest_target: float
    total_weight: float
    weighted: bool
    target_shape: tuple[int, ...]
    x: ColumnStatistics = UNMEASURED
    y: ColumnStatistics = UNMEASURED
    sample: Sample = NO_SAMPLE

    @property
    def rows(self) -> int:
        return sum(self.rows_by_process)

    @property
    def mean_weight(self) -> np.float64:
        return np.float64(self.total_weight / self.rows)


def measure(batches: Iterable[Batch], measured: str) -> DataStatistics:
    """Count this process's rows, and measure the columns of `measured`: "x", "y" or both."""
    rng, sizes, shapes = np.random.default_rng(0), [], set()
    largest_target, total_weight, weighted = 0.0, 0.0, False
    x_found, y_found, sample = UNMEASURED, UNMEASURED, NO_SAMPLE
    for x, y, weight in batches:
        sizes.append(len(x))
        shapes.add(y.shape[1:])
        shape = _one_shape(shapes)
        largest_target = max(largest_target, float(y.max()), -float(y.min()))
        total_weight += len(x) if weight is None else weight.sum(dtype=np.float64)
        weighted |= weight is not None
        if measured and weight is not None and not weight.all():
            x, y, weight = x[weight > 0], y[weight > 0], weight[weight > 0]
        if "x" in measured and len(x):
            x_found = x_found.merged(block_statistics(x, weight))
            sample = sample.merged(Sample(rng.random(len(x)), x, y).lowest(sample_size(x)))
        if "y" in measured and len(x) and len(shape) == 1:
            y_found = y_found.merged(block_statistics(y, weight))
    counts = (sum(sizes),), len(sizes), max(sizes), largest_target, total_weight, weighted
    return DataStatistics(*counts, shape, x_found, y_found, sample)


def over_processes(parts: Sequence[DataStatistics]) -> DataStatistics:
    """Merge the statistics of all the processes' rows."""
    check_some_weight(total_weight := sum(part.total_weight for part in parts))
    return DataStatistics(
        rows_by_process=tuple(part.rows for part in parts),
        batches=max(part.batches for part in parts),
        largest_batch=sum(part.largest_batch for part in parts),
        largest_target=max(part.largest_target for part in parts),
        total_weight=total_weight,
        weighted=any(part.weighted for part in parts),
        target_shape=_one_shape({part.target_shape for part in parts}),
        x=reduce(ColumnStatistics.merged, [part.x for part in parts]),
        y=reduce(ColumnStatistics.merged, [part.y for part in parts]),
        sample=reduce(Sample.merged, [part.sample for part in parts]),
    )


def _one_shape(shapes: set[tuple[int, ...]]) -> tuple[int, ...]:
    if len(shapes) > 1:
        raise ValueError(
            f"The batches differ in the shape of a row's y: {' and '.join(map(str, shapes))}, as "
            "when some have class labels and others probabilities. Pick one."
        )
    return next(iter(shapes))
