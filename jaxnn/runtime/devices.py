"""Where arrays go: to the default device, or over a mesh.

On a mesh, every device holds the parameters and its own process's rows, and takes a slice of each
batch from them. So the rows never travel, and the devices exchange only sums over the batch.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from jaxnn.checks.arrays import NumArray
from jaxnn.randomness import is_typed_key
from jaxnn.runtime.processes import ProcessGroup

_AXIS = "rows"
_DATA_SHARE = 1 / 3  # of a device's memory; validation data may take as much again
_SMALL = 2**16  # numbers that cost less to fetch than an operation on them costs to compile
OPTIONS: dict[str, dict[str, object]] = {
    "cpu": {
        "xla_cpu_prefer_vector_width": 512,
        "xla_backend_optimization_level": 1,  # the default, 3, takes longer and is no quicker
    },
    "gpu": {"xla_gpu_command_buffer_scheduling_mode": "CONCURRENT"},
}
# For a row or two, XLA's own matrix product beats YNNPACK's, which a CPU uses by default.
FEW_ROWS_OPTIONS: dict[str, object] = {"xla_cpu_experimental_ynn_fusion_type": ""}


@jax.tree_util.register_static
@dataclass(frozen=True)
class Hardware:
    """What compiled code needs to know about the devices. The GPU's choices come from an H100."""

    platform: str
    mesh: Mesh | None = None
    unroll: int = 1  # steps to each turn of the loop
    autotune: bool = False

    @property
    def compiler_options(self) -> tuple[tuple[str, object], ...]:
        options = dict(OPTIONS.get(self.platform, {}))
        if self.platform == "gpu" and not self.autotune:
            options["xla_gpu_autotune_level"] = 0
        return tuple(options.items())

    def tuned(self, operations: int, steps: int) -> Hardware:
        """For `steps` steps of so many operations. Compiling for longer must pay for itself."""
        if self.platform != "gpu":
            return self
        # Unrolling saves a short step 5 to 15 microseconds, and costs a long one time.
        unroll = 4 if operations < 2e10 and steps >= 100_000 else 1
        return replace(self, unroll=unroll, autotune=operations * steps > 1e13)

    def slowest(self, operations: int, layers: int) -> float:
        """A cautious guess at a step's seconds."""
        return 1e-5 * layers + operations / (3e10 if self.platform == "cpu" else 3e12)

    def on_own_rows(self, function: Callable[..., PyTree]) -> Callable[..., PyTree]:
        """Have each device apply `function` to its own part of the arguments."""
        if self.mesh is None:
            return function
        rows = PartitionSpec(_AXIS)
        return jax.shard_map(function, mesh=self.mesh, in_specs=rows, out_specs=rows)

    def on_every_device(self, tree: PyTree) -> PyTree:
        if self.mesh is None:
            return tree
        return jax.lax.with_sharding_constraint(tree, NamedSharding(self.mesh, PartitionSpec()))


