"""Time `fit` beside its peers. A figure is a whole call, set-up included, over its steps.

If OPENBLAS_CORETYPE or OPENBLAS_L2_SIZE is set, unset both: they slow scikit-learn.
"""

import argparse
import os
import statistics

import optax
from harness import UNTUNED, WORKLOADS, describe_machine, interleave, matmul_loop, median_ratio
from peers import PEERS, scan_loop

import jaxnn

PEER_STEPS = 5000  # the peers need hundreds of microseconds for even the smallest step


def measure(work, peers, repeats):
    x, y = work.data()
    net, adam = jaxnn.MLP(work.sizes, loss="cross_entropy"), optax.adam(1e-3)
    settings = {"epochs": work.epochs, "batch_size": work.batch_size, "progress": False}
    calls = {
        ("jaxnn", 0): lambda: jaxnn.fit(net, x, y, optimizer=adam, **settings),
        ("scan loop", 0): scan_loop(work, x, y),
        ("jaxnn, default recipe", 0): lambda: jaxnn.fit(net, x, y, **settings),
    }
    steps = dict.fromkeys(calls, work.steps)
    calls["bare products", 0], operations = matmul_loop(2048, "default", 4)
    steps["bare products", 0] = operations / work.operations
    short = work
    # Only for small batches: fewer rows would fit the cache, and so make `rows` another job.
    if work.steps > PEER_STEPS and work.batch_size <= 32:
        short = work._replace(epochs=5, rows=PEER_STEPS // 5 * work.batch_size)
    for name, variants in peers.items():
        for number, build in enumerate(variants):
            calls[name, number] = build(short, x[: short.rows], y[: short.rows])
            steps[name, number] = short.steps
    first, later = interleave(calls, repeats)
    best = {}
    for key in sorted(later, key=lambda key: -statistics.median(later[key]) / steps[key]):
        best[key[0]] = [seconds / steps[key] * 1e6 for seconds in later[key]]
    return best, first["jaxnn", 0] - statistics.median(later["jaxnn", 0])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=f"or {list(UNTUNED)}")
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--no-peers", action="store_true", help="only the hand-written JAX loop")
    options = parser.parse_args()
    peers = {} if options.no_peers else PEERS
    if peers and "OPENBLAS_CORETYPE" in os.environ:
        parser.error("unset OPENBLAS_CORETYPE and OPENBLAS_L2_SIZE: they slow scikit-learn")
    describe_machine(*(("scikit-learn", "torch", "keras") if peers else ()))
    for name in options.workloads:
        times, compiling = measure((WORKLOADS | UNTUNED)[name], peers, options.repeats)
        medians = ", ".join(f"{who} {statistics.median(t):.4g}" for who, t in times.items())
        print(f"{name}: microseconds a step: {medians}; first call {compiling:+.1f} s")
        print(f"  jaxnn / scan loop: {median_ratio(times['jaxnn'], times['scan loop']):.3f}")
        share = median_ratio(times["bare products"], times["jaxnn"])
        print(f"  share of the matmul rate: {share:.0%}", flush=True)
        if peers:
            lead = min(median_ratio(times[peer], times["jaxnn"]) for peer in peers)
            print(f"  fastest peer / jaxnn: {lead:.2f}", flush=True)


if __name__ == "__main__":
    main()
