"""Levenberg-Marquardt, error bars and Jacobians.

python tests/benchmarks/curvature.py [exact] [noisy] [bars] [rows] [slopes]
"""

import argparse
import statistics
import sys
import time
import tracemalloc
from functools import partial
from pathlib import Path

import jax
import numpy as np
from harness import describe_machine, interleave, median_ratio
from jax.flatten_util import ravel_pytree
from scipy.optimize import least_squares

import jaxnn

sys.path.append(str(Path(__file__).parents[1]))
from surrogates import borehole, chirp, friedman, ishigami, problem, wave

EXACT = [
    (wave, 300, (20,)),
    (ishigami, 1000, (24, 24)),
    (borehole, 500, (32, 32)),
    (friedman, 2000, (30,)),
]
NOISY = [
    (friedman, 300, (30,), 0.2),
    (wave, 200, (20,), 0.1),
    (ishigami, 400, (24, 24), 0.2),
    (borehole, 150, (16, 16), 0.1),
    (chirp, 100, (20,), 0.3),
]


def by_jaxnn(task, **options):
    params = jaxnn.fit(task.net, task.x, task.y, progress=False, **options).params
    return jaxnn.predict(task.net, params, task.x_test)


def by_scipy(task):
    """On standardised data, in float64, with 300 evaluations and a compiled Jacobian."""
    x, x_test = ((rows - task.x.mean(0)) / task.x.std(0) for rows in (task.x, task.x_test))
    y = (task.y - task.y.mean()) / task.y.std()
    with jax.enable_x64(True):
        start, unravel = ravel_pytree(jaxnn.init(task.net, 0, dtype=np.float64))

        def outputs(weights, rows):
            return jaxnn.forward(task.net, unravel(weights), rows)[..., 0]

        forward, slopes = jax.jit(outputs), jax.jit(jax.vmap(jax.grad(outputs), (None, 0)))
        found = least_squares(
            lambda weights: np.asarray(forward(weights, x)) - y,
            start,
            lambda weights: np.asarray(slopes(weights, x)),
            max_nfev=300,
        )
        return np.asarray(forward(found.x, x_test)) * task.y.std() + task.y.mean()


def exact():
    """First calls, so compiling is included."""
    ways = {"lm": partial(by_jaxnn, solver="lm"), "SciPy": by_scipy, "fit": by_jaxnn}
    found = {name: [] for name in ways}
    for spec in EXACT:
        task = problem(*spec)
        for name, way in ways.items():
            time.sleep(0.2)
            start = time.perf_counter()
            found[name].append((task.error(way(task)), time.perf_counter() - start))
        figures = (f"{name} {own[-1][0]:.1e} in {own[-1][1]:.1f} s" for name, own in found.items())
        print(spec[0].__name__, *figures, sep=" | ", flush=True)
    for name, own in found.items():
        errors, seconds = zip(*own, strict=True)
        print(f"{name}: {statistics.geometric_mean(errors):.1e} in {sum(seconds):.1f} s")


def noisy():
    for spec in NOISY:
        tasks = [problem(*spec, seed=seed) for seed in range(5)]
        lm, adam = (
            np.array([task.error(by_jaxnn(task, solver=solver)) for task in tasks])
            for solver in ("lm", "adam")
        )
        figures = f"lm {lm.mean():.3f} | fit {adam.mean():.3f} | worst ratio {max(lm / adam):.2f}"
        print(spec[0].__name__, figures, sep=" | ", flush=True)


def bars():
    for solver in ("lm", "adam"):
        for spec in [*NOISY, (wave, 300, (20,), 0)]:
            found = []
            for seed in range(5):
                task = problem(*spec, seed=seed)
                params = jaxnn.fit(task.net, task.x, task.y, solver=solver, progress=False).params
                posterior = jaxnn.laplace(task.net, params, task.x, task.y)
                mean, std = (column[:, 0] for column in posterior.predict(task.x_test))
                _, outside = posterior.predict(task.x_test + np.ptp(task.x, axis=0))
                found.append([
                    np.mean(abs(mean - task.truth) < 2 * std),
                    posterior.noise[0] / task.noise if task.noise else np.nan,
                    np.median(outside) / np.median(std),
                ])  # fmt: skip
            figures = "covered {:.1%} | noise {:.2f} | outside {:.1f}".format(*np.mean(found, 0))
            print(solver, spec[0].__name__, spec[-1], figures, sep=" | ", flush=True)


def rows():
    """Iterations 2 to 5: their time, and the most memory that NumPy holds during one."""
    tasks = {count: problem(friedman, count, (30,)) for count in (10_000, 100_000)}
    seconds = {count: [] for count in tasks}

    def measure(task, read):
        readings = []

        def note(_):
            readings.append(read())
            tracemalloc.reset_peak()

        by_jaxnn(task, solver="lm", epochs=5, callback=note)
        return readings

    for _ in range(3):
        for count, task in tasks.items():
            times = measure(task, time.perf_counter)
            seconds[count].append((times[-1] - times[0]) / 4)
    tracemalloc.start()
    for count, task in tasks.items():
        peak = max(measure(task, lambda: tracemalloc.get_traced_memory()[1])[1:])
        print(f"{count:,} | {statistics.median(seconds[count]):.3f} s | {peak / 1e6:.1f} MB")
    tracemalloc.stop()
    print(f"ratio {median_ratio(*reversed(seconds.values())):.1f}")


def slopes():
    shapes = [
        ((10, 30, 1), 1),
        ((10, 30, 1), 1000),
        ((10, 30, 1), 100_000),
        ((8, 64, 64, 3), 1000),
        ((8, 64, 64, 3), 100_000),
        ((784, 256, 128, 10), 2000),
    ]
    for sizes, count in shapes:
        net = jaxnn.MLP(sizes, activation="tanh")
        params = jaxnn.init(net, 0)
        x = jax.device_put(np.random.default_rng(0).standard_normal((count, sizes[0]), np.float32))
        ways = {
            "jacobian": partial(jaxnn.jacobian, net),
            "jacrev": jax.jit(jax.vmap(jax.jacrev(partial(jaxnn.forward, net), 1), (None, 0))),
        }
        turns = max(1, min(1000, 3 * 10**8 // (count * net.weight_count * sizes[-1])))

        def repeat(way, params=params, x=x, turns=turns):
            for _ in range(turns):
                way(params, x).block_until_ready()

        _, times = interleave({name: partial(repeat, way) for name, way in ways.items()}, 5)
        each = (f"{name} {statistics.median(t) / turns * 1e6:,.0f} µs" for name, t in times.items())
        ratio = median_ratio(times["jacrev"], times["jacobian"])
        print(sizes, count, *each, f"{ratio:.2f}", sep=" | ", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (exact, noisy, bars, rows, slopes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    describe_machine("scipy")
    for name in parser.parse_args().parts:
        parts[name]()
