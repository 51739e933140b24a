"""Where rows come from: arrays in memory, memory-mapped files and loaders.

Each source serves an epoch as a series of chunks, so one training loop reads them all.
"""

import copy
import itertools
import mmap
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxnn.checks.arrays import column_names, in_order
from jaxnn.checks.batches import Batch
from jaxnn.checks.values import as_host_batch, blocks, check_values
from jaxnn.network import MLP
from jaxnn.training.buffers import capacity
from jaxnn.training.chunks import Chunk, Layout, Schedule, deal, pack, prefetch, stack
from jaxnn.training.devices import Devices

RESIDENT_BYTES = 2**28  # a memory-mapped file up to this size is simply read into memory
CHUNK_BYTES = 2**25
RUNS_A_CHUNK = 4096  # a chunk of a file is this many runs of neighbouring rows, from all over it
ROWS_A_DEAL = 2**17  # short epochs are shuffled several at a time, to share one compiled call

Chunks = Generator[Chunk, None, None]


class Names(NamedTuple):
    """The columns of the first frames, which later frames are put in the order of."""

    x: list[Any] | None = None
    y: list[Any] | None = None


class Table:
    """Arrays that go to the device once, whole, unless they are `streamed` a chunk at a time."""

    def __init__(
        self, net: MLP, dtype: np.dtype, batch: Batch, names: Names | None, streamed: bool
    ) -> None:
        self.net, self.dtype, self.batch, self.names = net, dtype, batch, names or Names()
        self.streamed = streamed
        self._part: np.ndarray | None = None
        self._on_device: list[Batch] = []  # filled on first use, and shared with the views
        self._dealt: tuple[int, Chunk] | None = None
        self._ahead: dict[int, Future[list[np.ndarray]]] = {}

    def view(self, rows: np.ndarray | None = None) -> "Table":
        """The same arrays, or some of their rows, for a run with an order of its own."""
        view = copy.copy(self)
        view._part, view._dealt, view._ahead = self._part if rows is None else rows, None, {}
        return view

    def __len__(self) -> int:
        return len(self.batch.x if self._part is None else self._part)

    def _numbers(self, index: Any) -> Any:
        return index if self._part is None else self._part[index]

    def _rows(self, numbers: slice | np.ndarray) -> Batch:
        return Batch(*(None if array is None else array[numbers] for array in self.batch))

    def _blocks(self, rows: int) -> Iterator[slice]:
        return blocks(max(1, rows), max(self.net.sizes[0], self.batch.y[0].size))

    def checked_batches(self) -> Iterator[Batch]:
        """One pass over all the rows, in order, raising an error at the first bad value."""
        for block in self._blocks(len(self)):
            batch = self._rows(self._numbers(block))
            check_values(self.net, batch, self.dtype, self.names.x, block.start)
            yield batch

    def epochs_a_deal(self, layout: Layout) -> int:
        return 1 if self.streamed else max(1, min(256, ROWS_A_DEAL // capacity(layout.rows)))

    def chunks(self, layout: Layout, schedule: Schedule, epochs: range, devices: Devices) -> Chunks:
        """The steps of `epochs`, which must all lie in one deal."""
        if self.streamed:
            yield from devices.stream(prefetch(self._read(layout, schedule.shuffler(epochs.start))))
            return
        if not self._on_device:
            rows = len(self.batch.x)
            packed = pack(map(self._rows, self._blocks(rows)), rows, layout)
            self._on_device.append(devices.put_rows(packed))
        room = self.epochs_a_deal(layout)
        first = epochs.start - epochs.start % room
        if self._dealt is None or self._dealt[0] != first:
            orders = self._orders(schedule, first, room)
            room *= -(-capacity(layout.rows) // layout.batch_size)
            chunk = deal(self._on_device[0], layout, range(layout.steps), orders, room)
            self._dealt = first, devices.put_order(chunk)
        steps = range((epochs.start - first) * layout.steps, (epochs.stop - first) * layout.steps)
        yield self._dealt[1]._replace(steps=steps)

    def _orders(self, schedule: Schedule, first: int, room: int) -> list[np.ndarray]:
        """The row numbers for each epoch of the deal that begins at `first`."""

        def draw(start: int) -> list[np.ndarray]:
            rng, count = schedule.shuffler(start), min(room, schedule.epochs - start)
            return [self._numbers(_order(len(self), rng)) for _ in range(count)]

        orders = self._ahead.pop(first).result() if first in self._ahead else draw(first)
        if len(self) > ROWS_A_DEAL:  # shuffling is then a fair share of a small network's epoch
            pool = ThreadPoolExecutor(1, "jaxnn-shuffle")
            self._ahead = {first + room: pool.submit(draw, first + room)}
            pool.shutdown(wait=False)
        return orders

    def _read(self, layout: Layout, rng: np.random.Generator | None) -> Iterator[Chunk]:
        # Chunks of equal size: a small last one would hold few runs, and so few classes.
        count = -(-layout.steps // _steps_a_chunk(self.net, layout))
        room = -(-layout.steps // count)
        edges = [*range(0, layout.steps, room), layout.steps]
        most_rows = room * layout.width
        # Disks read runs of rows much faster than single ones. The last, short run stays last.
        run = max(1, most_rows // RUNS_A_CHUNK)
        runs = np.arange(len(self) // run + 1)
        if rng is not None:
            rng.shuffle(runs[:-1])
        for start, stop in itertools.pairwise(edges):
            places = np.arange(layout.starts[start], layout.starts[stop])
            numbers = np.sort(self._numbers(runs[places // run] * run + places % run))
            pieces = (self._rows(numbers[block]) for block in self._blocks(len(numbers)))
            data = pack(pieces, most_rows, layout)
            yield deal(data, layout, range(start, stop), [_order(len(numbers), rng)], room)


class Loader:
    """Any re-iterable source of `(x, y)` or `(x, y, sample_weight)`. Each batch is one step."""

    streamed = True

    def __init__(self, net: MLP, dtype: np.dtype, batches: Iterable[Any], names: Names) -> None:
        self.net, self.dtype, self.batches, self.names = net, dtype, batches, names
        self._width = 0  # the largest batch so far

    def view(self) -> "Loader":
        return self

    def checked_batches(self) -> Iterator[Batch]:
        number = -1
        for number, item in enumerate(self.batches):
            try:
                if not (isinstance(item, tuple | list) and len(item) in (2, 3)):
                    raise ValueError(
                        "Each batch must be a tuple (x, y) or (x, y, sample_weight), "
                        f"not this {type(item).__name__}."
                    )
                batch, self.names = _read_frames(self.net, self.names, *item)
                check_values(self.net, batch, self.dtype, self.names.x)
            except ValueError as error:
                raise ValueError(f"In batch {number} of the loader: {error}") from None
            self._width = max(self._width, len(batch.x))
            yield batch
        if number < 0:
            raise ValueError(
                "The loader gave no batches. It must start again each time it is iterated over."
            )

    def epochs_a_deal(self, layout: Layout) -> int:
        return 1

    def chunks(self, layout: Layout, schedule: Schedule, epochs: range, devices: Devices) -> Chunks:
        return devices.stream(prefetch(self._read(layout)))

    def _read(self, layout: Layout) -> Iterator[Chunk]:
        # At least a few chunks an epoch, or there would be nothing to load during a chunk.
        steps = min(_steps_a_chunk(self.net, layout), -(-layout.steps // 8))
        waiting: list[Batch] = []
        for batch in self.checked_batches():
            waiting.append(jax.tree.map(np.array, batch))  # copied: a loader may reuse its buffers
            if len(waiting) == steps:
                yield stack(waiting, steps, self._width, layout)
                waiting = []
        if waiting:
            yield stack(waiting, steps, self._width, layout)


Source = Table | Loader


def open_source(
    net: MLP,
    dtype: np.dtype,
    devices: Devices,
    names: Names,
    x: Any,
    y: Any = None,
    weight: Any = None,
) -> Source:
    """Check the shapes of the data, and choose how to read it."""
    if y is not None:
        batch, names = _read_frames(net, names, x, y, weight)
        arrays = jax.tree.leaves(batch)
        on_disk = sum(array.size for array in arrays if _is_mapped(array)) * dtype.itemsize
        fits = devices.can_hold(sum(array.size for array in arrays) * dtype.itemsize)
        return Table(net, dtype, batch, names, on_disk > RESIDENT_BYTES or not fits)
    if isinstance(x, Iterator):
        raise ValueError(
            "x is a one-shot iterator, which would be empty after one epoch. Give a list of "
            "batches, a data loader, or any object whose __iter__ starts again each time."
        )
    is_loader = hasattr(x, "__iter__") or hasattr(x, "__getitem__")
    is_list_of_rows = isinstance(x, list | tuple) and x and _is_row(x[0])
    if not is_loader or is_list_of_rows or hasattr(x, "__array__"):
        raise ValueError("y is missing. Give x and y, or one loader of (x, y) batches.")
    if weight is not None:
        raise ValueError("With a loader, put the weights in its batches: (x, y, sample_weight).")
    return Loader(net, dtype, x, names)


def _read_frames(net: MLP, names: Names, x: Any, y: Any, weight: Any = None) -> tuple[Batch, Names]:
    x, y = in_order("x", x, names.x), in_order("y", y, names.y)
    names = Names(names.x or column_names(x), names.y or column_names(y))
    return as_host_batch(net, x, y, weight), names


def _order(rows: int, rng: np.random.Generator | None) -> np.ndarray:
    return np.arange(rows) if rng is None else rng.permutation(rows)


def _is_row(item: Any) -> bool:
    return np.isscalar(item) or (isinstance(item, list | tuple) and all(map(np.isscalar, item)))


def _is_mapped(array: Any) -> bool:
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)


def _steps_a_chunk(net: MLP, layout: Layout) -> int:
    targets = 1 if layout.labels else net.sizes[-1]
    row_bytes = (net.sizes[0] + targets + 8) * layout.dtype.itemsize  # 8: the indices into it
    return max(1, CHUNK_BYTES * len(layout.rows_by_process) // (row_bytes * layout.batch_size))
