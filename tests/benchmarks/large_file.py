"""Train from a memory-mapped file: speed, memory, growth, and a file sorted by class. Linux only.

It writes two files of the given size, and also holds one of them in memory twice.
"""

import argparse
import re
import statistics
import tempfile
import threading
from functools import partial
from pathlib import Path

import numpy as np
from harness import WORKLOADS, describe_machine, interleave, median_ratio

import jaxnn


def draw(labels, sizes, rng):
    """Rows around one centre a class, so close that no model gets them all right."""
    centres = np.random.default_rng(0).normal(0, 2 / np.sqrt(sizes[0]), (sizes[-1], sizes[0]))
    noise = rng.random((len(labels), sizes[0]), np.float32) * 4 - 2
    return noise + centres.astype(np.float32)[labels]


def write(path, labels, sizes):
    file = np.lib.format.open_memmap(path, "w+", np.float32, (len(labels), sizes[0]))
    rng = np.random.default_rng(1)
    for start in range(0, len(labels), 4096):
        file[start : start + 4096] = draw(labels[start : start + 4096], sizes, rng)
    file.flush()
    return np.load(path, mmap_mode="r")


def with_peak_memory(call):
    """The call's result, and the most anonymous memory that the process held, in bytes."""
    done, kibibytes = threading.Event(), []

    def watch():
        while not done.wait(0.02):
            status = Path("/proc/self/status").read_text()
            kibibytes.append(int(re.search(r"RssAnon:\s*(\d+)", status)[1]))

    threading.Thread(target=watch, daemon=True).start()
    result = call()
    done.set()
    return result, max(kibibytes) * 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", nargs="?", default="mnist", choices=WORKLOADS)
    parser.add_argument("--gigabytes", type=float, default=4)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    sizes, rng = WORKLOADS[options.workload].sizes, np.random.default_rng(2)
    net, rows = jaxnn.MLP(sizes, loss="cross_entropy"), int(options.gigabytes * 1e9 / 4 / sizes[0])
    y, y_test = (
        rng.integers(sizes[-1], size=rows, dtype=np.int8),
        rng.integers(sizes[-1], size=50_000),
    )
    fit = partial(jaxnn.fit, net, epochs=options.epochs, batch_size=512, progress=False)
    describe_machine()
    with tempfile.TemporaryDirectory() as folder:
        for name, labels in (("sorted", np.sort(y)), ("shuffled", y)):
            x = write(Path(folder, f"{name}.npy"), labels, sizes)
            result, peak = with_peak_memory(partial(fit, x, labels))
            x_test = draw(y_test, sizes, np.random.default_rng(3))
            accuracy = (jaxnn.predict(net, result.params, x_test).argmax(1) == y_test).mean()
            print(f"{name}: {rows:,} rows, accuracy {accuracy:.2%}, peak {peak / 1e9:.2f} GB")
            del x_test
        calls = {
            "file": partial(fit, x, y),
            "memory": partial(fit, np.array(x), y),
            "a tenth of the file": partial(fit, x[: rows // 10], y[: rows // 10]),
        }
        _, times = interleave(calls, options.repeats)
    print(", ".join(f"{name} {statistics.median(t):.1f} s" for name, t in times.items()))
    print(f"speed against memory: {median_ratio(times['memory'], times['file']):.0%}")
    growth = median_ratio(times["file"], times["a tenth of the file"])
    print(f"ten times the rows: {growth:.1f} times the time")


if __name__ == "__main__":
    main()
