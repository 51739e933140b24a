"""What comes back is what was trained, on columns as they really are."""

import warnings

import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.metrics import r2_score
from support import blobs, flat, onnx_session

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
    session = onnx_session(jaxnn.onnx.to_model(net, params).SerializeToString())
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


COLUMNS = {
    "heavy-tailed": lambda rng, rows: rng.standard_cauchy(rows) ** 3,
    "sparse": lambda rng, rows: rng.lognormal(3, 2, rows) * (rng.random(rows) < 0.05),
    "two regimes": lambda rng, rows: rng.uniform(1, 2, rows) * rng.choice([1, 1, 1, 1e4], rows),
    "offset": lambda rng, rows: rng.normal(300, 1, rows),
}


@pytest.mark.filterwarnings("ignore:x has")
@pytest.mark.parametrize("solver", ["adam", "lm"])
@settings(max_examples=15)
@given(
    st.lists(st.sampled_from(list(COLUMNS)), min_size=3, max_size=3),
    st.integers(0, 99),
    st.sampled_from([1, 1000]),
)
def test_the_reported_losses_are_the_networks_loss(solver, kinds, seed, distance):
    rng, net, reports = np.random.default_rng(seed), MLP((3, 8, 1)), []
    x, held = (np.column_stack([COLUMNS[kind](rng, 200) for kind in kinds]) for _ in range(2))
    y, weight, held_out = curve(np.arcsinh(x)), rng.random(200), (distance * held, curve(held))
    options = {"solver": solver} | ({"batch_size": 200} if solver == "adam" else {})
    result = jaxnn.fit(
        net,
        x,
        y,
        sample_weight=weight,
        validation=held_out,
        epochs=4,
        callback=reports.append,
        **options,
    )
    assert min(result.history["val_loss"]) == pytest.approx(
        float(jaxnn.loss(net, result.params, *held_out)), rel=1e-3
    )
    before_the_step = [jaxnn.loss(net, r.params, x, y, sample_weight=weight) for r in reports[:-1]]
    assert_allclose(result.history["loss"][1:], before_the_step, rtol=1e-3, atol=1e-7)


@pytest.mark.filterwarnings("ignore:x has")
@pytest.mark.parametrize("solver", ["adam", "lm"])
@pytest.mark.parametrize("share", [0.01, 0.2])
def test_rare_large_values_are_learnt(share, solver, rng):
    net, (x, new) = MLP((3, 16, 1), activation="gelu"), rng.normal(size=(2, 1500, 3))
    for rows in (x, new):
        rows[:, 0] += (rng.random(1500) < share) * rng.uniform(1e4, 2e4, 1500)
    slopes = [1e-3, 0.1, 0]
    params = jaxnn.fit(net, x, x @ slopes, solver=solver, epochs=40).params
    assert score(net, params, new, new @ slopes) > 0.99


@pytest.mark.parametrize("form", ["frame", "loader", "lm", "many"])
def test_a_cell_that_squeezes_its_column_is_named_once(form, rng):
    x = rng.normal(size=(3000, 3))
    y, weight = curve(x), np.arange(3000) != 5
    x[5, 1], x[2117, 1], x[2118, 1], x[:, 2] = 1e9, -9999, -5000, x[:, 2] > 0
    x[30, 2] = -999
    rows, place = (pd.DataFrame(x, columns=list("abc")), y), r"row 2117, column 1 \('b'\)"
    options = {"sample_weight": weight, "epochs": 1} | ({"solver": "lm"} if form == "lm" else {})
    if form == "loader":
        rows = (
            [(x[i : i + 100], y[i : i + 100], weight[i : i + 100]) for i in range(0, 3000, 100)],
        )
        place, options = "row 17, column 1 of batch 21", {"epochs": 1}
    with pytest.warns(UserWarning, match=f"-9999 in {place}.* 1 more .*Correct.*transf") as caught:
        (jaxnn.fit_many if form == "many" else jaxnn.fit)(MLP((3, 1)), *rows, **options)
    assert [warning.filename for warning in caught] == [__file__]


def test_sparse_one_hot_and_image_columns_are_no_outliers(rng):
    kind = rng.random((2000, 300))  # ink beside faint specks, as at the edge of a picture
    image = np.select([kind < 0.002, kind < 0.3], [rng.integers(8, 256, kind.shape), 1])
    sparse = rng.lognormal(0, 4, kind.shape) * (kind < 0.02)
    for x in (image, image / 255, kind < 0.001, sparse, rng.lognormal(size=kind.shape)):
        with warnings.catch_warnings(action="error"):
            assert jaxnn.fit(MLP((300, 1)), x, kind[:, 0], epochs=1).epoch == 1


@pytest.mark.parametrize("loss", ["mae", "huber", "quantile"])
@pytest.mark.parametrize(("count", "value"), [(1, 1e30), (200, 999_999)])
def test_outlying_targets_under_a_robust_loss(count, value, loss, rng):
    net, (x, new) = MLP((3, 32, 1), loss=loss), rng.normal(size=(2, 2000, 3))
    y = curve(x)
    y[:count] = value
    assert score(net, jaxnn.fit(net, x, y).params, new, curve(new)) > 0.98


def test_a_robust_loss_reaches_far_targets_that_are_real(rng):
    net, x = MLP((3, 32, 1), loss="huber"), rng.normal(size=(2000, 3))
    y = np.where(x[:, 2] > 0.84, 1500 + 100 * curve(x), 0.5 + 0.01 * curve(x))
    assert score(net, jaxnn.fit(net, x, y).params, x, y) > 0.8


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
