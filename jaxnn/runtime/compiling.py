"""Compiling seldom: arrays padded to a few shapes, and `jax.jit` with a limit on what it keeps."""

import math
import threading
from collections.abc import Callable, Hashable
from functools import lru_cache, partial, wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree
from numpy.typing import DTypeLike

from jaxnn.checks.forks import check_not_forked

PROGRAMS_KEPT = 32  # for each function. JAX would keep thousands, at megabytes each.

Function = Callable[..., PyTree]
_ALIGNMENT = 64  # on the CPU, JAX uses an array in place only if it starts on such a boundary


def _signature(*arguments: PyTree) -> Hashable:
    leaves, structure = jax.tree.flatten(arguments)  # networks and optimisers are structure
    return structure, *(getattr(leaf, "shape", ()) for leaf in leaves)


def bounded_jit(
    function: Function,
    kind: Function = _signature,
    compiler_options: dict[str, object] | None = None,
) -> Function:
    """Keep compiled code for only the most recently used kinds of arguments.

    XLA's options only add speed, and any release may drop one. Those that it refuses are left out.
    """
    refused: set[str] = set()
    lock = threading.Lock()  # or threads that start together would each compile their own copy

    @lru_cache(PROGRAMS_KEPT)
    def program(_: Hashable, left_out: frozenset[str]) -> Function:
        options = {k: v for k, v in (compiler_options or {}).items() if k not in left_out}
        # JAX frees a function's code when the function goes, so each kind has its own copy.
        return jax.jit(wraps(function)(partial(function)), compiler_options=options or None)

    @wraps(function)
    def call(*arguments: PyTree) -> PyTree:
        check_not_forked()
        left_out = frozenset(refused)
        try:
            with lock:
                compiled = program(kind(*arguments), left_out)
            return compiled(*arguments)
        except jax.errors.JaxRuntimeError as error:
            named = {name for name in compiler_options or () if name in str(error)}
            if named <= left_out:
                raise
            refused.update(named)
        return call(*arguments)

    return call


def jit_for_each_network(
    function: Function, compiler_options: dict[str, object] | None = None
) -> Function:
    """For predictions: they come in few shapes, and one row cannot wait for a full signature."""
    return bounded_jit(function, lambda net, *_: net, compiler_options)


def capacity(rows: int) -> int:
    """Round a row count up to one of a few sizes, since each new shape is compiled afresh."""
    power_of_two = 1 << (rows - 1).bit_length()
    if power_of_two <= 2**14:
        return power_of_two
    step = power_of_two // 16  # large arrays grow by an eighth at most
    return -(-rows // step) * step


def empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)


def padded(array: Any, rows: int, dtype: np.dtype | type) -> Any:
    """A copy in `dtype`, with rows of zeros added up to `rows`."""
    if isinstance(array, jax.Array):
        return jnp.pad(array.astype(dtype), [(0, rows - len(array))] + [(0, 0)] * (array.ndim - 1))
    copy = empty((rows, *array.shape[1:]), dtype)
    copy[: len(array)], copy[len(array) :] = array, 0
    return copy
