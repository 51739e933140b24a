"""Training over four devices, which a child process simulates on the CPU."""

import os
import re
import subprocess
import sys

import jax
import numpy as np
import optax
import pytest
from support import assert_close, blobs, error, flat, shares_of_rows

import jaxnn
from jaxnn import MLP
from jaxnn.runtime import members

NET = MLP((4, 8, 8, 3), loss="cross_entropy", dropout=0.2, norm="batch", residual=True)
X, Y = blobs(203)
WEIGHT = np.linspace(0, 2, len(X))
SGD = optax.sgd(0.1, momentum=0.5)
RUN = {"epochs": 3, "batch_size": 30, "optimizer": SGD, "validation": blobs(41, seed=1)}

IS_CHILD = "JAXNN_TEST_FOUR_DEVICES" in os.environ
in_child = pytest.mark.skipif(not IS_CHILD, reason="run by test_on_four_devices")


@pytest.mark.skipif(IS_CHILD, reason="this is the child")
def test_on_four_devices():
    # JAX fixes its devices when it starts, and the other tests should see the real ones.
    settings = {"JAXNN_TEST_FOUR_DEVICES": "1", "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    command = [sys.executable, "-m", "pytest", __file__, "--numprocesses=0", "-pno:cacheprovider"]
    command.append("-pno:benchmark")  # that plugin, if installed, warns beside xdist
    child = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert child.returncode == 0, child.stdout + child.stderr
    assert " 1 skipped" in child.stdout


def make_mesh(*shape):
    return jax.make_mesh(shape, ("a", "b")[: len(shape)], devices=jax.devices()[: np.prod(shape)])


@in_child
@pytest.mark.parametrize("shape", [(4,), (2, 2), (3,)])
def test_weights_match_one_device(shape):
    run = RUN | {"sample_weight": WEIGHT}
    result = jaxnn.fit(NET, X, Y, mesh=make_mesh(*shape), **run)
    assert_close(result, jaxnn.fit(NET, X, Y, **run))
    assert {len(leaf.devices()) for leaf in jax.tree.leaves(result.params)} == {1}


@in_child
def test_the_default_recipe_inside_the_callers_mesh():
    net, mesh = MLP((4, 8, 3), loss="cross_entropy", norm="layer"), make_mesh(4)
    with jax.set_mesh(mesh):
        result = jaxnn.fit(net, X, Y, epochs=2, mesh=mesh)
        outputs = jaxnn.predict(net, result.params, X, mesh=mesh)
    assert_close(result, jaxnn.fit(net, X, Y, epochs=2))
    assert error(outputs, jaxnn.predict(net, result.params, X)) < 1e-6


@in_child
def test_soap_trains_as_well_as_on_one_device():
    net, run = MLP((4, 8, 3), loss="cross_entropy"), {"solver": "soap", "epochs": 5}
    result = jaxnn.fit(net, X, Y, mesh=make_mesh(4), **run)
    assert error(result.history, jaxnn.fit(net, X, Y, **run).history) < 0.02


@in_child
@pytest.mark.parametrize(("rows", "batch_size"), [(3, 1), (10, 7)])
def test_each_row_counts_once_in_batches_that_do_not_divide(rows, batch_size):
    run = {"batch_size": batch_size, "epochs": 1}
    np.testing.assert_allclose(
        shares_of_rows(rows, mesh=make_mesh(4), **run), shares_of_rows(rows, **run), rtol=1e-6
    )


@in_child
@pytest.mark.usefixtures("little_memory")
def test_streams_match_one_device(tmp_path):
    loader = [(X[i : i + 25], Y[i : i + 25]) for i in range(0, len(X), 25)]
    run = RUN | {"batch_size": None}
    assert_close(jaxnn.fit(NET, loader, mesh=make_mesh(4), **run), jaxnn.fit(NET, loader, **run))
    np.save(tmp_path / "x", X)
    x = np.load(tmp_path / "x.npy", mmap_mode="r")
    assert_close(jaxnn.fit(NET, x, Y, mesh=make_mesh(4), **RUN), jaxnn.fit(NET, x, Y, **RUN))


@in_child
def test_devices_exchange_only_sums(loop_calls):
    result = jaxnn.fit(NET, *blobs(5000), mesh=make_mesh(4), **RUN | {"batch_size": 400})
    loop, shared, stacked = loop_calls[0]
    program = jax.jit(lambda a, b: loop(*a, *members.take(b, 0))).lower(shared, stacked)
    program = program.compile().as_text()
    assert not re.search(r" (all-gather|all-to-all|collective-permute)(-start)?\(", program)
    sums = " ".join(re.findall(r"= (.*) all-reduce(?:-start)?\(", program))
    numbers = sum(np.prod(eval(shape)) for shape in re.findall(r"\[[\d,]*\]", sums))
    assert 0.5 < numbers / len(flat(result.params)) < 1.5  # the gradients, and a few statistics
    assert "f32[100,8]" in program  # each device computes a quarter of the batch
    assert "f32[400,8]" not in program


@in_child
def test_a_checkpoint_resumes_on_another_number_of_devices(tmp_path):
    run = RUN | {"checkpoint": tmp_path / "run"}
    jaxnn.fit(NET, X, Y, mesh=make_mesh(4), callback=lambda report: True, **run)
    seen = []
    jaxnn.fit(NET, X, Y, callback=lambda report: seen.append(report.epoch) or True, **run)
    result = jaxnn.fit(NET, X, Y, mesh=make_mesh(3), callback=lambda r: seen.append(r.epoch), **run)
    assert seen == [2, 3]
    assert_close(result, jaxnn.fit(NET, X, Y, **RUN))


@in_child
@pytest.mark.parametrize("rows", [1, 203, 70_001])
def test_predict_matches_one_device(rows):
    params, (x, _) = jaxnn.measure_batch_norm(NET, jaxnn.init(NET, 0), X), blobs(rows)
    outputs = jaxnn.predict(NET, params, x, mesh=make_mesh(3))
    assert error(outputs, jaxnn.predict(NET, params, x)) < 1e-6


@in_child
def test_large_arrays_may_lie_on_another_device(gpu):
    net, (x, y) = MLP((4, 3), loss="cross_entropy"), blobs(70_000)
    first, second = (jax.device_put(x, device) for device in jax.devices()[1:3])
    result = jaxnn.fit(net, first, y, validation=(second, y), epochs=1)
    assert_close(result, jaxnn.fit(net, x, y, validation=(x, y), epochs=1))
    outputs = jaxnn.predict(net, jax.device_put(result.params, jax.devices()[3]), second)
    assert error(outputs, jaxnn.predict(net, result.params, x)) < 1e-6


def test_a_mesh_must_be_one():
    with pytest.raises(TypeError, match=r"jax\.sharding\.Mesh, such as .* not a list"):
        jaxnn.fit(NET, X, Y, mesh=jax.devices())
