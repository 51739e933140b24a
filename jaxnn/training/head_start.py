"""Compiling on another thread, while a CPU is still checking and copying a large data set."""

import itertools
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache

import jax

from jaxnn.data.dataset import Dataset
from jaxnn.data.sources import Arrays, Source
from jaxnn.data.statistics import measure
from jaxnn.runtime.buffers import capacity, empty
from jaxnn.runtime.compiling import PROGRAMS_KEPT
from jaxnn.runtime.devices import Devices, Hardware
from jaxnn.runtime.threads import with_settings

_LONG_TO_READ = 2**23  # numbers


@contextmanager
def head_start(
    compile_for: Callable[[Dataset], object], source: Source, devices: Devices, kind: Hashable
) -> Iterator[bool]:
    """During the block, compile for a stand-in of the data. Yield whether that is worth doing.

    It is not for a `kind` of call that came before. Nobody reads the other thread's errors: the
    real data will raise them, if they are real.
    """
    if not isinstance(source, Arrays) or source.resident_numbers < _LONG_TO_READ:
        yield False
        return
    is_worth_it = devices.hardware == Hardware("cpu") and not next(_calls((kind, len(source))))
    with ThreadPoolExecutor(1, "jaxnn-compile") as pool:
        if is_worth_it:
            pool.submit(with_settings(lambda: compile_for(_stand_in(source, devices))))
        yield is_worth_it


@lru_cache(PROGRAMS_KEPT)
def _calls(kind: Hashable) -> Iterator[int]:
    return itertools.count()


def _stand_in(source: Arrays, devices: Devices) -> Dataset:
    """The first rows' statistics, and arrays that cost nothing, since they are never written."""
    first, room = next(source.checked_batches()), capacity(len(source))
    data = Dataset(source, measure([first], "xy")._replace(rows_by_process=(len(source),)), devices)
    packed = data.pack([first], len(first.x))
    blank = jax.tree.map(lambda array: empty((room, *array.shape[1:]), array.dtype), packed)
    return replace(data, source=replace(source, on_device=jax.device_put(blank)))
