"""The terms and unknowns of `fit_residuals`, checked."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxnn import activations
from jaxnn.autodiff import name_of
from jaxnn.checks.arrays import as_numbers
from jaxnn.checks.batches import as_rows, check_finite
from jaxnn.network import MLP
from jaxnn.second_order.residuals import Term

_KINKED = activations.relu, activations.leaky_relu, activations.selu


class Unknowns:
    """Converts between named constants and one vector."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self._each = {name: _finite(f"unknowns[{name!r}]", value) for name, value in given.items()}
        self.guesses = np.concatenate([[], *self._each.values()], None)

    def by_name(self, vector: Any) -> dict[str, Any]:
        found, end = {}, 0
        for name, guess in self._each.items():
            found[name] = vector[end : (end := end + guess.size)].reshape(guess.shape)[()]
        return found


def label(number: int, term: Sequence[Any]) -> str:
    return f"term {number} ({name_of(term[0])})"


def as_term(net: MLP, number: int, term: Any, unknowns: Unknowns) -> Term:
    """From the user's `(function, points, *arrays)`. It must be called in JAX's x64 mode."""
    if not (isinstance(term, tuple | list) and len(term) > 1 and callable(term[0])):
        raise TypeError(f"Term {number} must be a tuple (function, points, *arrays), in a list.")

    def residuals(u: Callable[[Array], Array], vector: Array, *row: Array) -> Array:
        return jnp.atleast_1d(jnp.asarray(term[0](u, *row, **unknowns.by_name(vector)), float))

    try:
        arrays = [_finite(f"Array {i}", array) for i, array in enumerate(term[1:])]
        arrays[0] = as_rows(net, arrays[0]).reshape(-1, net.sizes[0])
        if any(array.shape[:1] != arrays[0].shape[:1] for array in arrays):
            shapes = [array.shape for array in arrays]
            raise ValueError(f"Its arrays are shaped {shapes}. Give each a row for each point.")
        row = (array[0] for array in arrays)
        shape = jax.eval_shape(partial(residuals, _stand_in(net)), unknowns.guesses, *row).shape
        if len(shape) > 1 or 0 in shape:
            raise ValueError(f"Its residual is shaped {shape}. Return one number or a vector.")
    except ValueError as error:
        raise ValueError(f"In {label(number, term)}: {error}") from error
    except Exception as error:
        error.add_note(f"{label(number, term)} was called as f(u, *its_rows, **all_unknowns).")
        raise
    size = len(arrays[0]), *shape
    return Term(Partial(residuals), tuple(arrays), np.broadcast_to(1 / np.prod(size), size))


def _finite(name: str, data: Any) -> np.ndarray:
    array = np.asarray(as_numbers(name, data), float)
    check_finite(name, np.atleast_1d(array), array.dtype, None, 0)
    return array


def _stand_in(net: MLP) -> Callable[[Array], Array]:
    """A function of the network's shapes, which refuses a second derivative if that has kinks."""
    kinked = [layer.activation.name for layer in net.plan if layer.activation in _KINKED]

    def refuse(*_: object) -> Any:
        raise ValueError(
            f"It takes a second derivative, which misses all the kinks of {kinked[0]!r}. "
            "Give the network a smooth activation, such as 'tanh' or 'sin'."
        )

    value, slope = jax.custom_jvp(lambda x: x), jax.custom_jvp(lambda x: x)
    value.defjvp(lambda x, dx: (value(*x), slope(*x) * dx[0]))
    slope.defjvp(refuse)
    return lambda x: (
        (value if kinked else jnp.asarray)(jnp.asarray(x, float))
        @ jnp.ones((net.sizes[0], net.sizes[-1]))
    )
