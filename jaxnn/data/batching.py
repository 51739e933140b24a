"""Shuffling: which rows each step reads, for arrays on the device, for files and for loaders.

The order depends on a member's key and the place in the run alone, so a resumed run repeats it.
"""

import itertools
import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxnn.checks.arrays import NumArray
from jaxnn.data.dataset import Dataset, put_rows
from jaxnn.data.sources import Arrays, Loader
from jaxnn.runtime.compiling import capacity, padded
from jaxnn.runtime.devices import Devices
from jaxnn.runtime.threads import prefetch

PADDING = -1  # in an order, a place that holds no row
CHUNK_BYTES = 2**25  # of data that is streamed
RUNS_A_CHUNK = 4096  # a chunk of a file is this many runs of neighbouring rows, from all over it
ROWS_A_SHUFFLE = 2**17  # short epochs are shuffled several at a time, to share one compiled call
_PLACES_A_CHUNK = 2**22  # in all the members' orders together, unless one epoch needs more

Key = tuple[int, ...]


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

    order: NumArray
    sizes: np.ndarray
    steps: range
    data: Any = None  # a padded `Batch`
    member_weights: NumArray | None = None  # (members, rows)
    seeds: np.ndarray | None = None  # (members, 2), for dropout


def _cut(orders: list[np.ndarray], split: EpochSplit, steps: range, room: int) -> Chunk:
    """Cut each member's row numbers, shaped (epochs, rows), into the batches of `steps`.

    The chunk has room for `room` steps.
    """
    counts, (epochs, rows) = np.diff(split.starts[steps.start : steps.stop + 1]), orders[0].shape
    order = np.full((len(orders), room, split.width), PADDING, np.int32)
    places: slice | np.ndarray = slice(rows)
    if (counts[:-1] < split.width).any():
        places = (np.arange(split.width) < counts[:, None]).ravel()
    total = epochs * len(steps)
    for member, numbers in zip(order, orders, strict=True):
        member[:total].reshape(epochs, -1)[:, places] = numbers
    return Chunk(order, padded(np.tile(counts, epochs), room, np.int32), range(total))


