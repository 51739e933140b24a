"""`MLPRegressor(solver="lm")`, and the estimators' slopes."""

import numpy as np
import pandas as pd
import pytest
from support import onnx_session
from surrogates import borehole, problem, wave

from jaxnn import onnx
from jaxnn.second_order import levenberg_marquardt
from jaxnn.sklearn import MLPClassifier, MLPRegressor

EXACT, NOISY = problem(wave, 250, ()), problem(wave, 250, (), noise=0.1)


def lm(hidden=(12,), **options):
    return MLPRegressor(hidden, solver="lm", random_state=0, **options)


def test_defaults_fit_raw_columns_precisely(tmp_path):
    task = problem(borehole, 200, ())
    model = lm("auto", max_iter=50).fit(task.x, task.y)
    assert task.error(model.predict(task.x_test)) < 3e-3
    model.save(tmp_path / "model")
    loaded = MLPRegressor.load(tmp_path / "model")
    assert loaded.solver == "lm"
    np.testing.assert_array_equal(loaded.predict(task.x_test), model.predict(task.x_test))
    onnx.export(tmp_path / "model.onnx", model)
    (outputs,) = onnx_session(tmp_path / "model.onnx").run(None, {"x": task.x_test})
    assert task.error(outputs) < 3e-3


def test_slopes_are_the_true_functions_in_the_users_units():
    model = lm().fit(EXACT.x * [1e-3, 1e4] + [0, 1e9], 50 * EXACT.y)
    a, b = np.transpose(x := EXACT.x_test[:50] * 0.9)
    true = (
        np.c_[3 * np.cos(3 * a), -2 * b * np.sin(3 * a)] * np.exp(-(b**2))[:, None] + x[:, ::-1] / 2
    )
    slopes = model.jacobian(x * [1e-3, 1e4] + [0, 1e9])
    np.testing.assert_allclose(slopes * [1e-3, 1e4] / 50, true, atol=0.02)


@pytest.mark.parametrize("task", [EXACT, NOISY], ids=["exact", "noisy"])
def test_intervals_cover_new_targets(rng, task):
    model = lm().fit(task.x, task.y)
    low, high = model.predict_interval(task.x_test, 0.9).T
    y = task.truth + rng.normal(0, task.noise, len(low))
    assert 0.85 < np.mean((low < y) & (y < high)) < 0.96


def test_members_warm_starts_and_validation():
    model = lm(n_members=2, max_iter=5, warm_start=True).fit(NOISY.x, NOISY.y)
    assert len(model.params_) == 2
    assert (model.params_[0].layers[1].w != model.params_[1].layers[1].w).all()
    model.fit(NOISY.x, NOISY.y, X_val=NOISY.x_test[:99], y_val=NOISY.truth[:99])
    assert (len(model.loss_curve_), len(model.validation_scores_)) == (10, 5)
    assert model.loss_curve_[5] <= model.loss_curve_[4]
    assert NOISY.error(model.predict(NOISY.x_test)) < 0.1


def test_ctrl_c_keeps_the_fit_so_far(monkeypatch):
    def iterate(objective, state, *rest, real=levenberg_marquardt.iterate):
        if state.iteration == 6:
            raise KeyboardInterrupt
        return real(objective, state, *rest)

    monkeypatch.setattr(levenberg_marquardt, "iterate", iterate)
    with pytest.raises(KeyboardInterrupt):
        (model := lm()).fit(NOISY.x, NOISY.y)
    assert model.n_iter_ == 6
    assert NOISY.error(model.predict(NOISY.x_test)) < 0.1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "quantile"}, "smooth loss"),
        ({"dropout": 0.1}, "dropout"),
        ({"batch_size": 32}, "leave batch_size out"),
        ({"solver": "lbfgs"}, "Unknown solver 'lbfgs'.*lm"),
    ],
)
def test_a_refusal_leaves_the_earlier_model_whole(options, message):
    model = lm(max_iter=2).fit(NOISY.x, NOISY.y)
    before = model.predict(NOISY.x)
    with pytest.raises(ValueError, match=message):
        model.set_params(**options).fit(NOISY.x * 9, NOISY.y)
    np.testing.assert_array_equal(model.predict(NOISY.x), before)


def test_partial_fit_needs_the_other_solver():
    assert hasattr(MLPRegressor(), "partial_fit")
    assert not hasattr(lm(), "partial_fit")


@pytest.mark.parametrize("kind", ["lm", "poisson", "binary", "classes", "labels"])
def test_slopes_match_differences_on_a_mixed_table(rng, kind):
    a, b = NOISY.x.T
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(99, size=250), "D")
    frame = pd.DataFrame({"kind": rng.choice(["p", "q"], 250), "a": a * 1e3, "day": days, "b": b})
    frame.loc[0, "b"] = np.nan
    quick = {"n_members": 4, "max_iter": 8, "random_state": 0, "hidden_layer_sizes": 8}
    model, y = {
        "lm": (lm(max_iter=8), NOISY.y),
        "poisson": (MLPRegressor(loss="poisson", **quick), 9 * np.exp(NOISY.x)),
        "binary": (MLPClassifier(**quick), a > b),
        "classes": (MLPClassifier(**quick), np.digitize(a + b, [-0.4, 0.4])),
        "labels": (MLPClassifier(**quick), (NOISY.x > 0).astype(int)),
    }[kind]
    predict = getattr(model.fit(frame, y), "predict_proba", model.predict)
    slopes = model.jacobian(frame[["b", "a", "day", "kind"]])
    assert slopes.shape == (*predict(frame).shape, 4)
    assert np.isnan(slopes[..., [0, 2]]).all()
    assert np.isnan(slopes[0, ..., 3]).all()
    for j, name, step in (1, "a", 0.5), (3, "b", 5e-4):
        up, down = (predict(frame.assign(**{name: frame[name] + s})) for s in (step, -step))
        expected = (up - down)[1:] / (2 * step)
        # A row on one of the encoder's knots has a kink.
        assert np.quantile(abs(slopes[1:, ..., j] - expected), 0.95) < 0.01 * abs(expected).max()
