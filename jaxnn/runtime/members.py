"""Several models as one: every array has a first axis of members, and one model is an axis of 1.

Whether the members run on threads or under `jax.vmap` is decided here, and nowhere else.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial, wraps

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from jaxnn.checks.arrays import NumArray
from jaxnn.network import MLP
from jaxnn.runtime.compiling import bounded_jit
from jaxnn.runtime.devices import Hardware, local
from jaxnn.runtime.threads import core_count, with_settings

Function = Callable[..., PyTree]
_TINY, _CACHED_NUMBERS = 2**15, 2**16
MANY = 64  # members, for whom compiling once is quicker than NumPy on each in turn


def stack(trees: Sequence[PyTree]) -> PyTree:
    return join([jax.tree.map(lambda leaf: local(leaf)[None], tree) for tree in trees])


def join(parts: Sequence[PyTree]) -> PyTree:
    """Put groups of members end to end."""
    if len(parts) == 1:
        return parts[0]
    return jax.tree.map(lambda *leaves: _call("concatenate", [local(a) for a in leaves]), *parts)


def take(stacked: PyTree, index: int | slice) -> PyTree:
    """One member, or a group. An axis of 1 stands for all members alike, as in broadcasting."""
    alike = slice(None) if isinstance(index, slice) else 0
    return jax.tree.map(lambda leaf: local(leaf)[index if len(leaf) > 1 else alike], stacked)


def unstack(stacked: PyTree, finish: Callable[[PyTree], PyTree] | None = None) -> list[PyTree]:
    """Each member on the default device. `finish` is a pytree too, and is applied to each."""
    if (count := _count(stacked)) < MANY:
        each = [take(stacked, i) for i in range(count)]
        return jax.device_put(list(map(finish, each)) if finish else each)
    stacked, finish = jax.device_put((stacked, finish))
    return [_member(stacked, finish, i) for i in range(count)]


@jax.jit
def _member(stacked: PyTree, finish: PyTree, index: int) -> PyTree:
    member = jax.tree.map(lambda leaf: leaf[index], stacked)
    return finish(member) if finish else member


def select(chosen: np.ndarray, new: PyTree, old: PyTree) -> PyTree:
    """The chosen members from `new`, and the others from `old`."""
    if chosen.all() or not chosen.any():
        return new if chosen.all() else old

    def pick(a: NumArray, b: NumArray) -> NumArray:
        return _call("where", chosen.reshape(-1, *[1] * (a.ndim - 1)), local(a), local(b))

    return jax.tree.map(pick, new, old)


def fitting_the_cache(net: MLP, rows: int) -> int:
    """How many members should share each operation on a CPU. It pays only for tiny ones."""
    numbers = net.weight_count + rows * sum(net.sizes)
    return max(1, _CACHED_NUMBERS // numbers) if net.weight_count * rows <= _TINY else 1


def for_each(
    function: Function,
    hardware: Hardware,
    shared: tuple[PyTree, ...],
    stacked: tuple[PyTree, ...],
    *,
    most_together: int = 1,
    active: np.ndarray | None = None,
) -> PyTree:
    """Compile `function(*shared, *one member's arguments)`, run it for all, and stack the results.

    One small model leaves an accelerator idle, so there all members share each operation. A CPU
    gives each core groups of up to `most_together`, whose weights stay in its cache. Members that
    are not `active` may be skipped, and their results mean nothing.
    """
    program, members = _program(function, hardware.compiler_options), _count(stacked)
    if members == 1 or hardware.platform != "cpu":
        return program(shared, stacked)
    cores = core_count()
    size = -(-members // (cores * -(-members // (cores * most_together))))
    # All groups have one size, so as to share one program. The last may overlap its neighbour.
    starts = {new: min(new, members - size) for new in range(0, members, size)}

    @with_settings
    def run(start: int) -> PyTree:
        return jax.tree.map(local, program(shared, take(stacked, slice(start, start + size))))

    wanted = [s for s in starts.values() if active is None or active[s : s + size].any()]
    results = dict(zip(wanted, _pool(cores).map(run, wanted), strict=True))
    filled = [results.get(start, results[wanted[0]]) for start in starts.values()]
    return join([*filled[:-1], take(filled[-1], slice(max(starts) - members + size, None))])


@cache
def _pool(cores: int) -> ThreadPoolExecutor:
    """Kept, since starting threads takes as long as a small table's epoch."""
    return ThreadPoolExecutor(cores, "jaxnn-members")


@cache
def _program(function: Function, options: tuple[tuple[str, object], ...]) -> Function:
    @wraps(function)
    def over_members(shared: tuple[PyTree, ...], stacked: tuple[PyTree, ...]) -> PyTree:
        own = jax.tree.map(lambda leaf: leaf if len(leaf) > 1 else leaf[0], stacked)
        if _count(stacked) == 1:
            return jax.tree.map(lambda leaf: leaf[None], function(*shared, *own))
        axes = jax.tree.map(lambda leaf: 0 if len(leaf) > 1 else None, stacked)
        return jax.vmap(partial(function, *shared), axes)(*own)

    del over_members.__wrapped__  # or JAX would go by that function's arguments
    return bounded_jit(over_members, compiler_options=dict(options))


def _count(stacked: PyTree) -> int:
    return max(map(len, jax.tree.leaves(stacked)), default=1)


def _call(name: str, *arguments: PyTree) -> PyTree:
    """NumPy's function of that name if it can take the arguments, since it compiles nothing."""
    leaves = jax.tree.leaves(arguments)
    in_numpy = all(isinstance(leaf, np.ndarray) for leaf in leaves)
    return getattr(np if in_numpy else jnp, name)(*arguments)
