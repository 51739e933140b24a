"""The training loop: batches, weights, randomness, compilations, divergence and progress."""

import gc
import time

import jax
import numpy as np
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import SGD, assert_same, blobs, error, flat, random_params, shares_of_rows

import jaxnn
from jaxnn import MLP
from jaxnn.runtime import devices
from jaxnn.runtime.compiling import PROGRAMS_KEPT, bounded_jit
from jaxnn.training import driver, minibatch

NET = MLP((4, 8, 3), loss="cross_entropy")


@settings(max_examples=12)
@given(st.integers(1, 40), st.integers(1, 45), st.integers(0, 99))
def test_every_row_is_used_once_an_epoch(rows, batch_size, key):
    last = rows % batch_size
    expected = [1 / batch_size] * (rows - last) + [1 / max(last, 1)] * last
    assert_allclose(
        np.sort(shares_of_rows(rows, batch_size=batch_size, epochs=1, key=key)), expected
    )


def test_each_epoch_has_a_new_order():
    # The row left over for the last batch counts 1, and the others a ninth.
    times_last = np.round((shares_of_rows(10, batch_size=9, epochs=600) - 600 / 9) * 9 / 8)
    assert times_last.sum() == 600
    assert times_last.min() > 30
    assert shares_of_rows(10, batch_size=9, epochs=3, shuffle=False)[-1] == 3


def test_weights_count_in_one_row_descent():
    shares = shares_of_rows(4, batch_size=1, epochs=1, sample_weight=[10, 30, 0, 40])
    assert_allclose(shares, [0.5, 1.5, 0, 2])


@pytest.mark.parametrize("batch_size", [1, 7, 50])
def test_history_is_the_weighted_mean_over_rows(batch_size, rng):
    params, (x, y), weight = random_params(NET, rng), blobs(50), rng.random(50)
    options = {"params": params, "optimizer": optax.set_to_zero(), "sample_weight": weight}
    history = jaxnn.fit(NET, x, y, epochs=3, batch_size=batch_size, **options).history
    true = float(jaxnn.loss(NET, params, x, y, sample_weight=weight))
    assert history == {"loss": pytest.approx([true] * 3)}


def test_the_key_decides_the_result():
    x, y = blobs()
    first, again, other = (jaxnn.fit(NET, x, y, epochs=3, key=jax.random.key(k)) for k in (1, 1, 2))
    assert_same(first, again)
    assert first.history != other.history


def test_how_the_work_is_cut_into_calls_changes_nothing(monkeypatch):
    def fit(**options):  # 8 epochs of so many rows share a shuffle
        return jaxnn.fit(net, *blobs(9000), epochs=11, batch_size=2000, **options)

    net = MLP((4, 8, 3), loss="cross_entropy", dropout=0.2)
    in_long_calls = fit()
    assert_same(fit(callback=lambda report: None), in_long_calls)
    monkeypatch.setattr(minibatch, "SECONDS_A_CALL", 0)  # a very slow machine
    assert_same(fit(), in_long_calls)


def test_one_compilation_serves_partial_batches_and_later_fits(compilations):
    net = MLP((4, 9, 3), loss="cross_entropy")
    jaxnn.fit(net, *blobs(203), epochs=3, batch_size=16)
    assert compilations.count("jit(train_steps)") == 1
    compilations.clear()
    jaxnn.fit(net, *blobs(250), epochs=5, batch_size=16, key=3, learning_rate=0.1, weight_decay=0)
    assert compilations == []


def test_a_hundred_row_counts_share_a_few_programs(compilations):
    net, (x, y) = MLP((4, 11, 3), loss="cross_entropy"), blobs(2000)
    for rows in range(1000, 2000, 10):
        params = jaxnn.fit(net, x[:rows], y[:rows], epochs=1).params
    assert 1 <= len(compilations) <= 5
    compilations.clear()
    x = np.zeros((100_000, 4), np.float32)
    for rows in [*range(1, 900), *range(900, len(x), 980)]:
        assert jaxnn.predict(net, params, x[:rows]).shape == (rows, 3)
    assert 1 <= len(compilations) <= 15


def test_old_programs_are_freed():
    def add(array):
        return array + 1

    jax.clear_caches()  # or freeing the earlier tests' programs could change the count
    client, counts, program = jax.devices()[0].client, [], bounded_jit(add)
    for size in range(PROGRAMS_KEPT + 4):
        program(np.zeros(size))
        counts.append(len(client.live_executables()))
    gc.collect()
    assert len(client.live_executables()) == counts[PROGRAMS_KEPT - 1] > counts[0]


