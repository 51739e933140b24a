"""A data set: this process's rows, what is known about all the rows, and where they go."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from jaxnn.checks.batches import Batch
from jaxnn.checks.values import LARGE
from jaxnn.data.chunks import put_rows
from jaxnn.data.sources import Arrays, Loader, Source
from jaxnn.data.statistics import DataStatistics, measure, over_processes
from jaxnn.data.uploading import upload
from jaxnn.runtime.buffers import capacity, empty, padded
from jaxnn.runtime.devices import Devices


@dataclass(frozen=True)
class Dataset:
    """Rows that have been checked and counted.

    Attributes:
        member_weights: Shaped (members, rows), if rows count differently for different members.
            They multiply the rows' own weights; zero keeps a row from that member.
    """

    source: Source
    statistics: DataStatistics
    devices: Devices
    member_weights: np.ndarray | None = None

    @property
    def has_a_target_an_output(self) -> bool:
        """False for class labels, and for the targets of a loss that takes its own shape."""
        return self.statistics.target_shape == (self.source.net.sizes[-1],)

    def weighted(self, member_weights: np.ndarray) -> "Dataset":
        """The same rows, in the same copy on the device, with each member's own weights."""
        return replace(self, member_weights=member_weights / member_weights.mean(1, keepdims=True))

    def on_device(self) -> Batch:
        """All the rows, unless they are streamed."""
        source = self.source
        assert isinstance(source, Arrays)
        if source.on_device is None:
            source.on_device = put_rows(self.devices, self.pack(source.blocks(), len(source)))
        return source.on_device

    def weights_of(self, numbers: Any, like: Batch) -> Any:
        """The members' weights for the rows of these numbers, which are packed in `like`."""
        if self.member_weights is None:
            return None
        return jax.device_put(padded(self.member_weights.T[numbers], len(like.x), like.x.dtype).T)

    def pack(self, batches: Iterable[Batch], most_rows: int) -> Batch:
        """Copy batches end to end into padded arrays."""
        found, dtype = self.statistics, self.source.dtype
        are_labels = self.source.net.objective.targets == "classes" and not found.target_shape
        room, start, packed = capacity(most_rows), 0, None
        for x, y, weight in batches:
            packed = packed or Batch(
                empty((room, *x.shape[1:]), dtype),
                empty((room, *y.shape[1:]), np.int32 if are_labels else dtype),
                empty((room,), dtype) if found.weighted else None,
            )
            rows = slice(start, start := start + len(x))
            packed.x[rows], packed.y[rows] = x, y
            if found.weighted:
                # Against the whole data set's mean, so that weights count even in a batch of one.
                packed.weight[rows] = (1 if weight is None else weight) / found.mean_weight
        assert packed is not None
        for array in jax.tree.leaves(packed):
            array[start:] = 0
        return packed


def open_dataset(source: Source, devices: Devices, measured: str = "") -> Dataset:
    """Check the rows in every process, and measure the columns of `measured`: "x", "y" or both."""
    is_accelerator = devices.hardware.platform != "cpu" and devices.mesh is None
    if is_accelerator and isinstance(source, Arrays) and source.resident_numbers >= LARGE:
        found = upload(source, measured)
    else:
        found = measure(source.checked_batches(), measured)
    own = found, isinstance(source, Loader), source.streamed
    statistics, are_loaders, are_streamed = zip(*devices.processes.share(own), strict=True)
    if len(set(are_loaders)) > 1:
        raise ValueError("Some processes gave a loader and others arrays. Give all the same kind.")
    source.streamed = any(are_streamed)  # all must cut an epoch into the same chunks
    return Dataset(source, over_processes(statistics), devices)
