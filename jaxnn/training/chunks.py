"""A chunk: rows for the device, and the order in which a run of steps reads them."""

import queue
import threading
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxnn.checks.batches import Batch
from jaxnn.training.buffers import capacity, empty

PADDING = -1  # in an order, a place that holds no row


@dataclass(frozen=True)
class Layout:
    """What all the chunks of one data set have in common."""

    rows_by_process: tuple[int, ...]
    process: int
    batch_size: int  # over all processes
    dtype: np.dtype
    labels: bool  # whether y holds class labels
    mean_weight: float | None  # None if the rows have no weights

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


class Schedule(NamedTuple):
    """The number of epochs, and their randomness.

    It depends on the key and the place in the run alone, so a resumed run repeats it.
    """

    epochs: int = 1
    shuffle: bool = False
    key: tuple[int, ...] = ()

    def shuffler(self, epoch: int) -> np.random.Generator | None:
        return np.random.default_rng([*self.key, epoch]) if self.shuffle else None

    def dropout_seed(self, epoch: int, chunk: int) -> np.ndarray:
        return np.random.SeedSequence([*self.key, epoch], spawn_key=[chunk]).generate_state(2)


class Chunk(NamedTuple):
    """Step `k` reads the `sizes[k]` rows that `order[k]` names, for each `k` in `steps`."""

    data: Batch
    order: Any
    sizes: Any
    steps: range


def pack(batches: Iterable[Batch], most_rows: int, layout: Layout) -> Batch:
    """Copy batches end to end into arrays with room for `most_rows` rows."""
    room, start, packed = capacity(most_rows), 0, None
    for x, y, weight in batches:
        packed = packed or Batch(
            empty((room, *x.shape[1:]), layout.dtype),
            empty((room, *y.shape[1:]), np.int32 if layout.labels else layout.dtype),
            None if layout.mean_weight is None else empty((room,), layout.dtype),
        )
        rows = slice(start, start := start + len(x))
        packed.x[rows], packed.y[rows] = x, y
        if layout.mean_weight is not None:
            # Against the whole data set's mean, so that weights count even in a batch of one.
            packed.weight[rows] = (1 if weight is None else weight) / np.float64(layout.mean_weight)
    assert packed is not None
    for array in jax.tree.leaves(packed):
        array[start:] = 0
    return packed


def deal(data: Batch, layout: Layout, steps: range, epochs: list[np.ndarray], room: int) -> Chunk:
    """Cut each epoch's row numbers into the batches of `steps`, with room for `room` steps."""
    counts = np.diff(layout.starts[steps.start : steps.stop + 1])
    order = np.full((room, layout.width), PADDING, np.int32)
    places: Any = slice(len(epochs[0]))
    if (counts[:-1] < layout.width).any():
        places = (np.arange(layout.width) < counts[:, None]).ravel()
    total = len(epochs) * len(steps)
    for epoch, rows in zip(order[:total].reshape(len(epochs), -1), epochs, strict=True):
        epoch[places] = rows
    sizes = np.zeros(room, layout.dtype)
    sizes[:total].reshape(len(epochs), -1)[:] = counts
    return Chunk(data, order, sizes, range(total))


def stack(batches: list[Batch], room: int, width: int, layout: Layout) -> Chunk:
    """Make each batch one step, in a chunk with room for `room` steps of `width` rows."""
    width = max(width, *(len(batch.x) for batch in batches))
    order, sizes = np.full((room, width), PADDING, np.int32), np.zeros(room, layout.dtype)
    start = 0
    for k, batch in enumerate(batches):
        sizes[k] = size = len(batch.x)
        order[k, :size] = np.arange(start, start := start + size)
    return Chunk(pack(batches, room * width, layout), order, sizes, range(len(batches)))


def prefetch(chunks: Iterator[Chunk]) -> Generator[Chunk, None, None]:
    """Read the next chunk on another thread while the caller works on this one."""
    ready: queue.SimpleQueue[Chunk | BaseException | None] = queue.SimpleQueue()
    wanted: queue.SimpleQueue[bool] = queue.SimpleQueue()

    def read() -> None:
        try:
            for chunk in chunks:
                ready.put(chunk)
                if not wanted.get():
                    return
            ready.put(None)
        except BaseException as error:
            ready.put(error)

    # A daemon, unlike an executor's thread: a stuck loader must not hold up Ctrl-C.
    threading.Thread(target=read, name="jaxnn-prefetch", daemon=True).start()
    try:
        while (chunk := ready.get()) is not None:
            if isinstance(chunk, BaseException):
                raise chunk
            wanted.put(True)
            yield chunk
    finally:
        wanted.put(False)
