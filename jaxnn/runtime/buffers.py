"""Host arrays shaped so that compiled code can be used again, and JAX need not copy them."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

_ALIGNMENT = 64  # on the CPU, JAX uses an array in place only if it starts on such a boundary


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


def padded(array: Any, rows: int, dtype: Any) -> Any:
    """A copy in `dtype`, with rows of zeros added up to `rows`."""
    if isinstance(array, jax.Array):
        return jnp.pad(array.astype(dtype), [(0, rows - len(array))] + [(0, 0)] * (array.ndim - 1))
    copy = empty((rows, *array.shape[1:]), dtype)
    copy[: len(array)], copy[len(array) :] = array, 0
    return copy
