"""What the estimators do beyond scikit-learn's own checks."""

import enum
import pickle
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from support import blobs, error

import jaxnn
from jaxnn.sklearn import MLPClassifier, MLPRegressor
from jaxnn.tabular import portfolio
from jaxnn.tabular.classification import temperature_factor

SMALL = {"hidden_layer_sizes": (16,), "n_members": 2, "max_iter": 20, "embedding_size": 2}
X, Y = blobs(250)
FRAME = pd.DataFrame(X, columns=list("abcd")).assign(
    colour=np.where(X[:, 0] > 1, "red", "blue"), day=pd.date_range("2020", periods=len(X))
)
Colour = enum.Enum("Colour", "RED GREEN BLUE")


def classifier(**changes):
    return MLPClassifier(**SMALL | {"random_state": 0} | changes)


def regressor(**changes):
    return MLPRegressor(**SMALL | {"random_state": 0} | changes)


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["a", "b", "c"]),
        np.array([-5.0, 0.0, 7.0]),
        np.array([1, 2, 10], object),
        np.array(["2020", "2021", "2022"], "datetime64[D]"),
        np.array([Colour.BLUE, Colour.GREEN, Colour.RED]),
    ],
)
def test_labels_of_any_type(labels):
    expected = labels[classifier().fit(X, Y).predict(X)]
    assert classifier().fit(X, labels[Y]).predict(X).tolist() == expected.tolist()


def test_a_class_with_one_row_is_learnt():
    x, y = np.vstack([X, [-9] * 4]), np.append(Y, 3)
    model = classifier(class_weight="balanced", early_stopping=True).fit(x, y)
    assert model.predict(x[-1:]) == [3]


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["a", np.nan] * 125, "no label in row 1"),
        (pd.Series(["a", "b", "a", None, "b"] * 50), "no label in row 3"),
        (X[:, 0], "continuous"),
        (np.zeros(250), "only one class"),
        (np.column_stack([Y, Y]), "0 or 1 for each label"),
        (Y[1:], "X has 250 rows, but y has 249"),
    ],
)
def test_bad_labels_leave_the_earlier_model(y, message):
    model = classifier().fit(FRAME, Y)
    before = model.predict_proba(FRAME)
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)
    np.testing.assert_array_equal(model.predict_proba(FRAME), before)


def test_multi_label():
    y = X[:, :3] > 0.5
    assert (classifier().fit(X, sparse.csr_array(y)).predict(X) == y).mean() > 0.93


def test_a_very_wide_table_gets_a_network_that_fits_in_memory():
    x = sparse.random(8, 200_000, density=1e-4, format="csr", random_state=0)
    model = MLPClassifier(max_iter=1).fit(x, np.arange(8) % 2)
    assert model.n_members_ * model.net_.weight_count < 1e7


def test_class_weight_goes_by_the_labels_own_type():
    y = (Y > 0).astype(int)
    as_text = classifier(class_weight={"1": 5}).fit(X, y.astype(str)).predict_proba(X)
    np.testing.assert_array_equal(
        as_text, classifier(class_weight={1: 5}).fit(X, y).predict_proba(X)
    )
    with pytest.raises(ValueError, match=r"class_weight has \{'1'\}"):
        classifier(class_weight={"1": 5}).fit(X, y)


def test_a_warm_start_cannot_turn_values_into_logarithms():
    with pytest.raises(ValueError, match="warm start"):
        regressor(warm_start=True).fit(X, Y).set_params(loss="poisson").fit(X, Y)


def test_targets_of_any_size_and_offset():
    y = np.column_stack([1.7e12 + X[:, 0].astype(float), 1e-9 * X[:, 1]])
    assert regressor().fit(X, y).score(X, y) > 0.95


