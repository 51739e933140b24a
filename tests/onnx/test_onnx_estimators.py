"""An exported estimator gives in onnxruntime what it gives in Python."""

import numpy as np
import onnx
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import onnx_session

import jaxnn
from jaxnn.sklearn import MLPClassifier, MLPRegressor

SMALL = {"hidden_layer_sizes": (8,), "n_members": 4, "max_iter": 3, "random_state": 0}


def table(rows, seed, shops):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "size": 1e9 + rng.lognormal(size=rows),
            "colour": rng.choice(np.array(["red", "Grün", "New York"], object), rows),
            "shop": pd.Categorical(rng.integers(0, shops, rows)),
            "day": pd.Timestamp("1969-01-01") + pd.to_timedelta(rng.integers(0, 9e7, rows), "s"),
        }
    )
    return frame.mask(rng.random(frame.shape) < 0.1).assign(
        same=1.0, id=np.arange(rows).astype(str).astype(object) + "-a-b"
    )


TRAINING, NEW = table(1200, 0, 300), table(40, 1, 400)
NEW.loc[:2, "colour"], NEW.loc[:1, "size"] = ["RED", "unseen", "new york"], [-1e300, 1e300]
NEW.loc[30:, "day"] += pd.Timedelta(days=900)  # most of these are forecasts
Y = TRAINING["size"].fillna(1e9).to_numpy() - 1e9 + (TRAINING["colour"] == "red").to_numpy()
FEED = {
    "size": NEW["size"].to_numpy(),
    "day": (NEW["day"] - pd.Timestamp(0)).dt.total_seconds().to_numpy(),
} | {name: NEW[name].astype("string").fillna("").to_numpy(object) for name in ("colour", "shop")}


def check(model, x, feed, path):
    jaxnn.onnx.export(path, model)
    onnx.checker.check_model(path, full_check=True)
    session = onnx_session(path)
    assert {each.name for each in session.get_inputs()} == set(feed)
    wanted, (found,) = getattr(model, "predict_proba", model.predict)(x), session.run(None, feed)
    assert found.shape == wanted.shape
    np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-4 * wanted.std() + 1e-7)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (MLPRegressor(**SMALL), 1e10 + Y),
        (MLPRegressor(**SMALL, loss="poisson"), np.c_[Y, 2 * Y]),
        (MLPClassifier(**SMALL), Y > 1),
        (MLPClassifier(**SMALL), np.digitize(Y, [1, 2])),
        (MLPClassifier(**SMALL), np.c_[Y > 1, Y > 2]),
    ],
)
def test_dates_gaps_and_unseen_categories(model, y, tmp_path):
    check(model.fit(TRAINING, y), NEW, FEED, tmp_path / "model.onnx")


@pytest.mark.parametrize("x", [TRAINING[["size", "same"]].to_numpy(), np.ones((1200, 1))])
def test_an_array_is_one_input(x, tmp_path):
    check(MLPRegressor(**SMALL).fit(x, Y), x[:50], {"x": x[:50]}, tmp_path / "model.onnx")


def test_an_array_with_text_is_one_input_of_text(tmp_path):
    x = [["red", 1.5], ["blue", None], ["blue", 4]] * 20
    feed = {"x": np.array([["red", "1.5"], ["blue", ""], ["blue", "4"]], object)}
    check(MLPRegressor(**SMALL).fit(x, [0, 1, 2] * 20), x[:3], feed, tmp_path / "model.onnx")


def test_what_cannot_be_exported_is_refused(tmp_path):
    model = MLPRegressor(**SMALL)
    for source, message in ((model, "not fitted"), (jaxnn.MLP((1, 1)), "with its parameters")):
        with pytest.raises((TypeError, ValueError), match=message):
            jaxnn.onnx.export(tmp_path / "model.onnx", source)
    with pytest.raises(ValueError, match="named 'outputs'"):
        jaxnn.onnx.export(tmp_path / "model.onnx", model.fit(pd.DataFrame({"outputs": Y}), Y))
    assert not list(tmp_path.iterdir())


def test_rows_with_no_later_date_among_them(tmp_path):
    feed = {name: column[3:6] for name, column in FEED.items()}
    check(MLPRegressor(**SMALL).fit(TRAINING, Y), NEW[3:6], feed, tmp_path / "model.onnx")


WORDS = [
    "Red",
    " Red",
    "RED ",
    "red",
    "1.1",
    "1.10",
    "01",
    "1",
    "NA",
    "?",
    "",
    " ",
    "Café",
    "Cafe\u0301",
]


@settings(max_examples=15)
@given(st.lists(st.sampled_from(WORDS), min_size=3, max_size=9), st.booleans())
def test_every_spelling_that_training_saw(tmp_path_factory, words, has_many):
    # Beside many levels, a spelling that is too rare to be one may still match one.
    cells = np.array([*words, *["Red", "x"] * 3, *(f"k{i}" for i in range(21 * has_many))], object)
    x, y = pd.DataFrame({"c": cells}), np.arange(len(cells)) % 5
    model = MLPRegressor(**SMALL | {"n_members": 1, "early_stopping": False, "batch_size": 4})
    check(model.fit(x, y), x, {"c": cells}, tmp_path_factory.mktemp("onnx") / "model.onnx")


def test_free_text_is_refused_by_name():
    x = pd.DataFrame({"review": [f"a {'good' if i % 2 else 'bad'} film, no{i}" for i in range(40)]})
    with pytest.raises(ValueError, match=r"\('review'\) is free text"):
        jaxnn.onnx.to_model(MLPRegressor(**SMALL).fit(x, np.arange(40) % 2))
