"""Computing in float64, whatever mode the caller is in."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax

from jaxnn.runtime.devices import using_float64


@contextmanager
def highest_precision() -> Iterator[None]:
    """Allow float64 and rule out TF32, here and now even if the caller is being traced."""
    with using_float64(), jax.core.eval_context():
        yield


def cast(tree: Any, dtype: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.astype(dtype), tree)


def check_concrete(name: str, arguments: Any) -> None:
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(arguments)):
        raise TypeError(f"{name} reports on actual numbers. Call it outside jax.jit and vmap.")