@pytest.mark.parametrize(
    ("options", "best"),
    [
        ({}, 100),
        ({"loss": "poisson"}, 100),
        ({"loss": "absolute_error"}, 100 * np.log(2)),
        ({"loss": "huber", "delta": 0.05}, 100 * np.log(2)),
        ({"loss": "quantile", "quantile": 0.9}, 100 * np.log(10)),
    ],
)
def test_each_loss_finds_its_own_centre(options, best, rng):
    x, y = np.zeros((4000, 1)), rng.exponential(100, 4000)
    assert regressor(**options).fit(x, y).predict(x[:1]) == pytest.approx(best, rel=0.08)


def test_rows_of_weight_zero_have_no_say():
    x, y = np.vstack([X, X * 1e6]), np.append(X[:, 0], X[:, 0] * -1e6)
    weighted = regressor().fit(x, y, sample_weight=np.repeat([3, 0], len(X)))
    assert error(weighted.predict(X), regressor().fit(X, X[:, 0]).predict(X)) < 1e-4


def test_class_weights_move_the_probabilities():
    x, y = np.zeros((1000, 1)), np.arange(1000) % 4 == 0
    for class_weight, expected in [(None, 0.25), ("balanced", 0.5), ({True: 9}, 0.75)]:
        model = classifier(class_weight=class_weight).fit(x, y)
        assert model.predict_proba(x[:1])[0, 1] == pytest.approx(expected, abs=0.03)


def test_calibration_finds_the_true_factor(rng):
    z = rng.normal(size=(20_000, 3))
    y = (2 * z + rng.gumbel(size=z.shape)).argmax(1)
    assert temperature_factor(z, y, np.ones(len(y))) == pytest.approx(2, rel=0.05)


def test_explicit_validation_data_chooses_the_epoch():
    model = classifier(n_iter_no_change=3, n_members=1).fit(X, Y, X_val=X, y_val=(Y + 1) % 3)
    assert model.n_iter_ == np.argmin(model.validation_losses_) + 4
    assert model.best_epoch_ < 3


def test_sparse_rows_are_made_dense_a_chunk_at_a_time(monkeypatch):
    x = np.where(X > 0.5, X, 0)
    dense = classifier().fit(x, Y).predict_proba(x)
    matrix = sparse.csr_array(x)
    np.testing.assert_array_equal(classifier().fit(matrix, Y).predict_proba(matrix), dense)
    monkeypatch.setattr(portfolio, "RESIDENT_BYTES", 0)
    monkeypatch.setattr(jaxnn.data.batching, "CHUNK_BYTES", 12_000)
    assert abs(classifier().fit(matrix, Y).predict_proba(matrix) - dense).mean() < 0.03


def test_partial_fit_goes_on_after_pickling_and_at_a_new_rate():
    model = classifier().partial_fit(X, Y, classes=[0, 1, 2])
    copy, slowed = pickle.loads(pickle.dumps(model)), pickle.loads(pickle.dumps(model))
    slowed.set_params(learning_rate_init=1e-9)
    for _ in range(15):
        for each in (model, copy, slowed):
            each.partial_fit(X, Y)
    np.testing.assert_array_equal(copy.predict_proba(X), model.predict_proba(X))
    assert len(model.loss_curve_) == 16
    assert model.loss_ < 0.5 * slowed.loss_


def test_partial_fit_learns_from_one_row_at_a_time():
    model = classifier(n_members=1)
    for row, label in zip(X, Y, strict=True):
        model.partial_fit([row], [label], classes=[0, 1, 2])
    assert model.score(X, Y) > 0.75


def test_a_warm_start_runs_all_its_epochs_from_the_fitted_weights():
    model = classifier(warm_start=True, early_stopping=False, max_iter=10).fit(X, Y).fit(X, Y)
    assert len(model.loss_curve_) == 20
    assert model.loss_curve_[10] < 0.5 * model.loss_curve_[0]
    with pytest.raises(ValueError, match="hidden sizes"):
        model.set_params(hidden_layer_sizes=(3,)).fit(X, Y)


