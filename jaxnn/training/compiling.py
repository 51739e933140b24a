"""`jax.jit` with a limit on the programs that it keeps, and with options that suit the device."""

from collections.abc import Callable, Hashable
from functools import lru_cache, partial, wraps
from typing import Any

import jax

from jaxnn.network import MLP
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


def bounded_jit(function: Function, kind: Function = _signature, **options: Any) -> Function:
    """Keep compiled code for only the most recently used kinds of arguments."""

    @lru_cache(PROGRAMS_KEPT)
    def program(_: Hashable) -> Function:
        # JAX frees a function's code when the function goes, so each kind has its own copy.
        return jax.jit(wraps(function)(partial(function)), **options)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        return program(kind(*arguments))(*arguments)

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
