"""One pass over the data before training: check every value, count, and measure the columns."""

from dataclasses import dataclass, field

import numpy as np

from jaxnn.batches import Batch
from jaxnn.training.chunks import Layout
from jaxnn.training.sources import Source


class Columns:
    """Each column's weighted mean, variance and range, gathered a block at a time in float64."""

    def __init__(self) -> None:
        self.weight = 0.0

    def add(self, block: np.ndarray, weight: np.ndarray | None) -> None:
        if weight is not None:
            block, weight = block[weight > 0], weight[weight > 0].astype(np.float64)
        if len(block) == 0:
            return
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

    @property
    def mean(self) -> np.ndarray:
        return self._origin + self._sum / self.weight

    @property
    def variance(self) -> np.ndarray:
        return np.maximum(self._squares / self.weight - (self._sum / self.weight) ** 2, 0)

    def spread(self, centre: np.ndarray) -> np.ndarray:
        """The root mean square distance from `centre`."""
        return np.sqrt(self.variance + (self.mean - centre) ** 2)

    def reach(self, centre: np.ndarray) -> np.ndarray:
        """The greatest distance from `centre`."""
        return np.maximum(self.high - centre, centre - self.low)


@dataclass
class Survey:
    """What the pass found. `x` and `y` stay empty unless they were asked for."""

    rows: int = 0
    batches: int = 0
    largest_batch: int = 0
    largest_target: float = 0.0
    total_weight: float = 0.0
    weighted: bool = False
    labels: bool = False
    x: Columns = field(default_factory=Columns)
    y: Columns = field(default_factory=Columns)

    def count(self, batch: Batch) -> None:
        rows = len(batch.x)
        if self.batches and self.labels != (batch.y.ndim == 1):
            raise ValueError("Some batches have class labels and others probabilities. Pick one.")
        self.rows += rows
        self.batches += 1
        self.largest_batch = max(self.largest_batch, rows)
        self.largest_target = max(self.largest_target, float(batch.y.max()), -float(batch.y.min()))
        self.total_weight += rows if batch.weight is None else batch.weight.sum(dtype=np.float64)
        self.weighted |= batch.weight is not None
        self.labels = batch.y.ndim == 1

    def layout(self, batch_size: int, dtype: np.dtype) -> Layout:
        mean_weight = self.total_weight / self.rows if self.weighted else None
        return Layout(self.rows, batch_size, dtype, self.labels, mean_weight)


def take_survey(source: Source, *, measure_x: bool, measure_y: bool) -> Survey:
    survey = Survey()
    for batch in source.checked_batches():
        survey.count(batch)
        if measure_x:
            survey.x.add(batch.x, batch.weight)
        if measure_y and not survey.labels:
            survey.y.add(batch.y, batch.weight)
    if survey.total_weight == 0:
        raise ValueError("Every sample_weight is zero. Give at least one row a positive weight.")
    return survey
