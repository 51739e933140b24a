"""Where arrays go: to the default device, or over a mesh.

On a mesh, every device holds the parameters and its own process's rows, and takes a slice of each
batch from them. So the rows never travel, and the devices exchange only sums over the batch.
"""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxnn.checks.batches import Batch
from jaxnn.training.buffers import padded
from jaxnn.training.chunks import PADDING, Chunk
from jaxnn.training.team import Team

_AXIS = "rows"
_DATA_SHARE = 1 / 3  # of a device's memory; validation data may take as much again


@jax.tree_util.register_static
@dataclass(frozen=True)
class Hardware:
    """What compiled code needs to know about the devices."""

    platform: str
    mesh: Mesh | None = None

    def on_own_rows(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Have each device apply `function` to its own part of the arguments."""
        if self.mesh is None:
            return function
        rows = PartitionSpec(_AXIS)
        return jax.shard_map(function, mesh=self.mesh, in_specs=rows, out_specs=rows)

    def on_every_device(self, tree: Any) -> Any:
        if self.mesh is None:
            return tree
        return jax.lax.with_sharding_constraint(tree, NamedSharding(self.mesh, PartitionSpec()))


class Devices:
    """Moves arrays from the host to the devices. `own_only` leaves out other processes."""

    def __init__(self, mesh: Mesh | None, own_only: bool = False) -> None:
        self.team, self.mesh = Team(), None
        if mesh is None:
            self._own = [_default_device()]
        else:
            devices = _checked_devices(mesh)
            self._own = [
                device for device in devices if device.process_index == jax.process_index()
            ]
            if own_only:
                devices = self._own
            elif len(devices) > len(self._own):
                _check_covers_all_processes(devices, len(self._own))
                self.team = Team(jax.process_count(), jax.process_index())
            self.mesh = Mesh(np.array(devices), (_AXIS,))  # one axis, whatever the caller's are
        self.own_count = len(self._own)
        self.hardware = Hardware(self._own[0].platform, self.mesh)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        # A mesh that the caller has set would clash with ours.
        unset = nullcontext() if self.mesh is None else jax.set_mesh(None)
        with unset, self.team.stopping_together():
            yield

    def can_hold(self, data_bytes: int) -> bool:
        memory = self._own[0].memory_stats()  # None on a CPU
        return memory is None or data_bytes <= _DATA_SHARE * memory.get("bytes_limit", np.inf)

    def replicate(self, tree: Any) -> Any:
        """Copy each array to every device."""
        if self.mesh is None:
            return tree
        return jax.tree.map(lambda a: self._join([_own_copy(a)] * self.own_count, None), tree)

    def collect(self, tree: Any) -> Any:
        """Undo `replicate`."""
        return tree if self.mesh is None else jax.device_put(jax.device_get(tree))

    def split(self, array: np.ndarray, axis: int) -> jax.Array:
        """Give each of this process's devices an equal slice."""
        return self._join(np.split(array, self.own_count, axis), axis)

    def put_rows(self, data: Batch) -> Batch:
        """Give each device all of this process's rows."""
        if self.mesh is None:
            return jax.device_put(data)
        rows = max(self.team.share(len(data.x)))

        def put(array: np.ndarray) -> jax.Array:
            array = array if len(array) == rows else padded(array, rows, array.dtype)
            return self._join([array] * self.own_count, axis=0)

        return jax.tree.map(put, data)

    def put_order(self, chunk: Chunk) -> Chunk:
        """Give each device its places in every batch. The sizes then count all processes' rows."""
        if self.mesh is None:
            return chunk._replace(order=jax.device_put(chunk.order))
        own = chunk.order.shape[1], chunk.sizes, chunk.steps
        widths, sizes, steps = zip(*self.team.share(own), strict=True)
        spare = -(-max(widths) // self.own_count) * self.own_count - own[0]
        order = np.pad(chunk.order, ((0, 0), (0, spare)), constant_values=PADDING)
        return Chunk(chunk.data, self.split(order, axis=1), sum(sizes), max(steps, key=len))

    def stream(self, chunks: Generator[Chunk, None, None]) -> Generator[Chunk, None, None]:
        """Put each chunk on the devices. A process that runs out first goes on with empty steps."""
        with closing(chunks):
            last = None
            while any(self.team.share((chunk := next(chunks, None)) is not None)):
                if chunk is None:
                    assert last is not None  # no source is empty
                    no_rows = np.full_like(last.order, PADDING)
                    chunk = Chunk(last.data, no_rows, np.zeros_like(last.sizes), range(0))
                last = chunk
                yield self.put_order(chunk._replace(data=self.put_rows(chunk.data)))

    def _join(self, parts: list[Any], axis: int | None) -> jax.Array:
        """One array from a part for each of this process's devices, end to end or as copies."""
        assert self.mesh is not None
        shape, spec = list(parts[0].shape), PartitionSpec()
        if axis is not None:
            shape[axis] *= self.mesh.size
            spec = PartitionSpec(*[None] * axis, _AXIS)
        return jax.make_array_from_single_device_arrays(
            tuple(shape), NamedSharding(self.mesh, spec), jax.device_put(parts, self._own)
        )


def _own_copy(array: Any) -> Any:
    is_spread = isinstance(array, jax.Array) and len(array.sharding.device_set) > 1
    return np.asarray(array) if is_spread else array


def _default_device() -> Any:
    chosen = jax.default_device.value  # a device, a platform's name, or None
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def _checked_devices(mesh: Any) -> list[Any]:
    if not isinstance(mesh, Mesh):
        raise TypeError(
            "mesh must be a jax.sharding.Mesh, such as "
            f'jax.make_mesh((jax.device_count(),), ("rows",)), not a {type(mesh).__name__}.'
        )
    if not mesh.local_devices:
        raise ValueError(f"The mesh has no device of process {jax.process_index()}.")
    return sorted(mesh.devices.flat, key=lambda device: device.process_index)


def _check_covers_all_processes(devices: list[Any], own_count: int) -> None:
    counts = np.bincount([d.process_index for d in devices], minlength=jax.process_count())
    if (counts != own_count).any():
        raise ValueError(
            "A mesh that spans processes needs equally many devices from each, and this one has "
            f"{counts.tolist()}. Build it from jax.devices()."
        )
