"""Uses beside a plain `fit`: one's own loop, validation, files, many rows and many fits."""

import argparse
import os
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import jax
import numpy as np
import optax
from harness import WORKLOADS, describe_machine, interleave, median_ratio
from peers import pytorch

import jaxnn

ADAM = optax.adam(1e-3)


def network(work, **options):
    return jaxnn.MLP(work.sizes, loss="cross_entropy", **options)


def report(title, calls, repeats=5):
    """The first call is jaxnn's, and the others are what it is compared with."""
    _, times = interleave(calls, repeats)
    (_, ours), *others = times.items()
    ratios = ", ".join(f"{name} / this {median_ratio(t, ours):.2f}" for name, t in others)
    print(f"{title}: {statistics.median(ours) * 1e3:.4g} ms; {ratios}", flush=True)


def own_loop():
    """`update` on NumPy batches, against one's own compiled step and against PyTorch."""
    for name in ("small", "mnist"):
        _own_loop(name, WORKLOADS[name]._replace(epochs=1))


def _own_loop(name, work):
    net, (x, y) = network(work), work.data()
    batches = list(zip(np.split(x, work.steps), np.split(y, work.steps), strict=True))
    params = jaxnn.init(net, 0)
    start = params, ADAM.init(params)

    @jax.jit
    def by_autodiff(params, state, x, y):
        value, grads = jax.value_and_grad(jaxnn.loss, 1)(net, params, x, y)
        updates, state = ADAM.update(grads, state)
        return optax.apply_updates(params, updates), state, value

    def loop(step):
        state = start
        for batch in batches:
            *state, _ = step(*state, *batch)
        jax.block_until_ready(state)

    calls = {
        "update": partial(loop, partial(jaxnn.update, net, ADAM)),
        "jit of jax.grad": partial(loop, by_autodiff),
        "PyTorch": pytorch(work, x, y),
    }
    report(f"{work.steps} calls of update, {name}", calls)


def validating():
    for name in ("small", "mnist"):
        _validating(name, WORKLOADS[name])


def _validating(name, work):
    (x, y), settings = work.data(), {"epochs": 10, "batch_size": work.batch_size, "progress": False}
    held_out = x[: len(x) // 5], y[: len(x) // 5]
    calls = {
        "with": lambda: jaxnn.fit(network(work), x, y, validation=held_out, **settings),
        "without": lambda: jaxnn.fit(network(work), x, y, **settings),
    }
    report(f"validating a fifth as many rows each epoch, {name}", calls)


def saving():
    for sizes in ((64, 100, 10), (2048, 2048, 2048, 10), (4096, 8192, 6144, 10)):
        with tempfile.TemporaryDirectory() as folder:
            _saving(jaxnn.MLP(sizes), Path(folder))


def _saving(net, folder):
    import torch

    params = jaxnn.init(net, 0)
    tensors = [torch.tensor(np.asarray(leaf)) for leaf in jax.tree.leaves(params)]
    ours, theirs, size = folder / "ours", folder / "theirs", f"{net.weight_count:,} weights"

    def save_durably():
        with theirs.open("wb") as file:
            torch.save(tensors, file)
            file.flush()
            os.fsync(file.fileno())

    report(f"save, {size}", {"": lambda: jaxnn.save(ours, net, params), "PyTorch": save_durably})
    report(f"load, {size}", {"": lambda: jaxnn.load(ours), "PyTorch": lambda: torch.load(theirs)})


def many_rows():
    for rows in (500_000, 5_000_000):
        work = WORKLOADS["small"]._replace(rows=rows)
        (x, y), start = work.data(), time.perf_counter()
        jaxnn.fit(network(work), x, y, epochs=3, batch_size=256, progress=False)
        print(f"three epochs of {rows:,} rows, first call: {time.perf_counter() - start:.1f} s")


def many_fits():
    """The process's memory after every fiftieth fit."""
    x, y = WORKLOADS["small"]._replace(rows=1000).data()
    net = network(WORKLOADS["small"])
    kinds = {
        "a new key": lambda i: jaxnn.fit(net, x, y, epochs=2, key=i),
        "a new optax optimiser": lambda i: jaxnn.fit(net, x, y, epochs=2, optimizer=optax.sgd(0.1)),
        "a new network": lambda i: jaxnn.fit(jaxnn.MLP((64, 8 + i, 1)), x, y, epochs=2),
    }
    for kind, fit in kinds.items():
        megabytes = []
        for i in range(201):
            fit(i)
            if i % 50 == 0:
                pages = int(Path("/proc/self/statm").read_text().split()[1])
                megabytes.append(round(pages * os.sysconf("SC_PAGE_SIZE") / 1e6))
        print(f"200 fits, each with {kind}: {megabytes} MB", flush=True)


def main():
    parts = {part.__name__: part for part in (own_loop, validating, saving, many_rows, many_fits)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    describe_machine("torch")
    for name in parser.parse_args().parts:
        parts[name]()


if __name__ == "__main__":
    main()
