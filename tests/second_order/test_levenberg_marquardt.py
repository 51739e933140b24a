"""`fit(solver="lm")`, and optax's L-BFGS."""

import tracemalloc
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import threadpoolctl
from support import assert_same, blobs, error, flat
from surrogates import borehole, friedman, problem, wave

import jaxnn
from jaxnn import MLP
from jaxnn.runtime.threads import one_blas_thread

EXACT, NOISY = problem(wave, 200, (12,)), problem(wave, 200, (12,), noise=0.1)


def fit(task, **options):
    return jaxnn.fit(task.net, task.x, task.y, solver="lm", **options)


def error_of(task, result):
    return task.error(jaxnn.predict(task.net, result.params, task.x_test))


def test_exact_data_gives_many_digits_without_x64():
    result = fit(EXACT)
    assert error_of(EXACT, result) < 2e-3
    assert flat(result.params).dtype == np.float32
    assert not jax.config.jax_enable_x64
    last = jaxnn.loss(EXACT.net, fit(EXACT, epochs=3).params, EXACT.x, EXACT.y)
    assert result.history["loss"][3] == pytest.approx(float(last), rel=1e-3)


def test_more_weights_than_rows_on_raw_data():
    task = problem(borehole, 120, (12, 12))
    assert error_of(task, fit(task, epochs=60)) < 5e-3


def test_noise_is_not_fitted_and_it_stops_by_itself():
    task = problem(friedman, 300, (30,), noise=0.2)
    result = fit(task)
    assert error_of(task, result) < 0.13
    assert result.epoch < 120
    assert error_of(task, fit(task, weight_decay=0, epochs=20)) > 0.3


def test_copies_of_rows_are_no_new_evidence():
    few = NOISY._replace(x=NOISY.x[:50], y=NOISY.y[:50])
    copied = few._replace(x=np.tile(few.x, (4, 1)), y=np.tile(few.y, 4))
    assert error_of(copied, fit(copied)) == pytest.approx(error_of(few, fit(few)), rel=0.1)


def test_xor_is_not_taken_for_noise():
    x, y = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 0])
    params = fit(EXACT._replace(x=x, y=y)).params
    np.testing.assert_allclose(jaxnn.predict(EXACT.net, params, x)[:, 0], y, atol=1e-4)


def test_a_linear_model_is_least_squares(x64, rng):
    x, y, weight = rng.normal(5, 3, (50, 3)), rng.normal(size=(50, 2)), rng.uniform(size=50)
    options = {"solver": "lm", "weight_decay": 0, "dtype": "float64", "sample_weight": weight}
    (layer,) = jaxnn.fit(MLP((3, 2)), x, y, **options).params.layers
    root = np.sqrt(weight)[:, None]
    expected = np.linalg.lstsq(root * np.c_[x, np.ones(50)], root * y)[0]
    assert error(np.vstack([layer.w, layer.b]), expected) < 1e-7


def test_units_change_nothing():
    moved = NOISY._replace(x=NOISY.x * [1e-4, 1e5] + [0, 3e5], y=NOISY.y * 1e6 - 2e6)
    outputs = [jaxnn.predict(t.net, fit(t, epochs=8).params, t.x) for t in (NOISY, moved)]
    np.testing.assert_allclose(outputs[0], outputs[1] / 1e6 + 2, atol=1e-3)


def test_each_output_has_its_own_units_and_noise(rng):
    def truth(x):
        return np.c_[1e5 * wave(*x.T), 1e-3 * np.sin(2 * x[:, 0]), np.full(len(x), 7)]

    net, x, new = MLP((2, 16, 3), activation="tanh"), EXACT.x, EXACT.x_test
    y = truth(x) + rng.normal(size=(len(x), 3)) * [0, 2e-4, 0]
    outputs = jaxnn.predict(net, jaxnn.fit(net, x, y, solver="lm").params, new)
    errors = np.sqrt(((outputs - truth(new)) ** 2).mean(0))
    np.testing.assert_array_less(errors, [500, 1e-4, 1e-5])


