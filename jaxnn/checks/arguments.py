"""Checks of single arguments, with messages that name the argument and what it may be."""

import itertools
import math
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any

import jax
import numpy as np
from jax.typing import DTypeLike


def by_name[T](kind: str, name: object, choices: Mapping[str, T]) -> T:
    """Look `name` up, or list the valid names."""
    if isinstance(name, str) and name in choices:
        return choices[name]
    raise ValueError(f"Unknown {kind} {name!r}. Choose one of: {', '.join(choices)}.")


def positive_integer(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise ValueError(f"{name} must be a positive integer, not {value!r}.")
    return int(value)


def number(name: str, value: Any, *, zero: bool = False, below: float = math.inf) -> float:
    """Return `value` as a float above 0 (or equal to it, if `zero`) and under `below`."""
    if isinstance(value, np.ndarray | jax.Array) and value.ndim == 0:
        value = value.item()
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if is_number and (0 < value < below or (zero and value == 0)):
        return float(value)
    lower = "at least 0" if zero else "above 0"
    upper = "finite" if below == math.inf else f"below {below:g}"
    raise ValueError(f"{name} must be a number, {lower} and {upper}, not {value!r}.")


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def is_several(value: object) -> bool:
    is_scalar = isinstance(value, str) or getattr(value, "ndim", None) == 0
    return isinstance(value, Iterable) and not is_scalar


def one_or_several(arguments: dict[str, Any], most: int) -> list[tuple[Any, ...]]:
    """Line up arguments that each hold one value for all cases, or one for each."""
    listed = {
        name: list(itertools.islice(value, most + 1))
        for name, value in arguments.items()
        if is_several(value) and not is_old_style_key(value)
    }
    counts = {len(values) for values in listed.values()} or {1}
    if max(counts) > most:
        raise ValueError(f"{' and '.join(listed)} may have up to {most:,} values.")
    if len(counts) > 1 or 0 in counts:
        found = ", ".join(f"{name} has {len(values)}" for name, values in listed.items())
        raise ValueError(f"Give each list the same number of values, at least one: {found}.")
    columns = [listed.get(name, [value] * max(counts)) for name, value in arguments.items()]
    return list(zip(*columns, strict=True))


def is_old_style_key(key: Any) -> bool:
    """Whether this is what `jax.random.PRNGKey` makes. Its length depends on JAX's generator."""
    length = 4 if "rbg" in jax.default_prng_impl.value else 2
    return getattr(key, "shape", None) in ((2,), (length,)) and key.dtype == np.uint32


def float_dtype(dtype: DTypeLike) -> np.dtype:
    """Return the dtype to compute in. JAX would quietly turn float64 into float32; we refuse."""
    dtype = np.dtype(dtype)
    if dtype not in (np.float32, np.float64):
        raise ValueError(f"Parameters must be float32 or float64, not {dtype}.")
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise ValueError(
            "float64 needs JAX's x64 mode, which is off. Call "
            'jax.config.update("jax_enable_x64", True) first, or use float32.'
        )
    return dtype


def check_concrete(name: str, arguments: object) -> None:
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(arguments)):
        raise TypeError(f"{name} reports on actual numbers. Call it outside jax.jit and vmap.")
