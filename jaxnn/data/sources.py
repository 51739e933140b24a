"""Where rows come from: arrays in memory, memory-mapped files and loaders."""

import math
import mmap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxnn.checks.arrays import Names, as_numbers, column_names, in_order
from jaxnn.checks.batches import Batch, Reader, as_data, as_host_batch, blocks, check_values
from jaxnn.network import MLP
from jaxnn.runtime.devices import Devices

UserRows = tuple[Any, ...]  # (x, y, sample_weight) or (loader,), not yet checked

RESIDENT_BYTES = 2**28  # a memory-mapped file up to this size is simply read into memory


class FrameNames(NamedTuple):
    """The columns of the first frames, which later frames are put in the order of."""

    x: Names = None
    y: Names = None


@dataclass
class Arrays:
    """Rows in arrays. They go to the device once, unless they are `streamed` a chunk at a time."""

    net: MLP
    dtype: np.dtype
    batch: Batch
    streamed: bool
    names: FrameNames = FrameNames()  # noqa: RUF009
    on_device: Batch | None = None  # once they are there

    def __len__(self) -> int:
        return len(self.batch.x)

    @property
    def resident_numbers(self) -> int:
        return 0 if self.streamed else math.prod(self.batch.x.shape)

    def blocks(self, numbers: np.ndarray | None = None) -> Iterator[Batch]:
        """All the rows, or those of these numbers, a few at a time."""
        width = max(self.net.sizes[0], math.prod(self.batch.y.shape[1:]))
        batch = [as_numbers("x", a) if isinstance(a, jax.Array) else a for a in self.batch]
        for block in blocks(max(1, len(self if numbers is None else numbers)), width):
            rows = block if numbers is None else numbers[block]
            yield Batch(*(None if array is None else array[rows] for array in batch))

    def checked_batches(self) -> Iterator[Batch]:
        """One pass over all the rows, in order, raising an error at the first bad value."""
        start = 0
        for batch in self.blocks():
            check_values(self.net, batch, self.dtype, self.names.x, start)
            start += len(batch.x)
            yield batch


class Loader:
    """Any re-iterable source of `(x, y)` or `(x, y, sample_weight)`. Each batch is one step."""

    streamed = True

    def __init__(
        self, net: MLP, dtype: np.dtype, batches: Iterable[Any], names: FrameNames
    ) -> None:
        self.net, self.dtype, self.batches, self.names = net, dtype, batches, names
        self.largest_batch = 0  # so far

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
            self.largest_batch = max(self.largest_batch, len(batch.x))
            yield batch
        if number < 0:
            raise ValueError(
                "The loader gave no batches. It must start again each time it is iterated over."
            )


Source = Arrays | Loader


def open_source(
    net: MLP, dtype: np.dtype, devices: Devices, rows: UserRows, names: FrameNames | None = None
) -> Source:
    """Check the shapes of `(x, y, sample_weight)` or `(loader,)`, and choose how to read it."""
    (x, y, weight), names = rows + (None,) * (3 - len(rows)), names or FrameNames()
    if y is not None:
        batch, names = _read_frames(net, names, x, y, weight, as_data)
        arrays = jax.tree.leaves(batch)
        on_disk = sum(array.size for array in arrays if _is_mapped(array)) * dtype.itemsize
        fits = devices.can_hold(sum(array.size for array in arrays) * dtype.itemsize)
        return Arrays(net, dtype, batch, on_disk > RESIDENT_BYTES or not fits, names)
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


def _read_frames(
    net: MLP, names: FrameNames, x: Any, y: Any, weight: Any = None, read: Reader = as_numbers
) -> tuple[Batch, FrameNames]:
    """Convert one batch, with any frames' columns put in the order of the first frames'."""
    x, y = in_order("x", x, names.x), in_order("y", y, names.y)
    names = FrameNames(names.x or column_names(x), names.y or column_names(y))
    return as_host_batch(net, x, y, weight, read), names


def _is_row(item: object) -> bool:
    return np.isscalar(item) or (isinstance(item, list | tuple) and all(map(np.isscalar, item)))


def _is_mapped(array: object) -> bool:
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)
