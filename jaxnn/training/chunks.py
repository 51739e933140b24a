"""A chunk: rows for the device, and the order in which a run of steps reads them."""

import queue
import threading
from collections.abc import Generator, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxnn.batches import Batch
from jaxnn.training.buffers import capacity, zeros


class Layout(NamedTuple):
    """What all the chunks of one data set have in common."""

    rows: int
    batch_size: int
    dtype: np.dtype
    labels: bool  # whether y holds class labels
    mean_weight: float | None  # None if the rows have no weights


class Chunk(NamedTuple):
    """Step `k` reads the rows `order[k]`, for `k` below `steps`. An index of -1 is padding."""

    data: Batch
    order: Any
    steps: int


def pack(batches: Iterable[Batch], layout: Layout) -> Batch:
    """Copy batches end to end into arrays with room for `layout.rows` rows."""
    room, start, packed = capacity(layout.rows), 0, None
    for x, y, weight in batches:
        packed = packed or Batch(
            zeros((room, *x.shape[1:]), layout.dtype),
            zeros((room, *y.shape[1:]), np.int32 if layout.labels else layout.dtype),
            None if layout.mean_weight is None else zeros((room,), layout.dtype),
        )
        rows = slice(start, start := start + len(x))
        packed.x[rows], packed.y[rows] = x, y
        if layout.mean_weight is not None:
            # Against the whole data set's mean, so that weights count even in a batch of one.
            packed.weight[rows] = (1 if weight is None else weight) / np.float64(layout.mean_weight)
    assert packed is not None
    return packed


def order_of(rows: int, layout: Layout, rng: np.random.Generator | None) -> tuple[np.ndarray, int]:
    """Deal `rows` rows into batches, each row once. Returns the order and the number of steps."""
    size = layout.batch_size
    order = np.full((-(-capacity(layout.rows) // size), size), -1, np.int32)
    order.reshape(-1)[:rows] = np.arange(rows) if rng is None else rng.permutation(rows)
    return order, -(-rows // size)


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
