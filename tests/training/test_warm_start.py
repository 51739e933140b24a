"""`fit(params=)`: the defaults stay, and the steps suit the given weights."""

import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.datasets import load_sample_image, make_friedman1
from sklearn.metrics import r2_score
from support import assert_same

import jaxnn
from jaxnn import MLP

NET = MLP((2, 32, 1))


def score(net, params, x, y):
    return r2_score(y, jaxnn.predict(net, params, x))


def days(first, last, rng, wave=1):
    x = np.c_[rng.uniform(first, last, 2000), wave * rng.normal(size=2000)]
    return x, x[:, 0] / 100 + np.sin(2 * x[:, 1]) + rng.normal(0, 0.1, 2000)


@pytest.mark.parametrize("wave", [1, 0], ids=["two inputs", "the day alone"])
@pytest.mark.parametrize("span", [(365, 365), (365, 366), (180, 181), (335, 365)])
def test_training_on_with_a_narrow_slice_keeps_the_rest(span, wave, rng):
    year, (x, y) = days(0, 365, rng, wave), days(*span, rng, wave)
    params = jaxnn.fit(NET, *year).params
    assert score(NET, jaxnn.fit(NET, x, y, params=params).params, *year) > 0.95
    assert jaxnn.loss(NET, jaxnn.fit(NET, x, y + 1, params=params).params, x, y + 1) < 0.03


def test_the_rate_and_the_decay_are_the_documented_ones(rng, tmp_path):
    params, day = jaxnn.fit(NET, *days(0, 365, rng)).params, days(365, 366, rng)
    documented = {"learning_rate": 0.25 / 32**0.5 * (3000 / 630) ** 0.25, "weight_decay": 24 / 2500}
    run = {"params": params, "epochs": 10}
    jaxnn.fit(NET, *day, **run, checkpoint=tmp_path / "run", callback=lambda _: True)
    resumed = jaxnn.fit(NET, *day, **run, **documented, checkpoint=tmp_path / "run")
    assert_same(resumed, jaxnn.fit(NET, *day, **run, **documented))


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("units", [1e-4, [1e-4, 1]])
def test_untrained_params_suit_small_inputs(units, bias, rng):
    net, x = MLP((2, 32, 1), bias=bias), rng.normal(3 * bias, size=(2000, 2))
    y = 0.3 * x[:, 0] + 0.1 * x[:, 1]
    for key in range(5):  # some fit the targets' mean by luck
        params = jaxnn.fit(net, x * units, y, params=jaxnn.init(net, key)).params
        assert score(net, params, x * units, y) > 0.98


def test_inputs_that_did_not_matter_before_can_be_learnt():
    net, (x, y) = MLP((10, 32, 1)), make_friedman1(2000, random_state=0)
    other = 5 * np.sin(6 * x[:, 7]) + 10 * x[:, 8]
    params = jaxnn.fit(net, x, other, params=jaxnn.fit(net, x, y).params).params
    assert score(net, params, x, other) > 0.98


def test_a_siren_trains(rng):
    y = load_sample_image("china.jpg")[100:356:8, 100:356:8].reshape(-1, 3) / 255
    x = np.stack(np.meshgrid(*[np.linspace(-1, 1, 32)] * 2), -1).reshape(-1, 2)
    net = MLP((2, 48, 48, 3), activation=lambda z: jnp.sin(30 * z))
    limits = 0.5, (6 / 48) ** 0.5 / 30, (6 / 48) ** 0.5 / 30
    weights = [rng.uniform(-a, a, net.sizes[i : i + 2]) for i, a in enumerate(limits)]
    params = jaxnn.fit(net, x, y, params=jaxnn.from_weights(net, weights)).params
    assert jaxnn.loss(net, params, x, y) < 1e-3  # 30 dB
