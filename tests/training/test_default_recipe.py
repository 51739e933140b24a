"""The one-line call, on data as it comes."""

import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import make_friedman1
from sklearn.metrics import r2_score
from support import blobs, error, flat, random_params

import jaxnn
from jaxnn import MLP, losses


def fit_and_predict(net, x, y, x_new=None, **options):
    return jaxnn.predict(net, jaxnn.fit(net, x, y, **options).params, x if x_new is None else x_new)


@pytest.mark.parametrize(
    "net",
    [
        MLP((2, 8, 2), loss="cross_entropy"),
        MLP((2, 4, 1), activation="tanh", loss="binary_cross_entropy"),
        MLP((2, 3, 1), activation="sigmoid"),
        MLP((2, 8, 1)),
    ],
)
def test_learns_xor(net):
    for key in range(3):
        outputs = fit_and_predict(net, [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0], key=key)
        assert_allclose(outputs[:, -1], [0, 1, 1, 0], atol=0.05)


def test_learns_a_curve_from_a_flat_x():
    x = np.linspace(-6, 6, 400)
    assert r2_score(np.sin(2 * x), fit_and_predict(MLP((1, 64, 64, 1)), x, np.sin(2 * x))) > 0.98


@pytest.mark.parametrize("unit", [1e-9, 20_000, 1e13])
def test_raw_units_train_as_well_as_scaled_ones(unit):
    x, y = make_friedman1(1500, n_features=6, noise=1, random_state=0)
    net, raw_x = MLP((6, 32, 1)), x * [1e-4, 1, 50, 1e4, 1e7, 1] + [0, -300, 1990, 0, 1.7e9, 0]
    tidy_x, tidy_y = (x - x.mean(0)) / x.std(0), (y - y.mean()) / y.std()
    raw, tidy = (
        r2_score(y[1000:], fit_and_predict(net, x[:1000], y[:1000], x[1000:]))
        for x, y in ((raw_x, y * unit), (tidy_x, tidy_y))
    )
    assert tidy > 0.9
    assert raw == pytest.approx(tidy, abs=0.005)


@pytest.mark.parametrize(
    "options",
    [
        {"loss": "poisson"},
        {"loss": "poisson", "output": "softplus"},
        {"output": "exp"},
        {"output": "relu"},
        {"loss": "mae"},
        {"loss": "huber"},
        {"bias": False},
        {"norm": "layer"},
        {"norm": "batch"},
        {"norm": "batch", "bias": False},
        {"residual": True, "dropout": 0.05},
    ],
    ids=str,
)
def test_large_targets_and_raw_columns_in_every_kind_of_network(options, rng):
    x = rng.uniform(1, 3, (600, 2))
    y = 1e5 * x[:, 0] + 5e4 * x[:, 1]
    assert r2_score(y, fit_and_predict(MLP((2, 32, 32, 1), **options), x * [1e-3, 1e3], y)) > 0.95


def test_the_stated_loss_is_the_one_minimised_and_reported(rng):
    # Huber's delta is in the units of y. On scaled targets it would act like squared error.
    x, y = rng.normal(size=(2000, 1)), rng.exponential(1000, 2000)
    for loss, best in [("huber", np.median(y)), (losses.quantile(0.9), np.quantile(y, 0.9))]:
        net = MLP((1, 1), loss=loss)
        result = jaxnn.fit(net, x, y)
        assert result.params.layers[0].b[0] == pytest.approx(best, rel=0.03)
        true = float(jaxnn.loss(net, result.params, x, y))
        assert result.history["loss"][-1] == pytest.approx(true, rel=0.005)


@pytest.mark.parametrize("options", [{}, {"bias": False}, {"norm": "layer"}])
def test_given_params_are_where_training_starts(options, rng):
    net, (x, y) = MLP((4, 8, 3), loss="cross_entropy", **options), blobs()
    start, x = random_params(net, rng), x * [1, 5, 0.1, 0] + [0, 9, -2, 4]
    result = jaxnn.fit(net, x, y, params=start, epochs=1, learning_rate=1e-12)
    assert error(result.params, start) < 1e-5
    assert result.history["loss"][0] == pytest.approx(float(jaxnn.loss(net, start, x, y)), rel=1e-5)


def test_learning_rate_is_the_peak_of_a_rise_and_fall():
    # The slope of this loss never changes, so Adam moves the bias by exactly the rate.
    net, biases = (
        MLP((1, 1), loss=jaxnn.Loss("sum", lambda a, y: -a[:, 0], lambda a, y: a * 0 - 1)),
        [],
    )
    jaxnn.fit(
        net,
        [[0], [0]],
        [-1, 1],
        epochs=8,
        learning_rate=0.6,
        callback=lambda report: biases.append(float(report.params.layers[0].b[0])),
    )
    assert_allclose(np.diff([0, *biases]), [0.3, 0.6, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1], rtol=1e-3)


def test_a_given_optimizer_starts_from_init_and_sees_raw_data():
    net, (x, y) = MLP((4, 8, 3), loss="cross_entropy"), blobs()
    result = jaxnn.fit(net, x * 100, y, optimizer=optax.set_to_zero(), key=7, epochs=1)
    assert error(result.params, jaxnn.init(net, 7)) == 0


def test_a_constant_column_has_no_say():
    net, (x, y) = MLP((4, 8, 3), loss="cross_entropy"), blobs()
    x[:, 3] = 0.1
    assert not np.asarray(jaxnn.fit(net, x, y, epochs=3).params.layers[0].w)[3].any()


@pytest.mark.parametrize("value", [0, 7e5])
def test_a_constant_target(value):
    assert_allclose(fit_and_predict(MLP((4, 8, 1)), blobs()[0], [value] * 200), value, 1e-4, 1e-4)


@pytest.mark.parametrize("output", ["linear", "exp"])
def test_rows_of_weight_zero_have_no_say(output):
    net, (x, y), weight = MLP((4, 8, 1), output=output), blobs(), np.arange(200) % 4 > 0
    wild_x, wild_y = np.where(weight[:, None], x, 1e6), np.where(weight, y, -1e30)
    tame, wild = (
        jaxnn.fit(net, *data, sample_weight=weight, epochs=3) for data in ((x, y), (wild_x, wild_y))
    )
    assert_allclose(flat(wild.params), flat(tame.params), atol=1e-6)


def test_a_column_that_float32_would_erase_is_refused():
    x = np.column_stack([np.arange(100), 1.7e9 + np.arange(100)])
    with pytest.raises(ValueError, match=r"column 1 varies by only 49\.5 .* Subtract the offset"):
        jaxnn.fit(MLP((2, 1)), x, np.arange(100))
