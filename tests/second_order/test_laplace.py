"""Error bars."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from support import blobs
from surrogates import chirp, problem, wave

import jaxnn
from jaxnn import MLP


def posterior_of(task, **options):
    params = jaxnn.fit(task.net, task.x, task.y, **options).params
    return jaxnn.laplace(task.net, params, task.x, task.y)


def coverage(task, posterior):
    mean, std = posterior.predict(task.x_test)
    return np.mean(abs(mean[:, 0] - task.truth) < 2 * std[:, 0])


def test_bars_cover_the_truth_and_grow_outside_the_data():
    covered = []
    for seed in range(6):
        task = problem(wave, 250, (12,), noise=0.1, seed=seed)
        posterior = posterior_of(task, solver="lm")
        covered.append(coverage(task, posterior))
        assert posterior.noise == pytest.approx([task.noise], rel=0.15)
        inside, outside = posterior.predict([[0.0, 0.0], [2.5, 2.5]])[1]
        assert outside > 10 * inside
    assert 0.88 < np.mean(covered) < 0.99


def test_what_a_poor_fit_misses_is_not_taken_for_noise():
    task = problem(chirp, 500, (12,), noise=0.1)
    posterior = posterior_of(task, epochs=3)
    assert task.error(posterior.predict(task.x_test)[0]) > 0.2  # twice the noise
    assert posterior.noise == pytest.approx([task.noise], rel=0.2)
    assert coverage(task, posterior) > 0.88


def test_a_precise_fit_of_exact_data_has_bars_of_its_own_size():
    task = problem(wave, 250, (12,))
    posterior = posterior_of(task, solver="lm")
    assert coverage(task, posterior) > 0.88
    assert np.median(posterior.predict(task.x_test)[1]) < 1e-3


def test_huber_with_errors_far_beyond_its_parabola():
    task = problem(wave, 250, (12,), noise=0.1)
    task = task._replace(net=replace(task.net, loss=jaxnn.losses.huber(1e-4)))
    posterior = posterior_of(task, solver="lm")
    assert posterior.noise == pytest.approx([task.noise], rel=0.25)
    assert coverage(task, posterior) > 0.75


def test_a_linear_model_has_the_textbook_bars(rng):
    net, x, new = MLP((2, 2)), rng.normal(9, 2, (400, 2)), rng.normal(9, 5, (5, 2))
    weight = rng.uniform(0.5, 1.5, 400)
    weight /= weight.mean()
    y = x @ [[1, 300], [-2, 500]] + rng.normal(size=(400, 2)) * [0.1, 50] / np.sqrt(weight[:, None])
    params = jaxnn.fit(net, x, y, solver="lm", sample_weight=weight).params
    posterior = jaxnn.laplace(net, params, x, y, sample_weight=weight)
    noise = np.sqrt(weight @ (jaxnn.predict(net, params, x) - y) ** 2 / (400 - 3))
    a, b = np.c_[x, np.ones(400)], np.c_[new, np.ones(5)]
    spread = np.sqrt(np.diag(b @ np.linalg.inv(a.T * weight @ a) @ b.T))
    mean, std = pickle.loads(pickle.dumps(posterior)).predict(new)
    np.testing.assert_array_equal(mean, jaxnn.predict(net, params, new))
    np.testing.assert_allclose(std, np.outer(spread, noise), rtol=5e-3)
    np.testing.assert_allclose(posterior.noise, noise, rtol=1e-3)
    assert posterior.determined == pytest.approx(6, abs=0.01)
    np.testing.assert_allclose(posterior.predict(new[0])[1], std[0], rtol=1e-6)


def test_a_wide_network_with_dropout_and_batch_norm():
    task = problem(wave, 250, (12,), noise=0.2)
    task = task._replace(net=MLP((2, 100, 100, 1), dropout=0.05, norm="batch"))
    posterior = posterior_of(task, epochs=40)
    assert task.noise < posterior.noise[0] < 1.5 * task.noise  # dropout leaves some signal unfitted
    assert coverage(task, posterior) > 0.85


def test_probabilities_are_least_sure_between_the_classes():
    net, (x, y) = MLP((4, 8, 3), activation="tanh", loss="cross_entropy"), blobs()
    posterior = jaxnn.laplace(net, jaxnn.fit(net, x, y, solver="lm").params, x, y)
    _, std = posterior.predict([[1, 1, -1, 0], [3, -1, -1, 0]])
    assert posterior.noise is None
    assert std[0, 0] > 5 * std[1, 0] > 0


def test_an_input_that_never_varied_widens_the_bars_when_it_does():
    task = problem(wave, 250, (12,), noise=0.1)
    noise, task.x[:, 1] = task.y - wave(*task.x.T), 0
    posterior = posterior_of(task._replace(y=wave(*task.x.T) + noise), solver="lm")
    same, changed = posterior.predict([[0.2, 0.0], [0.2, 1.0]])[1]
    assert changed > 10 * same


def test_refusals():
    net, x, y, *_ = problem(wave, 20, (3,))
    params = jaxnn.init(net, 0)
    with pytest.raises(ValueError, match="laplace needs the loss's curvature"):
        jaxnn.laplace(replace(net, loss="quantile"), params, x, y)
    with pytest.raises(ValueError, match="params do not fit"):
        jaxnn.laplace(MLP((2, 4, 1)), params, x, y)
    with pytest.raises(ValueError, match="NaN"):
        jaxnn.laplace(net, params, x, y).predict([[0.0, np.nan]])