class Devices:
    """Moves arrays from the host to the devices. `own_only` leaves out other processes."""

    def __init__(self, mesh: Mesh | None, own_only: bool = False) -> None:
        self.processes, self.mesh = ProcessGroup(), None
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
                self.processes = ProcessGroup(jax.process_count(), jax.process_index())
            self.mesh = Mesh(np.array(devices), (_AXIS,))  # one axis, whatever the caller's are
        self.own_count = len(self._own)
        self.hardware = Hardware(self._own[0].platform, self.mesh)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        # A mesh that the caller has set would clash with ours.
        unset = nullcontext() if self.mesh is None else jax.set_mesh(None)
        with unset, self.processes.stopping_together():
            yield

    def can_hold(self, data_bytes: int) -> bool:
        memory = self._own[0].memory_stats()  # None on a CPU
        return memory is None or data_bytes <= _DATA_SHARE * memory.get("bytes_limit", np.inf)

    def replicate(self, tree: PyTree) -> PyTree:
        """Copy each array to every device."""
        if self.mesh is None:
            return tree
        everywhere = NamedSharding(self.mesh, PartitionSpec())

        def copy(array: Any) -> jax.Array:
            is_there = getattr(array, "sharding", None) == everywhere
            return array if is_there else self._join([_own_copy(array)] * self.own_count, None)

        return jax.tree.map(copy, tree)

    def collect(self, tree: PyTree) -> PyTree:
        """Undo `replicate`."""
        return tree if self.mesh is None else jax.device_put(jax.device_get(tree))

    def split(self, array: np.ndarray, axis: int) -> jax.Array:
        """Give each of this process's devices an equal slice."""
        return self._join(np.split(array, self.own_count, axis), axis)

    def each_own(self, array: np.ndarray) -> jax.Array:
        """Give each of this process's devices the whole of this process's array."""
        return self._join([array] * self.own_count, axis=0)

    def _join(self, parts: Sequence[NumArray], axis: int | None) -> jax.Array:
        """One array from a part for each of this process's devices, end to end or as copies."""
        assert self.mesh is not None
        shape, spec = list(parts[0].shape), PartitionSpec()
        if axis is not None:
            shape[axis] *= self.mesh.size
            spec = PartitionSpec(*[None] * axis, _AXIS)
        return jax.make_array_from_single_device_arrays(
            tuple(shape), NamedSharding(self.mesh, spec), jax.device_put(parts, self._own)
        )


def is_on_cpu() -> bool:
    return _default_device().platform == "cpu"


@contextmanager
def using_float64() -> Iterator[None]:
    """Allow float64, with exact products. A TPU has none, so there the CPU takes NumPy's arrays."""
    is_tpu = _default_device().platform == "tpu"
    device = jax.default_device(jax.local_devices(backend="cpu")[0]) if is_tpu else nullcontext()
    untraced = jax.core.eval_context()  # here and now, even if the caller is being traced
    with device, untraced, jax.enable_x64(True), jax.default_matmul_precision("highest"):
        yield


def local(array: Any) -> Any:
    """The array in NumPy, whose operations need no compiling, unless it is better left in JAX."""
    if not isinstance(array, jax.Array) or isinstance(array, jax.core.Tracer):
        return array
    is_near = array.size <= _SMALL or is_on_cpu()
    return np.asarray(array) if is_near and not is_typed_key(array) else array


def within_reach(array: Any, of: Any = None) -> Any:
    """The array by way of the host, unless it is on the devices `of` another, or the default one.

    JAX refuses to compute with arrays that were put on different devices.
    """
    if not isinstance(array, jax.Array):
        return array
    other = of if isinstance(of, jax.Array) else jax.device_put(np.zeros(0))
    return array if array.devices() == other.devices() else np.asarray(array)


def _own_copy(array: Any) -> Any:
    is_spread = isinstance(array, jax.Array) and len(array.sharding.device_set) > 1
    return np.asarray(array) if is_spread else array


def _default_device() -> jax.Device:
    chosen = jax.default_device.value  # a device, a platform's name, or None
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def _checked_devices(mesh: object) -> list[jax.Device]:
    if not isinstance(mesh, Mesh):
        raise TypeError(
            "mesh must be a jax.sharding.Mesh, such as "
            f'jax.make_mesh((jax.device_count(),), ("rows",)), not a {type(mesh).__name__}.'
        )
    if not mesh.local_devices:
        raise ValueError(f"The mesh has no device of process {jax.process_index()}.")
    return sorted(mesh.devices.flat, key=lambda device: device.process_index)


def _check_covers_all_processes(devices: list[jax.Device], own_count: int) -> None:
    counts = np.bincount([d.process_index for d in devices], minlength=jax.process_count())
    if (counts != own_count).any():
        raise ValueError(
            "A mesh that spans processes needs equally many devices from each, and this one has "
            f"{counts.tolist()}. Build it from jax.devices()."
        )
