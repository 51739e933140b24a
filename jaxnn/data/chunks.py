"""A chunk: rows for the device, and the order in which a run of steps reads them."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxnn.checks.batches import Batch
from jaxnn.runtime.buffers import padded
from jaxnn.runtime.devices import Devices

PADDING = -1  # in an order, a place that holds no row


@dataclass(frozen=True)
class EpochSplit:
    """How an epoch's rows divide into steps, and each step's among the processes."""

    rows_by_process: tuple[int, ...]
    process: int
    batch_size: int  # over all processes

    @property
    def rows(self) -> int:
        return sum(self.rows_by_process)

    @property
    def steps(self) -> int:
        return -(-self.rows // self.batch_size)

    @cached_property
    def starts(self) -> np.ndarray:
        """How many of this process's rows an epoch has used before each step, and at its end.

        Each process in turn fills its fair share of the places that the earlier ones left, so
        every batch has rows from all of them in proportion, and exactly `batch_size` in all.
        """
        rows_left = self.rows
        places = np.minimum(np.arange(self.steps + 1) * self.batch_size, rows_left)
        for rows in self.rows_by_process[: self.process + 1]:
            filled = places * rows // rows_left
            places, rows_left = places - filled, rows_left - rows
        return filled

    @cached_property
    def width(self) -> int:
        """The most rows that this process gives to one step."""
        alone = len(self.rows_by_process) == 1
        return self.batch_size if alone else int(np.diff(self.starts).max())


class Chunk(NamedTuple):
    """Step `k` reads the `sizes[k]` rows that `order[member, k]` names, for each `k` in `steps`."""

    order: Any
    sizes: Any
    steps: range
    data: Any = None  # a padded `Batch`
    member_weights: Any = None  # (members, rows)
    seeds: Any = None  # (members, 2), for dropout


def cut(orders: list[np.ndarray], split: EpochSplit, steps: range, room: int) -> Chunk:
    """Cut each member's row numbers, shaped (epochs, rows), into the batches of `steps`.

    The chunk has room for `room` steps.
    """
    counts, (epochs, rows) = np.diff(split.starts[steps.start : steps.stop + 1]), orders[0].shape
    order = np.full((len(orders), room, split.width), PADDING, np.int32)
    places: Any = slice(rows)
    if (counts[:-1] < split.width).any():
        places = (np.arange(split.width) < counts[:, None]).ravel()
    total = epochs * len(steps)
    for member, numbers in zip(order, orders, strict=True):
        member[:total].reshape(epochs, -1)[:, places] = numbers
    return Chunk(order, padded(np.tile(counts, epochs), room, np.int32), range(total))


def put_rows(devices: Devices, data: Batch) -> Batch:
    """Give each device all of this process's rows."""
    if devices.mesh is None:
        return jax.device_put(data)
    rows = max(devices.processes.share(len(data.x)))
    return jax.tree.map(
        lambda array: devices.each_own(
            array if len(array) == rows else padded(array, rows, array.dtype)
        ),
        data,
    )


def put_order(devices: Devices, chunk: Chunk) -> Chunk:
    """Give each device its places in every batch. The sizes then count all processes' rows."""
    if devices.mesh is None:
        return chunk._replace(order=jax.device_put(chunk.order))
    own = chunk.order.shape[2], chunk.sizes, chunk.steps
    widths, sizes, steps = zip(*devices.processes.share(own), strict=True)
    spare = -(-max(widths) // devices.own_count) * devices.own_count - own[0]
    order = np.pad(chunk.order, ((0, 0), (0, 0), (0, spare)), constant_values=PADDING)
    return chunk._replace(
        order=devices.split(order, axis=2), sizes=sum(sizes), steps=max(steps, key=len)
    )


def stream(devices: Devices, chunks: Generator[Chunk, None, None]) -> Generator[Chunk, None, None]:
    """Put each chunk on the devices. A process that runs out first goes on with empty steps."""
    with closing(chunks):
        last = None
        while any(devices.processes.share((chunk := next(chunks, None)) is not None)):
            if chunk is None:
                assert last is not None  # no source is empty
                no_rows = np.full_like(last.order, PADDING)
                chunk = Chunk(no_rows, np.zeros_like(last.sizes), range(0), last.data)
            last = chunk
            yield put_order(devices, chunk._replace(data=put_rows(devices, chunk.data)))
