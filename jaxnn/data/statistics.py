"""One pass over the data before training: count the rows, and measure the columns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from jaxnn.checks.batches import Batch, check_some_weight

_SAMPLE_ROWS, _SAMPLE_NUMBERS = 1024, 2**17  # a sample has the fewer of these, up to twice over


class ColumnStatistics:
    """Each column's weighted mean, variance and range, gathered a block at a time in float64."""

    low: np.ndarray
    high: np.ndarray

    def __init__(self) -> None:
        self.weight = 0.0
        self._picked: list[np.ndarray] = []
        self._rate, self._rng = 1.0, np.random.default_rng(0)

    @property
    def sample(self) -> np.ndarray:
        """Some of the rows, each as likely as any other."""
        return np.concatenate(self._picked)

    @staticmethod
    def sample_size(columns: int) -> int:
        return max(64, min(_SAMPLE_ROWS, _SAMPLE_NUMBERS // columns))

    def adopt(self, sample: np.ndarray, weight: float, *measured: np.ndarray) -> None:
        """Take a device's measures: the range, and the mean and variance as shares of it."""
        self.add(sample, None)
        low, high, mean, variance = np.array(measured, np.float64)
        # What is constant in the device's dtype may vary in the sample's, and must be seen to.
        varies, span = high > low, high - low
        self._squares, self._origin = (
            weight * np.where(varies, span**2 * variance, self.variance),
            np.where(varies, low + span * mean, self.mean),
        )
        self.low, self.high = np.where(varies, (low, high), (self.low, self.high))
        self.weight, self._sum = weight, np.zeros_like(mean)

    def _pick(self, rows: np.ndarray, rate: float = 1) -> None:
        """Take rows, which are themselves a sample at `rate`, into this one."""
        most = 2 * self.sample_size(rows.shape[1])
        self._thin(min(rate, self._rate))
        self._picked.append(self._some(rows, self._rate / rate))
        while sum(map(len, self._picked)) > most:
            self._thin(self._rate / 2)

    def _thin(self, rate: float) -> None:
        if rate < self._rate:
            self._picked, self._rate = [self._some(self.sample, rate / self._rate)], rate

    def _some(self, rows: np.ndarray, share: float) -> np.ndarray:
        return rows[self._rng.choice(len(rows), self._rng.binomial(len(rows), share), False)]

    def add(self, block: np.ndarray, weight: np.ndarray | None) -> None:
        if weight is not None:
            block, weight = block[weight > 0], weight[weight > 0].astype(np.float64)
        if len(block) == 0:
            return
        self._pick(block)
        if block.shape[1] < 64:  # NumPy reduces slowly across short rows
            block = np.asfortranarray(block)
        if not self.weight:
            # Sums are taken about one of the rows, so that a huge offset costs no precision.
            self._origin = self.low = self.high = block[0].astype(np.float64)
            self._sum, self._squares = np.zeros((2, block.shape[1]))
            self.dtype = block.dtype
        centred = block - self._origin
        weighted = centred if weight is None else centred * weight[:, None]
        self.weight += len(block) if weight is None else weight.sum()
        self._sum += np.einsum("ij->j", weighted)
        self._squares += np.einsum("ij,ij->j", weighted, centred)
        self.low = np.minimum(self.low, block.min(0))
        self.high = np.maximum(self.high, block.max(0))

    def merge(self, other: "ColumnStatistics") -> None:
        """Add what another process measured."""
        if not (self.weight and other.weight):
            vars(self).update(vars(other) if other.weight else {})
            return
        self._pick(other.sample, other._rate)
        gap = other._origin - self._origin
        self._squares += other._squares + 2 * gap * other._sum + other.weight * gap**2
        self._sum += other._sum + other.weight * gap
        self.weight += other.weight
        self.low, self.high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)

    @property
    def mean(self) -> np.ndarray:
        return self._origin + self._sum / self.weight

    @property
    def variance(self) -> np.ndarray:
        return np.maximum(self._squares / self.weight - (self._sum / self.weight) ** 2, 0)


@dataclass
class DataStatistics:
    """What the pass found. `x` and `y` stay empty unless they were asked for."""

    rows_by_process: tuple[int, ...]
    batches: int  # of the process that has most
    largest_batch: int  # over all processes
    largest_target: float
    total_weight: float
    weighted: bool
    target_shape: tuple[int, ...]  # of one row's y: (), for a class label
    x: ColumnStatistics
    y: ColumnStatistics

    @property
    def rows(self) -> int:
        return sum(self.rows_by_process)

    @property
    def mean_weight(self) -> np.float64:
        return np.float64(self.total_weight / self.rows)


def measure(batches: Iterable[Batch], measured: str) -> DataStatistics:
    """Count this process's rows, and measure the columns of `measured`: "x", "y" or both."""
    x, y, sizes, shapes = ColumnStatistics(), ColumnStatistics(), [], set()
    largest_target, total_weight, weighted = 0.0, 0.0, False
    for batch in batches:
        sizes.append(len(batch.x))
        shapes.add(batch.y.shape[1:])
        shape = _one_shape(shapes)
        largest_target = max(largest_target, float(batch.y.max()), -float(batch.y.min()))
        total_weight += sizes[-1] if batch.weight is None else batch.weight.sum(dtype=np.float64)
        weighted |= batch.weight is not None
        if "x" in measured:
            x.add(batch.x, batch.weight)
        if "y" in measured and len(shape) == 1:
            y.add(batch.y, batch.weight)
    return DataStatistics(
        (sum(sizes),), len(sizes), max(sizes), largest_target, total_weight, weighted, shape, x, y
    )


def merged(parts: Sequence[DataStatistics]) -> DataStatistics:
    """Those of all the processes' rows."""
    x, y = ColumnStatistics(), ColumnStatistics()
    for part in parts:
        x.merge(part.x)
        y.merge(part.y)
    check_some_weight(total_weight := sum(part.total_weight for part in parts))
    return DataStatistics(
        rows_by_process=tuple(part.rows for part in parts),
        batches=max(part.batches for part in parts),
        largest_batch=sum(part.largest_batch for part in parts),
        largest_target=max(part.largest_target for part in parts),
        total_weight=total_weight,
        weighted=any(part.weighted for part in parts),
        target_shape=_one_shape({part.target_shape for part in parts}),
        x=x,
        y=y,
    )


def _one_shape(shapes: set[tuple[int, ...]]) -> tuple[int, ...]:
    if len(shapes) > 1:
        raise ValueError(
            f"The batches differ in the shape of a row's y: {' and '.join(map(str, shapes))}, as "
            "when some have class labels and others probabilities. Pick one."
        )
    return next(iter(shapes))
