"""Prediction intervals."""

import numpy as np
import pytest

from jaxnn.sklearn import MLPRegressor

pytestmark = pytest.mark.optimised

SMALL = {"hidden_layer_sizes": (16,), "n_members": 4, "embedding_size": 4, "random_state": 0}


def rows(count, seed):
    """One target's noise grows with a column that its mean ignores; the other's is skewed."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 1, (count, 2))
    noise = np.c_[(0.1 + x[:, 1]) * rng.normal(size=count), rng.exponential(size=count)]
    return x, 5 * x[:, :1] + noise


@pytest.fixture(scope="module")
def model():
    return MLPRegressor(**SMALL, validation_fraction=0.25).fit(*rows(4000, 0))


@pytest.mark.parametrize("coverage", [0.5, 0.9, 0.98])
def test_the_coverage_holds_where_errors_are_small_and_where_they_are_large(model, coverage):
    x, y = rows(9000, 1)
    low, high = np.moveaxis(model.predict_interval(x, coverage), -1, 0)
    is_inside = (low <= y) & (y <= high)
    assert is_inside.mean(0) == pytest.approx([coverage] * 2, abs=0.03)
    for third in np.argsort(x[:, 1]).reshape(3, -1):
        assert is_inside[third].mean(0) == pytest.approx([coverage] * 2, abs=0.07)


def test_intervals_follow_the_noises_size_and_shape(model):
    x = [[0.5, 0.1], [0.5, 0.9]]
    low, high = np.moveaxis(model.predict_interval(x) - model.predict(x)[..., None], -1, 0)
    assert (high - low)[:, 0] == pytest.approx([0.66, 3.29], rel=0.3)
    assert (high[:, 1] > -1.5 * low[:, 1]).all()


def test_a_saved_model_gives_the_same_intervals(model, tmp_path):
    model.save(tmp_path / "model")
    x, loaded = rows(20, 1)[0], MLPRegressor.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_interval(x), model.predict_interval(x))


def test_counts_are_not_negative(rng):
    x = rng.normal(size=(500, 2))
    model = MLPRegressor(**SMALL, loss="poisson").fit(x, rng.poisson(np.exp(x[:, 0])))
    assert model.predict_interval(x).shape == (500, 2)
    assert model.predict_interval(x).min() == 0


def test_what_the_held_out_rows_cannot_vouch_for_is_refused():
    x, y = rows(100, 0)
    model = MLPRegressor(**SMALL, max_iter=2).fit(x, y)
    for coverage, message in ((0.99, "20 held-out errors"), (90, "coverage")):
        with pytest.raises(ValueError, match=message):
            model.predict_interval(x, coverage)
    with pytest.raises(ValueError, match="held-out rows"):
        model.partial_fit(x, y).predict_interval(x)


def test_intervals_on_forty_rows_cover_what_they_say(rng):
    x = rng.normal(size=(2000, 3))
    y, covered = x[:, 0] + rng.normal(size=2000), []
    for rows in np.arange(800).reshape(20, 40):
        model = MLPRegressor(random_state=0).fit(x[rows], y[rows])
        low, high = model.predict_interval(x[1000:]).T
        covered.append(((low < y[1000:]) & (y[1000:] < high)).mean())
    assert np.mean(covered) == pytest.approx(0.9, abs=0.03)
