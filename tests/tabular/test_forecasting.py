"""Rows that are later than the training rows."""

import copy

import numpy as np
import pandas as pd
import pytest

from jaxnn.sklearn import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.optimised

SMALL = {"n_members": 4, "random_state": 0}
RNG, T = np.random.default_rng(0), np.arange(1000)
X = pd.DataFrame({"day": pd.date_range("2020", periods=1000), "price": RNG.random(1000)})
TRUTH = T / 50 + 3 * (X["day"].dt.day_of_week > 4).to_numpy() - 4 * X["price"].to_numpy()
Y = TRUTH + RNG.normal(0, 0.5, 1000)


@pytest.fixture(scope="module")
def model():
    return MLPRegressor(**SMALL).fit(X[:800], Y[:800])


def test_the_trend_the_calendar_and_the_other_columns_carry_over(model):
    assert abs(model.predict(X[800:]) - TRUTH[800:]).mean() < 0.9  # 2, if the trend went flat


def test_the_trend_stays_bounded(model):
    far = model.predict(
        pd.DataFrame({"day": pd.to_datetime(["2100-01-04", "2200-01-06"]), "price": 0.5})
    )
    assert far[0] == pytest.approx(far[1], abs=0.5)


def test_intervals_cover_and_widen_with_the_horizon(model):
    low, high = model.predict_interval(X).T
    assert ((low < Y) & (high > Y))[800:].mean() > 0.8
    inside, near, far = ((high - low)[start : start + 49].mean() for start in (700, 800, 951))
    assert inside < near < far < 3 * inside


def test_slopes_of_later_rows(model):
    up, down = (model.predict(X[790:830].assign(price=X["price"] + s)) for s in (0.002, -0.002))
    assert np.quantile(abs(model.jacobian(X[790:830])[:, 1] - (up - down) / 0.004), 0.8) < 0.05


def test_a_saved_model_forecasts_the_same(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = MLPRegressor.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_interval(X), model.predict_interval(X))


def test_a_warm_start_on_later_rows_forecasts_from_there(model):
    later = copy.deepcopy(model).set_params(warm_start=True).fit(X[:900], Y[:900])
    fresh, stale = (abs(each.predict(X[900:]) - TRUTH[900:]).mean() for each in (later, model))
    assert fresh < min(stale, 0.75)
    later.partial_fit(X[900:950], Y[900:950])
    assert abs(later.predict(X[950:]) - TRUTH[950:]).mean() < 1


def test_a_warm_start_on_a_few_new_rows_keeps_the_trend(model):
    later = copy.deepcopy(model).set_params(warm_start=True, max_iter=3).fit(X[800:830], Y[800:830])
    assert abs(later.predict(X[830:]) - TRUTH[830:]).mean() < 1


@pytest.mark.parametrize("seed", range(3))
def test_a_steep_trend_goes_on_smoothly_over_new_year(seed):
    x = X.assign(day=pd.date_range("2019-07", periods=1000))
    y = T / 10 + np.random.default_rng(seed).normal(size=1000)
    model = MLPRegressor(**SMALL | {"random_state": seed}).fit(x[:800], y[:800])
    later = x[800:].assign(price=0.5)
    forecast, (low, high) = model.predict(later), model.predict_interval(later).T
    assert abs(np.diff(forecast)).max() < 1.5  # a plain phase made it drop by about 4
    assert forecast[-1] - forecast[0] > 15  # of 20, which damping alone makes 17.6
    assert ((low < y[800:]) & (y[800:] < high)).mean() > 0.8


def test_a_step_is_not_taken_for_a_trend():
    weekly = X.assign(day=pd.date_range("2000", periods=1000, freq="W"))
    y = 5.0 * (T > 480) + np.random.default_rng(1).normal(0, 0.3, 1000)
    model = MLPRegressor(**SMALL).fit(weekly[:800], y[:800])
    assert model.predict(weekly[950:]).mean() == pytest.approx(5, abs=0.4)  # 7, as a trend


def test_a_classifier_keeps_the_calendar():
    y = (X["day"].dt.day_of_week > 4) ^ (X["price"] > 0.8)
    assert MLPClassifier(**SMALL).fit(X[:800], y[:800]).score(X[800:], y[800:]) > 0.95


def test_the_precise_solver_forecasts_too():
    model = MLPRegressor(4, solver="lm", max_iter=15, random_state=0).fit(X[:200], T[:200])
    assert model.predict(X[219:220]) == pytest.approx(219, abs=3)


def test_the_precise_forecaster_has_a_member_a_target_and_adam_can_go_on_from_it():
    y, options = np.c_[T, 2 * T, -T][:200], {"max_iter": 3, "warm_start": True, "random_state": 0}
    model = MLPRegressor(4, solver="lm", **options).fit(X[:200], y)
    last = model._model.forecast.ensemble.stacked.layers[-1].w
    np.testing.assert_array_equal(np.any(last, 1), np.eye(3))
    assert model.set_params(solver="adam").fit(X[:200], y).predict(X[210:211]).shape == (1, 3)


def test_two_dates_that_nearly_agree_give_no_wild_forecast_when_one_is_missing(rng):
    delay = rng.integers(1, 3, 1000)
    x = pd.DataFrame({"ordered": X["day"], "sent": X["day"] + pd.to_timedelta(delay, "D")})
    model = MLPRegressor(**SMALL).fit(x[:800], rng.normal(size=800))
    with pytest.warns(UserWarning, match="missing"):
        forecast = model.predict(x[800:].assign(sent=pd.NaT))
    assert abs(forecast).max() < 2
