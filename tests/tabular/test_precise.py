"""`MLPRegressor(solver="lm")` on few exact samples."""

import numpy as np
import pytest
from scipy.stats import qmc

from jaxnn.sklearn import MLPRegressor
from jaxnn.tabular import precise

U, NEW = qmc.LatinHypercube(2, seed=0).random(40), np.random.default_rng(0).random((500, 2))


def regressor(**options):
    return MLPRegressor((12, 12), solver="lm", random_state=0, **options)


def errors(model, f):
    return np.sqrt(((model.predict(NEW) - f(NEW)) ** 2).mean(0)) / f(NEW).std(0)


def easy_and_hard(u):
    a, b = u.T
    return np.column_stack([2e8 * (1 + a * b), 10 ** (6 * a * b), 1e-6 * np.exp(2 * a - b)])


def test_a_polynomial_is_followed_beyond_the_samples_range():
    def quartic(u):
        return (4 * u[:, 0] ** 2 - u[:, 1]) ** 2 + u[:, 0]

    assert errors(regressor().fit(U, quartic(U)), quartic) < 2e-3


def test_a_hard_output_spoils_no_other_even_in_a_warm_start(tmp_path):
    model = regressor(max_iter=80).fit(U, easy_and_hard(U))
    assert errors(model, easy_and_hard)[[0, 2]].max() < 1e-3
    model.save(tmp_path / "model")
    loaded = MLPRegressor.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(NEW), model.predict(NEW))
    loaded.set_params(warm_start=True, max_iter=1).fit(U, easy_and_hard(U))
    assert errors(loaded, easy_and_hard)[[0, 2]].max() < 1e-3


def test_many_outputs_share_a_few_networks():
    def curves(u):
        return np.sin(u[:, :1] * np.linspace(0.5, 2, 16)) + u[:, 1:]

    model = regressor(max_iter=20).fit(U, curves(U))
    assert model.n_members_ == 8
    assert errors(model, curves).max() < 5e-3


@pytest.mark.parametrize("is_upper", [True, False])
def test_a_curve_in_either_of_two_distant_clusters(is_upper, rng):
    on, place = rng.random(700) < 0.3, rng.random(700)
    x = np.where(on, 1000 + 1000 * place, 0.5 + 0.1 * place)[:, None]
    y = np.where(on == is_upper, np.sin(5 * place), 0)
    assert regressor(max_iter=60).fit(x[:500], y[:500]).score(x[500:], y[500:]) > 0.95


def test_its_products_are_exact_on_any_device():
    assert regressor(max_iter=1).fit(U, U[:, 0]).net_.precision == "highest"


def test_the_held_out_error_of_several_members_is_their_mean(monkeypatch):
    def fit_with_known_errors(*arguments):
        found = fit(*arguments)
        return found._replace(errors=np.full_like(found.errors, next(errors)))

    fit, errors = precise._fit, iter([0.05, -0.03])
    monkeypatch.setattr(precise, "_fit", fit_with_known_errors)
    monkeypatch.setattr(precise, "STARTS", precise.STARTS[:1])
    model = regressor(n_members=2, max_iter=2).fit(U, U[:, 0])
    width = np.ptp(model.predict_interval(NEW), axis=1) / model.target_scale_
    assert ((width >= 0.02) & (width < 0.03)).all()  # twice 0.01, and the allowance for few rows