def test_ctrl_c_keeps_the_best_epoch_so_far(loop_calls):
    def interrupt():
        if len(loop_calls) > 10:
            raise KeyboardInterrupt

    loop_calls.before = interrupt
    with pytest.raises(KeyboardInterrupt):
        (model := classifier()).fit(X, Y)
    assert 1 <= model.n_iter_ == len(model.loss_curve_) <= 10
    assert model.score(X, Y) > 0.75


def test_members_work_with_the_pure_functions():
    model = classifier(n_members=8).fit(FRAME, Y)
    assert len(model.params_) == 8
    outputs = [jaxnn.predict(model.net_, params, model.encode(FRAME)) for params in model.params_]
    assert error(special.softmax(np.log(outputs).mean(0), 1), model.predict_proba(FRAME)) < 1e-5
    assert error(outputs[0], outputs[-1]) > 0.01


def test_a_grid_search_compiles_the_loop_at_most_twice(compilations):
    jax.clear_caches()
    grid = {"learning_rate_init": [0.001, 0.01, 0.03]}
    search = GridSearchCV(MLPClassifier(n_members=2, max_iter=3), grid, cv=5).fit(FRAME, Y)
    assert search.best_params_["learning_rate_init"] > 0.001
    assert 1 <= compilations.count("jit(train_steps)") <= 2


def test_many_rows_get_the_answers_that_few_get():
    model = classifier().fit(FRAME, Y)
    many = model.predict_proba(pd.concat([FRAME] * 50))
    np.testing.assert_allclose(many[-len(X) :], model.predict_proba(FRAME), atol=1e-5)
    np.testing.assert_allclose(many[:3], model.predict_proba(FRAME[:3]), atol=1e-5)


def test_a_pipeline_in_worker_processes():
    pipeline = make_pipeline(FunctionTransformer(), classifier())
    search = GridSearchCV(pipeline, {"mlpclassifier__max_iter": [20]}, cv=2, n_jobs=2)
    assert search.fit(FRAME, Y).best_score_ > 0.7


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (classifier(class_weight={"a": 2}), np.array(["a", "b", "c"], object)[Y]),
        (classifier(), Y > 0),
        (classifier(), np.array(["a", "b", "c"], np.dtypes.StringDType())[Y]),
        (classifier(), np.array([b"a", b"\xff", b"c"])[Y]),
        (classifier(), np.array([1, 2, 3], "m8[ns]")[Y]),
        (classifier(), np.array([1, 2, 3], "M8[ns]")[Y]),
        (classifier(), np.fromiter([(1, "a"), (2, "b"), (3, "c")], object)[Y]),
        (regressor(loss="quantile", quantile=0.2), X[:, :2]),
    ],
)
def test_save_and_load(model, y, tmp_path):
    model.fit(FRAME, y).save(path := tmp_path / "model")
    loaded = type(model).load(path)
    assert clone(loaded).get_params() == model.get_params()
    assert vars(loaded).keys() == vars(model).keys()
    np.testing.assert_array_equal(loaded.predict(FRAME), model.predict(FRAME), strict=True)
    assert loaded.partial_fit(FRAME, y).loss_curve_[:-1] == model.loss_curve_
    with pytest.raises(ValueError, match="holds an estimator"):
        jaxnn.load(path)
    with pytest.raises(ValueError, match="cannot open it"):
        (MLPRegressor if isinstance(model, MLPClassifier) else MLPClassifier).load(path)


def test_a_version_2_estimator_opens():
    model = MLPClassifier.load(Path(__file__).parents[1] / "fixtures" / "estimator-v2.safetensors")
    rows = pd.DataFrame({"size": [2.5, None], "colour": ["red", "new"], "day": "2020-01-05"})
    assert model.classes_.tolist() == ["large", "small"]
    assert model.predict_proba(rows)[:, 0] == pytest.approx([0.643205, 0.584028], abs=1e-5)