def test_rows_of_no_weight_and_loaders_change_nothing(rng):
    x, y, weight = NOISY.x, NOISY.y, rng.uniform(0.5, 2, 200)
    expected = fit(NOISY, sample_weight=weight, epochs=6).params
    batches = [(x[i : i + 30], y[i : i + 30], 1e9 * weight[i : i + 30]) for i in range(0, 200, 30)]
    batches.insert(2, (x[:40] * 100, y[:40] + 1e9, np.zeros(40)))
    assert error(jaxnn.fit(NOISY.net, batches, solver="lm", epochs=6).params, expected) < 1e-4
    assert error(fit(NOISY, epochs=6).params, expected) > 1e-2


def test_a_loader_is_not_run_in_x64_mode():
    class Loader:
        def __iter__(self):
            seen.append(jax.config.jax_enable_x64)
            yield NOISY.x, NOISY.y

    seen = []
    jaxnn.fit(NOISY.net, Loader(), solver="lm", epochs=1)
    assert set(seen) == {False}


@pytest.mark.parametrize("loss", ["cross_entropy", "binary_cross_entropy"])
def test_classes_that_can_be_told_apart_are_not_overfitted(loss):
    (x, y), (new_x, new_y) = blobs(40), blobs(1000, seed=1)
    if loss == "binary_cross_entropy":
        y, new_y = np.eye(3)[y], np.eye(3)[new_y]
    net = MLP((4, 8, 3), activation="tanh", loss=loss)
    params = jaxnn.fit(net, x, y, solver="lm").params
    assert jaxnn.loss(net, params, new_x, new_y) < 0.6


def test_counts(rng):
    net = replace(EXACT.net, loss="poisson")
    params = jaxnn.fit(net, EXACT.x, rng.poisson(np.exp(4 + EXACT.y)), solver="lm").params
    assert EXACT.error(np.log(jaxnn.predict(net, params, EXACT.x_test)) - 4) < 0.15


def test_huber_passes_outliers_by():
    task = NOISY._replace(net=replace(NOISY.net, loss=jaxnn.losses.huber(0.1)), y=NOISY.y.copy())
    task.y[::25] += 5
    assert error_of(task, fit(task)) < 0.15


def test_norms_and_residual_layers():
    task = EXACT._replace(net=MLP((2, 6, 6, 1), activation="gelu", norm="layer", residual=True))
    assert error_of(task, fit(task, epochs=60)) < 1e-2


def test_a_warm_start_goes_on_from_its_params():
    first = fit(NOISY, epochs=5)
    again = fit(NOISY, epochs=1, params=first.params)
    assert again.history["loss"][0] == pytest.approx(fit(NOISY, epochs=6).history["loss"][5], 1e-4)


@pytest.mark.parametrize("frozen", [0, 1])
def test_frozen_layers_stay_and_the_other_learns(frozen):
    start = fit(NOISY, epochs=2).params
    result = fit(NOISY, params=start, frozen=[frozen], epochs=10)
    np.testing.assert_array_equal(flat(result.params.layers[frozen]), flat(start.layers[frozen]))
    loss = float(jaxnn.loss(NOISY.net, result.params, NOISY.x, NOISY.y))
    assert loss < 0.9 * result.history["loss"][0]
    assert loss == pytest.approx(result.history["loss"][-1], rel=0.05)


@pytest.mark.parametrize("rows", [1, 2, 200])
def test_constant_targets_are_met_at_once(rows):
    task = EXACT._replace(x=EXACT.x[:rows], y=np.full(rows, 3.5))
    result = fit(task)
    assert result.epoch < 60
    mean, std = jaxnn.laplace(task.net, result.params, task.x, task.y).predict(task.x)
    np.testing.assert_allclose(mean, 3.5, rtol=1e-6)
    assert (std < 1e-4).all()


def test_validation_and_callbacks():
    seen = []
    held_out = NOISY.x_test[:100], NOISY.truth[:100]
    result = fit(NOISY, validation=held_out, patience=3, callback=seen.append)
    assert result.epoch == np.argmin(result.history["val_loss"]) + 1 == len(seen) - 3
    np.testing.assert_array_equal(flat(result.params), flat(seen[result.epoch - 1].params))


