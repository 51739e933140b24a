"""Check and time whatever device JAX finds, on generated data, within eight minutes.

First the gradient tests, then each workload beside PyTorch and a hand-written JAX loop. On a GPU
all use TF32, except that the large workload uses bfloat16. On a CPU the sizes are reduced.
"""

import argparse
import importlib.util
import os
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import jax
import many
import optax
from harness import WORKLOADS, Workload, describe_machine, interleave, matmul_loop, median_ratio
from peers import pytorch, scan_loop

import jaxnn

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs memory too

TEST_SECONDS = 170
LAST_START = 400  # seconds; after this, nothing slow begins
ADAM = optax.adam(1e-3)
BEGAN = time.monotonic()


def run_gradient_tests():
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        Path(__file__).parents[1] / "test_gradients.py",
    ]
    try:
        return subprocess.run(command, timeout=TEST_SECONDS).returncode == 0
    except subprocess.TimeoutExpired:
        print(f"The gradient tests did not finish in {TEST_SECONDS} s.")
        return False


def workloads(on_cpu):
    large = Workload((1024, 4096, 4096, 4096, 1024), 8192, 32_768, 32, "bfloat16")
    if on_cpu:
        large = Workload((256, 1024, 1024, 1024, 256), 512, 2048, 8, "bfloat16")
    chosen = {"large": large}
    for name in ("small", "tabular", "mnist", "wide", "tiny"):  # the ones that matter most first
        work = WORKLOADS[name]
        work = work._replace(rows=min(work.rows, 500 * work.batch_size))
        steps = min(work.steps // 4, 2000) if on_cpu else 2000
        chosen[name] = work._replace(epochs=max(2, steps * work.batch_size // work.rows))
    return chosen


def torch_modes(platform):
    if platform == "tpu" or importlib.util.find_spec("torch") is None:
        print("PyTorch is left out: it is not installed, or cannot use this device.")
        return {}
    device = "cpu" if platform == "cpu" else "cuda"
    modes = ["eager", "compiled"] + ["graph", "compiled graph"] * (device == "cuda")
    return {f"PyTorch, {mode}": partial(pytorch, device=device, mode=mode) for mode in modes}


def warmed_up(builders, work, x, y):
    """The contestants that run. One that cannot is reported, and does not end the command."""
    calls = {}
    for name, build in builders.items():
        if "compiled" in name and time.monotonic() - BEGAN > LAST_START - 60:
            print(f"  {name}: left out for lack of time")
            continue
        try:
            (call := build(work, x, y))()
            calls[name] = call
        except Exception as error:
            print(f"  {name} failed: {type(error).__name__}: {str(error)[:200]}")
    return calls


def fit(work, x, y):
    net = jaxnn.MLP(work.sizes, loss="cross_entropy", precision=work.precision)
    settings = {"epochs": work.epochs, "batch_size": work.batch_size, "progress": False}
    return lambda: jax.block_until_ready(jaxnn.fit(net, x, y, optimizer=ADAM, **settings).params)


def measure(work, peers, on_cpu, repeats):
    x, y = work.data()
    builders = {"scan loop": scan_loop, "jaxnn": fit} | peers
    calls = warmed_up(builders, work, x, y)
    # Calls of two lengths tell the cost of a step from what a call costs whatever its length.
    short = work._replace(epochs=max(1, work.epochs // 4))
    calls["short"] = fit(short, x, y)
    size, turns = (1024, 8) if on_cpu else (8192, 50)
    calls["products"], operations = matmul_loop(size, work.precision, turns)
    _, times = interleave(calls, repeats)
    rates = [operations / seconds for seconds in times.pop("products")]
    pairs = zip(times["jaxnn"], times.pop("short"), strict=True)
    step = statistics.median(a - b for a, b in pairs) / (work.steps - short.steps)
    fixed = statistics.median(times["jaxnn"]) - step * work.steps
    print(f"  jaxnn: {fixed * 1e3:.1f} ms a call, and {step * 1e6:.4g} microseconds a step beside")
    for name, seconds in times.items():
        print(
            f"  {name}: {statistics.median(seconds) / work.steps * 1e6:.4g} microseconds a step, "
            f"{median_ratio(seconds, times['jaxnn']):.2f} times jaxnn's"
        )
    reached = [work.operations * work.steps / seconds for seconds in times["jaxnn"]]
    print(
        f"  jaxnn reaches {median_ratio(reached, rates):.0%} of the measured matmul rate, "
        f"{statistics.median(rates) / 1e12:.3g} TFLOP/s at precision {work.precision!r}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    passed = run_gradient_tests()  # before this process takes the device: a TPU has one owner
    platform = jax.default_backend()
    peers = torch_modes(platform)
    describe_machine(*["torch"] * bool(peers))
    many.measure(options.repeats)
    for name, work in workloads(platform == "cpu").items():
        print(f"{name}: {'-'.join(map(str, work.sizes))}, batch {work.batch_size}", flush=True)
        if time.monotonic() - BEGAN > LAST_START:
            print("  left out for lack of time")
        else:
            measure(work, peers, platform == "cpu", options.repeats)
    print(f"Gradient tests {'passed' if passed else 'FAILED'}; {time.monotonic() - BEGAN:.0f} s.")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
