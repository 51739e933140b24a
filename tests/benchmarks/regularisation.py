"""What dropout and each normalisation add to a step of `fit`."""

import argparse
from functools import partial

from harness import WORKLOADS, describe_machine, interleave, median_ratio

import jaxnn

VARIANTS = {
    "plain": {},
    "dropout": {"dropout": 0.2},
    "layer normalisation": {"norm": "layer"},
    "batch normalisation": {"norm": "batch"},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", nargs="?", default="tabular", choices=WORKLOADS)
    work = WORKLOADS[parser.parse_args().workload]
    fit = partial(jaxnn.fit, epochs=work.epochs, batch_size=work.batch_size, progress=False)
    calls = {
        name: partial(fit, jaxnn.MLP(work.sizes, loss="cross_entropy", **options), *work.data())
        for name, options in VARIANTS.items()
    }
    describe_machine()
    _, times = interleave(calls, repeats=9)
    for name in list(VARIANTS)[1:]:
        print(f"{name}: {median_ratio(times[name], times['plain']) - 1:+.1%}")


if __name__ == "__main__":
    main()
