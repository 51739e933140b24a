"""One compiled function, run for several models at once in the way that suits the device."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from jaxnn.training.compiling import bounded_jit

Arguments = tuple[Any, ...]


class Stack:
    """Calls `function(*shared, *own)` for each model's own arguments, one after another."""

    def call(self, function: Any, shared: Arguments, own: list[Arguments]) -> list[Any]:
        return [function(*shared, *arguments) for arguments in own]


class Vectorised(Stack):
    """For an accelerator, which one small model leaves idle: all models in each operation."""

    def __init__(self, models: int) -> None:
        self.models = models

    def call(self, function: Any, shared: Arguments, own: list[Arguments]) -> list[Any]:
        # Copies stand in for models that have finished, so that nothing compiles again.
        filled = own + own[:1] * (self.models - len(own))
        return _vectorised(jax.tree_util.Partial(function), shared, filled)[: len(own)]


@bounded_jit
def _vectorised(function: Any, shared: Arguments, own: list[Arguments]) -> list[Any]:
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *own)
    outcomes = jax.vmap(partial(function, *shared))(*stacked)
    return [jax.tree.map(lambda leaf, i=i: leaf[i], outcomes) for i in range(len(own))]


class Threaded(Stack):
    """For a CPU: a model to each core, where its weights stay in the cache."""

    def __init__(self, pool: ThreadPoolExecutor) -> None:
        self.pool = pool
        self.compiled: set[Callable[..., Any]] = set()
        # JAX keeps these for each thread.
        settings = jax.enable_x64, jax.default_device, jax.default_matmul_precision
        self.settings = [(setting, setting.value) for setting in settings]

    def call(self, function: Any, shared: Arguments, own: list[Arguments]) -> list[Any]:
        def run(arguments: Arguments) -> Any:
            with ExitStack() as contexts:
                for setting, value in self.settings:
                    contexts.enter_context(setting(value))
                return jax.block_until_ready(function(*shared, *arguments))

        # The first call goes alone, or every thread would compile the function.
        first = [] if function in self.compiled else [self.pool.submit(run, own[0]).result()]
        self.compiled.add(function)
        return [*first, *self.pool.map(run, own[len(first) :])]


@contextmanager
def open_stack(models: int, platform: str) -> Iterator[Stack]:
    if models == 1:
        yield Stack()
    elif platform == "cpu":
        with ThreadPoolExecutor(min(models, os.cpu_count() or 1), "jaxnn-model") as pool:
            yield Threaded(pool)
    else:
        yield Vectorised(models)
