"""What comes back is what was trained, on columns as they really are."""

import jax.numpy as jnp
import numpy as np
import onnxruntime
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.metrics import r2_score
from support import blobs, flat

import jaxnn
from jaxnn import MLP


def score(net, params, x, y):
    return r2_score(y, jaxnn.predict(net, params, x))


def test_every_way_to_run_a_model_agrees_with_validation(rng, tmp_path):
    x = rng.uniform([40.6, -74.05], [40.9, -73.75], (2000, 2)).astype(np.float32)
    y, net = np.sin(20 * x[:, 0]) + np.cos(15 * x[:, 1]), MLP((2, 32, 1), precision="bfloat16")
    result = jaxnn.fit(net, x, y, validation=(x, y))
    params, measured = result.params, result.history["val_loss"][result.epoch - 1]
    assert measured < 0.01
    jaxnn.save(tmp_path / "model", net, params)
    session = onnxruntime.InferenceSession(jaxnn.onnx.to_model(net, params).SerializeToString())
    for outputs in (
        jaxnn.predict(*jaxnn.load(tmp_path / "model"), x),
        jaxnn.forward(net, params, x),
        session.run(None, {"x": x})[0],
    ):
        assert np.mean((outputs[:, 0] - y) ** 2) == pytest.approx(measured, abs=1e-4)
    assert jaxnn.backprop(net, params, x, y)[0] == pytest.approx(measured, rel=0.01)
    on = jaxnn.fit(net, x, y, params=params, optimizer=optax.set_to_zero(), epochs=1)
    assert on.history["loss"][0] == pytest.approx(measured, rel=0.01)


@pytest.mark.parametrize("precision", ["default", "highest", "bfloat16"])
@settings(max_examples=8)
@given(st.lists(st.floats(-6, 6), min_size=4, max_size=4), st.floats(-300, 300))
def test_units_and_offsets_change_nothing(precision, exponents, offset):
    net = MLP((4, 8, 3), activation="tanh", loss="cross_entropy", precision=precision)
    x, y = blobs()
    moved = (x + offset) * 10 ** np.array(exponents)
    first, second = (
        jaxnn.predict(net, jaxnn.fit(net, rows, y, epochs=5).params, rows) for rows in (x, moved)
    )
    assert_allclose(second, first, atol=0.02 if precision == "bfloat16" else 1e-3)


def curve(x):
    return 3 * x[:, 0] + np.sin(2 * x[:, 1])


@pytest.mark.parametrize("options", [{}, {"bias": False}, {"norm": "batch"}], ids=str)
@pytest.mark.parametrize(
    "wild",
    [[9999], [-999] * 300, [9.97e36, -3e38], 1000 * np.linspace(-2, 2, 20), np.logspace(1, 6, 100)],
    ids=["one cell", "sentinels", "fill values", "another unit", "all sizes"],
)
def test_wild_inputs_do_not_switch_a_column_off(wild, options, rng):
    net, (x, new) = MLP((3, 32, 1), **options), rng.normal(size=(2, 2000, 3))
    y = curve(x)
    x[: len(wild), 0] = wild
    least = 0.94 if net.bias else 0.9  # without biases, clean data gives 0.95
    assert score(net, jaxnn.fit(net, x, y).params, new, curve(new)) > least


def test_sentinels_do_not_tilt_a_linear_model(rng):
    x = rng.normal(size=(2000, 2))
    y = x @ [3, 1]
    x[:300, 0] = -999
    assert_allclose(jaxnn.fit(MLP((2, 1)), x, y).params.layers[0].w[:, 0], [3, 1], rtol=0.03)


def test_a_sentinel_in_a_column_of_rare_ones(rng):
    net, x = MLP((3, 32, 1)), rng.normal(size=(2000, 3))
    x[:, 0] = rng.random(2000) < 0.06
    dirty = np.where(np.arange(6000).reshape(-1, 3) == 0, -999, x)
    assert score(net, jaxnn.fit(net, dirty, curve(x)).params, x, curve(x)) > 0.98


def test_a_wild_validation_cell_does_not_choose_the_epoch(rng):
    net, (x, held, new) = MLP((3, 32, 1)), rng.normal(size=(3, 2000, 3))
    held_out = held, curve(held)
    held[:2, 0] = -9999, 3e38
    result = jaxnn.fit(net, x, curve(x), validation=held_out, patience=8)
    assert score(net, result.params, new, curve(new)) > 0.98


def test_a_sentinel_is_learnt_too(rng):
    net, x = MLP((3, 32, 1)), rng.normal(size=(2000, 3))
    y = curve(x)
    x[:100, 0] = -999
    errors = jaxnn.predict(net, jaxnn.fit(net, x, y).params, x[:100])[:, 0] - y[:100]
    assert np.sqrt(np.mean(errors**2)) < 4.5  # 3 is the best possible, with that input unknown


