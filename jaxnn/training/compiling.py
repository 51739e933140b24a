"""`jax.jit` for the training loop, with the compiler's options that suit the device."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import jax

from jaxnn.network import MLP
from jaxnn.training.devices import Hardware

# XLA's defaults are 256-bit vectors and level 3, which compiles for longer and is no quicker.
CPU_OPTIONS = {"xla_cpu_prefer_vector_width": 512, "xla_backend_optimization_level": 1}


def jit_for_hardware(function: Callable[..., Any]) -> Callable[..., Any]:
    """JAX takes options only on the outermost `jit`, so on a CPU the result cannot be nested."""
    on_cpu, elsewhere = jax.jit(function, compiler_options=CPU_OPTIONS), jax.jit(function)

    @wraps(function)
    def call(net: MLP, hardware: Hardware, *rest: Any) -> Any:
        return (on_cpu if hardware.platform == "cpu" else elsewhere)(net, hardware, *rest)

    return call
