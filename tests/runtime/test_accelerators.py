"""What can be known about a GPU or a TPU without one, and matmul precision."""

import dataclasses
import re
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import SGD, assert_same, blobs, error, random_data, random_params

import jaxnn
from jaxnn import MLP, activations
from jaxnn.runtime import members
from jaxnn.runtime.prediction import outputs_of

HIDDEN = list(activations.HIDDEN)
EVERY_LAYER = [
    MLP((4, *[6] * len(HIDDEN), 3), activation=HIDDEN, loss="cross_entropy", residual=True),
    MLP((4, 6, 3), norm="batch", dropout=0.1, loss="binary_cross_entropy", precision="bfloat16"),
    MLP((4, 6, 3), norm="layer", bias=False, loss="poisson", precision="highest"),
]
NET = MLP((4, 8, 3), loss="cross_entropy", dropout=0.1)


@pytest.mark.parametrize(("platform", "kind"), [("cuda", "gpu"), ("tpu", "tpu")])
@pytest.mark.parametrize(
    ("net", "solver"), [*((net, "adam") for net in EVERY_LAYER), (EVERY_LAYER[1], "soap")]
)
def test_everything_lowers(net, solver, platform, kind, rng, gpu, loop_calls):
    def update(params, state, x, y, key):
        return jaxnn.update(net, adam, params, state, x, y, key=key)

    adam, params, (x, y) = optax.adam(1e-3), random_params(net, rng), random_data(net, rng, 20)
    gpu.platform, loop_calls.before = kind, lambda: 1 / 0
    with pytest.raises(ZeroDivisionError):
        jaxnn.fit(net, x, y, solver=solver)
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


def wide_rows(rng, rows=4100):
    return 3 + rng.standard_normal((rows, 64), np.float32), rng.integers(3, size=rows)


@pytest.mark.parametrize("form", [np.asarray, jnp.asarray, lambda x: np.array(x, float, order="F")])
def test_data_checked_on_the_device_gives_the_hosts_result(form, gpu, rng):
    (x, _), net, weight = wide_rows(rng), MLP((64, 8, 2), activation="tanh"), rng.random(4100)
    x[:, 0], x[:300, 1], x[7], weight[7] = 0.1, -999, 1e30, 0
    run = {"y": 50 * x[:, 2:4], "sample_weight": weight, "epochs": 2, "batch_size": 512}
    result = jaxnn.fit(net, form(x), **run)
    outputs = jaxnn.predict(net, result.params, form(x))
    gpu.platform = "cpu"
    assert error(outputs, jaxnn.predict(net, result.params, x)) < 1e-5
    expected = jaxnn.fit(net, x, **run)
    assert error(result.history, expected.history) < 1e-4
    assert not np.asarray(result.params.layers[0].w)[0].any()


def test_the_device_finds_what_the_host_would_refuse(gpu, rng):
    net, (x, y) = MLP((64, 3), loss="cross_entropy"), wide_rows(rng)
    x, column = x.astype(float), np.arange(64) == 5
    for bad_x, bad_y, message in [
        (np.where(np.arange(4100)[:, None] * column == 4000, np.nan, x), y, "row 4000, column 5"),
        (x * np.where(column, 1e300, 1), y, "too large for float32"),
        (x + 1.7e9 * column, y, "column 5 varies by only"),
        (x, y + 2**32 * (np.arange(4100) == 9), "label 4294967.* in row 9"),
    ]:
        with pytest.raises(ValueError, match=message):
            jaxnn.fit(net, bad_x, bad_y)
    x[4001, 2] = np.inf
    with pytest.raises(ValueError, match="infinity in row 4001, column 2"):
        jaxnn.predict(net, jaxnn.init(net, 0), x)


