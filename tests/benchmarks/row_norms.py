"""`gradient_norms` beside `vmap(grad)`, and `pullback` beside `jax.vjp`."""

import argparse
import statistics
from functools import partial

import jax
import numpy as np
import optax
from harness import describe_machine, interleave, median_ratio

import jaxnn

CASES = {  # a network, and the number of rows
    "784-256-128-10": (jaxnn.MLP((784, 256, 128, 10), loss="cross_entropy"), 256),
    "600-300-100-7, tanh": (
        jaxnn.MLP((600, 300, 100, 7), activation="tanh", loss="cross_entropy"),
        200,
    ),
}
MORE_CASES = {
    "8-64-64-4": (jaxnn.MLP((8, 64, 64, 4), loss="cross_entropy"), 32),
    **{
        f"64-256-256-10, gelu, {norm} norm, dropout, residual": (
            jaxnn.MLP((64, 256, 256, 10), activation="gelu", norm=norm, dropout=0.1, residual=True),
            256,
        )
        for norm in ("layer", "batch")
    },
}


def report(title, ours, peer, times_each):
    def repeated(call):
        return lambda: [jax.block_until_ready(call()) is None for _ in range(times_each)]

    _, times = interleave({"peer": repeated(peer), "ours": repeated(ours)}, repeats=9)
    milliseconds = statistics.median(times["ours"]) * 1e3 / times_each
    lead = median_ratio(times["peer"], times["ours"])
    print(f"{title}: {milliseconds:.3f} ms a call; peer / this {lead:.2f}", flush=True)


def problem(net, rows):
    rng, (inputs, *_, outputs) = np.random.default_rng(0), net.sizes
    x, upstream = (rng.standard_normal((rows, n), np.float32) for n in (inputs, outputs))
    return jaxnn.init(net, 0), *jax.device_put((x, upstream.argmax(1), upstream))


@jax.jit
def norms_by_vmap(net, params, x, y):
    def one_row(x, y):
        return optax.tree.norm(jax.grad(jaxnn.loss, argnums=1)(net, params, x, y))

    return jax.vmap(one_row)(x, y)


def gradient_norms():
    for name, (net, rows) in CASES.items():
        params, x, y, _ = problem(net, rows)
        calls = (partial(f, net, params, x, y) for f in (jaxnn.gradient_norms, norms_by_vmap))
        report(f"gradient_norms, {name}", *calls, times_each=10)


@jax.jit
def pullback_by_vjp(net, params, x, upstream, *, key):
    return jax.vjp(partial(jaxnn.forward, net, key=key), params, x)[1](upstream)


def pullback():
    """Each inside the caller's `jax.jit`, in training mode."""
    both = jax.jit(jaxnn.pullback), pullback_by_vjp
    for name, (net, rows) in (CASES | MORE_CASES).items():
        params, x, _, upstream = problem(net, rows)
        calls = (partial(f, net, params, x, upstream, key=jax.random.PRNGKey(0)) for f in both)
        report(f"pullback, {name}", *calls, times_each=30)


def main():
    parts = {part.__name__: part for part in (gradient_norms, pullback)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    describe_machine()
    for name in parser.parse_args().parts:
        parts[name]()


if __name__ == "__main__":
    main()
