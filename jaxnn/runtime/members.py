"""Several models as one: every array has a first axis of members, and one model is an axis of 1.

Whether the members run on threads or under `jax.vmap` is decided here, and nowhere else.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache, partial, wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxnn.runtime.compiling import bounded_jit
from jaxnn.runtime.devices import Hardware, local

Function = Callable[..., Any]
_THREAD_SETTINGS = jax.enable_x64, jax.default_device, jax.default_matmul_precision


def stack(trees: Sequence[Any]) -> Any:
    return join([jax.tree.map(lambda leaf: local(leaf)[None], tree) for tree in trees])


def join(parts: Sequence[Any]) -> Any:
    """Put groups of members end to end."""
    if len(parts) == 1:
        return parts[0]
    return jax.tree.map(lambda *leaves: _call("concatenate", [local(a) for a in leaves]), *parts)


def take(stacked: Any, index: int | slice) -> Any:
    """One member, or a group. An axis of 1 stands for all members alike, as in broadcasting."""
    alike = slice(None) if isinstance(index, slice) else 0
    return jax.tree.map(lambda leaf: local(leaf)[index if len(leaf) > 1 else alike], stacked)


def select(chosen: np.ndarray, new: Any, old: Any) -> Any:
    """The chosen members from `new`, and the others from `old`."""
    if chosen.all() or not chosen.any():
        return new if chosen.all() else old

    def pick(a: Any, b: Any) -> Any:
        return _call("where", chosen.reshape(-1, *[1] * (a.ndim - 1)), local(a), local(b))

    return jax.tree.map(pick, new, old)


def for_each(
    function: Function,
    hardware: Hardware,
    shared: tuple[Any, ...],
    stacked: tuple[Any, ...],
    *,
    most_together: int = 1,
    going: np.ndarray | None = None,
) -> Any:
    """Compile `function(*shared, *one member's arguments)`, run it for all, and stack the results.

    One small model leaves an accelerator idle, so there all members share each operation. A CPU
    gives each core groups of up to `most_together`, whose weights stay in its cache. Members that
    are not `going` may be skipped, and their results mean nothing.
    """
    program, members = _program(function, hardware.compiler_options), _count(stacked)
    if members == 1 or hardware.platform != "cpu":
        return program(shared, stacked)
    cores = os.cpu_count() or 1
    size = -(-members // (cores * -(-members // (cores * most_together))))
    # All groups have one size, so as to share one program. The last may overlap its neighbour.
    starts = {new: min(new, members - size) for new in range(0, members, size)}
    settings = [(setting, setting.value) for setting in _THREAD_SETTINGS]

    def run(start: int) -> Any:
        with ExitStack() as contexts:
            for setting, value in settings:  # JAX keeps these for each thread
                contexts.enter_context(setting(value))
            return jax.tree.map(local, program(shared, take(stacked, slice(start, start + size))))

    wanted = [s for s in starts.values() if going is None or going[s : s + size].any()]
    with ThreadPoolExecutor(cores, "jaxnn-members") as pool:
        results = dict(zip(wanted, pool.map(run, wanted), strict=True))
    filled = [results.get(start, results[wanted[0]]) for start in starts.values()]
    return join([*filled[:-1], take(filled[-1], slice(max(starts) - members + size, None))])


@cache
def _program(function: Function, options: tuple[tuple[str, Any], ...]) -> Function:
    @wraps(function)
    def over_members(shared: tuple[Any, ...], stacked: tuple[Any, ...]) -> Any:
        own = jax.tree.map(lambda leaf: leaf if len(leaf) > 1 else leaf[0], stacked)
        if _count(stacked) == 1:
            return jax.tree.map(lambda leaf: leaf[None], function(*shared, *own))
        axes = jax.tree.map(lambda leaf: 0 if len(leaf) > 1 else None, stacked)
        return jax.vmap(partial(function, *shared), axes)(*own)

    del over_members.__wrapped__  # or JAX would go by that function's arguments
    return bounded_jit(over_members, compiler_options=dict(options))


def _count(stacked: Any) -> int:
    return max(map(len, jax.tree.leaves(stacked)))


def _call(name: str, *arguments: Any) -> Any:
    """NumPy's function of that name if it can take the arguments, since it compiles nothing."""
    leaves = jax.tree.leaves(arguments)
    in_numpy = all(isinstance(leaf, np.ndarray) for leaf in leaves)
    return getattr(np if in_numpy else jnp, name)(*arguments)