@pytest.mark.parametrize("options", [{}, {"optimizer": SGD}], ids=["recipe", "optimizer"])
def test_the_host_makes_nothing_as_large_as_the_weights_or_the_data(options, gpu, rng, loop_calls):
    net = MLP((2048, 2048, 3), loss="cross_entropy")  # 16 MB, as is the data
    x, y = rng.standard_normal((2000, 2048), np.float32) / 50, rng.integers(3, size=2000)
    for _ in range(2):  # the first round compiles, which takes memory too
        tracemalloc.start()
        params = jaxnn.fit(net, x, y, epochs=1, batch_size=1000, **options).params
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak < x.nbytes / 2
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(params))
    large = [leaf for leaf in jax.tree.leaves(loop_calls[-1][1:]) if np.size(leaf) > 10_000]
    assert large
    assert all(isinstance(leaf, jax.Array) for leaf in large)  # so no call sends them again


@pytest.mark.parametrize(("form", "crossings"), [(np.asarray, 1), (jnp.asarray, 0)])
def test_the_rows_cross_to_the_device_once_at_most(form, crossings, gpu, rng, monkeypatch):
    def counted(tree, *arguments):
        sent.extend(
            a.nbytes for a in jax.tree.leaves(tree) if type(a) is np.ndarray and a.ndim == 2
        )
        return device_put(tree, *arguments)

    (x, y), sent, device_put = wide_rows(rng), [], jax.device_put
    monkeypatch.setattr(jax, "device_put", counted)
    jaxnn.fit(MLP((64, 3), loss="cross_entropy"), form(x), y, epochs=40, optimizer=SGD)
    assert round(sum(sent) / x.nbytes, 1) == crossings


def test_only_a_long_run_of_short_steps_is_unrolled(gpu, loop_calls):
    def fit(epochs):
        with pytest.raises(ZeroDivisionError):
            jaxnn.fit(NET, *blobs(), epochs=epochs, batch_size=2)
        loop, shared, stacked = loop_calls[-1]
        program = jax.export.export(jax.jit(loop), platforms=["cuda"])
        return shared[1], program(*shared, *members.take(stacked, 0)).mlir_module()

    loop_calls.before = lambda: 1 / 0
    (short, plain), (_, unrolled) = fit(10), fit(1000)
    assert unrolled != plain == fit(20)[1]
    assert dict(short.compiler_options) == {
        "xla_gpu_command_buffer_scheduling_mode": "CONCURRENT",
        "xla_gpu_autotune_level": 0,
    }


def test_steps_round_the_first_product_only_on_centred_inputs(loop_calls):
    net, (x, y) = dataclasses.replace(NET, precision="bfloat16"), blobs()
    for rows, options in [(x + 40, {}), (x, {"optimizer": SGD}), (x + 40, {"optimizer": SGD})]:
        loop_calls.before = lambda: 1 / 0
        with pytest.raises(ZeroDivisionError):
            jaxnn.fit(net, rows, y, **options)
    precisions = [shared[0].plan[0].precision for _, shared, _ in loop_calls]
    assert precisions == ["bfloat16", "bfloat16", "highest"]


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
    result, exact = (
        jaxnn.fit(each, *blobs(), epochs=10, learning_rate=0.02) for each in (net, NET)
    )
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


@pytest.mark.parametrize("function", [outputs_of, jaxnn.jacobian])
def test_predictions_and_slopes_are_exact_on_a_gpu(function, rng):
    params, (x, _) = random_params(NET, rng), random_data(NET, rng, 5)
    with jax.default_matmul_precision("default"):
        program = jax.export.export(jax.jit(function), platforms=["cuda"])(NET, params, x)
    products = re.findall("hlo.dot_gen.*", program.mlir_module())
    assert {"HIGHEST" in product for product in products} == {True}


def test_what_needs_float64_leaves_a_tpu_for_the_cpu(gpu):
    def note(z):
        devices.add(jax.default_device.value)
        return jnp.tanh(z)

    net, (x, y), gpu.platform = MLP((4, 3, 1), activation=note), blobs(5), "tpu"
    params = jaxnn.init(net, 0)
    for call in (jaxnn.check_gradients, jaxnn.finite_differences, jaxnn.explain, jaxnn.laplace):
        devices = set()
        call(net, params, x, y)
        assert devices == {jax.devices("cpu")[0]}
