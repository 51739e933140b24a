"""A chunk: rows for the device, and the order in which a run of steps reads them."""

import queue
import threading
from collections.abc import Generator, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxnn.batches import Batch
from jaxnn.training.buffers import capacity, empty


class Layout(NamedTuple):
    """What all the chunks of one data set have in common."""

    rows: int
    batch_size: int
    dtype: np.dtype
    labels: bool  # whether y holds class labels
    mean_weight: float | None  # None if the rows have no weights

    @property
    def steps(self) -> int:
        return -(-self.rows // self.batch_size)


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
    """Step `k` reads the rows `order[k, :sizes[k]]`, for each `k` in `steps`."""

    data: Batch
    order: Any
    sizes: Any
    steps: range


def pack(batches: Iterable[Batch], layout: Layout) -> Batch:
    """Copy batches end to end into arrays with room for `layout.rows` rows."""
    room, start, packed = capacity(layout.rows), 0, None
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


def deal(
    data: Batch, layout: Layout, rng: np.random.Generator | None, epochs: int = 1, room: int = 1
) -> Chunk:
    """Deal each row into a batch once an epoch, in a chunk with room for `room` epochs."""
    rows, size, steps = layout.rows, layout.batch_size, layout.steps
    order = np.zeros((room * -(-len(data.x) // size), size), np.int32)
    for epoch in order[: epochs * steps].reshape(epochs, -1):
        epoch[:rows] = np.arange(rows) if rng is None else rng.permutation(rows)
    sizes = np.full(len(order), size, layout.dtype)
    sizes[steps - 1 :: steps] = rows - (steps - 1) * size
    return Chunk(data, order, sizes, range(epochs * steps))


def stack(batches: list[Batch], room: int, layout: Layout) -> Chunk:
    """Make each batch one step, in a chunk with room for `room` steps."""
    width = max(layout.batch_size, *(len(batch.x) for batch in batches))
    order, sizes = np.zeros((room, width), np.int32), np.zeros(room, layout.dtype)
    start = 0
    for k, batch in enumerate(batches):
        sizes[k] = size = len(batch.x)
        order[k, :size] = np.arange(start, start := start + size)
    return Chunk(
        pack(batches, layout._replace(rows=room * width)), order, sizes, range(len(batches))
    )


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
            # Here, not on the other thread: JAX's x64 mode and default device are per thread.
            yield chunk._replace(data=jax.device_put(chunk.data))
    finally:
        wanted.put(False)