def test_long_tails_and_rare_ones_are_not_wild(rng):
    x = np.c_[rng.lognormal(size=2000), rng.random(2000) < 0.01, rng.poisson(0.2, 2000)]
    net, y = MLP((3, 1)), x.sum(1) + rng.normal(size=2000)
    result = jaxnn.fit(net, x, y, epochs=1, learning_rate=1e-12)
    assert_allclose(result.history["loss"], jaxnn.loss(net, result.params, x, y), 1e-4)


def test_ink_beside_faint_specks_is_not_wild(rng):
    kind = rng.random((600, 700))  # as at the edge of a picture; wide, so the sample is small
    x = np.select([kind < 0.05, kind < 0.3], [rng.integers(8, 256, kind.shape), 1 + (kind < 0.1)])
    net, y = MLP((700, 1)), rng.normal(size=600)
    result = jaxnn.fit(net, x, y, epochs=1, learning_rate=1e-12)
    assert result.history["loss"][0] > 0.9 * jaxnn.loss(net, result.params, x, y)


@pytest.mark.parametrize("loss", ["mae", "huber", "quantile"])
def test_wild_targets_under_a_robust_loss(loss, rng):
    net, (x, new) = MLP((3, 32, 1), loss=loss), rng.normal(size=(2, 2000, 3))
    y = curve(x)
    y[:40] = 999_999
    assert score(net, jaxnn.fit(net, x, y).params, new, curve(new)) > 0.98


@pytest.mark.parametrize("span", [(365, 365), (365, 366), (335, 365)])
def test_training_on_with_a_narrow_slice_keeps_the_rest(span, rng):
    def days(first, last):
        x = np.c_[rng.uniform(first, last, 2000), rng.normal(size=2000)]
        return x, x[:, 0] / 100 + np.sin(2 * x[:, 1]) + rng.normal(0, 0.1, 2000)

    net, year, (x, y) = MLP((2, 32, 1)), days(0, 365), days(*span)
    params = jaxnn.fit(net, *year).params
    assert score(net, jaxnn.fit(net, x, y, params=params).params, *year) > 0.95
    assert score(net, jaxnn.fit(net, x, y + 1, params=params).params, x, y + 1) > 0.9


@pytest.mark.parametrize(("bias", "least"), [(True, 0.98), (False, 0.94)])
def test_untrained_params_suit_small_inputs(bias, least, rng):
    net, x = MLP((3, 32, 1), bias=bias), rng.normal(size=(2000, 3))
    params = jaxnn.fit(net, x / 1e4, curve(x), params=jaxnn.init(net, 0)).params
    assert score(net, params, x / 1e4, curve(x)) > least


def test_float64_on_raw_data(x64):
    net, x = MLP((1, 20, 1), activation="tanh"), np.linspace(1000, 2000, 300)
    result = jaxnn.fit(net, x, np.sin(x / 150), dtype="float64")
    assert flat(result.params).dtype == np.float64
    assert score(net, result.params, x, np.sin(x / 150)) > 0.998
    back = jaxnn.fit(net, x, np.sin(x / 150), params=result.params, dtype="float32", epochs=1)
    assert flat(back.params).dtype == np.float32


@pytest.mark.parametrize("unit", [1e-21, 1e21])
def test_targets_whose_loss_float32_cannot_hold_are_refused(unit):
    x, _ = blobs()
    with pytest.raises(ValueError, match="cannot hold the loss at that scale"):
        jaxnn.fit(MLP((4, 1)), x, unit * x[:, 0])


def test_a_lower_rate_is_advised_only_if_it_would_help():
    root = jaxnn.Activation("root", jnp.sqrt, lambda z: 0.5 / jnp.sqrt(z))
    x = np.linspace(1, 2, 50)
    x[30] = -1  # so the first steps are sound
    net = MLP((1, 1), output=root, bias=False)
    options = {"params": jaxnn.from_weights(net, [[[1.0]]]), "shuffle": False}
    with pytest.raises(jaxnn.DivergenceError, match="no learning rate will help"):
        jaxnn.fit(net, x, x, optimizer=optax.sgd(1e-3), **options)
    wild = np.where(x < 0, 1e30, x)  # in a row that does not count
    with pytest.raises(jaxnn.DivergenceError, match="Lower the learning rate"):
        jaxnn.fit(MLP((1, 1)), wild, x, sample_weight=x > 0, optimizer=optax.sgd(10.0))


def test_an_optimiser_inside_multisteps_receives_the_loss():
    optimizer = optax.MultiSteps(optax.chain(optax.sgd(0.1), optax.contrib.reduce_on_plateau()), 2)
    net, (x, y) = MLP((4, 3), loss="cross_entropy"), blobs()
    losses = jaxnn.fit(net, x, y, optimizer=optimizer, epochs=3).history["loss"]
    assert losses[-1] < losses[0]
