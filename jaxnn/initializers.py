"""Ways to draw a layer's first weights. Each is uniform around zero; they differ in variance."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.nn.initializers import Initializer

from jaxnn.arguments import by_name

VARIANCES: dict[str, Callable[[int, int], float]] = {
    "glorot": lambda inputs, outputs: 2 / (inputs + outputs),
    "he": lambda inputs, outputs: 2 / inputs,
    "lecun": lambda inputs, outputs: 1 / inputs,
    "uniform": lambda inputs, outputs: 1 / (3 * inputs),  # between ±1 / sqrt(inputs)
}
_COUNTS = (2**14, 2**18, 2**20)  # each new count is compiled afresh, so small layers share a few


def draw(
    initializer: str | Initializer, key: Array, layer: int, shape: tuple[int, int], dtype: np.dtype
) -> Any:
    """Draw a layer's weights, in the way of that name or with a function `(key, shape, dtype)`."""
    if callable(initializer):
        return _call(initializer, key, layer, shape, dtype)
    variance = dtype.type(by_name("initializer", initializer, VARIANCES)(*shape))
    size = math.prod(shape)
    count = next((count for count in _COUNTS if count >= size), size)
    numbers: Any = _call(_between_minus_one_and_one, key, layer, (count,), dtype)
    if not isinstance(numbers, jax.core.Tracer):
        numbers = np.asarray(numbers)  # JAX would compile the line below for each shape
    return numbers[:size].reshape(shape) * np.sqrt(3 * variance)


def _between_minus_one_and_one(key: Array, shape: tuple[int, ...], dtype: Any) -> Array:
    return jax.random.uniform(key, shape, dtype, -1)  # its variance is 1/3


@partial(jax.jit, static_argnames=("function", "shape", "dtype"))
def _call(function: Any, key: Array, layer: int, shape: tuple[int, ...], dtype: Any) -> Array:
    return function(jax.random.fold_in(key, layer), shape, dtype)
