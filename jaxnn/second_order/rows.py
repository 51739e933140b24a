"""The training rows as the second-order methods read them: from the host, in blocks of one size."""

from collections.abc import Iterator
from dataclasses import replace

import jax
import numpy as np

from jaxnn.checks.batches import Batch
from jaxnn.data.dataset import Dataset, open_dataset
from jaxnn.data.scaling import InputScaling
from jaxnn.data.sources import UserRows, open_source
from jaxnn.data.statistics import measure
from jaxnn.network import MLP
from jaxnn.runtime.compiling import capacity
from jaxnn.runtime.devices import Devices
from jaxnn.second_order.gauss_newton import NUMBERS_A_BLOCK

_MOST_TO_COMPARE = 2**15  # rows. More outnumber the weights, even if each comes four times

Block = tuple[Batch, int]  # with the number of its rows that are not padding


def open_rows(net: MLP, dtype: np.dtype, rows: UserRows) -> Dataset:
    """Check and measure `(x, y, sample_weight)`, or a loader."""
    source = open_source(net, dtype, devices := Devices(None), rows)
    source.streamed = True  # a copy on an accelerator would be float32, and never read
    data = open_dataset(source, devices, measured="xy")
    return _with_capped_weights(data) if data.statistics.weighted else data


def _with_capped_weights(data: Dataset) -> Dataset:
    """Measure the columns again, if a few rows of huge weight would have set their scales alone."""
    batches = data.source.checked_batches
    weights = np.concatenate([batch.weight_or_ones for batch in batches()])
    if weights.max() <= (cap := 10 * np.quantile(weights[weights > 0], 0.9)):
        return data
    found = measure((b._replace(weight=b.weight_or_ones.clip(max=cap)) for b in batches()), "xy")
    return replace(data, statistics=data.statistics._replace(x=found.x, y=found.y))


def block_rows(net: MLP, rows: int) -> int:
    most = max(16, NUMBERS_A_BLOCK // (net.sizes[-1] * sum(net.sizes)))
    return capacity(min(rows, 2048, most))


class Rows:
    """The rows of nonzero weight, in scaled blocks whose weights sum to `distinct`."""

    def __init__(self, data: Dataset, scaling: InputScaling) -> None:
        self.data, self.scaling, net = data, scaling, data.source.net
        self._users_x64 = jax.enable_x64.value
        self.count, self.has_labels = 0, net.objective.classifies
        for _, y, _ in self._batches():
            self.count += len(y)
            self.has_labels &= y.ndim == 1 or bool(np.isin(y, (0, 1)).all())
        self.distinct, self.block_size = self._count_distinct(), block_rows(net, self.count)
        self._kept: list[Block] = []

    def __iter__(self) -> Iterator[Block]:
        if self.count > 2 * self.block_size:
            return self._blocks()
        self._kept = self._kept or list(self._blocks())
        return iter(self._kept)

    def _batches(self) -> Iterator[Batch]:
        batches = self.data.source.checked_batches()

        def read() -> Batch | None:
            with jax.enable_x64(self._users_x64):  # or a loader would draw other random numbers
                return next(batches, None)

        for batch in iter(read, None):
            x, y, weight = batch.x, batch.y, batch.weight_or_ones
            counts = slice(None) if weight.all() else weight > 0
            yield Batch(x[counts], y[counts], weight[counts])

    def _count_distinct(self) -> int:
        """The effective sample size. Copies count once, unless the data has replicates."""
        if self.has_labels or self.count > _MOST_TO_COMPARE:
            return self.count
        seen = {
            (hash(inputs.tobytes()), hash(targets.tobytes()))
            for x, y, _ in self._batches()
            for inputs, targets in zip(x, y, strict=True)
        }
        were_measured_again = len(dict(seen)) < len(seen)  # the same inputs gave other targets
        return self.count if were_measured_again else len(seen)

    def _blocks(self) -> Iterator[Block]:
        mean_weight = self.data.statistics.total_weight / self.distinct
        for (x, y, weight), rows in _regroup(self._batches(), self.block_size):
            yield Batch(self.scaling.apply(x), y, weight / mean_weight), rows


def _regroup(batches: Iterator[Batch], size: int) -> Iterator[Block]:
    """Rebatch into blocks of `size` rows, padding the last."""
    block, filled = None, 0
    for batch in batches:
        start = 0
        while start < len(batch.x):
            block = block or Batch(*(np.empty((size, *array.shape[1:])) for array in batch))
            count = min(size - filled, len(batch.x) - start)
            for into, array in zip(block, batch, strict=True):
                into[filled : filled + count] = array[start : start + count]
            start, filled = start + count, filled + count
            if filled == size:
                yield block, size
                block, filled = None, 0
    if block:  # the padding is a real row, so that its loss is finite, with no weight
        block.x[filled:], block.y[filled:], block.weight[filled:] = block.x[0], block.y[0], 0
        yield block, filled
