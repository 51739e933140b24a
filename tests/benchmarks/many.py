"""Thirty-two `small` networks in one call, against thirty-two calls."""

import statistics

from harness import WORKLOADS, describe_machine, interleave, median_ratio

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


if __name__ == "__main__":
    describe_machine()
    measure()
