"""Validation, early stopping and callbacks."""

import numpy as np
import optax
import pytest
from sklearn.metrics import accuracy_score, r2_score
from support import assert_same, blobs, error, random_data

import jaxnn
from jaxnn import MLP

NET = MLP((4, 32, 3), loss="cross_entropy")
TRAIN, HELD_OUT = blobs(30), blobs(301, seed=1)
OVERFIT = {"epochs": 60, "weight_decay": 0, "validation": HELD_OUT}


@pytest.mark.parametrize(
    ("loss", "name", "score"),
    [
        (
            "cross_entropy",
            "val_accuracy",
            lambda y, a, w: accuracy_score(y, a.argmax(1), sample_weight=w),
        ),
        (
            "binary_cross_entropy",
            "val_accuracy",
            lambda y, a, w: np.average(((a > 0.5) == (y > 0.5)).mean(1), weights=w),
        ),
        ("huber", "val_r2", lambda y, a, w: r2_score(y, a, sample_weight=w)),
    ],
)
def test_scores_are_those_of_the_epochs_params_at_inference(loss, name, score, rng):
    net, reports = MLP((3, 8, 2), loss=loss, dropout=0.3, norm="batch"), []
    (x, y), (x_val, y_val) = random_data(net, rng, 50), random_data(net, rng, 77)
    x, x_val, weight = 10 * x + 40, 10 * x_val + 40, rng.random(77)
    result = jaxnn.fit(
        net, x, y, epochs=3, validation=(x_val, y_val, weight), callback=reports.append
    )
    assert list(result.history) == ["loss", "val_loss", name]
    assert [report.epoch for report in reports] == [1, 2, 3]
    for i, report in enumerate(reports):
        assert report.metrics == {key: values[i] for key, values in result.history.items()}
        true_loss = jaxnn.loss(net, report.params, x_val, y_val, sample_weight=weight)
        assert report.metrics["val_loss"] == pytest.approx(float(true_loss), rel=1e-4)
        true_score = score(y_val, jaxnn.predict(net, report.params, x_val), weight)
        assert report.metrics[name] == pytest.approx(true_score, abs=1e-4)


def test_the_best_epoch_comes_back_without_patience():
    reports = []
    result = jaxnn.fit(NET, *TRAIN, callback=reports.append, **OVERFIT)
    assert len(result.history["val_loss"]) == 60
    assert result.epoch == np.argmin(result.history["val_loss"]) + 1 < 50
    assert error(result.params, reports[result.epoch - 1].params) == 0


def test_patience():
    result = jaxnn.fit(NET, *TRAIN, patience=4, **OVERFIT)
    assert len(result.history["loss"]) == result.epoch + 4
    assert result.epoch == np.argmin(result.history["val_loss"]) + 1


def test_validation_does_not_change_training():
    plain = jaxnn.fit(NET, *TRAIN, epochs=60, weight_decay=0)
    assert jaxnn.fit(NET, *TRAIN, **OVERFIT).history["loss"] == plain.history["loss"]


def test_validation_as_lists_or_a_loader():
    x, y = HELD_OUT
    arrays = jaxnn.fit(NET, *TRAIN, epochs=2, validation=(x, y))
    assert_same(jaxnn.fit(NET, *TRAIN, epochs=2, validation=[x.tolist(), y.tolist()]), arrays)
    batches = jaxnn.fit(NET, *TRAIN, epochs=2, validation=[(x[:200], y[:200]), (x[200:], y[200:])])
    assert batches.history["val_loss"] == pytest.approx(arrays.history["val_loss"], rel=1e-5)


def test_a_constant_validation_target_has_a_finite_score():
    x = TRAIN[0]
    result = jaxnn.fit(MLP((4, 1)), x, x[:, 0], epochs=1, validation=(x, np.ones(30)))
    assert result.history["val_r2"] == [0]


@pytest.mark.parametrize(
    ("callback", "epochs"),
    [(lambda r: r.epoch == 3, 3), (lambda r: np.int8(r.epoch) == 2, 2), (lambda r: 17, 5)],
)
def test_a_callback_stops_with_true_only(callback, epochs):
    assert jaxnn.fit(NET, *TRAIN, epochs=5, callback=callback).epoch == epochs


def test_an_error_in_a_callback_loses_nothing():
    options = {"optimizer": optax.sgd(0.1)}
    with pytest.raises(ZeroDivisionError) as caught:
        jaxnn.fit(NET, *TRAIN, epochs=9, callback=lambda report: 1 / (3 - report.epoch), **options)
    assert_same(caught.value.result, jaxnn.fit(NET, *TRAIN, epochs=3, **options))