def _put_order(devices: Devices, chunk: Chunk) -> Chunk:
    """Shard each batch's row numbers over the devices, and sum its sizes over the processes."""
    if devices.mesh is None:
        return chunk._replace(order=jax.device_put(chunk.order))
    own = chunk.order.shape[2], chunk.sizes, chunk.steps
    widths, sizes, steps = zip(*devices.processes.share(own), strict=True)
    spare = -(-max(widths) // devices.own_count) * devices.own_count - own[0]
    order = np.pad(chunk.order, ((0, 0), (0, 0), (0, spare)), constant_values=PADDING)
    return chunk._replace(
        order=devices.split(order, axis=2),
        sizes=sum(sizes[1:], sizes[0]),
        steps=max(steps, key=len),
    )


def _stream(devices: Devices, chunks: Generator[Chunk]) -> Generator[Chunk]:
    """Put each chunk on the devices. A process that runs out first goes on with empty steps."""
    with closing(chunks):
        last = None
        while any(devices.processes.share((chunk := next(chunks, None)) is not None)):
            if chunk is None:
                assert last is not None  # no source is empty
                no_rows = np.full_like(last.order, PADDING)
                chunk = Chunk(no_rows, np.zeros_like(last.sizes), range(0), last.data)
            last = chunk
            yield _put_order(devices, chunk._replace(data=put_rows(devices, chunk.data)))


@dataclass(frozen=True)
class Batching:
    """How a run takes its data in batches.

    Attributes:
        keys: For each member, the numbers that seed its shuffling and its dropout.
        same_order: Whether all members read the batches that the first key gives.
        for_scoring: Whether nothing is trained: there is no dropout, and members may skip rows.
    """

    data: Dataset
    batch_size: int
    epochs: int = 1
    shuffle: bool = False
    keys: Sequence[Key] = ((),)
    same_order: bool = False
    for_scoring: bool = False

    @cached_property
    def split(self) -> EpochSplit:
        found, weights = self.data.statistics, self.data.member_weights
        rows, process = found.rows_by_process, self.data.devices.processes.index
        if weights is not None and self._skips_rows:
            rows = (int(np.count_nonzero(weights, axis=1).max()),)
        return EpochSplit(rows, process, self.batch_size)

    @property
    def steps_an_epoch(self) -> int:
        is_loader = isinstance(self.data.source, Loader)
        return self.data.statistics.batches if is_loader else self.split.steps

    @property
    def order_keys(self) -> Sequence[Key]:
        return self.keys[:1] if self.same_order else self.keys

    @property
    def _skips_rows(self) -> bool:
        """To score them, members need not read the rows that count only for others."""
        return self.for_scoring and not self.data.source.streamed

    def for_member(self, member: int) -> Batching:
        return replace(self, keys=self.keys[member : member + 1])

    def resident(self, first_epoch: int) -> Iterator[tuple[range, Chunk]]:
        """For data on the device: yield each range of epochs, with the chunk that covers it."""
        shuffled = prefetch(self._shuffled(first_epoch))  # it starts while the rows are sent
        data = self.data.on_device()
        weights = self.data.weights_of(slice(None), data)
        for epochs, chunk in shuffled:
            chunk = chunk._replace(data=data, member_weights=weights)
            yield epochs, _put_order(self.data.devices, chunk)

    def streamed(self, epoch: int) -> Generator[Chunk]:
        """For other data: one epoch's chunks. The next is read while the caller works on this."""
        source = self.data.source
        read = (
            self._from_loader(source)
            if isinstance(source, Loader)
            else self._from_file(source, epoch)
        )
        with closing(_stream(self.data.devices, prefetch(read))) as stream:
            for number, chunk in enumerate(stream):
                yield chunk._replace(seeds=self._dropout_seeds(epoch, number))

    def _shuffler(self, key: Key, epoch: int) -> np.random.Generator | None:
        return np.random.default_rng([*key, epoch]) if self.shuffle else None

    def _dropout_seeds(self, count: int, chunk: int) -> np.ndarray | None:
        if self.for_scoring or not self.data.source.net.has_training_mode:
            return None
        sequences = (np.random.SeedSequence([*key, count], spawn_key=[chunk]) for key in self.keys)
        return np.array([sequence.generate_state(2) for sequence in sequences])

    def _shuffled(self, first_epoch: int) -> Iterator[tuple[range, Chunk]]:
        """Shuffle several epochs at once, into chunks of one shape that have no data yet."""
        split, weights = self.split, self.data.member_weights
        room, own_rows = capacity(split.rows), split.rows_by_process[split.process]
        together = max(1, min(256, ROWS_A_SHUFFLE // room))  # epochs that share a generator
        at_once = max(1, min(together, _PLACES_A_CHUNK // (room * len(self.keys))))
        if len(self.order_keys) > 1:  # with an order for each member, limit the padding's memory
            at_once = min(at_once, capacity(self.epochs))
        for start in range(first_epoch - first_epoch % together, self.epochs, together):
            rngs = [self._shuffler(key, start) for key in self.order_keys]
            seeds, end = self._dropout_seeds(start // together, 0), start + together
            for first in range(start, min(end, self.epochs), at_once):
                epochs = range(first, min(first + at_once, end, self.epochs))
                if weights is not None and self._skips_rows:
                    orders = list(np.argsort(weights == 0, kind="stable")[:, None, :own_rows])
                else:
                    orders = [_orders(own_rows, len(epochs), rng) for rng in rngs]
                steps = at_once * -(-room // split.batch_size)
                chunk = _cut(orders, split, range(split.steps), steps)
                taken = np.uint32((first - start) * split.steps)  # offsets the dropout seeds
                if epochs.stop > first_epoch:
                    yield epochs, chunk._replace(seeds=None if seeds is None else seeds + taken)

    def _from_file(self, source: Arrays, epoch: int) -> Iterator[Chunk]:
        """Block shuffling: read random runs of rows into each chunk, then shuffle within it."""
        split, rng = self.split, self._shuffler(self.keys[0], epoch)
        # Chunks of equal size: a small last one would hold few runs, and so few classes.
        count = -(-split.steps // self._steps_a_chunk())
        room = -(-split.steps // count)
        most_rows = room * split.width
        # Disks read runs of rows much faster than single ones. The last, short run stays last.
        run = max(1, most_rows // RUNS_A_CHUNK)
        runs = np.arange(len(source) // run + 1)
        if rng is not None:
            rng.shuffle(runs[:-1])
        for start, stop in itertools.pairwise([*range(0, split.steps, room), split.steps]):
            places = np.arange(split.starts[start], split.starts[stop])
            numbers = np.sort(runs[places // run] * run + places % run)
            chunk = _cut([_orders(len(numbers), 1, rng)], split, range(start, stop), room)
            data = self.data.pack(source.blocks(numbers), most_rows)
            yield chunk._replace(data=data, member_weights=self.data.weights_of(numbers, data))

    def _from_loader(self, source: Loader) -> Iterator[Chunk]:
        # At least a few chunks an epoch, or there would be nothing to load during a chunk.
        room = min(self._steps_a_chunk(), -(-self.split.steps // 8))
        # Copied, since a loader may reuse its buffers.
        copies = (jax.tree.map(np.array, batch) for batch in source.checked_batches())
        while batches := list(itertools.islice(copies, room)):
            sizes = padded(np.array([len(batch.x) for batch in batches]), room, np.int32)
            order = np.full((1, room, source.largest_batch), PADDING, np.int32)
            order[0, np.arange(source.largest_batch) < sizes[:, None]] = np.arange(sizes.sum())
            rows = self.data.pack(batches, order.size)
            yield Chunk(order, sizes, range(len(batches)), rows)

    def _steps_a_chunk(self) -> int:
        source, processes = self.data.source, len(self.split.rows_by_process)
        targets = math.prod(self.data.statistics.target_shape)
        row_bytes = (source.net.sizes[0] + targets + 8) * source.dtype.itemsize  # 8: its indices
        return max(1, CHUNK_BYTES * processes // (row_bytes * self.batch_size))


def _orders(rows: int, epochs: int, rng: np.random.Generator | None) -> np.ndarray:
    """The row numbers, once for each epoch."""
    orders = np.tile(np.arange(rows, dtype=np.int32), (epochs, 1))
    return orders if rng is None else rng.permuted(orders, axis=1, out=orders)
