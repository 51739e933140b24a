"""What can be known about a GPU or a TPU without one, and matmul precision."""

import dataclasses
import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import SGD, assert_same, blobs, error, random_data, random_params

import jaxnn
from jaxnn import MLP, activations
from jaxnn.runtime import members

HIDDEN = list(activations.HIDDEN)
EVERY_LAYER = [
    MLP((4, *[6] * len(HIDDEN), 3), activation=HIDDEN, loss="cross_entropy", residual=True),
    MLP((4, 6, 3), norm="batch", dropout=0.1, loss="binary_cross_entropy", precision="bfloat16"),
    MLP((4, 6, 3), norm="layer", bias=False, loss="poisson", precision="highest"),
]
NET = MLP((4, 8, 3), loss="cross_entropy", dropout=0.1)


@pytest.mark.parametrize(("platform", "kind"), [("cuda", "gpu"), ("tpu", "tpu")])
@pytest.mark.parametrize("net", EVERY_LAYER)
def test_everything_lowers(net, platform, kind, rng, gpu, loop_calls):
    def update(params, state, x, y, key):
        return jaxnn.update(net, adam, params, state, x, y, key=key)

    adam, params, (x, y) = optax.adam(1e-3), random_params(net, rng), random_data(net, rng, 20)
    gpu.platform, loop_calls.before = kind, lambda: 1 / 0
    with pytest.raises(ZeroDivisionError):
        jaxnn.fit(net, x, y)
    ((loop, shared, stacked),) = loop_calls
    for function, arguments in [
        (jaxnn.forward, (net, params, x)),
        (update, (params, adam.init(params), x, y, jax.random.key(0))),
        (loop, (*shared, *members.take(stacked, 0))),
    ]:
        program = jax.export.export(jax.jit(function), platforms=[platform])(*arguments)
        assert program.platforms == (platform,)
        assert "dot_general" in program.mlir_module()
        assert not re.search("callback|infeed|outfeed|f64", program.mlir_module())


def test_dispatches_do_not_grow_with_the_steps(loop_calls):
    counts = []
    for rows in (40, 40, 4000, 4000):  # the first of each compiles
        loop_calls.clear()
        jaxnn.fit(NET, *blobs(rows), epochs=3, batch_size=4, validation=blobs(30))
        counts.append(len(loop_calls))
    assert 3 <= counts[1] <= counts[3] <= 6  # for 30 steps, and for 3,000


def test_a_gpus_blocks_of_steps_give_the_same_result(gpu):
    run = {"epochs": 3, "batch_size": 5, "optimizer": optax.sgd(0.05)}
    result = jaxnn.fit(NET, *blobs(), **run)
    gpu.platform = "cpu"
    expected = jaxnn.fit(NET, *blobs(), **run)
    assert error((result.params, result.history), (expected.params, expected.history)) < 1e-5


@pytest.mark.usefixtures("little_memory")
def test_data_too_large_for_the_device_is_streamed(gpu, loop_calls):
    run = {"epochs": 2, "batch_size": 50, "shuffle": False, "optimizer": SGD}
    net = dataclasses.replace(NET, dropout=0)
    expected = jaxnn.fit(net, *blobs(2000), **run)
    gpu.memory_stats = lambda: {"bytes_limit": 20_000}
    loop_calls.clear()
    assert_same(jaxnn.fit(net, *blobs(2000), **run), expected)
    assert max(shared[3].x.nbytes for _, shared, _ in loop_calls) < 5000


def test_bfloat16_rounds_the_later_factors_and_nothing_else(rng):
    def rounded(array):
        return np.asarray(array, jnp.bfloat16).astype(np.float64)

    net = MLP((9, 50, 7), loss="half_sse", precision="bfloat16")
    params, (x, y) = random_params(net, rng), random_data(net, rng, 16)
    (w1, b1, _), (w2, b2, _) = params.layers
    first, second = jaxnn.trace(net, params, x, y)
    a = np.asarray(first.a)
    assert error(first.z, x @ w1 + b1) < 1e-6
    assert error(first.grad_w, x.T @ np.asarray(first.delta)) < 1e-6
    assert (
        error(second.z, rounded(a) @ rounded(w2) + b2) < 1e-6 < 1e-4 < error(second.z, a @ w2 + b2)
    )
    assert error(second.grad_w, rounded(a).T @ rounded(second.delta)) < 1e-6
    assert jaxnn.check_gradients(net, params, x, y).ok  # in float64, which is never rounded


def test_bfloat16_trains_float32_weights_and_is_saved(tmp_path):
    net = dataclasses.replace(NET, precision="bfloat16")
    result, exact = (jaxnn.fit(each, *blobs(), epochs=10) for each in (net, NET))
    assert {leaf.dtype for leaf in jax.tree.leaves(result.params)} == {np.dtype(np.float32)}
    assert 0 < error(result.history, exact.history) < 0.01
    jaxnn.save(tmp_path / "model", net, result.params)
    assert jaxnn.load(tmp_path / "model")[0] == net


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize("precision", ["default", "bfloat16", "highest"])
def test_the_products_that_read_raw_inputs_are_exact(precision, platform, rng):
    net = MLP((13, 6, 3), precision=precision)
    params, (x, y) = random_params(net, rng), random_data(net, rng, 5)
    for function, data in ((jaxnn.forward, [x]), (jaxnn.loss, [x, y]), (jaxnn.backprop, [x, y])):
        with jax.default_matmul_precision("default"):
            program = jax.export.export(jax.jit(function), platforms=[platform])(net, params, *data)
        products = [line for line in program.mlir_module().splitlines() if "hlo.dot_gen" in line]
        found = {("13x" in line, "HIGHEST" in line) for line in products}
        assert found == {(True, True), (False, precision == "highest")}