def test_an_interrupted_run_resumes_bit_for_bit(tmp_path):
    def interrupt(report):
        if report.epoch == 7:
            raise KeyboardInterrupt

    path = tmp_path / "run.safetensors"
    with pytest.raises(KeyboardInterrupt) as caught:
        fit(NOISY, checkpoint=path, callback=interrupt)
    assert caught.value.result.epoch == 7
    whole = fit(NOISY)
    assert_same(fit(NOISY, checkpoint=path), whole)
    assert_same(fit(NOISY, checkpoint=path, callback=pytest.fail), whole)  # it had converged
    with pytest.raises(ValueError, match="solver was lm and is now adam"):
        jaxnn.fit(NOISY.net, NOISY.x, NOISY.y, checkpoint=path)


def test_memory_does_not_grow_with_the_rows():
    def peak(rows):
        task = problem(wave, rows, (12,))
        fit(task, epochs=1)
        tracemalloc.start()
        seen = []

        def note(_):
            seen.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.reset_peak()

        fit(task, epochs=2, callback=note)
        tracemalloc.stop()
        return seen[1]

    assert peak(400_000) < 1.2 * peak(140_000)


@pytest.mark.parametrize(
    ("network", "options", "message"),
    [
        ({"dropout": 0.1}, {}, "dropout"),
        ({"norm": "batch"}, {}, "batch normalisation"),
        ({"loss": "mae"}, {}, "curvature.*'mae'"),
        ({}, {"batch_size": 8}, "no batch_size"),
        ({}, {"learning_rate": 0.1}, "no learning_rate"),
        ({}, {"optimizer": optax.sgd(0.1)}, "no optimizer"),
        ({}, {"solver": "newton"}, "Unknown solver 'newton'.*lm"),
        ({"sizes": (2, 100, 100, 1)}, {}, "8,192.*10,501 weights and 9,000 targets"),
    ],
)
def test_refusals(network, options, message, compilations):
    net, x = replace(EXACT.net, **network), np.tile(EXACT.x, (45, 1))
    with pytest.raises(ValueError, match=message):
        jaxnn.fit(net, x, x[:, 0], **{"solver": "lm", **options})
    assert not compilations


def test_a_start_that_overflows_is_named():
    net = MLP((2, 1), loss="poisson")
    params = jaxnn.from_weights(net, [[[1e4], [0]]])
    with pytest.raises(jaxnn.DivergenceError, match="starting weights"):
        jaxnn.fit(net, EXACT.x, np.ones(200), solver="lm", params=params)


def test_lbfgs_takes_all_the_rows_and_only_the_delta_rule():
    @jax.custom_jvp
    def tanh(z):
        return jnp.tanh(z)

    tanh.defjvp(lambda *_: pytest.fail("autodiff reached the activation"))
    net = replace(EXACT.net, activation=jaxnn.Activation("own", tanh, lambda z: 1 - tanh(z) ** 2))
    result = jaxnn.fit(net, EXACT.x, EXACT.y, optimizer=optax.lbfgs())
    assert error_of(EXACT, result) < 0.03


def test_lbfgs_on_batches_says_that_it_stalls():
    with pytest.warns(UserWarning, match="L-BFGS stalls"):
        jaxnn.fit(MLP((2, 1)), EXACT.x, EXACT.y, optimizer=optax.lbfgs(), batch_size=50, epochs=1)


def test_fits_on_several_threads_give_back_the_blas_threads():
    with threadpoolctl.threadpool_limits(2, "blas"):
        first, second = one_blas_thread(), one_blas_thread()
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        assert blas_threads() == {1}
        second.__exit__(None, None, None)
        assert blas_threads() == {2}


def blas_threads():
    return {p["num_threads"] for p in threadpoolctl.threadpool_info() if p["user_api"] == "blas"}


@pytest.mark.parametrize("precise_rows", [1, 20])
def test_a_few_very_precise_measurements_do_not_hide_the_rest(precise_rows, rng):
    x, deviation = rng.uniform(-1, 1, (500, 2)), np.where(np.arange(500) < precise_rows, 5e-6, 0.05)
    truth, net = np.sin(3 * x[:, 0]) * x[:, 1], MLP((2, 16, 1), activation="tanh")
    y = rng.normal(truth, deviation)
    params = jaxnn.fit(net, x, y, solver="lm", sample_weight=deviation**-2.0).params
    assert (jaxnn.predict(net, params, x)[:, 0] - truth).std() < 0.03