def test_the_callers_arrays_stay_valid(rng):
    params, (x, y) = jax.device_put((random_params(NET, rng), blobs()))
    before = flat((params, x, y))
    jaxnn.fit(NET, x, y, params=params, epochs=2)
    jaxnn.fit(NET, x, y, params=params, epochs=2, optimizer=SGD)
    assert_array_equal(flat((params, x, y)), before)


def test_training_follows_the_dtype_of_params(x64):
    x, y = blobs()
    assert flat(jaxnn.fit(NET, x.astype(float), y, epochs=1).params).dtype == np.float32
    params = jaxnn.fit(NET, x, y, epochs=1, params=jaxnn.init(NET, 0, dtype=float)).params
    assert {leaf.dtype for leaf in jax.tree.leaves(params)} == {np.dtype(float)}
    assert jaxnn.predict(NET, params, x).dtype == np.float64


def test_a_loss_that_explodes_stops_the_run_in_that_epoch():
    # Each step multiplies the error by -3, so epoch n has a loss of 9^(n - 1).
    net = MLP((1, 1), bias=False)
    start = jaxnn.from_weights(net, [[[1.0]]])
    with pytest.raises(jaxnn.DivergenceError, match=r"diverged in epoch 8: .*4\.78e\+06") as caught:
        jaxnn.fit(net, [[1.0]], [0.0], params=start, optimizer=optax.sgd(2.0), epochs=500)
    assert caught.value.result.history["loss"] == [9**n for n in range(7)]
    assert flat(caught.value.result.params) == (-3) ** 7


def test_weights_ruined_by_the_very_last_step_are_not_returned():
    with pytest.raises(
        jaxnn.DivergenceError, match="epoch 1: the weights are not finite"
    ) as caught:
        jaxnn.fit(NET, *blobs(), optimizer=optax.sgd(np.inf), epochs=1, batch_size=200)
    assert np.isfinite(flat(caught.value.result.params)).all()


@pytest.mark.parametrize(
    ("progress", "wait", "shown"), [(True, 0, True), (False, 0.4, False), (None, 0.4, True)]
)
def test_progress_bar(progress, wait, shown, capsys, monkeypatch):
    def linger(report):
        time.sleep(wait if report.epoch == 1 else 0)

    monkeypatch.setattr(driver, "QUIET_SECONDS", 0.3)
    jaxnn.fit(NET, *blobs(), epochs=40, batch_size=16, progress=progress, callback=linger)
    out, err = capsys.readouterr()
    assert out == ""
    assert all(part in err for part in ("Epoch 40/40", "520/520", "loss=")) if shown else err == ""


def test_a_short_run_shows_no_bar(capsys):
    for _ in range(2):  # the first compiles
        capsys.readouterr()
        jaxnn.fit(NET, *blobs(), epochs=1, batch_size=16)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("rows", [1, 5, 64, 40_001])
def test_predict_is_forward(rows, rng):
    params, x = random_params(NET, rng), rng.normal(size=(rows, 4))
    outputs = jaxnn.predict(NET, params, x)
    assert type(outputs) is np.ndarray
    assert outputs.flags.writeable
    assert error(outputs, np.asarray(jaxnn.forward(NET, params, x))) < 1e-6
    assert_allclose(jaxnn.predict(NET, params, x[0]), outputs[0], rtol=1e-5)


def test_predict_compiles_for_few_row_counts(rng, compilations):
    net = MLP((4, 7, 3))
    params = random_params(net, rng)
    for rows in range(1, 300):
        jaxnn.predict(net, params, np.zeros((rows, 4)))
    assert len(compilations) <= 10


def test_an_option_that_xla_has_dropped_is_left_out(monkeypatch):
    net, data = MLP((4, 11, 3), loss="cross_entropy"), blobs(40)
    monkeypatch.setitem(devices.OPTIONS[jax.default_backend()], "xla_gone_in_a_later_release", True)
    monkeypatch.setitem(devices.OPTIONS[jax.default_backend()], "xla_gone_too", 1)
    losses = jaxnn.fit(net, *data).history["loss"]
    assert losses[-1] < losses[0] / 2
