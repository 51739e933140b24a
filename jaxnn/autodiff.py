"""The derivative of a user's function that came without one. No built-in function uses this."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


@dataclass(frozen=True)
class Autodiff:
    """A function's derivative by its first argument. Equal functions give equal ones."""

    function: Callable[..., Array]

    def __call__(self, z: Array, *rest: Array | float, upstream: Array | None = None) -> Array:
        values, pull = jax.vjp(lambda z: self.function(z, *rest), z)
        return pull(jnp.ones_like(values) if upstream is None else upstream)[0]


def complete(pair: Any) -> None:
    """Check a new `Activation` or `Loss`, and give it a derivative if it has none of its own."""
    if pair.derivative is None or isinstance(pair.derivative, Autodiff):
        object.__setattr__(pair, "derivative", Autodiff(pair.function))
    if not (isinstance(pair.name, str) and callable(pair.function) and callable(pair.derivative)):
        raise TypeError(
            f"Write {type(pair).__name__}(name, function, derivative): text, then functions."
        )


def name_of(function: object) -> str:
    function = getattr(function, "func", function)  # of a functools.partial
    return getattr(function, "__name__", type(function).__name__)
