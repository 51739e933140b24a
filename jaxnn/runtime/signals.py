"""SIGTERM, with which a scheduler ends a job, as an exception that lets a run save first."""

import ctypes
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import jax

EXIT_STATUS = 128 + signal.SIGTERM  # what a shell reports for a process that the signal ended

_received = False


@contextmanager
def exiting_on_sigterm(*, saves: bool, waits: bool) -> Iterator[None]:
    """Turn SIGTERM into `SystemExit`, unless the program handles the signal itself.

    Args:
        saves: Whether there is something to save. If not, the signal may just end the process,
            except under `jax.distributed`, which would swallow it.
        waits: Put the exit off until `exit_if_terminated`, where other processes expect news.
    """
    global _received
    is_free = signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not (is_free and in_main_thread and (saves or jax.distributed.is_initialized())):
        yield
        return
    process = os.getpid()

    def handle(*_: object) -> None:
        global _received
        is_repeat, _received = _received, True  # a second signal must not cut the saving short
        if hasattr(signal, "SIGCHLD") and callable(signal.getsignal(signal.SIGCHLD)):
            # A loader's workers are ending too, and PyTorch's handler would raise for each.
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        if not (waits or is_repeat) or os.getpid() != process:  # or we are a loader's worker
            exit_if_terminated()

    # The signal module cannot see a handler that was set in C, as JAX's is, to put it back.
    number = int(signal.SIGTERM)
    get_in_c = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
    in_c = get_in_c(number)
    try:
        signal.signal(number, handle)
        yield
        exit_if_terminated()
    except Exception as error:
        if not _received or isinstance(error, OSError):
            raise
        exit = SystemExit(EXIT_STATUS)  # the signal reached a loader's worker first
        vars(exit).update(vars(error))
        raise exit from error
    finally:
        if signal.getsignal(number) is handle:
            signal.signal(number, signal.SIG_DFL)
            ctypes.pythonapi.PyOS_setsig(number, ctypes.c_void_p(in_c))
        _received = False


@contextmanager
def uninterrupted() -> Iterator[None]:
    """While a run is ending with an exception, let no signal's handler raise another.

    The handlers run afterwards instead.
    """
    in_main_thread = threading.current_thread() is threading.main_thread()
    found = {n: signal.getsignal(n) for n in signal.valid_signals() if in_main_thread}
    handlers: dict[int, Callable[..., object]] = {
        number: handler for number, handler in found.items() if callable(handler)
    }
    pending: list[int] = []
    try:
        for number in handlers:
            signal.signal(number, lambda number, _: pending.append(number))
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number in pending:
            with suppress(BaseException):
                handlers[number](number, None)


def exit_if_terminated() -> None:
    if _received:
        raise SystemExit(EXIT_STATUS)
