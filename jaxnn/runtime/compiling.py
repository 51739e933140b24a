"""`jax.jit` with a limit on the programs that it keeps."""

import threading
from collections.abc import Callable, Hashable
from functools import lru_cache, partial, wraps
from typing import Any

import jax

from jaxnn.checks.forks import check_not_forked

PROGRAMS_KEPT = 32  # for each function. JAX would keep thousands, at megabytes each.

Function = Callable[..., Any]


def _signature(*arguments: Any) -> Hashable:
    leaves, structure = jax.tree.flatten(arguments)  # networks and optimisers are structure
    return structure, *(getattr(leaf, "shape", ()) for leaf in leaves)


def bounded_jit(
    function: Function, kind: Function = _signature, compiler_options: dict[str, Any] | None = None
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
    def call(*arguments: Any) -> Any:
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


def jit_for_each_network(function: Function) -> Function:
    """For predictions: they come in few shapes, and one row cannot wait for a full signature."""
    return bounded_jit(function, lambda net, *_: net)
