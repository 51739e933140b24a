"""Where rows come from: arrays in memory, memory-mapped files and loaders.

Each source serves an epoch as a series of chunks, so one training loop reads them all.
"""

import hashlib
import mmap
import zlib
from collections.abc import Generator, Iterable, Iterator
from functools import cached_property
from typing import Any

import jax
import numpy as np

from jaxnn.arrays import column_names
from jaxnn.batches import Batch
from jaxnn.network import MLP
from jaxnn.training.buffers import capacity
from jaxnn.training.checks import as_host_batch, blocks, check_values
from jaxnn.training.chunks import Chunk, Layout, Schedule, deal, pack, prefetch, stack

RESIDENT_BYTES = 2**28  # a memory-mapped file up to this size is simply read into memory
CHUNK_BYTES = 2**25
RUNS_A_CHUNK = 4096  # a chunk of a file is this many runs of neighbouring rows, from all over it
ROWS_A_DEAL = 2**17  # short epochs are shuffled several at a time, to share one compiled call

Chunks = Generator[Chunk, None, None]


class Table:
    """Arrays that go to the device once, whole."""

    def __init__(self, net: MLP, dtype: np.dtype, batch: Batch, columns: list[Any] | None) -> None:
        self.net, self.dtype, self.batch, self.columns = net, dtype, batch, columns
        self._on_device: Batch | None = None
        self._dealt: tuple[int, Chunk] | None = None

    def _rows(self, index: slice | np.ndarray) -> Batch:
        return Batch(*(None if array is None else array[index] for array in self.batch))

    def _blocks(self) -> Iterator[slice]:
        return blocks(len(self.batch.x), max(self.net.sizes[0], self.batch.y[0].size))

    def checked_batches(self) -> Iterator[Batch]:
        """One pass over all the rows, in order, raising an error at the first bad value."""
        for block in self._blocks():
            check_values(
                self.net, batch := self._rows(block), self.dtype, self.columns, block.start
            )
            yield batch

    def epochs_a_deal(self, layout: Layout) -> int:
        return max(1, min(256, ROWS_A_DEAL // capacity(layout.rows)))

    def chunks(self, layout: Layout, schedule: Schedule, epochs: range) -> Chunks:
        """The steps of `epochs`, which must all lie in one deal."""
        if self._on_device is None:
            self._on_device = jax.device_put(pack([self.batch], layout))
        room = self.epochs_a_deal(layout)
        first = epochs.start - epochs.start % room
        if self._dealt is None or self._dealt[0] != first:
            count = min(room, schedule.epochs - first)
            self._dealt = (
                first,
                deal(self._on_device, layout, schedule.shuffler(first), count, room),
            )
        steps = range((epochs.start - first) * layout.steps, (epochs.stop - first) * layout.steps)
        yield self._dealt[1]._replace(steps=steps)

    @cached_property
    def fingerprint(self) -> dict[str, str]:
        """A hash of each array's values as the network reads them."""
        hashes = {}
        for name, array in zip(("x", "y", "sample_weight"), self.batch, strict=True):
            if array is not None:
                digest = hashlib.sha256()
                for block in self._blocks():
                    digest.update(np.ascontiguousarray(array[block], self.dtype).data)
                hashes[name] = digest.hexdigest()
        return hashes

    def matches(self, fingerprint: dict[str, str]) -> bool:
        return fingerprint == self.fingerprint


class MappedTable(Table):
    """Arrays in a large file, read a chunk at a time."""

    def epochs_a_deal(self, layout: Layout) -> int:
        return 1

    def chunks(self, layout: Layout, schedule: Schedule, epochs: range) -> Chunks:
        return prefetch(self._read(layout, schedule.shuffler(epochs.start)))

    def _read(self, layout: Layout, rng: np.random.Generator | None) -> Iterator[Chunk]:
        rows, size, steps = layout.rows, layout.batch_size, layout.steps
        # Chunks of equal size: a small last one would hold few runs, and so few classes.
        count = -(-steps // _steps_a_chunk(self.net, layout))
        chunk_rows = -(-steps // count) * size
        # Disks read runs of rows much faster than single ones. The last, short run stays last.
        run = max(1, chunk_rows // RUNS_A_CHUNK)
        runs = np.arange(rows // run + 1)
        if rng is not None:
            rng.shuffle(runs[:-1])
        for start in range(0, rows, chunk_rows):
            places = np.arange(start, min(start + chunk_rows, rows))
            index = np.sort(runs[places // run] * run + places % run)
            pieces = (self._rows(index[block]) for block in blocks(len(index), self.net.sizes[0]))
            data = pack(pieces, layout._replace(rows=chunk_rows))
            yield deal(data, layout._replace(rows=len(index)), rng)


class Loader:
    """Any re-iterable source of `(x, y)` or `(x, y, sample_weight)`. Each batch is one step."""

    columns = None

    def __init__(self, net: MLP, dtype: np.dtype, batches: Iterable[Any]) -> None:
        self.net, self.dtype, self.batches = net, dtype, batches

    def checked_batches(self) -> Iterator[Batch]:
        number = -1
        for number, item in enumerate(self.batches):
            try:
                if not (isinstance(item, tuple | list) and len(item) in (2, 3)):
                    raise ValueError(
                        "Each batch must be a tuple (x, y) or (x, y, sample_weight), "
                        f"not this {type(item).__name__}."
                    )
                batch = as_host_batch(self.net, *item)
                check_values(self.net, batch, self.dtype, column_names(item[0]))
            except ValueError as error:
                raise ValueError(f"In batch {number} of the loader: {error}") from None
            yield batch
        if number < 0:
            raise ValueError(
                "The loader gave no batches. It must start again each time it is iterated over."
            )

    def epochs_a_deal(self, layout: Layout) -> int:
        return 1

    def chunks(self, layout: Layout, schedule: Schedule, epochs: range) -> Chunks:
        return prefetch(self._read(layout))

    def _read(self, layout: Layout) -> Iterator[Chunk]:
        # At least a few chunks an epoch, or there would be nothing to load during a chunk.
        steps = min(_steps_a_chunk(self.net, layout), -(-layout.steps // 8))
        waiting: list[Batch] = []
        for batch in self.checked_batches():
            waiting.append(jax.tree.map(np.array, batch))  # copied: a loader may reuse its buffers
            if len(waiting) == steps:
                yield stack(waiting, steps, layout)
                waiting = []
        if waiting:
            yield stack(waiting, steps, layout)

    @cached_property
    def fingerprint(self) -> dict[str, str]:
        return self._hash_rows()

    def _hash_rows(self) -> dict[str, str]:
        # A sum over the rows, so that a loader's own shuffling does not change it.
        total = 0
        for batch in self.checked_batches():
            table = np.column_stack([array for array in batch if array is not None])
            total += sum(map(zlib.crc32, np.ascontiguousarray(table, self.dtype)))
        return {"rows": str(total)}

    def matches(self, fingerprint: dict[str, str]) -> bool:
        # A loader that augments or drops rows at random differs even from itself.
        return fingerprint == self.fingerprint or (
            "rows" in fingerprint and self._hash_rows() != self.fingerprint
        )


Source = Table | Loader


def open_source(net: MLP, dtype: np.dtype, x: Any, y: Any = None, weight: Any = None) -> Source:
    """Check the shapes of the data, and choose how to read it."""
    if y is not None:
        batch = as_host_batch(net, x, y, weight)
        on_disk = sum(array.size for array in jax.tree.leaves(batch) if _is_mapped(array))
        kind = MappedTable if on_disk * dtype.itemsize > RESIDENT_BYTES else Table
        return kind(net, dtype, batch, column_names(x))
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
    return Loader(net, dtype, x)


def _is_row(item: Any) -> bool:
    return np.isscalar(item) or (isinstance(item, list | tuple) and all(map(np.isscalar, item)))


def _is_mapped(array: Any) -> bool:
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)


def _steps_a_chunk(net: MLP, layout: Layout) -> int:
    targets = 1 if layout.labels else net.sizes[-1]
    row_bytes = (net.sizes[0] + targets + 8) * layout.dtype.itemsize  # 8: the indices into it
    return max(1, CHUNK_BYTES // (row_bytes * layout.batch_size))
