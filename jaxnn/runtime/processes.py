"""The processes that train one model: how they agree, and how they stop together.

JAX carries the messages. Every compiled call that communicates comes straight after a meeting, so
a process that fails can report it at the next one, and none is left waiting inside such a call.
"""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxnn.runtime.compiling import capacity, padded
from jaxnn.runtime.signals import EXIT_STATUS, exit_if_terminated


class _Failure(NamedTuple):
    is_exit: bool
    is_bad_input: bool
    message: str


class ProcessGroup:
    """Process `index` of `size`. A group of one sends nothing."""

    def __init__(self, size: int = 1, index: int = 0) -> None:
        self.size, self.index, self.leads = size, index, index == 0
        self.stopped = False  # whether all know of a failure

    def share[T](self, value: T) -> list[T]:
        """Return every process's value, or raise the error that one reports instead."""
        exit_if_terminated()
        if self.size == 1:
            return [value]
        values = _gather(value)
        for process, found in enumerate(values):
            if isinstance(found, _Failure):
                self.stopped = True
                if found.is_exit:
                    raise SystemExit(EXIT_STATUS)
                kind = ValueError if found.is_bad_input else RuntimeError
                raise kind(f"Process {process} stopped with {found.message}")
        return values

    def meet(self) -> None:
        self.share(None)

    def from_leader[T](self, value: T) -> T:
        """Return the first process's value. Unlike `share`, this suits large ones."""
        if self.size == 1:
            return value
        message = _encode(value if self.leads else None)
        room = max(self.share(len(message)))
        return pickle.loads(multihost_utils.broadcast_one_to_all(padded(message, room, np.uint8)))

    @contextmanager
    def stopping_together(self) -> Iterator[None]:
        """Raise an error in any one process in all the others too."""
        try:
            yield
            self.meet()
        except BaseException as error:
            # After a fault in JAX's own calls, such as a lost process, no meeting can be held.
            if self.size > 1 and not self.stopped and not _is_from_jax(error):
                with suppress(Exception):  # the first error is the one to report
                    is_exit = isinstance(error, SystemExit) and error.code == EXIT_STATUS
                    message = f"{type(error).__name__}: {error}"
                    _gather(_Failure(is_exit, isinstance(error, ValueError), message))
            raise


def _is_from_jax(error: BaseException) -> bool:
    return isinstance(error, jax.errors.JaxRuntimeError)


def _encode(value: Any) -> np.ndarray:
    return np.frombuffer(pickle.dumps(value), np.uint8)


def _gather(value: Any) -> list[Any]:
    message = _encode(value)
    room = capacity(max(256, int(multihost_utils.process_allgather(np.int32(len(message))).max())))
    messages = multihost_utils.process_allgather(padded(message, room, np.uint8))
    return [pickle.loads(row) for row in messages]  # pickle ignores the padding
