"""`jax.jit` with a limit on the programs that it keeps, and with options that suit the device."""

from collections.abc import Callable, Hashable
from functools import lru_cache, partial, wraps
from typing import Any

import jax

from jaxnn.network import MLP
from jaxnn.runtime.forks import check_not_forked
from jaxnn.training.devices import Hardware

PROGRAMS_KEPT = 32  # for each function. JAX would keep thousands, at megabytes each.
CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_backend_optimization_level": 1,  # the default, 3, compiles for longer and is no quicker
    "xla_cpu_copy_insertion_use_region_analysis": True,  # or each step copies the weights
}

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
            return program(kind(*arguments), left_out)(*arguments)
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


def jit_for_hardware(function: Function) -> Function:
    """JAX takes options only on the outermost `jit`, so on a CPU the result cannot be nested."""
    on_cpu, elsewhere = bounded_jit(function, compiler_options=CPU_OPTIONS), bounded_jit(function)

    @wraps(function)
    def call(net: MLP, hardware: Hardware, *rest: Any) -> Any:
        return (on_cpu if hardware.platform == "cpu" else elsewhere)(net, hardware, *rest)

    return call
