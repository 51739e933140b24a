"""What the benchmarks share: workloads, data, interleaved timing and the machine's description."""

import gzip
import importlib.metadata
import itertools
import multiprocessing
import os
import platform
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist


class Workload(NamedTuple):
    sizes: tuple[int, ...]
    batch_size: int
    rows: int
    epochs: int
    precision: str = "default"

    @property
    def operations(self):
        """In a step's matrix products: three for each layer, but two for the first."""
        weights = [a * b for a, b in itertools.pairwise(self.sizes)]
        return 2 * self.batch_size * (3 * sum(weights) - weights[0])

    @property
    def steps(self):
        return self.epochs * self.rows // self.batch_size

    def data(self):
        """Labels that a linear rule gives, so that there is something to learn."""
        rng = np.random.default_rng(0)
        x = rng.standard_normal((self.rows, self.sizes[0]), np.float32)
        rule = rng.standard_normal((self.sizes[0], self.sizes[-1]), np.float32)
        return x, (x @ rule).argmax(1).astype(np.int32)


WORKLOADS = {
    "tiny": Workload((2, 3, 2), 1, 20_000, 20),
    "small": Workload((64, 100, 10), 32, 32_000, 10),
    "tabular": Workload((16, 256, 256, 256, 2), 256, 25_600, 5),
    "mnist": Workload((784, 256, 128, 10), 128, 12_800, 10),
    "wide": Workload((784, 1024, 1024, 10), 1024, 8_192, 4),
}
UNTUNED = {
    "odd": Workload((37, 131, 67, 7), 53, 10_600, 10),
    "deep": Workload((32, *[64] * 49, 10), 64, 6_400, 5),
    "columns": Workload((20_000, 64, 2), 128, 2_560, 5),
    "classes": Workload((128, 256, 1000), 256, 12_800, 5),
    "rows": Workload((16, 64, 2), 1024, 5_120_000, 3),
    "brief": Workload((1024, 2560, 2560, 400), 128, 256, 1),  # two steps of ten million weights
}


def interleave(calls, repeats):
    """Time each call in turn, round after round. Returns each one's first and later times."""
    times = {name: [] for name in calls}
    for _ in range(repeats + 1):
        for name, call in calls.items():
            time.sleep(0.2)  # let the previous library's spinning threads go to sleep
            start = time.perf_counter()
            call()
            times[name].append(time.perf_counter() - start)
    return {name: t[0] for name, t in times.items()}, {name: t[1:] for name, t in times.items()}


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def median_ratio(numerators, denominators):
    """Each round's ratio first, so that the machine's slow spells cancel."""
    return statistics.median(a / b for a, b in zip(numerators, denominators, strict=True))


def product(a, b, precision):
    if precision == "bfloat16":
        a, b = a.astype(jnp.bfloat16), b.astype(jnp.bfloat16)
    return a @ b


def matmul_loop(size, precision, turns):
    """A call that only multiplies square matrices, and its number of operations."""
    a = jnp.asarray(np.random.default_rng(0).standard_normal((size, size), np.float32) / size**0.5)
    a = product(a, jnp.eye(size), precision)
    chain = jax.jit(lambda a: jax.lax.fori_loop(0, turns, lambda _, b: b @ a, a))
    return lambda: chain(a).block_until_ready(), 2 * size**3 * turns


def fashion_mnist(folder, standardised=True):
    """Standardised: each pixel's training mean removed, one standard deviation for all pixels."""

    def read(name, header):
        return np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header)

    x, x_test = (
        read(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 784).astype(np.float32)
        for part in ("train", "t10k")
    )
    y, y_test = (read(f"{part}-labels-idx1-ubyte.gz", 8) for part in ("train", "t10k"))
    mean, deviation = (x.mean(0), x.std()) if standardised else (0, 1)
    return (x - mean) / deviation, y, (x_test - mean) / deviation, y_test


def describe_machine(*packages):
    versions = ", ".join(f"{p} {importlib.metadata.version(p)}" for p in ("jax", *packages))
    device = jax.devices()[0].device_kind
    print(f"{device}, {os.cpu_count()} cores, Python {platform.python_version()}, {versions}")
