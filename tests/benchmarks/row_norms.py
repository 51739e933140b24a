"""`gradient_norms` beside `vmap(grad)`, on 784-256-128-10 at batch 256."""

import jax
import optax
from harness import WORKLOADS, describe_machine, interleave, median_ratio

import jaxnn


def main():
    work = WORKLOADS["mnist"]._replace(rows=256)
    net, (x, y) = jaxnn.MLP(work.sizes, loss="cross_entropy"), jax.device_put(work.data())
    params = jaxnn.init(net, 0)

    def one_row(params, x, y):
        return optax.tree.norm(jax.grad(jaxnn.loss, argnums=1)(net, params, x, y))

    by_vmap = jax.jit(jax.vmap(one_row, (None, 0, 0)))
    calls = {
        "vmap": lambda: [by_vmap(params, x, y).block_until_ready() for _ in range(10)],
        "ours": lambda: [
            jaxnn.gradient_norms(net, params, x, y).block_until_ready() for _ in range(10)
        ],
    }
    describe_machine()
    _, times = interleave(calls, repeats=9)
    lead = median_ratio(times["vmap"], times["ours"])
    print(f"{min(times['ours']) * 100:.2f} ms a call, {lead:.0f} times as fast as vmap(grad)")


if __name__ == "__main__":
    main()
