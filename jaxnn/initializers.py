"""Ways to draw a layer's first weights. Each is uniform around zero; they differ in variance."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.nn.initializers import Initializer

from jaxnn.checks.arguments import by_name
from jaxnn.randomness import random_bits, typed_key

VARIANCES: dict[str, Callable[[int, int], float]] = {
    "glorot": lambda inputs, outputs: 2 / (inputs + outputs),
    "he": lambda inputs, outputs: 2 / inputs,
    "lecun": lambda inputs, outputs: 1 / inputs,
    "uniform": lambda inputs, outputs: 1 / (3 * inputs),  # between ±1 / sqrt(inputs)
}


def draw(
    initializer: str | Initializer, key: Array, layer: int, shape: tuple[int, int], dtype: np.dtype
) -> Any:
    """Draw a layer's weights, in the way of that name or with a function `(key, shape, dtype)`."""
    if callable(initializer):
        return _call(initializer, key, layer, shape, dtype)
    limit = np.sqrt(3 * by_name("initializer", initializer, VARIANCES)(*shape))
    is_traced = isinstance(jax.tree.leaves(key)[0], jax.core.Tracer)
    bits = random_bits(key, layer, shape, jnp.arange if is_traced else np.arange)
    return bits.view(np.int32).astype(dtype) * dtype.type(limit / 2**31)


@partial(jax.jit, static_argnames=("function", "shape", "dtype"))
def _call(function: Any, key: Array, layer: int, shape: tuple[int, ...], dtype: Any) -> Array:
    return function(jax.random.fold_in(typed_key(key), layer), shape, dtype)
