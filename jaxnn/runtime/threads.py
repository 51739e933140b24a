"""Work on other threads."""

import importlib
import os
import queue
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import jax
from jaxtyping import PyTree
from threadpoolctl import ThreadpoolController

_blas_lock, _blas_limit, _blas_users = threading.Lock(), ExitStack(), 0


def core_count() -> int:
    """Of the cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is the whole process's, so the first thread in sets it and the last lifts it."""
    global _blas_users
    with _blas_lock:
        if not _blas_users:
            _blas_limit.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
        _blas_users += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_users -= 1
            if not _blas_users:
                _blas_limit.close()


@cache
def _thread_pools() -> ThreadpoolController:
    importlib.import_module("scipy.linalg")  # the controller sees only what is loaded
    return ThreadpoolController()


def with_settings(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """For another thread: the function under this thread's settings, which JAX keeps for each."""
    settings: Any = jax.enable_x64, jax.default_device, jax.default_matmul_precision
    values = [setting.value for setting in settings]

    def call(*arguments: Any) -> Any:
        with ExitStack() as contexts:
            for setting, value in zip(settings, values, strict=True):
                contexts.enter_context(setting(value))
            return function(*arguments)

    return call


def prefetch[T](items: Iterator[T]) -> Generator[T]:
    """Read the first item now, and each next while the caller works on this one, on a thread."""
    ready: queue.SimpleQueue[T | BaseException | None] = queue.SimpleQueue()
    wanted: queue.SimpleQueue[bool] = queue.SimpleQueue()

    def read() -> None:
        try:
            for item in items:
                ready.put(item)
                if not wanted.get():
                    return
            ready.put(None)
        except BaseException as error:
            ready.put(error)

    def take() -> Generator[T]:
        try:
            while (item := ready.get()) is not None:
                if isinstance(item, BaseException):
                    raise item
                wanted.put(True)
                yield item
        finally:
            wanted.put(False)

    # A daemon, unlike an executor's thread: a stuck loader must not hold up Ctrl-C.
    threading.Thread(target=with_settings(read), name="jaxnn-prefetch", daemon=True).start()
    return take()
