"""`solver="soap"` beside `"adam"`, PyTorch's fused Adam and heavyball's SOAP.

The rates fall to zero at a run's end, so the time to reach an error is interpolated between two
whole runs, one on either side of it. Compiling is left out, except in `first_call`.
"""

import argparse
import itertools
import math
import time
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import emulators
import numpy as np
from harness import FASHION_MNIST, describe_machine, fashion_mnist, in_fresh_process

import jaxnn

HIDDEN = (128, 128, 128)


def error(outputs, y):
    """The share of wrong labels, or the root mean square error."""
    return np.mean(outputs.argmax(1) != y) if y.ndim == 1 else np.sqrt(np.mean((outputs - y) ** 2))


def network(data, hidden=HIDDEN, activation="gelu"):
    x, y, *_ = data
    outputs, loss = (y.shape[1], "mse") if y.ndim == 2 else (int(y.max()) + 1, "cross_entropy")
    return jaxnn.MLP((x.shape[1], *hidden, outputs), activation=activation, loss=loss)


def by_jaxnn(net, data, solver, seed, epochs=None):
    """The test error, and the seconds."""
    (x, y, x_test, y_test), start = data, time.perf_counter()
    params = jaxnn.fit(net, x, y, solver=solver, epochs=epochs, key=seed, progress=False).params
    seconds = time.perf_counter() - start
    return error(jaxnn.predict(net, params, x_test), y_test), seconds


