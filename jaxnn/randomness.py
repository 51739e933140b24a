"""Random numbers for first weights and dropout, as a hash of a key and a place in a matrix.

JAX's own generator takes a quarter of a second to compile, and half a training step to draw a
dropout mask. This hash needs only operators that NumPy has too, so outside `jax.jit` nothing is
compiled, and the numbers are the same either way.
"""

from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxnn.checks.arguments import is_old_style_key
from jaxnn.checks.arrays import NumArray


def checked_key(key: Any) -> Any:
    """Accept a JAX key of either style, or an integer seed. Return a key of either style."""
    if isinstance(key, np.ndarray):
        key = key.copy()[()]  # the caller may reuse it
    if isinstance(key, Integral) and not isinstance(key, bool) and -(2**63) <= int(key) < 2**64:
        # What jax.random.key(seed) holds, without the wait for its compilation, and without
        # losing the upper half of a large seed.
        seed = int(key) % (2**32 if -(2**31) <= int(key) < 0 else 2**64)
        return np.array(divmod(seed, 2**32), np.uint32)
    if isinstance(key, jax.Array | np.ndarray):
        if is_old_style_key(key) or (key.shape == () and is_typed_key(key)):
            return key
        if key.shape == () and key.dtype.kind in "iu":  # a seed that went through jax.jit
            return jax.random.key(key)
    raise ValueError(f"key must be one jax.random.key(seed) or a 64-bit integer, not {key!r}.")


def key_numbers(key: NumArray) -> NumArray:
    """The 32-bit numbers in a checked key: in NumPy, unless they are traced."""
    numbers = jax.random.key_data(key) if is_typed_key(key) else key
    return numbers if isinstance(numbers, jax.core.Tracer) else np.asarray(numbers)


def typed_key(key: Any) -> jax.Array:
    """A checked key in the style that `jax.random.key` makes."""
    if is_typed_key(key):
        return key
    return jax.random.wrap_key_data(key, impl="threefry2x32" if len(key) == 2 else None)


class Seed(NamedTuple):
    """A key of two numbers that are random already, as a `SeedSequence` gives them."""

    first: NumArray
    second: NumArray


def random_bits(
    key: Any, layer: int, shape: tuple[int, ...], arange: Callable[..., NumArray] = jnp.arange
) -> NumArray:
    """A matrix of uint32. A row's numbers do not depend on how many rows there are."""
    if not isinstance(key, Seed):
        # The first number is added to the row's, so nearby ones would only shift the rows.
        numbers = key_numbers(key)
        key = _scramble(numbers[:1]), *numbers[1:]
    # Count from 1: the hash of zero is zero, which would make the key 0 draw a dead weight.
    rows, columns = (arange(1, size + 1, dtype=np.uint32) for size in shape)
    for number in (*key, np.uint32(layer)):
        rows = _scramble(rows + number)
    return _scramble(rows[:, None] + columns[None] * np.uint32(0x9E3779B9))  # 2^32 / golden ratio


def _scramble(bits: NumArray) -> NumArray:
    """Chris Wellons's hash "lowbias32" (public domain)."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x7FEB352D)
    bits = (bits ^ (bits >> 15)) * np.uint32(0x846CA68B)
    return bits ^ (bits >> 16)


def is_typed_key(key: NumArray) -> bool:
    return jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key)
