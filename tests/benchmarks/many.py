"""`fit_many`: 32 `small` networks against 32 calls, and tiny ones against a `vmap` of a scan."""

import statistics
from functools import partial

import optax
from harness import WORKLOADS, Workload, describe_machine, interleave, median_ratio
from peers import vmap_of_scans

import jaxnn

MODELS = 32


def measure(repeats=7):
    work = WORKLOADS["small"]._replace(rows=2000)
    net, (x, y) = jaxnn.MLP(work.sizes, loss="cross_entropy"), work.data()
    settings = {"epochs": 10, "batch_size": work.batch_size, "progress": False}
    calls = {
        "together": lambda: jaxnn.fit_many(net, x, y, key=range(MODELS), **settings),
        "apart": lambda: [jaxnn.fit(net, x, y, key=key, **settings) for key in range(MODELS)],
    }
    _, times = interleave(calls, repeats)
    print(
        f"{MODELS} models: {statistics.median(times['together']):.2f} s in one call, "
        f"{median_ratio(times['apart'], times['together']):.2f} times as fast as one by one"
    )


def tiny(repeats=5):
    work, adam = Workload((2, 3, 2), 10, 100, 20), optax.adam(1e-3)
    net, (x, y) = jaxnn.MLP(work.sizes, loss="cross_entropy"), work.data()
    settings = {"epochs": work.epochs, "batch_size": work.batch_size, "progress": False}
    for models in (400, 1600, 4096):
        ours = partial(jaxnn.fit_many, net, x, y, key=range(models), optimizer=adam, **settings)
        first, times = interleave(
            {"jaxnn": ours, "vmap": vmap_of_scans(work, x, y, models)}, repeats
        )
        print(
            f"{models} tiny models: {statistics.median(times['jaxnn']):.3f} s, "
            f"{median_ratio(times['jaxnn'], times['vmap']):.2f} times the vmap's; "
            f"first calls {first['jaxnn']:.2f} s and {first['vmap']:.2f} s"
        )


if __name__ == "__main__":
    describe_machine()
    measure()
    tiny()