def by_torch(net, data, name, setting, seed, epochs):
    import heavyball
    import torch

    torch.manual_seed(seed)
    torch.set_flush_denormal(True)
    (x, y, x_test, _), (rate, batch_size) = map(torch.from_numpy, data), setting
    pairs = ([torch.nn.Linear(*shape), torch.nn.GELU()] for shape in itertools.pairwise(net.sizes))
    model = torch.nn.Sequential(*list(itertools.chain(*pairs))[:-1])
    make = {
        "PyTorch": partial(torch.optim.Adam, fused=True),
        "heavyball": partial(heavyball.SOAP, precondition_frequency=32, weight_decay=0),
    }
    optimizer, steps = make[name](model.parameters(), rate), epochs * (len(x) // batch_size)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / (0.1 * steps), (steps - step) / (0.9 * steps))
    )
    start = time.perf_counter()
    for _ in range(epochs):
        for rows in torch.randperm(len(x))[: len(x) // batch_size * batch_size].split(batch_size):
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(model(x[rows]), y[rows]).backward()
            optimizer.step()
            schedule.step()
    seconds = time.perf_counter() - start
    torch.set_flush_denormal(False)
    return error(model(x_test).detach().numpy(), data[3]), seconds


def time_to_reach(target, run, epochs, most_seconds=math.inf):
    """Lengthen or shorten the run until two lie on either side. Infinity if it takes too long."""
    this = run(epochs)
    is_short = this[0] > target
    while this[1] < most_seconds and (is_short or epochs > 1):
        epochs = math.ceil(1.4 * epochs) if is_short else int(epochs / 1.4)
        last, this = this, run(epochs)
        if (this[0] > target) != is_short:
            return np.exp(np.interp(np.log(target), *np.log(sorted([last, this])).T))
    return math.inf if this[0] > target else this[1]


def tuned(net, data, name):
    """The best rate and batch size, in runs of about equal times and of a useful length."""
    if name == "PyTorch":
        settings = [(rate, 256, 15) for rate in (1e-3, 3e-3, 1e-2)]
    else:
        rates = 3e-3, 1e-2, 3e-2, 1e-1
        settings = [(rate, *size) for rate in rates for size in ((256, 8), (512, 13))]
    return min(settings, key=lambda each: by_torch(net, data, name, each[:2], 0, each[2])[0])[:2]


def smooth(options):
    print("Seconds to reach the error of 100 epochs of adam")
    ratios = []
    for function in emulators.SHAPES:
        net = network(data := emulators.split(function))
        settings = {name: tuned(net, data, name) for name in options.peers}
        for solver in ("adam", "soap"):
            by_jaxnn(net, data, solver, 0, 4)
        by_jaxnn(net, data, "adam", 0, 100 * (not options.peers) or 4)  # a GPU unrolls long runs
        rounds = []
        for seed in range(options.seeds):
            target, seconds = by_jaxnn(net, data, "adam", seed, 100)
            times = [seconds, time_to_reach(target, partial(by_jaxnn, net, data, "soap", seed), 7)]
            for name, setting in settings.items():
                run = partial(by_torch, net, data, name, setting, seed)
                # Only the quicker peer counts, so the second need run no longer than the first.
                most = min(times[2:], default=30)
                times.append(time_to_reach(target, run, 14 if name == "heavyball" else 40, most))
            rounds.append([target, *times])
        target, *times = np.exp(np.log(rounds).mean(0))
        ratios.append([times[0] / times[1], min(times[2:], default=np.nan) / times[1]])
        each = ", ".join(
            f"{n} {t:.2f}" for n, t in zip(["adam", "soap", *settings], times, strict=True)
        )
        print(f"{function.__name__} ({target:.2e}): {each}; {np.round(ratios[-1], 2)} {settings}")
    print("adam / soap, and the quicker peer / soap:", np.exp(np.log(ratios).mean(0)).round(2))


def tables(options):
    import pandas as pd
    import suite

    ratios = []
    for name in (name for name in suite.CLASSES + suite.VALUES if name not in suite.FROM_R):
        x, y, x_test, y_test = suite.split(options.data, name, large=True)
        x, y = pd.get_dummies(pd.concat([x, x_test])).fillna(0).to_numpy(float), np.r_[y, y_test]
        y = np.unique(y, return_inverse=True)[1] if name in suite.CLASSES else y[:, None] / y.std()
        rows = len(x) - len(x_test)
        net = network(data := (x[:rows], y[:rows], x[rows:], y[rows:]))
        seeds = [0, *range(options.seeds)]
        runs = [[by_jaxnn(net, data, solver, k) for solver in ("adam", "soap")] for k in seeds]
        adam, soap = np.mean(runs[1:], 0)
        ratios.append(soap / adam)
        print(f"{name}: adam {adam[0]:.4f}, {adam[1]:.2f} s; soap {soap[0]:.4f}, {soap[1]:.2f} s")
    print("soap / adam, error and time:", np.exp(np.log(ratios).mean(0)).round(3))


def fashion(options):
    net = network(data := fashion_mnist(FASHION_MNIST), (256, 128), "relu")
    guesses = {0.885: {"adam": 3, "soap": 1}, 0.9: {"adam": 9, "soap": 3}}
    for solver, epochs in itertools.product(("adam", "soap"), (1, 4)):
        by_jaxnn(net, data, solver, 0, epochs)
    for accuracy, starts in guesses.items():
        times = {solver: [] for solver in starts}
        for seed, solver in itertools.product(range(options.seeds), starts):
            run = partial(by_jaxnn, net, data, solver, seed)
            times[solver].append(time_to_reach(1 - accuracy, run, starts[solver], 15))
        adam, soap = map(geometric_mean, times.values())
        print(
            f"{accuracy:.1%}: adam {adam:.2f} s, soap {soap:.2f} s, ratio {adam / soap:.2f}", times
        )


def _extra(solver):
    net = network(data := emulators.split(emulators.smooth))
    first, second = (by_jaxnn(net, data, solver, 0, 1)[1] for _ in range(2))
    return first - second


def first_call(options):
    runs = [[in_fresh_process(_extra, s) for s in ("adam", "soap")] for _ in range(options.seeds)]
    adam, soap = map(median, zip(*runs, strict=True))
    print(f"A first call's extra time: adam {adam:.2f} s, soap {soap:.2f} s")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (smooth, tables, fashion, first_call)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--data", type=Path, help="the folder that suite.py describes")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--peers", nargs="*", default=["heavyball", "PyTorch"])
    options = parser.parse_args()
    describe_machine()
    for name in options.parts:
        parts[name](options)
